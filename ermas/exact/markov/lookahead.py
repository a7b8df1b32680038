"""The passes over an episode that all work in a Markov game shares: backward, and forward."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import NEGLIGIBLE, Floats
from ermas.exact.compiled import compiled
from ermas.exact.markov.profiles import JointPolicy, PolicyArrays
from ermas.exact.markov.tables import Tables

Stage = NDArray[np.uint32]
"""[A, B]: the joint action in which one side plays a, and the other b."""


class Lookahead(NamedTuple):
    """Several value functions, one to a row, carried backward together."""

    successor: NDArray[np.uint32]
    chance: Floats
    switched: NDArray[np.uint32]
    slip: float
    rewards: Floats
    """[rows, S]"""
    values: Floats
    """[rows, S]: the return from each state, over the steps done so far."""
    reached: Floats
    """[rows, S]: reward plus value."""
    worth: Floats
    """[rows, J]: what `look` fills."""
    spare: Floats


def new_lookahead(tables: Tables, rewards: Floats) -> Lookahead:
    """`rewards` is [rows, S], or [S] for one row."""
    rows, joint_actions = np.array(rewards, np.float64, order="C", ndmin=2), tables.joint_actions
    game = tables.successor, tables.chance, tables.switched, float(tables.game.slip)
    space = np.zeros((len(rows), joint_actions)), np.zeros(joint_actions)
    return Lookahead(*game, rows, np.zeros_like(rows), np.zeros_like(rows), *space)


def occupancy(tables: Tables, policy: JointPolicy, tolerance: float = 0.0) -> tuple[Floats, Floats]:
    """How often an episode has each state and joint action, [S, J], and reaches each state, [S].

    Under a stationary policy it stops once the rest is known within `tolerance`.
    """
    states = tables.game.states
    chosen, visits = np.zeros((states, tables.joint_actions)), np.zeros(states)
    ahead = new_lookahead(tables, np.zeros(states))
    start = np.array(tables.game.start, np.float64)
    _forward(ahead, policy.arrays, tolerance, start, np.empty(states), chosen, visits)
    return chosen, visits


@compiled
def step_back(ahead: Lookahead) -> None:
    for row in range(ahead.values.shape[0]):
        for state in range(ahead.values.shape[1]):
            ahead.reached[row, state] = ahead.rewards[row, state] + ahead.values[row, state]


@compiled
def look(ahead: Lookahead, state: int) -> None:
    """The worth of each joint action in one state."""
    worth, reached, successor = ahead.worth, ahead.reached, ahead.successor
    for row in range(worth.shape[0]):
        for joint in range(worth.shape[1]):
            worth[row, joint] = 0.0
        for outcome in range(successor.shape[1]):
            chance = ahead.chance[state, outcome]
            if chance > 0:
                for joint in range(worth.shape[1]):
                    worth[row, joint] += chance * reached[row, successor[state, outcome, joint]]
        if ahead.slip > 0:
            _average_over_slips(ahead, row)


@compiled
def reply(ahead: Lookahead, stage: Stage, others: Floats) -> None:
    """One step back for a side that picks the best row of `stage`, while the other side draws a
    column from `others` [S, B]."""
    step_back(ahead)
    for state in range(len(others)):
        look(ahead, state)
        best = -np.inf
        for action in range(stage.shape[0]):
            worth = 0.0
            for column in range(stage.shape[1]):
                worth += others[state, column] * ahead.worth[0, stage[action, column]]
            best = max(best, worth)
        ahead.values[0, state] = best


@compiled
def _average_over_slips(ahead: Lookahead, row: int) -> None:
    """Slips are symmetric, so this serves values and probabilities alike."""
    agents, actions, joint_actions = ahead.switched.shape
    worth, spare, share = ahead.worth, ahead.spare, ahead.slip / actions
    for agent in range(agents):
        for joint in range(joint_actions):
            spare[joint] = worth[row, joint]
            worth[row, joint] *= 1 - ahead.slip
        for action in range(actions):
            for joint in range(joint_actions):
                worth[row, joint] += share * spare[ahead.switched[agent, action, joint]]


@compiled
def _forward(
    ahead: Lookahead,
    policy: PolicyArrays,
    tolerance: float,
    now: Floats,
    then: Floats,
    chosen: Floats,
    visits: Floats,
) -> None:
    """A stationary step never changes the distribution more than the step before, which bounds the
    error of counting one step for all that remain."""
    flow, steps = ahead.worth, 1
    for time, table in enumerate(policy.schedule):
        then[:], last = 0.0, policy.starts[table]
        for state in range(len(now)):
            first, last = last, last + policy.counts[table, state]
            if now[state] <= NEGLIGIBLE:
                continue
            flow[:] = 0.0
            for entry in range(first, last):
                mass = now[state] * policy.probabilities[entry]
                flow[0, policy.actions[entry]] += mass
                chosen[state, policy.actions[entry]] += steps * mass
            if ahead.slip > 0:
                _average_over_slips(ahead, 0)
            for joint in range(flow.shape[1]):
                for outcome in range(ahead.chance.shape[1] if flow[0, joint] > 0 else 0):
                    moved = flow[0, joint] * ahead.chance[state, outcome]
                    then[ahead.successor[state, outcome, joint]] += moved
        change, remaining = 0.0, len(policy.schedule) - time - steps
        for state in range(len(now)):
            change += abs(then[state] - now[state])
            now[state] = then[state]
            visits[state] += steps * now[state]
        if remaining == 0:
            break
        if len(policy.counts) == 1 and change * remaining * remaining <= tolerance:
            steps = remaining
