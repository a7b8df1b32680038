"""What the learner takes from random play of a user's game: defaults and a normalisation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.external.seats import LARGEST_BOUND
from ermas_envs.protocol import GameSpec, Normalisation
from ermas_envs.stakes import Stakes

ENVS, ROLLOUT_STEPS = 16, 125
"""The default number of environments, and about how many steps each takes in a PPO iteration."""
SHORT_EPISODE = 10
SMALL_OBSERVATION = 64
"""Adam moves each weight by about the learning rate, so more inputs need a smaller one."""
LARGE_OFFSET = 10
"""A mean reward of more than this many standard deviations drowns what there is to learn."""
ORDINARY = 5
"""Features up to this size stay as they are, if they vary enough. One-hots always do."""


def learner_defaults(spec: GameSpec, stakes: Callable[[], Stakes]) -> dict[str, Callable[[], Any]]:
    """Each value is computed only if a config leaves its key out, since `stakes` plays the game."""
    length = spec.episode_length
    # Returns are undiscounted. In long episodes, discounting trades a little bias for less noise.
    gamma = 1.0 if length <= SHORT_EPISODE else 0.99
    # The critic stands in for what follows a rollout, so rollouts hold whole episodes if they can.
    rollout = (
        length * math.ceil(ROLLOUT_STEPS / length) if length <= ROLLOUT_STEPS else ROLLOUT_STEPS
    )

    def lengths_vary() -> bool:
        """Then players must also learn to prolong or end an episode, which takes longer."""
        return spec.open_ended and not stakes().same_length

    return {
        "general.episodes": lambda: max(2000, 200_000 // length) * (4 if lengths_vary() else 1),
        "agent_policy.gamma": lambda: gamma,
        "agent_policy.lr": lambda: 0.01 if spec.agent.features <= SMALL_OBSERVATION else 0.003,
        "agent_policy.entropy_coeff": lambda: 0.01,
        "agent_policy.reward_scale": lambda: _reward_scale(stakes(), slice(-1)),
        "planner_policy.gamma": lambda: gamma,
        "planner_policy.lr": lambda: 0.01 if spec.planner.features <= SMALL_OBSERVATION else 0.001,
        "planner_policy.entropy_coeff": lambda: 0.01,
        "planner_policy.reward_scale": lambda: _reward_scale(stakes(), slice(-1, None)),
        "trainer.train_batch_size": lambda: ENVS * rollout,
        "trainer.evaluation_num_episodes": lambda: min(max(1600 // length, 16), 400),
    }


def reward_offsets(stakes: Stakes) -> list[float]:
    """What the learner may subtract from each player's rewards without changing what is best.

    Rewards that do not vary at all under random play are taken to vary by 10.
    """
    return [
        mean if stakes.same_length and abs(mean) > LARGE_OFFSET * (std or 10) else 0.0
        for mean, std in zip(stakes.mean, stakes.std, strict=True)
    ]


def _reward_scale(stakes: Stakes, players: slice) -> float:
    """Makes the largest of these players' discounted returns about 1 in size."""
    horizon = min(stakes.episode_length, 100)
    sizes = [
        math.hypot((mean - offset) * horizon, std * math.sqrt(horizon))
        for mean, std, offset in zip(stakes.mean, stakes.std, reward_offsets(stakes), strict=True)
    ]
    size = max(sizes[players])
    return float(f"{1 / size:.2g}") if 1e-30 < size < math.inf else 1.0


class Moments:
    """Running statistics [seats, features] of one role's observations (Welford's algorithm)."""

    def __init__(self, bounds: NDArray[np.float64]):
        """`bounds` [seats, (lowest, highest), features] are those of the players' spaces."""
        self._bounds = np.where(np.abs(bounds) < LARGEST_BOUND, bounds, np.nan)
        self.counts = np.zeros((len(bounds), 1))
        self.mean, self.squares = np.zeros((2, *bounds[:, 0].shape))
        self._low, self._high = np.full_like(self.mean, np.inf), np.full_like(self.mean, -np.inf)

    def add(self, features: NDArray[np.float32], active: NDArray[np.uint8]) -> None:
        acts = active[:, None] != 0
        self.counts += acts
        deviation = (features - self.mean) * acts
        self.mean += deviation / np.maximum(self.counts, 1)
        self.squares += deviation * (features - self.mean)
        np.minimum(self._low, features, out=self._low, where=acts)
        np.maximum(self._high, features, out=self._high, where=acts)

    def normalisation(self, pooled: bool) -> Normalisation | None:
        """A seat in which nobody has acted gets that of all seats together."""
        if not (total := self.counts.sum()):
            return None
        all_mean = (self.counts * self.mean).sum(axis=0) / total
        all_squares = (self.squares + self.counts * (self.mean - all_mean) ** 2).sum(axis=0)
        own = (self.counts > 0) & (not pooled)
        lowest, highest = self._bounds.swapaxes(0, 1)
        mean, scale = _standardising(
            np.where(own, self.mean, all_mean),
            np.where(own, self.squares / np.maximum(self.counts, 1), all_squares / total) ** 0.5,
            np.where(own, self._low, self._low.min(axis=0)),
            np.where(own, self._high, self._high.max(axis=0)),
            np.where(own, highest - lowest, (highest - lowest).max(axis=0)),
        )
        if not mean.any() and (scale == 1).all():
            return None
        return Normalisation(mean.astype(np.float32), scale.astype(np.float32))


def _standardising(
    mean: NDArray[np.float64],
    std: NDArray[np.float64],
    low: NDArray[np.float64],
    high: NDArray[np.float64],
    width: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`low` and `high` were seen. `width` is that of the declared bounds, or NaN without any."""
    size, width = np.maximum(np.abs(low), np.abs(high)), np.nan_to_num(width)
    # A rare spike must not become huge, nor a feature that random play happens to leave tiny.
    scale = np.max([std, (high - low) / 8, np.minimum(width / 100, 1)], axis=0)
    is_ordinary = (size <= ORDINARY) & (high - low >= np.maximum(size, 1) / 4)
    # Of a feature that has not varied, only its size or its bounds say how it may.
    is_constant, reach = low == high, np.maximum(size, np.where(size > ORDINARY, 0, width / 2))
    scale = np.where(is_constant, reach, scale)
    is_ordinary |= is_constant & (reach <= ORDINARY)
    return np.where(is_ordinary, 0, mean), np.where(is_ordinary, 1, scale)
