"""Joint play in a Markov game: correlated policies, threats, and lotteries."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats, Ints
from ermas_envs.errors import InputError

GRAINS = 2**15
"""Probabilities that are whole numbers of 1/GRAINS are saved as those numbers."""


class SparseTable(NamedTuple):
    """Each state's joint actions and their probabilities, end to end."""

    counts: NDArray[np.uint16]
    actions: NDArray[np.uint16]
    probabilities: Floats

    def equals(self, other: "SparseTable") -> bool:
        return (
            np.array_equal(self.actions, other.actions)
            and np.array_equal(self.probabilities, other.probabilities)
            and np.array_equal(self.counts, other.counts)
        )


def sparse_table(dense: Floats) -> SparseTable:
    entries = np.flatnonzero(dense > 0)
    states, actions = np.divmod(entries, dense.shape[1])
    counts = np.bincount(states, minlength=len(dense))
    return SparseTable(counts.astype(np.uint16), actions.astype(np.uint16), dense.take(entries))


class PolicyArrays(NamedTuple):
    """A `JointPolicy` for compiled loops."""

    schedule: NDArray[np.int32]
    counts: NDArray[np.uint16]
    actions: NDArray[np.uint16]
    probabilities: Floats
    starts: Ints
    """Where each table's entries begin, and where the last one's end."""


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
    def from_blocks(cls, blocks: Iterable[tuple[SparseTable, int]]) -> Self:
        """From tables in order, each with its number of steps. A repeated one is stored once."""
        tables: list[SparseTable] = []
        schedule: list[int] = []
        for table, steps in blocks:
            if not (tables and table.equals(tables[-1])):
                tables.append(table)
            schedule += [len(tables) - 1] * steps
        counts, actions, probabilities = zip(*tables, strict=True)
        entries = np.concatenate(actions), np.concatenate(probabilities)
        return cls(np.array(schedule, np.int32), np.stack(counts), *entries)

    @classmethod
    def stationary(cls, probabilities: Floats, horizon: int) -> Self:
        """From probabilities [S, J]."""
        return cls.from_blocks([(sparse_table(probabilities), horizon)])

    @cached_property
    def arrays(self) -> PolicyArrays:
        starts = np.append(0, np.cumsum(self.counts.sum(axis=1, dtype=np.int64)))
        return PolicyArrays(self.schedule, self.counts, self.actions, self.probabilities, starts)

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
            and len(self.actions) == len(self.probabilities) == self.arrays.starts[-1]
            and 0 <= self.probabilities.min() <= self.probabilities.max() <= 1 + 1e-12
        ):
            raise InputError("a joint policy's arrays do not fit together.")
        ends = np.cumsum(self.counts, dtype=np.int64)
        totals = np.add.reduceat(self.probabilities, ends - self.counts.ravel())
        if np.abs(totals - 1).max() > 1e-12:
            raise InputError("a joint policy's probabilities do not sum to 1.")

    def dense(self, time: int, joint_actions: int) -> Floats:
        """Probabilities [S, J] at one time."""
        index = self.schedule[time]
        counts, entries = self.counts[index], slice(*self.arrays.starts[index : index + 2])
        table, states = (
            np.zeros((len(counts), joint_actions)),
            np.arange(len(counts)).repeat(counts),
        )
        np.add.at(table, (states, self.actions[entries]), self.probabilities[entries])
        return table


@dataclass(frozen=True, eq=False)
class Profile:
    """The agents draw their joint action from `policy`.

    With `threats`, once agent i makes a move that leads elsewhere than the move drawn for it, the
    others follow `threats[i]` for the rest of the episode. Without, the profile is Markov.
    """

    policy: JointPolicy
    threats: tuple[JointPolicy, ...] = ()


@dataclass(frozen=True, eq=False)
class Witness:
    """A public lottery: one profile is drawn before the episode, and played throughout.

    Its regrets are the weighted means of its profiles' regrets, which is what a deviator gains if
    it *sees* the draw. One that must commit before the draw gains no more, so a lottery with
    regrets at most ε is an ε-CCE.
    """

    weights: Floats
    profiles: tuple[Profile, ...]
