"""Security values: what an agent can guarantee when the other agents act jointly against it."""

from typing import NamedTuple

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled
from ermas.exact.markov.lookahead import Lookahead, Stage, look, new_lookahead, reply
from ermas.exact.markov.profiles import JointPolicy, sparse_table
from ermas.exact.markov.simplex import Program, new_program, read_multipliers, solve
from ermas.exact.markov.tables import Tables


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


def security(tables: Tables, agent: int, patience: float) -> Security:
    return max_min(tables, tables.game.rewards[:, agent], tables.stage(agent), patience)


def max_min(tables: Tables, rewards: Floats, stage: Stage, patience: float) -> Security:
    """The zero-sum game over `rewards` [S] in which the maximiser picks a row of `stage`.

    Shapley's backward induction. Far from the end the strategies settle, so with n steps left
    they are kept for n / `patience` steps. Both sides are evaluated exactly all the same.
    """
    game, replies = tables.game, np.ascontiguousarray(stage.T)
    own, hostile = new_lookahead(tables, rewards), new_lookahead(tables, -rewards)
    punished, time, attacks = np.zeros((game.horizon + 1, game.states)), game.horizon, []
    while time:
        defence, attack, _ = stage_strategies(own._replace(reached=own.rewards + own.values), stage)
        steps, table = min(1 + int((game.horizon - time) / patience), time), sparse_table(attack)
        attacks.append((table._replace(actions=stage[0, table.actions].astype(np.uint16)), steps))
        for _ in range(steps):
            reply(own, stage, attack)
            reply(hostile, replies, defence)
            time -= 1
            punished[time] = own.values[0]
    guaranteed = -float(game.start @ hostile.values[0])
    return Security(guaranteed, JointPolicy.from_blocks(attacks[::-1]), punished, defence)


def stage_strategies(ahead: Lookahead, stage: Stage) -> tuple[Floats, Floats, Floats]:
    """Each state's zero-sum game over `ahead.reached`: both sides' strategies, and its value."""
    states = len(ahead.chance)
    results = np.empty((states, len(stage))), np.empty((states, stage.shape[1])), np.zeros(states)
    _solve_stages(ahead, new_program(1, *stage.shape), stage, *results)
    return results


@compiled
def _solve_stages(
    ahead: Lookahead,
    program: Program,
    stage: Stage,
    defence: Floats,
    attack: Floats,
    values: Floats,
) -> None:
    worth, (actions, columns) = ahead.worth, stage.shape
    for state in range(len(values)):
        look(ahead, state)
        for action in range(actions):
            for column in range(columns):
                program.gains[0, action, column] = worth[0, stage[action, column]] - worth[0, 0]
        solve(program)
        read_multipliers(program, defence[state])
        for column in range(columns):
            attack[state, column] = program.x[column]
            for action in range(actions):
                chance = defence[state, action] * attack[state, column]
                values[state] += chance * worth[0, stage[action, column]]
