"""How much there is to win in a game with tables: the best worst case of any planner."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ermas.auditing.findings import Point
from ermas.exact.markov.audit import SIZE_LIMIT, fits_exactly, proven_floors, worst_of_all_play
from ermas.exact.markov.limit import MaxMin, attainable, best_worst_case, upper_limits
from ermas.exact.markov.recipes import Effort
from ermas_envs.errors import InputError
from ermas_envs.protocol import GameSettings

Ends = dict[float, tuple[float, float]]
"""By ε: a worst case that some planner is proven to attain, and one that none can exceed."""


class Headroom(NamedTuple):
    uniform: float
    """The uniform planner's worst case."""
    limit: float
    """No planner's worst case is above this."""

    def share(self, worst_case: float) -> float:
        """The part of the way from the uniform planner to the limit that a planner has come."""
        return (worst_case - self.uniform) / (self.limit - self.uniform)


def headroom(settings: GameSettings, epsilon: float | None = None) -> Headroom:
    """For a grid game. Without ε both figures are over all joint play, at any regret, and exact.

    With ε they are the uniform planner's proven floor, and an upper limit that may be loose.
    """
    if not fits_exactly(settings) or (epsilon or 0) < 0:
        raise InputError(f"headroom needs ε ≥ 0, and a grid game within the limits: {SIZE_LIMIT}.")
    game = settings.markov()
    actions = game.next_state.shape[-1]
    uniform = np.full((game.states, actions), 1 / actions)
    if epsilon is None:
        return Headroom(worst_of_all_play(game, uniform), grid_max_min(settings).limit)
    limit = grid_ends(settings, (epsilon,), "standard")[epsilon][1]
    return Headroom(proven_floors(game, uniform, [epsilon])[0], limit)


@lru_cache(maxsize=8)
def grid_max_min(settings: GameSettings) -> MaxMin:
    return best_worst_case(settings.markov())


@lru_cache(maxsize=8)
def grid_ends(settings: GameSettings, epsilons: tuple[float, ...], effort: Effort) -> Ends:
    """There are none below ε = 0."""
    game, best = settings.markov(), grid_max_min(settings)
    if not (asked := sorted(epsilon for epsilon in epsilons if epsilon >= 0)):
        return {}
    ends = zip(attainable(game, asked, best), upper_limits(game, asked, best, effort), strict=True)
    return dict(zip(asked, ends, strict=True))


def add_limits(curve: Sequence[Point], ends: Ends) -> None:
    """Give the points `best_attained`, `upper_limit`, and the two ends of their `distance`."""
    for point in curve:
        floor, witness = point["lower_bound"], point["worst_case"]
        if point["epsilon"] in ends and floor is not None:
            attained, limit = np.maximum.accumulate([floor, *ends[point["epsilon"]]]).tolist()[1:]
            least = 0.0 if witness is None else max(attained - witness, 0.0)
            point |= {"best_attained": attained, "upper_limit": limit}
            point["distance"] = [least, limit - floor]
