"""A whole rollout of a finite game in one kernel, with actions drawn from the policies' tables."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ermas.engine.policy_tables import TableArrays
from ermas.engine.recording import Ledger, record_step
from ermas.engine.rollout import SeatedBatch
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.protocol import ROLES, FiniteGame
from ermas_envs.streams import uniform


class Players(NamedTuple):
    """One role's part of the rollout."""

    tables: TableArrays
    rows: Rows
    actions: Array
    first: int
    """The player index of its first seat."""
    column: int
    """Its column of the game's `seen`."""
    stride: int
    """How far apart two seats' rows lie in the tables: 0 if all seats see the same."""
    seats: Any
    thresholds: Any
    """All actions but the last. Only the lengths of these two count. As tuples they are known to
    the compiler, which is faster, and as arrays one compiled kernel serves games of every size."""


@rule
def _choose(env: int, row: int, players: Players, seen: Array, records: Any) -> None:
    ledger, policy, streams = records
    tables, rows = players.tables, players.rows
    for seat in range(len(players.seats)):
        player = players.first + seat
        slot = np.uint64(policy[env, player])
        state = np.uint64(seen[env, players.column] + seat * players.stride)
        draw = uniform(streams, env * policy.shape[1] + player)
        action = 0
        for choice in range(len(players.thresholds)):
            action += int(tables.cumulative[slot, state, choice] <= draw)
        players.actions[env, seat, 0] = action
        lane = ledger.lane[env, player]
        if lane >= 0:
            rows.states[lane, row], rows.actions[lane, row, 0] = state, action


@rule
def _look_up(env: int, steps: int, players: Players, seen: Array, ledger: Ledger) -> None:
    """Fill in the log-probabilities and values, and the value of the state reached last."""
    rows = players.rows
    for seat in range(players.actions.shape[1]):
        lane = ledger.lane[env, players.first + seat]
        if lane >= 0:
            slot, last = rows.policy[lane], seen[env, players.column] + seat * players.stride
            states, actions = rows.states[lane], rows.actions[lane]
            log_probs, values = players.tables.log_probs[slot], players.tables.values[slot]
            for row in range(steps):
                state, action = np.uint32(states[row]), np.uint32(actions[row, 0])
                rows.log_probs[lane, row] = log_probs[state, action]
            for row in range(steps):
                rows.active[lane, row] = 1
            for head in range(values.shape[1]):
                for row in range(steps):
                    rows.values[lane, row, head] = values[np.uint32(states[row]), head]
                rows.values[lane, steps, head] = values[last, head]


@cache
def rollout_kernel(step: Callable[..., None], restart: Callable[..., None]) -> Kernel:
    @rule
    def play(env: int, steps: int, game: Any, agents: Any, planners: Any, records: Any) -> None:
        for row in range(steps):
            _choose(env, row, agents, game.seen, records)
            _choose(env, row, planners, game.seen, records)
            step(env, game, agents.actions, planners.actions)
            trajectories = (agents.rows, row, planners.rows, row)
            record_step(env, len(agents.seats), records[0], trajectories, True)
            restart(env, game)
        _look_up(env, steps, agents, game.seen, records[0])
        _look_up(env, steps, planners, game.seen, records[0])

    return Kernel(play)


def _counting(game: FiniteGame, length: int) -> Any:
    """Users' normal-form games come in all sizes, so they get arrays."""
    return game.device.zeros(length, np.uint8) if game.state_is_seat else tuple(range(length))


def play_from_tables(batch: SeatedBatch, steps: int) -> None:
    game = batch.game
    assert isinstance(game, FiniteGame)
    players = []
    for column, role in enumerate(ROLES):
        learner, trajectory = batch.learners[role], batch.trajectories[role]
        assert learner.tables is not None
        seated = np.concatenate([block.policies for block in batch.blocks[role]])
        if len(stale := seated[learner.bank.changed[seated]]):
            learner.tabulate(stale)
            learner.bank.changed[stale] = False
        trajectory.filled = trajectory.complete = steps if trajectory.blocks else 0
        first = column * game.spec.n_agents
        stride = game.states(role) * learner.sees_index + game.state_is_seat
        arrays = (learner.tables.arrays, trajectory.rows, batch.actions[role])
        lengths = batch.seats[role], learner.bank.model.role.logits - 1
        sizes = [_counting(game, length) for length in lengths]
        players.append(Players(*arrays, first, column, stride, *sizes))
    kernel = rollout_kernel(game.step_rule, game.restart_rule)
    records = (batch.ledger, batch.policy, batch.streams)
    kernel(game.device, game.size, steps, game.arrays, *players, records)
