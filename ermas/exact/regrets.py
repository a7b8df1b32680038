"""How deviations add up to regret, and the recheck that play must pass to be a witness.

A *deviation* is one action that an agent could take instead. The agent picks the best deviation at
each of its *decisions*, and the gains add up to a *regret*, which may be at most ε.

| Play                     | One decision for each    | One regret for each            |
|--------------------------|--------------------------|--------------------------------|
| Normal form              | agent                    | agent                          |
| Mechanism                | agent and type           | agent, or each of its types    |
| Correlated, not coarsely | action of the above, too | as above                       |
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ermas.exact.arrays import Floats, Ints
from ermas.exact.points import GAP_TOLERANCE
from ermas_envs.errors import InputError

ROUNDING = 1e-13
"""The error of a sum in floating point, as a share of the sum of its terms' absolute values."""
TOLERANCE = 1e-9
"""How far a witness's regret may pass ε, as a share of the payoffs that make up that regret."""
MOST_SWAPS = 2_000_000
"""The deviations of a correlated equilibrium."""


class Gains(NamedTuple):
    """What each deviation gains under some play."""

    means: Floats
    sizes: Floats
    """The mean absolute value of the payoffs behind each gain."""


class Regrets:
    """Numbers the deviations, decision by decision.

    For each agent, or each agent and type, `actions` says how many it has, and `owners` which
    regret its gains count towards. `ranges` holds an ordinary difference in each regret's payoffs.
    """

    def __init__(self, actions: ArrayLike, owners: ArrayLike, ranges: Floats, correlated: bool):
        counts = np.asarray(actions, np.int64)
        decisions = counts if correlated else np.ones_like(counts)
        widths = counts.repeat(decisions)
        self.ranges, self.count = ranges, len(ranges)
        self.actions = int(counts.sum())
        self.starts: Ints = np.cumsum(widths) - widths
        """Each decision's first deviation."""
        self.owner: Ints = np.asarray(owners, np.int64).repeat(decisions)
        """Each decision's regret."""
        self.decision: Ints = np.arange(len(widths)).repeat(widths)
        """Each deviation's decision."""
        self.deviations = len(self.decision)
        advised = np.arange(len(widths)) - (np.cumsum(decisions) - decisions).repeat(decisions)
        self.obedient: Ints = (self.starts + advised)[: len(widths) if correlated else 0]
        """The deviations to the very action that was advised, which gain nothing."""
        self._correlated = correlated

    def largest(self, gains: Floats) -> Floats:
        """Each decision's largest gain."""
        return np.maximum.reduceat(gains, self.starts)

    def best(self, gains: Floats) -> Ints:
        """The deviation that has it."""
        found = np.flatnonzero(gains == self.largest(gains)[self.decision])
        return found[np.searchsorted(found, self.starts)]

    def likeliest(self, gains: Gains) -> Ints:
        """`best`, but where an action is never advised, the best reply to the play as a whole."""
        if not self._correlated:
            return self.best(gains.means)
        actions = np.arange(self.deviations) - self.starts[self.decision]
        advised = self.obedient - self.starts
        unadvised = (np.arange(len(self.starts)) - advised)[self.decision] + actions
        overall = np.bincount(unadvised, gains.means)[unadvised]
        is_idle = self.largest(gains.sizes) == 0
        return self.best(np.where(is_idle[self.decision], overall, gains.means))

    def total(self, by_decision: Floats) -> Floats:
        return np.asarray(np.bincount(self.owner, by_decision, self.count), np.float64)

    def of(self, gains: Floats) -> Floats:
        return self.total(self.largest(gains))


def check_deviations(actions: Iterable[int], correlated: bool) -> None:
    if correlated and (swaps := sum(count**2 for count in actions)) > MOST_SWAPS:
        raise InputError(
            "A correlated equilibrium has a deviation for each two actions of each agent and "
            f"type. That makes {swaps:,}, and the limit is {MOST_SWAPS:,}. Use fewer actions, or "
            "the coarse concept."
        )


def gap_tolerance(weights: Floats, costs: Floats, cost_range: float) -> float:
    """How far above its floor a lottery over `costs` may be, and still be exact."""
    rounding = 10 * ROUNDING * float(weights @ np.abs(costs))
    return GAP_TOLERANCE * _ordinary_cost(weights, costs, cost_range) + rounding


def _ordinary_cost(weights: Floats, costs: Floats, cost_range: float) -> float:
    """Penalties on most plays inflate `cost_range`, so the costs that are played limit it."""
    return min(cost_range, max(10 * float(weights @ np.abs(costs)), 1.0))


def recheck(
    regrets: Regrets,
    gains: Gains,
    epsilon: float,
    weights: Floats,
    costs: Floats,
    cost_range: float,
) -> bool:
    """Whether a lottery with these `gains`, `weights` and `costs` is a witness at ε.

    What is excused depends on the payoffs that are really played and deviated to, so a penalty
    elsewhere does not widen it. Nor does one that is played, beyond the ordinary range. Where a
    little more regret would buy an outlier among the costs, less is excused.
    """
    ordinary = np.maximum(regrets.ranges, 1.0)[regrets.owner][regrets.decision]
    excused = TOLERANCE * np.minimum(gains.sizes, ordinary)
    cost_size = 100 * _ordinary_cost(weights, costs, cost_range) + weights @ np.abs(costs) / 1e4
    outlier = max(1.0, np.abs(costs[weights > 0]).max() / cost_size)
    is_sure = regrets.of(gains.means + ROUNDING * gains.sizes - excused) <= epsilon
    return bool(np.all(is_sure & (regrets.of(gains.means - excused / outlier) <= epsilon)))
