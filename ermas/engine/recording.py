"""The rules by which a rollout keeps its books, whichever way it chooses actions."""

from typing import NamedTuple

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
def credit(rows: Rows, lane: int, row: int, own: float, planner: float, done: int) -> None:
    """Add one step's rewards to the decision that led to them."""
    slot = rows.policy[lane]
    discount = rows.discounts[lane, row]
    weight = discount * rows.hyper[slot, REWARD_SCALE]
    rows.rewards[lane, row, 0] += weight * own
    if rows.rewards.shape[2] > 1:
        rows.rewards[lane, row, 1] += weight * planner
    rows.discounts[lane, row] = 0.0 if done else discount * rows.hyper[slot, GAMMA]


@rule
def settle(
    env: int,
    planner: int,
    ledger: Ledger,
    agents: Rows,
    agent_row: int,
    planners: Rows,
    planner_row: int,
) -> None:
    """Book the step that environment `env` has just taken. `planner` is that player's index."""
    done, planner_reward = ledger.done[env], ledger.rewards[env, planner]
    for agent in range(planner):
        reward, lane = ledger.rewards[env, agent], ledger.lane[env, agent]
        ledger.running[env, agent] += reward
        if lane >= 0:
            credit(agents, lane, agent_row, reward, planner_reward, done)
    ledger.running[env, planner] += planner_reward
    if ledger.lane[env, planner] >= 0:
        credit(planners, ledger.lane[env, planner], planner_row, planner_reward, 0.0, done)
    ledger.elapsed[env] += 1
    if done:
        for player in range(planner + 1):
            if not (ledger.first_only and ledger.finished[env] > 0):
                ledger.latest[env, player] = ledger.running[env, player]
            ledger.running[env, player] = 0.0
        ledger.finished[env] += 1
        ledger.elapsed[env] = 0
        ledger.fresh[env, 0] = ledger.fresh[env, 1] = 1


@rule
def _settle_step(
    env: int, planner: int, ledger: Ledger, agents: Rows, planners: Rows, filled: Array
) -> None:
    settle(env, planner, ledger, agents, filled[0] - 1, planners, filled[1] - 1)


settle_step = Kernel(_settle_step)
