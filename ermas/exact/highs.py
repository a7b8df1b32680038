"""Proposals from HiGHS for the linear program. Nothing here is proven.

HiGHS's tolerances are absolute, and it fails on entries of very different sizes. So its units
follow the payoffs that its own solutions use, and it sees penalties cut down to size.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, linprog

from ermas.exact.arrays import Floats, Ints
from ermas.exact.regrets import Regrets

FIRST_EXCESS_PRICE, LAST_EXCESS_PRICE = 1e1, 1e7
"""What regret beyond ε costs. Allowing it at a price keeps every program feasible."""
LARGEST_GAIN, LARGEST_LOSS, LARGEST_COST = 1e4, 1e6, 1e6
MARGIN = 1e-8
"""A scaled play looks so much cheaper, so that the multipliers outweigh it beyond any rounding."""

_PRECISE = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
_SOLVED, _INFEASIBLE = 0, 2


def solve_program(*arguments: Any, presolve: bool = False) -> OptimizeResult:
    """`linprog`, by another method if the simplex runs into numerical trouble."""
    result = linprog(*arguments, options=_PRECISE | {"presolve": presolve})
    if result.status in (_SOLVED, _INFEASIBLE):
        return result
    return linprog(*arguments, method="highs-ipm")


class Proposal(NamedTuple):
    weights: Floats
    deviations: Floats
    """The multipliers of the deviations."""
    regrets: Floats
    """The multipliers of the regrets."""
    is_within: bool
    """Whether HiGHS takes it to be within ε."""


class Proposer:
    def __init__(self, regrets: Regrets, epsilon: float, cost_unit: float):
        self._regrets, self._epsilon = regrets, epsilon
        self.units, self.cost_unit = regrets.ranges.copy(), cost_unit
        self._excess_price, self._least_cost_unit = FIRST_EXCESS_PRICE, 0.0

    def raise_price(self) -> None:
        """Make regret beyond ε dearer. In the end that takes a larger unit for the costs."""
        if self._excess_price < LAST_EXCESS_PRICE:
            self._excess_price *= 100
        else:
            self.cost_unit = self._least_cost_unit = 1000 * self.cost_unit

    def follow(self, sizes: Floats, cost_size: float) -> bool:
        """Change each unit that is far from the size of the payoffs in play. Says if any was."""
        sizes = np.maximum(sizes, self._epsilon)
        is_off = (sizes > 0) & ((sizes < self.units / 1e4) | (sizes > self.units * 1e4))
        self.units[is_off] = sizes[is_off]
        wanted = max(cost_size, self._least_cost_unit)
        if is_cost_off := not self.cost_unit / 50 < wanted < self.cost_unit * 50:
            self.cost_unit = wanted
        return is_cost_off or bool(is_off.any())

    def propose(self, costs: Floats, gains: Floats, rows: Ints) -> Proposal | None:
        """`gains` is [the deviations in `rows`, plays].

        The variables are the weights, each decision's best gain, and the excess over ε. A play with
        a huge gain is scaled down, as it can only have a tiny weight.
        """
        regrets, plays = self._regrets, len(costs)
        decisions, units = len(regrets.owner), self.units[regrets.owner[regrets.decision[rows]]]
        gains = gains / units[:, None]
        scales = np.maximum(gains.max(axis=0) / LARGEST_GAIN, 1.0)
        matrix = np.zeros((len(rows) + regrets.count, plays + decisions + 1))
        matrix[: len(rows), :plays] = np.maximum(gains / scales, -LARGEST_LOSS)
        matrix[np.arange(len(rows)), plays + regrets.decision[rows]] = -1
        matrix[len(rows) + regrets.owner, plays + np.arange(decisions)] = 1
        matrix[len(rows) :, -1] = -1
        # With an outlier among the costs, the recheck excuses not even rounding.
        has_outlier = np.abs(costs).max() > LARGEST_GAIN * self.cost_unit
        aim = self._epsilon / self.units - 1e-11 * has_outlier
        costs = (costs / self.cost_unit / scales).clip(-LARGEST_COST, LARGEST_COST)
        costs -= MARGIN * np.abs(costs) * (scales > 1)
        result = solve_program(
            np.concatenate([costs, np.zeros(decisions), [self._excess_price]]),
            matrix,
            np.append(np.zeros(len(rows)), aim.clip(-1e12, 1e12)),
            np.append(1 / scales, np.zeros(decisions + 1))[None],
            [1.0],
            np.repeat([[0, np.inf], [-np.inf, np.inf], [0, np.inf]], [plays, decisions, 1], axis=0),
        )
        if not result.success:
            return None
        weights = np.where(result.x[:plays] > 1e-12, result.x[:plays], 0.0) / scales
        duals, deviations = -self.cost_unit * result.ineqlin.marginals, np.zeros(regrets.deviations)
        deviations[rows] = duals[: len(rows)] / units
        totals = duals[len(rows) :] / self.units
        return Proposal(weights / weights.sum(), deviations, totals, result.x[-1] <= 1e-9)
