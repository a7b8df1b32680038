"""The worst ε-CCE of a normal-form game: a linear program, or sampling where that is too large."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ermas.exact.deviations import Deviations
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.no_regret import MOST_ITERATIONS, sample_per_deviation
from ermas.exact.points import (
    REGRET_TOLERANCE,
    AuditPoint,
    checked_epsilons,
    never_rising,
    none_found,
    proven_infeasible,
)
from ermas.exact.tables import Floats, distributions
from ermas_envs.errors import InputError
from ermas_envs.normal_form.table import NormalForm

MAX_PROGRAM_ENTRIES = 4_000_000
"""Strategy profiles × deviations."""
REPAIR_ENTRIES = 300_000
SAMPLING_BUDGET = 100_000_000
"""Payoff entries × iterations, for each ε."""
MIXING_ERROR = 1e-14
"""Of a player's largest payoff: what rounding may add in a mean over the planner's strategy."""

Method = Literal["auto", "program", "sampler"]
Curve = list[AuditPoint[Floats]]


def audit_normal_form(
    payoffs: ArrayLike,
    epsilons: Iterable[float],
    *,
    planner: int | None = None,
    strategy: ArrayLike | None = None,
    rounds: int = 1,
    method: Method = "auto",
) -> Curve:
    """One point for each ε, in the order given, for payoffs [A_0, …, A_{n−1}, n].

    The objective is the total payoff, or else the payoff of the player on axis `planner`, who plays
    the mixed `strategy`. A witness is a distribution over the remaining players' actions. It is
    played for `rounds` rounds without memory, and ε and all results are sums over them.
    """
    asked = checked_epsilons(epsilons)
    if rounds < 1 or method not in ("auto", "program", "sampler"):
        raise InputError("rounds must be 1 or more, and method auto, program or sampler.")
    table = NormalForm.from_payoffs(payoffs).payoffs
    agents, objective = _agents_and_objective(table, planner, strategy)
    problem = _Problem(agents * rounds, objective * rounds)
    fits = objective.size * problem.deviations.rows <= MAX_PROGRAM_ENTRIES
    solve = problem.solve if method == "program" or (method == "auto" and fits) else problem.sample
    curve = never_rising(solve(sorted(set(asked))))
    return [curve[epsilon] for epsilon in asked]


def audit_planner_actions(
    payoffs: ArrayLike, epsilons: Iterable[float], planner: int
) -> list[Curve]:
    """The curve of the player on axis `planner`, for each of its actions."""
    table, asked = NormalForm.from_payoffs(payoffs).payoffs, checked_epsilons(epsilons)
    actions = range(table.shape[_planner_axis(table, planner)])
    return [
        audit_normal_form(
            table.take([action], planner % table.shape[-1]), asked, planner=planner, strategy=[1.0]
        )
        for action in actions
    ]


def _planner_axis(payoffs: Floats, planner: int) -> int:
    players = payoffs.shape[-1]
    if players < 2:
        raise InputError("a game with a planner needs at least one more player.")
    if not -players <= planner < players:
        raise InputError(f"the planner's axis is {planner}, but the game has {players} players.")
    return int(planner % players)


def _agents_and_objective(
    payoffs: Floats, planner: int | None, strategy: ArrayLike | None
) -> tuple[Floats, Floats]:
    if planner is None and strategy is None:
        return payoffs, payoffs.sum(axis=-1)
    if planner is None or strategy is None:
        raise InputError("give both the planner and its strategy, or neither.")
    axis = _planner_axis(payoffs, planner)
    mixed = distributions(strategy, (payoffs.shape[axis],), "the planner's strategy")
    expected = np.tensordot(mixed, payoffs, (0, axis))
    for player in range(payoffs.shape[-1]):
        rounding = MIXING_ERROR * np.abs(payoffs[..., player]).max()
        expected[..., player] = _with_ties_restored(expected[..., player], rounding)
    return np.delete(expected, axis, axis=-1), expected[..., axis]


def _with_ties_restored(values: Floats, rounding: float) -> Floats:
    """At ε = 0, rounding alone would forbid one of two actions that pay an agent the same."""
    levels = np.unique(values)
    levels = levels[np.diff(levels, prepend=-np.inf) > rounding]
    return np.asarray(levels[np.searchsorted(levels, values, side="right") - 1])


class _Problem:
    """Minimise c·x subject to A·x ≤ ε over distributions x."""

    def __init__(self, payoffs: Floats, objective: Floats):
        self._payoffs, self._costs = payoffs, objective.ravel()
        self.deviations = Deviations(payoffs[None])
        self._ranges = np.ptp(payoffs.reshape(len(self._costs), -1), axis=0)

    def solve(self, epsilons: list[float]) -> Curve:
        matrix = self.deviations.columns(np.arange(len(self._costs)))
        points: Curve = []
        for epsilon in epsilons:
            lottery = cheapest_lottery(self._costs, matrix, np.full(matrix.shape[0], epsilon))
            if lottery is None:
                points.append(proven_infeasible(epsilon))
            else:
                bound = self._bound(epsilon, [lottery.multipliers])
                points.append(self._point(epsilon, lottery.weights, bound))
        return points

    def sample(self, epsilons: list[float]) -> Curve:
        """A time average may pass ε slightly. A small program over the samples and their likeliest
        profiles then looks for play that does not, helped by one sample aimed below every ε."""
        iterations = min(max(SAMPLING_BUDGET // self._payoffs.size, 100), MOST_ITERATIONS)
        objective = self._costs.reshape(1, *self.deviations.shape)
        runs = [
            sample_per_deviation(self._payoffs[None], [target], objective, iterations)
            for target in [*epsilons, epsilons[0] - 0.02 * self._ranges.max()]
        ]
        samples = [run.joint.ravel() for run in runs]
        multipliers = [run.multipliers[0, 0] for run in runs]
        points: Curve = []
        for epsilon, sample in zip(epsilons, samples, strict=False):
            x, repaired = self._repair(epsilon, sample, samples)
            bound = self._bound(epsilon, [*multipliers, *repaired])
            infeasible = bound > self._costs.max() + 1e-6 * (1 + np.abs(self._costs).max())
            points.append(
                proven_infeasible(epsilon) if infeasible else self._point(epsilon, x, bound)
            )
        return points

    def _repair(
        self, epsilon: float, sample: Floats, samples: list[Floats]
    ) -> tuple[Floats, list[Floats]]:
        rows = self.deviations.rows
        if rows > REPAIR_ENTRIES:
            return sample, []
        likeliest: NDArray[np.intp] = np.argsort(-sample)[: REPAIR_ENTRIES // rows]
        gains = np.array([self.deviations.gains(each[None, None])[0, 0] for each in samples])
        matrix = sparse.hstack([sparse.csr_array(gains.T), self.deviations.columns(likeliest)])
        costs = np.append([each @ self._costs for each in samples], self._costs[likeliest])
        lottery = cheapest_lottery(costs, matrix, np.full(rows, epsilon))
        if lottery is None:
            return sample, []
        x = np.zeros_like(sample)
        x[likeliest] = lottery.weights[len(samples) :]
        for weight, each in zip(lottery.weights, samples, strict=False):
            x += weight * each
        return x, [lottery.multipliers]

    def _bound(self, epsilon: float, multipliers: list[Floats]) -> float:
        """Weak duality: the least entry of c + Aᵀ·y, minus ε·Σy, is a bound for every y ≥ 0."""
        bounds = [
            (self._costs + self.deviations.priced(y[None, None])).min() - epsilon * y.sum()
            for y in multipliers
        ]
        return float(max(self._costs.min(), *bounds))

    def _point(self, epsilon: float, x: Floats, bound: float) -> AuditPoint[Floats]:
        regrets, value = self.deviations.regrets(x[None, None])[0, 0], float(x @ self._costs)
        point = AuditPoint(epsilon, value, bound, regrets, x.reshape(self.deviations.shape))
        if np.all(regrets <= epsilon + REGRET_TOLERANCE * self._ranges):
            return point
        nearest = replace(point, epsilon=float(regrets.max()), lower_bound=float(self._costs.min()))
        missed: AuditPoint[Floats] = none_found(epsilon, bound)
        return replace(missed, nearest=nearest)
