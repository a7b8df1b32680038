"""The worst ε-CCE of a normal-form game: a linear program, or sampling where that is too large."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ermas.exact.arrays import Floats, distributions
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.normal_form.no_regret import MOST_ITERATIONS, sample_per_deviation
from ermas.exact.normal_form.problem import Problem, as_fraction
from ermas.exact.normal_form.rational import RationalSolver, WorkLimitError, dense
from ermas.exact.points import (
    GAP_TOLERANCE,
    AuditPoint,
    none_found,
    proven_infeasible,
)
from ermas_envs.errors import InputError

MAX_PROGRAM_ENTRIES = 4_000_000
"""Strategy profiles × deviations, up to which the whole program is solved by default."""
MAX_FORCED_ENTRIES = 30_000_000
"""The same when the program is asked for. It then takes a few gigabytes."""
SMALL_SUPPORT = 24
"""Rational arithmetic is quick for a witness with up to so many profiles."""
OUTLIER = 1e4
"""An outlier is this many typical ranges away from the other payoffs."""
REPAIR_ENTRIES = 300_000
SAMPLING_BUDGET = 100_000_000
"""Payoff entries × iterations, for each ε."""
PROGRAM, SAMPLER = "linear program over joint actions", "per-deviation sampler"

Method = Literal["auto", "program", "sampler"]
Curve = list[AuditPoint[Floats]]


def planner_axis(payoffs: Floats, planner: int) -> int:
    players = payoffs.shape[-1]
    if players < 2:
        raise InputError("a game with a planner needs at least one more player.")
    if not -players <= planner < players:
        raise InputError(f"the planner's axis is {planner}, but the game has {players} players.")
    return int(planner % players)


def problem_of(payoffs: Floats, planner: int | None, strategy: ArrayLike | None) -> Problem:
    players = list(range(payoffs.shape[-1]))
    if planner is None and strategy is None:
        return Problem(payoffs[None], np.ones(1), players)
    if planner is None or strategy is None:
        raise InputError("give both the planner and its strategy, or neither.")
    axis = planner_axis(payoffs, planner)
    played = distributions(strategy, (payoffs.shape[axis],), "the planner's strategy") > 0
    players.append(players.pop(axis))
    table = np.moveaxis(payoffs, axis, 0)[played][..., players]
    return Problem(table, np.asarray(strategy, np.float64)[played], [len(players) - 1])


class Solver:
    """Solvers in floating point only propose a witness x and multipliers y. What a point claims
    comes from rational arithmetic, or from a check of x and y that allows for rounding."""

    def __init__(self, problem: Problem, rounds: int):
        self._problem, self._rounds = problem, rounds

    def curve(self, epsilons: list[float], method: Method) -> Curve:
        shape = self._problem.shape
        entries = math.prod(shape) * sum(shape)
        if method == "sampler":
            return self._sample(epsilons)
        if entries <= (MAX_FORCED_ENTRIES if method == "program" else MAX_PROGRAM_ENTRIES):
            return [self._solve(epsilon) for epsilon in epsilons]
        # Where only one agent has many actions, a few profiles are enough for a witness.
        if sum(shape) - max(shape) <= SMALL_SUPPORT // 2:
            start = [int(self._pure_regrets.argmin())]
            points = [self._solve_exactly(epsilon, [], start) for epsilon in epsilons]
            if all(points):
                return [point for point in points if point]
        if method == "program":
            raise InputError(
                f"--method program: this game has {math.prod(shape):,} profiles × {sum(shape):,} "
                f"deviations, and the program's limit is {MAX_FORCED_ENTRIES:,}. Leave the option "
                "out, and the sampler gives a witness and a bound."
            )
        return self._sample(epsilons)

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return self._problem.deviations.columns(np.arange(len(self._problem.costs)))

    @cached_property
    def _pure_regrets(self) -> Floats:
        return self._problem.pure_regrets()

    def _solve(self, epsilon: float) -> AuditPoint[Floats]:
        costs, limits = self._problem.costs, np.full(self._matrix.shape[0], epsilon / self._rounds)
        lottery = cheapest_lottery(costs, self._matrix, limits)
        plays = [lottery.weights] if lottery else []
        # If nothing was feasible, the least excess over ε suggests a proof of that.
        lottery = lottery or cheapest_lottery(0 * costs, self._matrix, limits, penalty=1.0)
        x, y = lottery or (np.eye(1, len(costs))[0], 0 * limits)
        point = self._checked(epsilon, plays, [y], PROGRAM)
        if point.kind != "exact":
            more_plays, more_multipliers = self._solve_without_outliers(limits)
            point = self._checked(epsilon, plays + more_plays, [y, *more_multipliers], PROGRAM)
        support = np.flatnonzero(x if point.witness is None else point.witness).tolist()
        if len(support) > SMALL_SUPPORT * (1 if point.kind == "exact" else 2):
            return point
        return self._solve_exactly(epsilon, np.flatnonzero(y).tolist(), support) or point

    def _solve_exactly(
        self, epsilon: float, rows: list[int], columns: list[int]
    ) -> AuditPoint[Floats] | None:
        problem, rounds = self._problem, self._rounds
        try:
            solution = RationalSolver(problem, as_fraction(epsilon) / rounds).solve(rows, columns)
            x = dense(solution.x, len(problem.costs)).reshape(problem.shape)
        except (WorkLimitError, OverflowError):
            return None
        if not solution.x:
            return proven_infeasible(epsilon, PROGRAM)
        value = float(rounds * solution.value)
        regrets = np.array([float(rounds * regret) for regret in solution.regrets])
        return AuditPoint(epsilon, value, value, regrets, x, method=PROGRAM)

    def _solve_without_outliers(self, limits: Floats) -> tuple[list[Floats], list[Floats]]:
        """Outliers drown the other payoffs in floating point. So leave out the profiles that have
        them, soften the penalties for deviating, and aim just below ε."""
        problem, units = self._problem, self._problem.row_ranges
        matrix = self._matrix.toarray() / units[:, None]
        costs = problem.costs - np.median(problem.costs)
        kept = (matrix.max(axis=0) <= OUTLIER) & (np.abs(costs) <= OUTLIER * problem.cost_range)
        loads, limits = np.maximum(matrix[:, kept], -OUTLIER), limits / units - 1e-9 * OUTLIER
        if not kept.any() or not (lottery := cheapest_lottery(costs[kept], loads, limits)):
            return [], []
        x = np.zeros(len(costs))
        x[kept] = lottery.weights
        return [x], [lottery.multipliers / units]

    def _sample(self, epsilons: list[float]) -> Curve:
        """A time average may pass ε slightly. A small program over the samples and their likeliest
        profiles then looks for play that does not, helped by one sample aimed below every ε."""
        problem, targets = self._problem, [epsilon / self._rounds for epsilon in epsilons]
        iterations = min(max(SAMPLING_BUDGET // problem.payoffs.size, 100), MOST_ITERATIONS)
        objective = problem.costs.reshape(1, *problem.shape)
        widest = np.ptp(problem.payoffs.reshape(objective.size, -1), axis=0).max()
        runs = [
            sample_per_deviation(problem.payoffs[None], [target], objective, iterations)
            for target in [*targets, targets[0] - 0.02 * widest]
        ]
        samples = [run.joint.ravel() for run in runs]
        multipliers = [run.multipliers[0, 0] for run in runs]
        points: Curve = []
        for epsilon, target, sample in zip(epsilons, targets, samples, strict=False):
            x, repaired = self._repair(target, sample, samples)
            points.append(self._checked(epsilon, [x], [*multipliers, *repaired], SAMPLER))
        return points

    def _repair(
        self, epsilon: float, sample: Floats, samples: list[Floats]
    ) -> tuple[Floats, list[Floats]]:
        problem, rows = self._problem, self._problem.deviations.rows
        if rows > REPAIR_ENTRIES:
            return sample, []
        likeliest: NDArray[np.intp] = np.argsort(-sample)[: REPAIR_ENTRIES // rows]
        gains = np.array([problem.gains(each)[0] for each in samples])
        matrix = sparse.hstack([sparse.csr_array(gains.T), problem.deviations.columns(likeliest)])
        costs = np.append([each @ problem.costs for each in samples], problem.costs[likeliest])
        lottery = cheapest_lottery(costs, matrix, np.full(rows, epsilon))
        if lottery is None:
            return sample, []
        x = np.zeros_like(sample)
        x[likeliest] = lottery.weights[len(samples) :]
        for weight, each in zip(lottery.weights, samples, strict=False):
            x += weight * each
        return x, [lottery.multipliers]

    def _checked(
        self, epsilon: float, plays: list[Floats], multipliers: list[Floats], method: str
    ) -> AuditPoint[Floats]:
        """The worst of `plays` and of the pure ε-equilibria that passes the check, and the best
        bound that `multipliers` prove."""
        problem, target = self._problem, epsilon / self._rounds
        if target < 0 and any(problem.proves_infeasible(y, target) for y in multipliers):
            return proven_infeasible(epsilon, method)
        unconstrained = problem.lower_bound(np.zeros(problem.deviations.rows), target)
        bound = max(unconstrained, *(problem.lower_bound(y, target) for y in multipliers))
        pure = int(np.where(self._pure_regrets <= target, problem.costs, np.inf).argmin())
        candidates = [*plays, np.eye(1, len(problem.costs), pure)[0]]
        if witnesses := [x for x in candidates if problem.is_witness(x, target)]:
            return self._point(epsilon, min(witnesses, key=problem.costs.dot), bound, method)
        missed: AuditPoint[Floats] = none_found(epsilon, self._total(bound), method)
        if not plays:
            return missed
        nearest = self._point(epsilon, plays[0], unconstrained, method)
        return replace(missed, nearest=replace(nearest, epsilon=nearest.max_regret or 0.0))

    def _point(self, epsilon: float, x: Floats, bound: float, method: str) -> AuditPoint[Floats]:
        problem = self._problem
        return AuditPoint(
            epsilon,
            self._total(float(x @ problem.costs)),
            self._total(bound),
            self._rounds * problem.deviations.regrets(x[None, None])[0, 0],
            x.reshape(problem.shape),
            tolerance=GAP_TOLERANCE * self._rounds * problem.cost_range,
            method=method,
        )

    def _total(self, cost: float) -> float:
        return self._rounds * (cost + self._problem.cost_offset)
