"""The linear program of a normal-form audit: minimise c·x subject to A·x ≤ ε, over distributions x.

It is held twice: in floating point, with a bound on every rounding error, and as fractions that are
computed on demand. No tolerance depends on a constant in the payoffs or on an outlier among them.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats, outlier_factor, typical_range
from ermas.exact.normal_form.deviations import Deviations, least_payoffs

ROUNDING = 1e-13
"""The error of a sum in floating point, as a share of the sum of its terms' absolute values."""
TOLERANCE = 1e-9
"""How far a checked witness's regret may pass ε, as a share of the agent's typical range."""


def as_fraction(number: float) -> Fraction:
    """The number that was probably meant: 0.1 is 1/10, and 0.1 + 0.2 is 3/10.

    This matters at ε = 0, where rounding alone would forbid one of two equally good actions. A
    fraction counts only if it is too simple to lie so close by chance.
    """
    stored, step = Fraction(number), math.ulp(number)
    simple = stored.limit_denominator(max(1, int(0.03 / math.sqrt(step))))
    return simple if abs(simple - stored) <= 2 * step else stored


class Problem:
    """One round of a game. Its columns are strategy profiles, and its rows are deviations.

    `payoffs` is [the planner's actions, A_0, …, A_{N−1}, players], with the N agents first among
    the players. The cost c is the sum of the payoffs of the players in `counted`.
    """

    def __init__(self, payoffs: Floats, strategy: Floats, counted: list[int]):
        self.shape: tuple[int, ...] = payoffs.shape[1:-1]
        agents = len(self.shape)
        self._table = payoffs.reshape(len(payoffs), -1, payoffs.shape[-1])
        self._counted, self._strategy = counted, _exact_strategy(strategy)
        self._payoff = cache(self._expected_payoff)

        offsets = least_payoffs(payoffs)
        centred, mixed = payoffs - offsets, strategy / strategy.sum()
        ranges = np.array([typical_range(centred[..., k]) for k in range(payoffs.shape[-1])])
        expected, sizes = np.tensordot(mixed, centred, 1), np.tensordot(mixed, np.abs(centred), 1)
        for agent in range(agents if len(mixed) > 1 else 0):
            expected[..., agent] = _merge_ties(expected[..., agent], 1e-14 * ranges[agent])
        self.payoffs: Floats = expected[..., :agents]
        self.deviations = Deviations(self.payoffs[None])
        self._sizes = Deviations(sizes[None, ..., :agents], absolute=True)
        self.row_ranges = np.repeat(ranges[:agents], self.shape)
        """The typical range of the payoffs of each row's agent."""
        self.row_errors = ROUNDING * np.repeat(np.abs(offsets[:agents]), self.shape)
        self.row_errors += TOLERANCE * self.row_ranges
        """How far a gain in floating point may lie from the fractions', its rounding aside."""

        self.costs: Floats = expected[..., counted].sum(axis=-1).ravel()
        """Without `cost_offset`."""
        self.cost_offset = math.fsum(offsets[counted])
        self.cost_error = ROUNDING * float(np.abs(offsets[counted]).sum())
        self.cost_range = float(ranges[counted].sum())
        self._cost_sizes = sizes[..., counted].sum(axis=-1).ravel()
        self._slack = TOLERANCE * self.row_ranges / outlier_factor(self.costs, self.cost_range)

    def gains(self, x: Floats) -> tuple[Floats, Floats]:
        """A·x and its rounding error, for each row."""
        gains, sizes = (each.gains(x[None, None])[0, 0] for each in (self.deviations, self._sizes))
        return gains, ROUNDING * sizes

    def prices(self, y: Floats, cost_weight: float = 1.0) -> tuple[Floats, Floats]:
        """`cost_weight`·c + Aᵀ·y and its rounding error, for each column."""
        priced, sizes = (
            each.priced(y[None, None])[0, 0] for each in (self.deviations, self._sizes)
        )
        errors = ROUNDING * (cost_weight * self._cost_sizes + sizes)
        return cost_weight * self.costs + priced, errors

    def is_witness(self, x: Floats, epsilon: float) -> bool:
        """Where an outlier among the costs would reward a little more regret, less is excused."""
        gains, errors = self.gains(x)
        is_sure = gains + errors <= epsilon + TOLERANCE * self.row_ranges
        return bool(np.all(is_sure & (gains <= epsilon + self._slack)))

    def lower_bound(self, y: Floats, epsilon: float, cost_weight: float = 1.0) -> float:
        """Weak duality: the least entry of c + Aᵀ·y, minus ε·Σy, is a bound for every y ≥ 0."""
        prices, errors = self.prices(y, cost_weight)
        return float((prices - errors).min() - (epsilon + ROUNDING * abs(epsilon)) * y.sum())

    def proves_infeasible(self, y: Floats, epsilon: float) -> bool:
        """Whether the y-weighted gains pass ε in every profile, and so in every distribution."""
        return self.lower_bound(y, epsilon, cost_weight=0.0) > 0

    def pure_regrets(self) -> Floats:
        """The largest regret of any agent in each profile."""
        regrets = np.zeros(self.shape)
        for agent in range(len(self.shape)):
            own = self.payoffs[..., agent]
            np.maximum(regrets, own.max(axis=agent, keepdims=True) - own, out=regrets)
        return regrets.ravel()

    def exact_cost(self, column: int) -> Fraction:
        return sum((self._payoff(column, player) for player in self._counted), Fraction())

    def exact_gain(self, row: int, column: int) -> Fraction:
        first_rows: NDArray[np.int64] = self.deviations.first_rows
        agent = int(np.searchsorted(first_rows, row, side="right")) - 1
        stride = math.prod(self.shape[agent + 1 :])
        change = row - int(first_rows[agent]) - column // stride % self.shape[agent]
        return self._payoff(column + change * stride, agent) - self._payoff(column, agent)

    def _expected_payoff(self, column: int, player: int) -> Fraction:
        payoffs = self._table[:, column, player].tolist()
        return sum((p * as_fraction(payoffs[k]) for k, p in self._strategy.items()), Fraction())


def _exact_strategy(strategy: Floats) -> dict[int, Fraction]:
    weights = {action: as_fraction(p) for action, p in enumerate(strategy.tolist()) if p > 0}
    total = sum(weights.values())
    return {action: weight / total for action, weight in weights.items()}


def _merge_ties(values: Floats, rounding: float) -> Floats:
    """Make payoffs equal that differ only by the rounding of a mean over the planner's actions."""
    levels = np.unique(values)
    levels = levels[np.diff(levels, prepend=-np.inf) > rounding]
    return np.asarray(levels[np.searchsorted(levels, values, side="right") - 1])
