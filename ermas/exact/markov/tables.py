"""A Markov game with the planner's policy folded into its transitions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from ermas.exact.arrays import NEGLIGIBLE, Floats, distributions, typical_range
from ermas_envs.errors import InputError
from ermas_envs.markov import MarkovGame


def joint_distribution(policies: Floats) -> Floats:
    """Independent policies [N, S, A] as one distribution over joint actions, [S, A^N]."""
    joint = np.ones((policies.shape[1], 1))
    for policy in policies:
        joint = (joint[:, :, None] * policy[:, None, :]).reshape(len(joint), -1)
    joint[joint < NEGLIGIBLE] = 0
    return joint


def reward_spreads(rewards: Floats) -> Floats:
    """A positive scale for each player's rewards, from a table [S, players]."""
    return np.where(np.ptp(rewards, axis=0) > 0, rewards.std(axis=0), 1.0)


def without_offsets(game: MarkovGame) -> tuple[MarkovGame, Floats]:
    """The game without any large constant in a player's rewards, and what that adds to its return.

    A constant changes no regret, but its rounding errors would.
    """
    middle = np.array([np.quantile(np.unique(r), 0.5, method="higher") for r in game.rewards.T])
    ranges = np.array([typical_range(rewards) for rewards in game.rewards.T])
    offsets = np.where(np.abs(middle) > 100 * ranges, middle, 0.0)
    return replace(game, rewards=game.rewards - offsets), game.horizon * offsets


def rounding_share(game: MarkovGame) -> float:
    """The rounding error of a backward pass, as a share of the absolute rewards that it adds up."""
    return 2e-15 * float(np.sqrt(game.horizon))


def rounding_errors(game: MarkovGame) -> Floats:
    """The most that rounding can add to each player's return."""
    return np.asarray(rounding_share(game) * game.horizon * np.abs(game.rewards).max(axis=0))


class Scaled:
    """`game` has rewards near 1, which suit the solvers' tolerances. Its units are powers of two,
    so that dividing by them rounds nothing."""

    def __init__(self, game: MarkovGame):
        centred, self._offsets = without_offsets(game)
        ranges = np.array([typical_range(own) for own in centred.rewards.T])
        ranges[:-1] = ranges[:-1].min()  # The agents share one ε.
        self.units: Floats = 2.0 ** (8 * np.trunc(np.log2(ranges) / 8))
        self.game = replace(centred, rewards=centred.rewards / self.units)

    def epsilons(self, given: Iterable[float]) -> list[float]:
        return [epsilon / float(self.units[0]) for epsilon in given]

    def restored(self, planner_return: float | Floats) -> float:
        return float(planner_return * self.units[-1] + self._offsets[-1])


@dataclass(frozen=True)
class Tables:
    """What the agents face: J joint actions, row-major, and K chance outcomes in each state."""

    game: MarkovGame
    successor: NDArray[np.uint32]
    """[S, K, J]"""
    chance: Floats
    """[S, K]"""

    @property
    def actions(self) -> int:
        return int(self.game.next_state.shape[1])

    @property
    def joint_actions(self) -> int:
        return int(self.successor.shape[2])

    def stage(self, agent: int) -> NDArray[np.uint32]:
        """[A, J / A]: the joint action in which the agent plays a and the others b."""
        _, first_of_each = np.unique(self.switched[agent, 0], return_index=True)
        return np.ascontiguousarray(self.switched[agent][:, first_of_each])

    def moves(self, stage: NDArray[np.uint32], others: Floats) -> csr_array:
        """[A × S, S]: the chances of the next state after each row of `stage` [A, B], if its column
        is drawn from `others` [S, B]. Nobody slips."""
        targets = np.moveaxis(self.successor[:, :, stage], 2, 0).astype(np.int32, order="C")
        chances = np.tile((self.chance[:, :, None] * others[:, None]).ravel(), len(stage))
        starts = np.arange(0, targets.size + 1, targets[0, 0].size, dtype=np.int32)
        return csr_array((chances, targets.ravel(), starts), (len(starts) - 1, self.game.states))

    @cached_property
    def switched(self) -> NDArray[np.uint32]:
        """[N, A, J]: the joint action that j becomes when agent i plays a."""
        joint = np.arange(self.joint_actions, dtype=np.int64)
        strides = self.actions ** np.arange(self.game.n_agents)[::-1, None, None]
        change = np.arange(self.actions)[:, None] - joint // strides % self.actions
        return np.ascontiguousarray(joint + change * strides, np.uint32)


def free_planner(game: MarkovGame) -> Tables:
    """Tables in which the planner still chooses: its action is a joint action's leading digit."""
    actions = game.next_state.shape[-1]
    fixed = fix_planner(game, np.full((game.states, actions), 1 / actions))
    chance = fixed.chance.reshape(game.states, -1, actions).sum(axis=2)
    return Tables(game, fixed.successor.reshape(*chance.shape, -1), chance)


def fix_planner(game: MarkovGame, planner_policy: ArrayLike) -> Tables:
    """`planner_policy` gives probabilities [S, A_p]."""
    shape = game.next_state.shape
    if len(set(shape[1:-1])) != 1:
        raise InputError(f"exact work needs agents with equally many actions, not {shape[1:-1]}.")
    chance = distributions(planner_policy, (game.states, shape[-1]), "the planner's policy")
    successor: NDArray[Any] = game.next_state
    if game.override > 0 and game.overridden_next_state is not None:
        successor = np.concatenate([successor, game.overridden_next_state], axis=-1)
        chance = np.hstack([(1 - game.override) * chance, game.override * chance])
    successor = successor.reshape(game.states, -1, chance.shape[1]).swapaxes(1, 2)
    return Tables(game, np.ascontiguousarray(successor, np.uint32), np.ascontiguousarray(chance))
