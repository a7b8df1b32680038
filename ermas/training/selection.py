"""The arithmetic of population-based training (Jaderberg et al., 2017)."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.config.population import PopulationSettings
from ermas.engine.interface import Floats
from ermas.runs.metrics import Row
from ermas_envs.protocol import RoleName

Members = NDArray[np.int64]


def planner_fitness(returns: Floats) -> Floats:
    """Each planner's mean return against all teams, from [planners, members, teams, players]."""
    return np.asarray(returns[..., -1].mean(axis=(1, 2)))


def agent_fitness(returns: Floats, agents: int, own: Floats, planner: Floats) -> Floats:
    """The mean objective of each member's first `agents`, against all planners.

    `own` and `planner` are each agent's weights on its own and on the planner's return.
    """
    objective = own[:agents] * returns[..., :agents] + planner[:agents] * returns[..., -1:]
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


def member_key(member: int, role: RoleName, name: str) -> str:
    """A key of `metrics.jsonl`."""
    return f"pbt/member_{member}/{role}/{name}"


def ancestry(
    rows: Iterable[Row], size: int, role: RoleName, keys: Sequence[str]
) -> list[list[dict[str, Any]]]:
    """For each member, the stretches of training that its policy has been through."""
    lines: list[list[dict[str, Any]]] = [[] for _ in range(size)]
    steps = 0
    for row in rows:
        for member, line in enumerate(lines):
            if not line or line[-1]["member"] != member:
                values = {key: row.get(member_key(member, role, key)) for key in keys}
                line.append({"from_step": steps, "member": member, **values})
        parents = [row.get(member_key(member, role, "parent"), member) for member in range(size)]
        lines, steps = [list(lines[parent]) for parent in parents], row["timesteps_total"]
    return lines
