"""Compiled loops over joint pure policies [agents, types]: their utilities, and the cheapest."""

from typing import NamedTuple

import numpy as np

from ermas.exact.compiled import compiled
from ermas.exact.mechanisms.profiles import Profiles
from ermas_envs.mechanism.population import Floats, Ints

MOST_SWEEPS = 30
IMPROVEMENT = 1e-12


class Work(NamedTuple):
    """The arrays of `Profiles`, and working space."""

    weights: Floats
    extend: Ints
    starts: Ints
    joined: Ints
    chances: Floats
    """The probability of each profile of k other agents, laid out like the rows of `extend`."""
    others: Floats
    """The last part of `chances`, for all agents but one."""
    scores: Floats
    """[cells]"""


def new_work(profiles: Profiles) -> Work:
    chances = np.zeros(profiles.starts[-1])
    space = chances, chances[profiles.starts[-2] :], np.zeros(profiles.joined.shape[-1])
    return Work(profiles.weights, profiles.extend, profiles.starts, profiles.joined, *space)


@compiled
def _fill_others(work: Work, policy: Ints, agent: int) -> None:
    """Fill `work.others`, for the agents other than `agent`."""
    actions = len(work.scores) // len(work.weights)
    work.chances[:] = 0.0
    work.chances[0] = 1.0
    for level in range(len(policy) - 1):
        other = level + (level >= agent)
        for row in range(work.starts[level], work.starts[level + 1]):
            if work.chances[row] > 0.0:
                for own in range(len(work.weights)):
                    longer = work.extend[row, own * actions + policy[other, own]]
                    work.chances[work.starts[level + 1] + longer] += (
                        work.chances[row] * work.weights[own]
                    )


@compiled
def _respond(work: Work, costs: Floats, policy: Ints, agent: int) -> float:
    """Give `agent` the policy with the least expected cost, and return that cost.

    `costs` is [roles, others, cells].
    """
    _fill_others(work, policy, agent)
    others, role = work.others, agent % len(costs)
    actions, scores = len(work.scores) // len(work.weights), work.scores
    scores[:] = 0.0
    for row in range(len(others)):
        if others[row] > 0.0:
            for cell in range(len(scores)):
                scores[cell] += others[row] * costs[role, row, cell]
    total = 0.0
    for own in range(len(work.weights)):
        best = policy[agent, own]
        for action in range(actions):
            if scores[own * actions + action] < scores[own * actions + best]:
                best = action
        policy[agent, own] = best
        total += work.weights[own] * scores[own * actions + best]
    return total


@compiled
def descend(work: Work, costs: Floats, policies: Ints, totals: Floats) -> None:
    """Improve each joint policy, one agent at a time, and fill in its expected cost."""
    for index in range(len(policies)):
        for sweep in range(MOST_SWEEPS):
            before = totals[index]
            for agent in range(policies.shape[1]):
                totals[index] = _respond(work, costs, policies[index], agent)
            if sweep and totals[index] >= before - IMPROVEMENT * abs(before):
                break


@compiled
def complete(work: Work, costs: Floats, policies: Ints, totals: Floats) -> None:
    """Give only the first agent its best response."""
    for index in range(len(policies)):
        totals[index] = _respond(work, costs, policies[index], 0)


@compiled
def measure(
    work: Work, objective: Floats, utility: Floats, policies: Ints, values: Floats, means: Floats
) -> None:
    """Add each joint policy's objective to `values`, and to `means` [policies, agents, types,
    actions] the utility that a type would expect from each action."""
    roles, _, types, actions = utility.shape
    for index in range(len(policies)):
        for agent in range(policies.shape[1]):
            _fill_others(work, policies[index], agent)
            others, role = work.others, agent % roles
            for row in range(len(others)):
                if others[row] == 0.0:
                    continue
                for own in range(types):
                    if agent == 0:
                        profile = work.joined[0, row, own * actions + policies[index, 0, own]]
                        values[index] += others[row] * work.weights[own] * objective[profile]
                    for action in range(actions):
                        mean = others[row] * utility[role, row, own, action]
                        means[index, agent, own, action] += mean
