"""One step of backward induction: the worth of each joint action in one state."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled
from ermas.exact.markov.tables import Tables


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


def new_lookahead(tables: Tables, players: list[int]) -> Lookahead:
    """Row r adds up the rewards of `players[r]`."""
    rewards = np.ascontiguousarray(tables.game.rewards[:, players].T, np.float64)
    joint_actions = tables.successor.shape[2]
    return Lookahead(
        tables.successor,
        tables.chance,
        tables.switched,
        float(tables.game.slip),
        rewards,
        np.zeros_like(rewards),
        np.zeros_like(rewards),
        np.zeros((len(players), joint_actions)),
        np.zeros(joint_actions),
    )


@compiled
def step_back(ahead: Lookahead) -> None:
    for row in range(ahead.values.shape[0]):
        for state in range(ahead.values.shape[1]):
            ahead.reached[row, state] = ahead.rewards[row, state] + ahead.values[row, state]


@compiled
def look(ahead: Lookahead, state: int) -> None:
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
def _average_over_slips(ahead: Lookahead, row: int) -> None:
    agents, actions, joint_actions = ahead.switched.shape
    worth, spare, share = ahead.worth, ahead.spare, ahead.slip / actions
    for agent in range(agents):
        for joint in range(joint_actions):
            spare[joint] = worth[row, joint]
            worth[row, joint] *= 1 - ahead.slip
        for action in range(actions):
            for joint in range(joint_actions):
                worth[row, joint] += share * spare[ahead.switched[agent, action, joint]]
