"""How each type acts in the worst case, beside its nominal play. Many types are put in groups."""

from typing import Any

import numpy as np

from ermas.exact.mechanisms.solvers import WorstCase
from ermas.exact.mechanisms.witness import marginals, mean_actions
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.population import UNNAMED, Floats, Ints, Population

MOST_TYPES, GROUPS = 250, 50


def deviations(mechanism: Mechanism, point: WorstCase, nominal: Floats) -> list[dict[str, Any]]:
    """A row for each group of types and each role. `nominal` holds mean actions [roles, types]."""
    if point.witness is None or point.type_regrets is None:
        return []
    groups, labels = _groups(mechanism.population)
    worst = mean_actions(mechanism, point.witness.distribution(mechanism), point.witness.shuffled)
    by_role = np.stack(np.broadcast_arrays(nominal, worst, point.type_regrets), axis=1)
    rows = []
    for role, (own, weights) in enumerate(zip(by_role, marginals(mechanism), strict=False)):
        sizes = np.bincount(groups, weights)
        sums = np.array([np.bincount(groups, weights * each) for each in own])
        for group in np.flatnonzero(sizes):
            label, values = labels[group], (sizes[group], *sums[:, group] / sizes[group])
            names = ("weight", "nominal_action", "worst_action", "regret")
            row = {"epsilon": point.epsilon, "agent": role if len(by_role) > 1 else "any"}
            rows.append(row | {"type": label} | dict(zip(names, map(float, values), strict=True)))
    return rows


def crowding(mechanism: Mechanism, point: WorstCase) -> list[dict[str, float]]:
    """With a single type: the distribution of the agents' mean action over the witness's draws.

    Correlated play can do harm while each agent's own mean stays nominal.
    """
    if point.witness is None or len(mechanism.population) > 1:
        return []
    means = mechanism.levels(mechanism.actions)[point.witness.policies].mean(axis=(1, 2))
    values, draws = np.unique(means.round(12), return_inverse=True)
    chances = np.bincount(draws, point.witness.probabilities)
    return [
        {"epsilon": point.epsilon, "mean_action": float(value), "probability": float(chance)}
        for value, chance in zip(values, chances, strict=True)
    ]


def type_name(mechanism: Mechanism) -> str:
    """The column by which types are shown: the first that the outcome function reads."""
    return next(iter(mechanism.population.columns), UNNAMED)


def _groups(population: Population) -> tuple[Ints, list[Any]]:
    """Types with the same first column, or equally large groups of them, and each one's label."""
    column = next(iter(population.columns.values()), np.zeros(1))
    values, groups = np.unique(column, return_inverse=True)
    if len(values) <= MOST_TYPES or column.dtype.kind == "U":
        return groups, values.tolist()
    shares = np.bincount(groups, population.weights)
    quantiles = (GROUPS * (np.cumsum(shares) - shares / 2)).astype(np.int64)
    groups = np.unique(quantiles, return_inverse=True)[1][groups]
    means = np.bincount(groups, population.weights * column) / np.bincount(
        groups, population.weights
    )
    return groups, means.tolist()
