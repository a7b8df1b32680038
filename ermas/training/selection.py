"""The arithmetic of population-based training (Jaderberg et al., 2017)."""

import numpy as np
from numpy.typing import NDArray

from ermas.config.population import PopulationSettings
from ermas.engine.interface import Floats

Members = NDArray[np.int64]


def planner_fitness(returns: Floats) -> Floats:
    """Each planner's mean return against all teams, from [planners, members, teams, players]."""
    return np.asarray(returns[..., -1].mean(axis=(1, 2)))


def agent_fitness(returns: Floats, agents: int, multipliers: Floats | None) -> Floats:
    """The mean objective of each member's first `agents`, against all planners.

    That is Uᵢ, or with multipliers [members, teams, agents] (λᵢ·Uᵢ − Uₚ)/(1 + λᵢ). There λᵢ is the
    mean over members and teams: by its own, a member would score for its λ and not for its play.
    """
    objective = returns[..., :agents]
    if multipliers is not None:
        common = multipliers[..., :agents].mean(axis=(0, 1))
        objective = (common * objective - returns[..., -1:]) / (1 + common)
    return np.asarray(objective.mean(axis=(0, 2, 3)))


def choose_parents(fitness: Floats, quantile: float, generator: np.random.Generator) -> Members:
    """Truncation selection: the worst take one of the best as parent, and the others themselves.

    A member that has diverged, with a fitness of −∞, is always replaced. A tie replaces none.
    """
    order, parents = np.argsort(-fitness, kind="stable"), np.arange(len(fitness))
    sound = int(np.isfinite(fitness).sum())
    count = max(1, int(quantile * len(fitness))) if quantile else 0
    for member in order[min(len(order) - count, sound) :]:
        parent = generator.choice(order[: min(max(count, 1), sound)])
        if fitness[parent] > fitness[member]:
            parents[member] = parent
    return parents


def value_at(share: Floats | float, low: float, high: float) -> Floats:
    """The value that far along a range, which is logarithmic if it starts above 0."""
    value = low * (high / low) ** share if low else high * share
    return np.asarray(np.clip(value, low, high))


def share_of(value: float, low: float, high: float) -> float:
    """The inverse of `value_at`. A value outside the range counts as its nearer end."""
    value = min(max(value, low), high)
    return float(np.log(value / low) / np.log(high / low) if low else value / high)


def mutated(
    value: float, low: float, high: float, pbt: PopulationSettings, generator: np.random.Generator
) -> float:
    if generator.random() < pbt.resample_probability:
        return float(value_at(generator.random(), low, high))
    share = share_of(value, low, high) + generator.choice([-pbt.step, pbt.step])
    return float(value_at(share, low, high))


def spread(count: int, low: float, high: float, generator: np.random.Generator) -> Floats:
    """One value from each of `count` equal parts of the range, in random order."""
    return value_at((generator.permutation(count) + generator.random(count)) / count, low, high)
