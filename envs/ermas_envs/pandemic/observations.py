"""Observations and masks, in the order of the fields in `roles.py`."""

import math

from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.pandemic import arrays as at
from ermas_envs.pandemic.arrays import World

SMALL_SCALE = 10.0
"""The factor on values that are usually small: infections, unemployment and the contact rate."""
RAREST = 1e-6
"""`log_infected` is lowest at this share and below."""


@rule
def centred(share: float) -> float:
    """From 0 to 1 becomes −2 to 2. Otherwise networks settle on one action for all states."""
    return 4 * share - 2


@rule
def _show_health(place: Array, features: Array, first: int) -> None:
    """Four features of a region, or of the nation."""
    features[first] = centred(place[at.SUSCEPTIBLE])
    features[first + 1] = SMALL_SCALE * place[at.INFECTED]
    features[first + 2] = centred(1 - math.log(max(place[at.INFECTED], RAREST)) / math.log(RAREST))
    features[first + 3] = centred(place[at.STRINGENCY])


@rule
def _show_nation(env: int, world: World, features: Array, first: int) -> None:
    """Seven features that every player sees."""
    nation, interval = world.nation[env], world.subsidy_interval
    _show_health(nation, features, first)
    features[first + 4] = centred(nation[at.SUBSIDY])
    features[first + 5] = centred(int(nation[at.DAY]) % interval / interval)
    features[first + 6] = centred(nation[at.DAY] / world.episode_length)


@rule
def _observe_regions(env: int, world: World, features: Array, masks: Array) -> None:
    member, first = env // world.envs, features[env, 0]
    geography, cooldown = world.geography[member], world.parameters[member, at.COOLDOWN_DAYS]
    _show_nation(env, world, first, 4)
    for index in range(geography.shape[0]):
        region, own = world.regions[env, index], features[env, index]
        _show_health(region, own, 0)
        for shared in range(4, 11):
            own[shared] = first[shared]
        own[11] = SMALL_SCALE * region[at.UNEMPLOYMENT]
        own[12] = centred(region[at.COOLDOWN] / max(cooldown, 1.0))
        own[13] = SMALL_SCALE * geography[index, at.CONTACT_RATE]
        own[14] = geography[index, at.WEIGHT]
        is_free = region[at.COOLDOWN] == 0
        for action in range(masks.shape[2]):
            masks[env, index, action] = action == 0 or is_free


@rule
def _observe_nation(env: int, world: World, features: Array) -> None:
    own = features[env, 0]
    _show_nation(env, world, own, 0)
    own[7] = SMALL_SCALE * world.nation[env, at.UNEMPLOYMENT]
    own[8] = centred(world.nation[env, at.VACCINATED])


observe_regions = Kernel(_observe_regions)
observe_nation = Kernel(_observe_nation)
