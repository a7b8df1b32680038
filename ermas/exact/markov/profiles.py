"""Joint play in a Markov game: correlated policies, threats, and lotteries."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ermas.exact.arrays import Floats, distributions
from ermas.exact.compiled import compiled
from ermas_envs.errors import InputError

GRAINS = 2**15
"""Probabilities that are whole numbers of 1/GRAINS are saved as those numbers."""


class SparseTable(NamedTuple):
    """Each state's joint actions and their probabilities, end to end."""

    counts: NDArray[np.uint16]
    actions: NDArray[np.uint16]
    probabilities: Floats


def sparse_table(dense: Floats) -> SparseTable:
    size = _support_size(dense)
    table = SparseTable(np.zeros(len(dense), np.uint16), np.empty(size, np.uint16), np.empty(size))
    _compress(dense, table)
    return table


@compiled
def _support_size(dense: Floats) -> int:
    size = 0
    for state in range(dense.shape[0]):
        for joint in range(dense.shape[1]):
            size += dense[state, joint] > 0
    return size


@compiled
def _compress(dense: Floats, table: SparseTable) -> None:
    entry = 0
    for state in range(dense.shape[0]):
        for joint in range(dense.shape[1]):
            if dense[state, joint] > 0:
                table.actions[entry], table.probabilities[entry] = joint, dense[state, joint]
                table.counts[state] += 1
                entry += 1


@dataclass(frozen=True, eq=False)
class JointPolicy:
    """A distribution over the agents' joint actions (row-major) for each time and state."""

    schedule: NDArray[np.int32]
    """[T]: the table in force at each time."""
    counts: NDArray[np.uint16]
    """[tables, S]"""
    actions: NDArray[np.uint16]
    probabilities: Floats

    @classmethod
    def from_tables(cls, tables: list[SparseTable], schedule: ArrayLike) -> Self:
        return cls(
            np.array(schedule, np.int32),
            np.stack([table.counts for table in tables]),
            np.concatenate([table.actions for table in tables]),
            np.concatenate([table.probabilities for table in tables]),
        )

    @classmethod
    def from_dense(cls, probabilities: Floats) -> Self:
        """From probabilities [T, S, J]."""
        dense = distributions(probabilities, np.shape(probabilities), "the joint policy")
        return cls.from_tables([sparse_table(table) for table in dense], range(len(dense)))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *np.cumsum(self.counts.sum(axis=1, dtype=np.int64)).tolist()]

    def validate(self) -> None:
        """Compiled loops trust these arrays, so those from outside are checked first."""
        arrays = (self.schedule, self.counts, self.actions, self.probabilities)
        layout = [(each.dtype.name, each.ndim) for each in arrays]
        if not (
            layout == [("int32", 1), ("uint16", 2), ("uint16", 1), ("float64", 1)]
            and self.schedule.size > 0
            and self.counts.size > 0
            and self.counts.min() > 0
            and 0 <= self.schedule.min() <= self.schedule.max() < len(self.counts)
            and len(self.actions) == len(self.probabilities) == self._starts[-1]
            and 0 <= self.probabilities.min() <= self.probabilities.max() <= 1 + 1e-12
        ):
            raise InputError("a joint policy's arrays do not fit together.")
        ends = np.cumsum(self.counts, dtype=np.int64)
        totals = np.add.reduceat(self.probabilities, ends - self.counts.ravel())
        if np.abs(totals - 1).max() > 1e-12:
            raise InputError("a joint policy's probabilities do not sum to 1.")

    def at(self, time: int) -> SparseTable:
        index = self.schedule[time]
        entries = slice(self._starts[index], self._starts[index + 1])
        return SparseTable(self.counts[index], self.actions[entries], self.probabilities[entries])

    def dense(self, time: int, joint_actions: int) -> Floats:
        """Probabilities [S, J] at one time."""
        counts, actions, probabilities = self.at(time)
        table = np.zeros((len(counts), joint_actions))
        np.add.at(table, (np.repeat(np.arange(len(counts)), counts), actions), probabilities)
        return table


class PolicyWriter:
    """Collects a policy from the last step to the first. A repeated table is stored once."""

    def __init__(self) -> None:
        self._tables: list[SparseTable] = []
        self._schedule: list[int] = []

    def prepend(self, dense: Floats | None) -> None:
        """None repeats the table before."""
        if dense is not None:
            table = sparse_table(dense)
            if not (self._tables and _same(table, self._tables[-1])):
                self._tables.append(table)
        self._schedule.append(len(self._tables) - 1)

    def policy(self) -> JointPolicy:
        return JointPolicy.from_tables(self._tables, self._schedule[::-1])


def _same(first: SparseTable, second: SparseTable) -> bool:
    return (
        np.array_equal(first.actions, second.actions)
        and np.array_equal(first.probabilities, second.probabilities)
        and np.array_equal(first.counts, second.counts)
    )


@dataclass(frozen=True, eq=False)
class Profile:
    """The agents draw their joint action from `policy`.

    With `threats`, once agent i makes a move that leads elsewhere than the move drawn for it, the
    others follow `threats[i]` for the rest of the episode. Without, the profile is Markov.
    """

    policy: JointPolicy
    threats: tuple[JointPolicy, ...] = ()


class Evaluated(NamedTuple):
    """A profile with its exact returns [N + 1], planner last, and regrets [N]."""

    profile: Profile
    returns: Floats
    regrets: Floats


@dataclass(frozen=True, eq=False)
class Witness:
    """A public lottery: one profile is drawn before the episode, and played throughout.

    Its regrets are the weighted means of its profiles' regrets, which is what a deviator gains if
    it *sees* the draw. One that must commit before the draw gains no more, so a lottery with
    regrets at most ε is an ε-CCE.
    """

    weights: Floats
    profiles: tuple[Profile, ...]
