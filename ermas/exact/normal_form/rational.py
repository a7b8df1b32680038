"""The linear program's solution in rational arithmetic, which is exact whatever the payoffs' sizes.

A simplex without rounding starts from the profiles and deviations of the solution in floating
point, and adds any that this overlooked. Floating point only rules out the rows and columns that
are safe by more than their rounding error.
"""

import math
from fractions import Fraction

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.normal_form.problem import Problem, as_fraction
from ermas.exact.points import AuditPoint, proven_infeasible
from ermas.exact.program import Mix
from ermas.exact.regrets import ROUNDING

WORK_LIMIT = 2_000_000
"""Operations on long integers for each ε. Counting them, not the time, keeps results repeatable."""
FRACTION_WORK = 5
"""What an operation on fractions counts as."""
ENTRIES_PER_WORK = 500
"""How many payoffs can be scanned in floating point for one unit of work."""
COLUMNS_PER_ROUND = 4

Weights = dict[int, Fraction]
Row = tuple[int, ...]
"""A deviation for each of one agent's decisions."""


class WorkLimitError(Exception):
    """The support is too large for rational arithmetic."""


def solve_exactly(
    problem: Problem, epsilon: float, guess: Mix | None, is_needed: bool
) -> AuditPoint[Floats] | None:
    """None if that takes too much work. Unless it `is_needed`, it only tidies the last digits."""
    regrets, rounds = problem.regrets, problem.rounds
    rows, columns = [], problem.pure_start(epsilon) if guess is None else guess.plays
    if guess is not None:
        best = regrets.best(guess.gains.means)
        for deviation in np.flatnonzero(guess.multipliers.deviations):
            decision = regrets.decision[deviation]
            row = np.where(np.arange(len(best)) == decision, deviation, best)
            rows.append(tuple(row[regrets.owner == regrets.owner[decision]].tolist()))
    try:
        solver = _Solver(
            problem, as_fraction(epsilon) / rounds, WORK_LIMIT // (1 if is_needed else 20)
        )
        x, value, gains = solver.solve(list(dict.fromkeys(rows)), columns.tolist())
        witness = _dense(x, len(problem.costs)).reshape(problem.shape)
    except (WorkLimitError, OverflowError):
        return None
    if value is None:
        return proven_infeasible(epsilon)
    total = float(rounds * value)
    return AuditPoint(epsilon, total, total, np.array([float(rounds * g) for g in gains]), witness)


class _Solver:
    def __init__(self, problem: Problem, epsilon: Fraction, work: int):
        self._problem, self._epsilon, self._work_left = problem, epsilon, work

    def solve(
        self, rows: list[Row], columns: list[int]
    ) -> tuple[Weights, Fraction | None, list[Fraction]]:
        """The witness, its value and each agent's regret. There is no value if ε is infeasible."""
        while True:
            self._spend(self._problem.payoffs.size // ENTRIES_PER_WORK)
            x, y, value = self._solve_restricted(rows, columns)
            best = self._best_deviations(x) if x else []
            new_rows = [row for gain, row in best if gain > self._epsilon]
            new_columns = [] if new_rows else self._better_columns(y, value)
            if not new_rows and not new_columns:
                return x, value, [gain for gain, _ in best]
            rows, columns = rows + new_rows, columns + new_columns

    def _gain(self, row: Row, column: int) -> Fraction:
        first, *others = (self._problem.exact_gain(deviation, column) for deviation in row)
        return sum(filter(None, others), first)

    def _solve_restricted(
        self, rows: list[Row], columns: list[int]
    ) -> tuple[Weights, dict[Row, Fraction], Fraction | None]:
        """x, y and the value. If no x is feasible there is no value, and y proves that.

        With costs d shifted to be positive and z = x / (d·x), the program is to maximise Σz subject
        to d·z ≤ 1 and (A − ε)·z ≤ 0. There z = 0 is feasible, so the simplex needs no first phase.
        """
        problem = self._problem
        self._spend(FRACTION_WORK * len(rows) * len(columns))
        costs = [problem.exact_cost(column) for column in columns]
        shift = min(costs) - 1
        matrix = [[cost - shift for cost in costs]]
        matrix += [[self._gain(r, c) - self._epsilon for c in columns] for r in rows]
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

    def _best_deviations(self, x: Weights) -> list[tuple[Fraction, Row]]:
        """Each agent's regret, and the row that gains it."""
        problem, regrets = self._problem, self._problem.regrets
        gains, sizes = problem.gains(_dense(x, len(problem.costs)))
        errors = ROUNDING * sizes + problem.gain_errors[regrets.owner[regrets.decision]]
        is_close = gains + errors >= regrets.largest(gains - errors)[regrets.decision]
        best: dict[int, tuple[Fraction, int]] = {}
        for row in np.flatnonzero(is_close).tolist():
            played = x.items() if sizes[row] else ()
            self._spend(FRACTION_WORK * len(played))
            gain = sum((p * problem.exact_gain(row, k) for k, p in played), Fraction()), row
            best[regrets.decision[row]] = max(gain, best.get(regrets.decision[row], gain))
        by_agent = (
            [own for decision, own in best.items() if regrets.owner[decision] == agent]
            for agent in range(regrets.count)
        )
        return [
            (sum((gain for gain, _ in own), Fraction()), tuple(row for _, row in own))
            for own in by_agent
        ]

    def _better_columns(self, y: dict[Row, Fraction], value: Fraction | None) -> list[int]:
        """Profiles that would lower the value, or without one, that the proof y does not cover."""
        problem, regrets = self._problem, self._problem.regrets
        threshold = (value or 0) + self._epsilon * sum(y.values())
        multipliers = np.zeros(regrets.deviations)
        for row, weight in y.items():
            multipliers[list(row)] += float(weight)
        if value is None:
            prices, limit = problem.priced_gains(multipliers), float(threshold)
        else:
            prices = problem.priced(multipliers)[1] - problem.cost_error
            limit = float(threshold - Fraction(problem.cost_offset))
        prices -= multipliers @ problem.gain_errors[regrets.owner[regrets.decision]]
        close = np.flatnonzero(prices <= limit + ROUNDING * abs(limit))
        better = []
        for column in close[np.argsort(prices[close], kind="stable")].tolist():
            self._spend(FRACTION_WORK * (1 + len(y)))
            price = sum(weight * self._gain(row, column) for row, weight in y.items())
            if (
                price <= threshold
                if value is None
                else price + problem.exact_cost(column) < threshold
            ):
                better.append(column)
            if len(better) == COLUMNS_PER_ROUND:
                break
        return better

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise WorkLimitError


def _dense(weights: Weights, size: int) -> Floats:
    vector = np.zeros(size)
    vector[list(weights)] = [float(weight) for weight in weights.values()]
    return vector
