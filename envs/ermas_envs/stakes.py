"""How much is at stake in a game: its rewards under random play, and ε as a share of them.

The base of a share is the episode length × the standard deviation of an agent's reward in one step,
averaged over the agents. It ignores a constant in the rewards, grows in proportion to them, and is
the same for every planner.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.mechanism.settings import MechanismSettings
from ermas_envs.normal_form.settings import NormalFormSettings
from ermas_envs.protocol import Game, GameSettings, RoleName

SAMPLED_STEPS = 8192
"""Environment steps of random play, or more where that is less than `FEWEST_ENVS` episodes."""
FEWEST_ENVS, MOST_ENVS = 4, 32


@dataclass(frozen=True)
class Stakes:
    """Each player's reward in one step of uniformly random play: the agents, then the planner."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    episode_length: float
    """The mean number of steps."""
    same_length: bool
    """Whether all episodes were equally long. Only then is a constant reward irrelevant to play."""

    @classmethod
    def of_rewards(cls, rewards: NDArray[np.float64], lengths: list[int]) -> Self:
        """From equally likely rewards [..., players]."""
        mean = tuple(rewards.reshape(-1, rewards.shape[-1]).mean(axis=0).tolist())
        return cls(mean, table_std(rewards), float(np.mean(lengths)), len(set(lengths)) == 1)

    @property
    def epsilon_base(self) -> float:
        """100% of ε, to four digits."""
        agents = self.std[:-1]
        return float(f"{self.episode_length * sum(agents) / len(agents):.4g}")


def stakes_of(settings: GameSettings) -> Stakes:
    """Exact for a normal-form game, and otherwise from a fixed seed. Empty seats are left out."""
    files = [path.stat() for path in settings.input_files().values() if path.exists()]
    versions = tuple((file.st_mtime_ns, file.st_size) for file in files)
    return _cached_stakes(_ByValue((settings.model_dump_json(), versions), settings))


def table_std(rewards: NDArray[np.float64]) -> tuple[float, ...]:
    """For each player of [..., players]. It is exactly 0 where all rewards are equal."""
    flat = rewards.reshape(-1, rewards.shape[-1])
    return tuple((flat - flat[0]).std(axis=0).tolist())


def parse_share(text: str) -> float | None:
    """0.05 for "5%", and None for text that does not end in a percent sign."""
    if not text.rstrip().endswith("%"):
        return None
    try:
        percent = float(text.rstrip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not math.isfinite(percent):
        raise InputError(f"{text!r} is not a share. Write it like 5% or 0.5%.")
    return percent / 100


def share_of(share: float, base: float) -> float:
    """The ε that is `share` of `base`, such as `Stakes.epsilon_base`."""
    if base == 0:
        raise InputError(
            f"{100 * share:g}% is a share of how much the agents' rewards vary under random play, "
            "and in this game they do not vary at all. Give ε as a number."
        )
    return float(f"{share * base:.12g}") + 0.0


@dataclass(frozen=True)
class _ByValue:
    """Settings may hold lists, so they are hashed by `key`."""

    key: tuple[Any, ...]
    settings: GameSettings = field(compare=False)


@lru_cache(maxsize=64)
def _cached_stakes(keyed: _ByValue) -> Stakes:
    settings = keyed.settings
    if isinstance(settings, NormalFormSettings):
        return Stakes.of_rewards(settings.payoffs(), [settings.episode_length])
    return Stakes.of_rewards(*_play_randomly(settings))


def _play_randomly(settings: GameSettings) -> tuple[NDArray[np.float64], list[int]]:
    """The rewards [steps, environments, players], and the length of each finished episode."""
    from ermas_envs.mechanism.game import MechanismGame

    longest, rng = settings.spec().episode_length, np.random.default_rng(0)
    envs = min(max(SAMPLED_STEPS // longest, FEWEST_ENVS), MOST_ENVS)
    # A mechanism has stakes even if it cannot be learned, and so refuses to name its game.
    kind = MechanismGame if isinstance(settings, MechanismSettings) else settings.game_class()
    game = kind([settings], envs, CPU)
    game.reset(rng.integers(2**62, size=envs))
    players, clocks = [*range(settings.agents_present()), -1], np.zeros(envs, np.int64)
    rewards: list[NDArray[np.float64]] = []
    lengths: list[int] = []
    while len(rewards) * envs < SAMPLED_STEPS or (len(rewards) % longest and len(lengths) < 256):
        game.step(_random_actions(game, "agent", rng), _random_actions(game, "planner", rng))
        rewards.append(game.rewards[:, players])
        clocks += 1
        lengths += clocks[game.done > 0].tolist()
        clocks[game.done > 0] = 0
        game.restart()
    return np.array(rewards), lengths or [longest]


def _random_actions(game: Game, name: RoleName, rng: np.random.Generator) -> NDArray[Any]:
    role = game.spec.role(name)
    seats = (game.size, game.spec.n_agents if name == "agent" else 1)
    if name == "planner" and not game.planner_acts:
        return np.zeros((*seats, role.action_size), role.action_dtype)
    scores = rng.random((*seats, role.logits))
    if role.masked and (mask := game.observe(name).mask) is not None:
        scores += mask
    heads = np.split(scores, np.cumsum(role.heads, dtype=int), axis=-1)[:-1]
    columns = [head.argmax(axis=-1) for head in heads]
    columns += [rng.uniform(low, high, seats) for low, high in role.bounds]
    return np.stack(columns, axis=-1).astype(role.action_dtype)
