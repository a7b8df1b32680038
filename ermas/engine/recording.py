"""Record each step's rewards: in the episodes' returns, and in the learning policies' rows."""

from typing import Any, NamedTuple

import numpy as np

from ermas.engine.bank import Hyper
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule

GAMMA, REWARD_SCALE = int(Hyper.gamma), int(Hyper.reward_scale)


class Ledger(NamedTuple):
    """Arrays [environments, …] that follow episodes across rollouts."""

    running: Array
    """[environments, players]: the return so far."""
    latest: Array
    """[environments, players]: the return of the latest finished episode."""
    elapsed: Array
    finished: Array
    fresh: Array
    """[environments, 2]: whether the agents, and the planner, have yet to decide this episode."""
    lane: Array
    """[environments, players]: the lane in the role's trajectory, or −1 if nothing learns."""
    offsets: Array
    """[environments, players]: subtracted from the rewards that policies learn from."""
    history: Array
    """[environments, steps, players]: this rollout's rewards. It has no steps unless asked for."""
    mixes: Array
    """[environments, 2, players]: the weights of the players' rewards in the agents' target, and in
    the planner's reward. Without environments, both are the planner's own reward."""
    rewards: Array
    done: Array
    first_only: bool
    """Keep each environment's first return in `latest`, as an unbiased evaluation must."""


@rule
def open_row(rows: Rows, lane: int, row: int, active: int) -> None:
    rows.active[lane, row] = active
    rows.discounts[lane, row] = 1.0
    # There are one or two heads. A loop over them would compile to a slow call of memset.
    rows.rewards[lane, row, 0] = rows.rewards[lane, row, rows.rewards.shape[2] - 1] = 0.0


@rule
def credit(rows: Rows, lane: int, row: int, outcome: tuple[float, float, int], opens: bool) -> None:
    """Add one step's own and planner's rewards to the decision that led to them.

    `outcome` also says whether the episode is done. With `opens`, the row starts with this step.
    """
    (own, planner, done), hyper = outcome, rows.hyper[np.uint64(rows.policy[lane])]
    discount, rewards = np.float32(1.0) if opens else rows.discounts[lane, row], rows.rewards
    weight, gamma = discount * hyper[REWARD_SCALE], hyper[GAMMA]
    rewards[lane, row, 0] = weight * own if opens else rewards[lane, row, 0] + weight * own
    if rewards.shape[2] > 1:
        gain = weight * planner
        rewards[lane, row, 1] = gain if opens else rewards[lane, row, 1] + gain
    rows.discounts[lane, row] = np.float32(0.0) if done else discount * gamma


@rule
def add_to_returns(env: int, players: int, ledger: Ledger) -> None:
    for player in range(players):
        ledger.running[env, player] += ledger.rewards[env, player]
    ledger.elapsed[env] += 1
    if ledger.done[env]:
        for player in range(players):
            if not (ledger.first_only and ledger.finished[env] > 0):
                ledger.latest[env, player] = ledger.running[env, player]
            ledger.running[env, player] = 0.0
        ledger.finished[env] += 1
        ledger.elapsed[env] = 0
        ledger.fresh[env, 0] = ledger.fresh[env, 1] = 1


@rule
def record_step(env: int, planner: int, ledger: Ledger, trajectories: Any, opens: bool) -> None:
    """Record the step that environment `env` has just taken. `planner` is that player's index.

    `trajectories` are the agents' rows and the row of their decision, and the same for the planner.
    """
    agents, agent_row, planners, planner_row = trajectories
    done = ledger.done[env]
    target = planner_reward = ledger.rewards[env, planner] - ledger.offsets[env, planner]
    if ledger.mixes.shape[0]:
        target = planner_reward = 0.0
        for player in range(planner + 1):
            reward = ledger.rewards[env, player] - ledger.offsets[env, player]
            target += ledger.mixes[env, 0, player] * reward
            planner_reward += ledger.mixes[env, 1, player] * reward
    for agent in range(planner):
        lane = ledger.lane[env, agent]
        if lane >= 0:
            reward = ledger.rewards[env, agent] - ledger.offsets[env, agent]
            credit(agents, lane, agent_row, (reward, target, done), opens)
    lane = ledger.lane[env, planner]
    if lane >= 0:
        credit(planners, lane, planner_row, (planner_reward, 0.0, done), opens)
    if 0 <= agent_row < ledger.history.shape[1]:
        for player in range(planner + 1):
            ledger.history[env, agent_row, player] = ledger.rewards[env, player]
    add_to_returns(env, planner + 1, ledger)


@rule
def _record_step(
    env: int, planner: int, ledger: Ledger, agents: Rows, planners: Rows, filled: Array
) -> None:
    trajectories = (agents, filled[env, 0] - 1, planners, filled[env, 1] - 1)
    record_step(env, planner, ledger, trajectories, False)


record_step_kernel = Kernel(_record_step)
