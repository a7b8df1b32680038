"""Security values: what an agent can guarantee when the other agents act jointly against it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled
from ermas.exact.markov.lookahead import Lookahead, look, new_lookahead, step_back
from ermas.exact.markov.profiles import JointPolicy, PolicyWriter
from ermas.exact.markov.simplex import Program, new_program, read_multipliers, solve
from ermas.exact.markov.tables import Tables

DEFENDED, PUNISHED = 0, 1


class Security(NamedTuple):
    """The two sides of one agent's zero-sum game. Its max-min value lies between them."""

    guaranteed: float
    """What the agent's defence earns against the others' best reply."""
    threat: JointPolicy
    """The others' attack."""
    punished: Floats
    """[T + 1, S]: what the agent's best reply to `threat` earns from each time and state."""
    defence: Floats
    """[S, A]: the agent's strategy in the first step."""


def stage_game(tables: Tables, agent: int) -> NDArray[np.uint32]:
    """[a, b]: the joint action in which the agent plays a and the others b."""
    _, first_of_each = np.unique(tables.switched[agent, 0], return_index=True)
    return np.ascontiguousarray(tables.switched[agent][:, first_of_each])


def security(tables: Tables, agent: int, patience: float) -> Security:
    return max_min(tables, tables.game.rewards[:, agent], stage_game(tables, agent), patience)


def max_min(
    tables: Tables, rewards: Floats, stage: NDArray[np.uint32], patience: float
) -> Security:
    """The zero-sum game over `rewards` [S] in which the maximiser picks a row of `stage`.

    Shapley's backward induction. Far from the end the strategies settle, so with n steps left
    they are kept for n / `patience` steps. Both sides are evaluated exactly all the same.
    """
    game = tables.game
    ahead = new_lookahead(tables, [0, 0])
    ahead.rewards[:] = rewards
    program = new_program(1, *stage.shape)
    defence = np.zeros((game.states, len(stage)))
    attack = np.zeros((game.states, tables.successor.shape[2]))
    punished = np.zeros((game.horizon + 1, game.states))
    writer, next_solved = PolicyWriter(), 0
    for done in range(game.horizon):
        fresh = done == next_solved
        if fresh:
            next_solved += 1 + int(done / patience)
        _step(ahead, program, stage, fresh, defence, attack)
        writer.prepend(attack if fresh else None)
        punished[game.horizon - 1 - done] = ahead.values[PUNISHED]
    guaranteed = float(game.start @ ahead.values[DEFENDED])
    return Security(guaranteed, writer.policy(), punished, defence)


@compiled
def _step(
    ahead: Lookahead,
    program: Program,
    stage: NDArray[np.uint32],
    fresh: bool,
    defence: Floats,
    attack: Floats,
) -> None:
    step_back(ahead)
    actions, replies = stage.shape
    for state in range(len(defence)):
        look(ahead, state)
        if fresh:
            choose_strategies(ahead.worth, PUNISHED, program, stage, defence[state])
            for reply in range(replies):
                attack[state, stage[0, reply]] = program.x[reply]
        least, greatest = np.inf, -np.inf
        for reply in range(replies):
            worth = 0.0
            for action in range(actions):
                worth += defence[state, action] * ahead.worth[DEFENDED, stage[action, reply]]
            least = min(least, worth)
        for action in range(actions):
            worth = 0.0
            for reply in range(replies):
                worth += (
                    attack[state, stage[0, reply]] * ahead.worth[PUNISHED, stage[action, reply]]
                )
            greatest = max(greatest, worth)
        ahead.values[DEFENDED, state], ahead.values[PUNISHED, state] = least, greatest


@compiled
def choose_strategies(
    worth: Floats, row: int, program: Program, stage: NDArray[np.uint32], defence: Floats
) -> None:
    """Solve the zero-sum game `worth[row, stage]`. The minimiser's strategy is `program.x`."""
    actions, replies = stage.shape
    for action in range(actions):
        for reply in range(replies):
            program.gains[0, action, reply] = worth[row, stage[action, reply]] - worth[row, 0]
    solve(program)
    read_multipliers(program, defence)
