"""A witness and a floor from the no-regret sampler, whose time averages may pass ε slightly."""

from dataclasses import replace

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.normal_form.no_regret import MOST_ITERATIONS, sample_per_deviation
from ermas.exact.normal_form.problem import Problem
from ermas.exact.points import AuditPoint
from ermas.exact.program import Multipliers, floor

REPAIR_ENTRIES = 300_000
SAMPLING_BUDGET = 100_000_000
"""Payoff entries × iterations, for each ε."""
SAMPLER = "per-deviation sampler"


def sample(problem: Problem, epsilons: list[float]) -> list[AuditPoint[Floats]]:
    """`epsilons` are in rising order. One more sample aims below them all, to repair the others."""
    targets = [epsilon / problem.rounds for epsilon in epsilons]
    iterations = min(max(SAMPLING_BUDGET // problem.payoffs.size, 100), MOST_ITERATIONS)
    objective = problem.costs.reshape(1, *problem.shape)
    widest = np.ptp(problem.payoffs.reshape(objective.size, -1), axis=0).max()
    runs = [
        sample_per_deviation(problem.payoffs[None], [target], objective, iterations)
        for target in [*targets, targets[0] - 0.02 * widest]
    ]
    samples = [run.joint.ravel() for run in runs]
    sampled = [np.zeros(problem.regrets.deviations), *(run.multipliers[0, 0] for run in runs)]
    points = []
    for epsilon, target, own in zip(epsilons, targets, samples, strict=False):
        x, repaired = _repair(problem, target, own, samples)
        multipliers = [
            Multipliers(y, np.add.reduceat(y, problem.regrets.starts)) for y in sampled + repaired
        ]
        bound = max(floor(problem.priced(y.deviations)[1], y, target) for y in multipliers)
        candidates = [x, problem.joint(problem.pure_start(epsilon), np.ones(1))]
        witnesses = [each for each in candidates if problem.is_witness(each, target)]
        witness = min(witnesses, key=problem.costs.dot, default=None)
        point = problem.point(epsilon, witness, bound, multipliers, SAMPLER)
        if witness is None and not point.infeasible:
            nearest = problem.point(epsilon, x, problem.costs.min(), [], SAMPLER)
            point = replace(point, nearest=replace(nearest, epsilon=nearest.max_regret or 0.0))
        points.append(point)
    return points


def _repair(
    problem: Problem, epsilon: float, own: Floats, samples: list[Floats]
) -> tuple[Floats, list[Floats]]:
    """The worst lottery within ε over the samples and the likeliest profiles of the `own` one."""
    rows = problem.regrets.deviations
    if rows > REPAIR_ENTRIES:
        return own, []
    likeliest = np.argsort(-own)[: REPAIR_ENTRIES // rows]
    gains = [problem.gains(each).means for each in samples]
    matrix = np.vstack([*gains, problem.columns(likeliest).gains]).T
    costs = np.append([each @ problem.costs for each in samples], problem.costs[likeliest])
    lottery = cheapest_lottery(costs, matrix, np.full(rows, epsilon))
    if lottery is None:
        return own, []
    x = problem.joint(likeliest, lottery.weights[len(samples) :])
    for weight, each in zip(lottery.weights, samples, strict=False):
        x += weight * each
    return x, [lottery.multipliers]
