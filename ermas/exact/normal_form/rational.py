"""The worst ε-CCE of a normal-form game in rational arithmetic, by generating rows and columns.

A simplex without rounding solves the program for a few profiles and deviations. Those that its
solution overlooked are added until there are none. Floating point only rules out the rows and
columns that are safe by more than their rounding error.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.normal_form.problem import ROUNDING, Problem

WORK_LIMIT = 2_000_000
"""Operations on long integers for each ε. Counting them, not the time, keeps results repeatable."""
FRACTION_WORK = 5
"""What an operation on fractions counts as."""
ENTRIES_PER_WORK = 500
"""How many payoffs can be scanned in floating point for one unit of work."""
COLUMNS_PER_ROUND = 4

Weights = dict[int, Fraction]


class Solution(NamedTuple):
    x: Weights
    """The probability of each profile in the support. Empty if ε is proven infeasible."""
    value: Fraction
    regrets: list[Fraction]


class WorkLimitError(Exception):
    """The support is too large for rational arithmetic."""


class RationalSolver:
    def __init__(self, problem: Problem, epsilon: Fraction):
        self._problem, self._epsilon, self._work = problem, epsilon, 0

    def solve(self, first_rows: Iterable[int], first_columns: Iterable[int]) -> Solution:
        """Start from a guess, with at least one column. Raises `WorkLimitError`."""
        problem, rows, columns = self._problem, list(first_rows), list(first_columns)
        while True:
            self._spend(problem.payoffs.size // ENTRIES_PER_WORK)
            x, y, value = self._solve_restricted(rows, columns)
            best = self._best_deviations(x) if x else []
            new_rows = [row for gain, row in best if gain > self._epsilon]
            new_columns = [] if new_rows else self._better_columns(y, value)
            if not new_rows and not new_columns:
                return Solution(x, value or Fraction(), [gain for gain, _ in best])
            rows, columns = rows + new_rows, columns + new_columns

    def _solve_restricted(
        self, rows: list[int], columns: list[int]
    ) -> tuple[Weights, Weights, Fraction | None]:
        """x, y and the value. If no x is feasible there is no value, and y proves that.

        With costs d shifted to be positive and z = x / (d·x), the program is to maximise Σz subject
        to d·z ≤ 1 and (A − ε)·z ≤ 0. There z = 0 is feasible, so the simplex needs no first phase.
        """
        problem = self._problem
        self._spend(FRACTION_WORK * len(rows) * len(columns))
        costs = [problem.exact_cost(column) for column in columns]
        shift = min(costs) - 1
        matrix = [[cost - shift for cost in costs]]
        matrix += [[problem.exact_gain(r, c) - self._epsilon for c in columns] for r in rows]
        z, duals = self._maximise_sum(matrix)
        total = sum(z.values(), Fraction())
        y = {rows[k - 1]: dual / (total or 1) for k, dual in duals.items() if k}
        x = {columns[k]: weight / total for k, weight in z.items()}
        return x, y, shift + 1 / total if total else None

    def _maximise_sum(self, matrix: list[list[Fraction]]) -> tuple[Weights, Weights]:
        """The non-zero z and duals of: maximise Σz subject to matrix·z ≤ (1, 0, …, 0) and z ≥ 0.

        The tableau holds integers over one common divisor (Edmonds, 1967). Its last column is a
        random perturbation of the right side, which breaks ties so that the pivots do not cycle.
        """
        height, width = len(matrix), len(matrix[0])
        scales = [math.lcm(*(entry.denominator for entry in row)) for row in matrix]
        tableau = np.zeros((height + 1, width + 2), object)
        for row, scale in enumerate(scales):
            tableau[row, :width] = [int(entry * scale) for entry in matrix[row]]
            tableau[row, -1] = scale * int(np.random.default_rng(row).integers(2**20, 2**21))
        tableau[0, width], tableau[-1, :width] = scales[0], -1
        nonbasic, basic, divisor = list(range(width)), list(range(width, width + height)), 1
        units = np.array([1] * width + scales, object)
        while min(slopes := tableau[-1, :width] * units[nonbasic]) < 0:
            self._spend(tableau.size * (1 + (divisor.bit_length() // 1000) ** 2))
            column = int(np.argmin(slopes))
            entering = tableau[:, column].copy()
            row = min(
                (row for row in range(height) if entering[row] > 0),
                key=lambda row: [Fraction(side) / entering[row] for side in tableau[row, width:]],
            )
            leaving, pivot = tableau[row].copy(), entering[row]
            tableau = (tableau * pivot - np.outer(entering, leaving)) // divisor
            tableau[row], tableau[:, column], tableau[row, column] = leaving, -entering, divisor
            basic[row], nonbasic[column], divisor = nonbasic[column], basic[row], pivot
        values = zip(basic, tableau[:-1, width], strict=True)
        z = {k: Fraction(value, divisor) for k, value in values if k < width and value}
        prices = zip(nonbasic, slopes, strict=True)
        return z, {k - width: Fraction(p, divisor) for k, p in prices if k >= width and p}

    def _best_deviations(self, x: Weights) -> list[tuple[Fraction, int]]:
        """Each agent's regret, and the row that gains it."""
        problem, best = self._problem, []
        gains, errors = problem.gains(dense(x, len(problem.costs)))
        errors += problem.row_errors
        for rows in np.split(np.arange(len(gains)), problem.deviations.first_rows[1:]):
            close = rows[gains[rows] + errors[rows] >= (gains[rows] - errors[rows]).max()].tolist()
            self._spend(FRACTION_WORK * len(close) * len(x))
            exact = (sum(p * problem.exact_gain(row, k) for k, p in x.items()) for row in close)
            best.append(max(zip(map(Fraction, exact), close, strict=True)))
        return best

    def _better_columns(self, y: Weights, value: Fraction | None) -> list[int]:
        """Profiles that would lower the value, or without one, that the proof y does not cover."""
        problem, cost_weight = self._problem, int(value is not None)
        threshold = (value or 0) + self._epsilon * sum(y.values())
        multipliers = dense(y, problem.deviations.rows)
        prices, errors = problem.prices(multipliers, cost_weight)
        errors += multipliers @ problem.row_errors + cost_weight * problem.cost_error
        limit = float(threshold - cost_weight * Fraction(problem.cost_offset))
        close = np.flatnonzero(prices - errors <= limit + ROUNDING * abs(limit))
        better = []
        for column in close[np.argsort(prices[close], kind="stable")].tolist():
            self._spend(FRACTION_WORK * (1 + len(y)))
            price = cost_weight * problem.exact_cost(column)
            price += sum(weight * problem.exact_gain(row, column) for row, weight in y.items())
            if price < threshold or (value is None and price == threshold):
                better.append(column)
            if len(better) == COLUMNS_PER_ROUND:
                break
        return better

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > WORK_LIMIT:
            raise WorkLimitError


def dense(weights: Weights, size: int) -> Floats:
    vector = np.zeros(size)
    vector[list(weights)] = [float(weight) for weight in weights.values()]
    return vector
