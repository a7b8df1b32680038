"""A tiny mechanism is a normal-form game, whose audit can use fractions where penalties defeat
floating point. Each agent chooses a whole policy, and chance takes the planner's seat."""

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.mechanisms.witness import Witness, joint_distribution, rounding
from ermas.exact.normal_form.problem import Problem
from ermas.exact.normal_form.solver import solve
from ermas.exact.points import AuditPoint
from ermas_envs.mechanism.definition import Mechanism, Parameters

MOST_PAYOFFS = 1_000_000


def solve_tiny(
    mechanism: Mechanism, parameters: Parameters, epsilon: float
) -> tuple[AuditPoint[Floats], Witness] | None:
    """The exact worst case, if the mechanism is small enough and it is found."""
    agents, kinds, count = mechanism.agents, len(mechanism.population), len(mechanism.actions)
    correlated = mechanism.concept == "correlated"
    if kinds > 1 and (correlated or mechanism.regret == "each_type"):
        return None  # Their regret is not that of whole policies.
    if (kinds * count**kinds) ** agents * (agents + 1) > MOST_PAYOFFS:
        return None
    maps = np.indices([count] * kinds).reshape(kinds, -1).T
    shape = [len(maps)] * agents
    policies = maps[np.indices(shape).reshape(agents, -1).T]
    joint_types, chances = joint_distribution(mechanism, np.zeros_like(policies[0]), 1, False)
    payoffs = np.empty((len(chances), *shape, agents + 1))
    for types, table in zip(joint_types, payoffs, strict=True):
        actions = mechanism.actions[policies[:, range(agents), types]]
        outcomes = mechanism.play(parameters, np.broadcast_to(types, actions.shape), actions)
        table[...] = np.column_stack(outcomes).reshape(table.shape)
    for agent, own in enumerate(np.moveaxis(payoffs, -1, 0)[:-1]):
        best = own.max(axis=agent + 1, keepdims=True)
        np.copyto(own, best, where=own >= best - rounding(best))
    game = Problem(np.moveaxis(payoffs, 0, -2), agents, chances, correlated=correlated)
    (point,) = solve(game, [epsilon], "program")
    if point.kind != "exact" or point.witness is None:
        return None
    played = np.flatnonzero(point.witness)
    return point, Witness(point.witness.ravel()[played], policies[played])
