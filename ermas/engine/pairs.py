"""Advantages for teams that train beside their probes, where seats learn from mixed rewards.

Each member has one joint reward: a linear mix of its players' rewards. Its advantage is the same
mix of the players' advantages, which the agents' own critics estimate. So no critic has to follow
a changing mix, and no policy has to know whether a probe is at the table.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.engine.advantages import estimate_advantages
from ermas.engine.bank import Hyper
from ermas.engine.env_batch import EnvBatch
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule

BARRIER_COEFF, REWARD_SCALE = int(Hyper.barrier_coeff), int(Hyper.reward_scale)
OBJECTIVE_SIZE = int(Hyper.objective_size)
SMOOTHING = 0.02
"""If agents take turns to be probed, the scale changes this slowly, so that turns count alike."""
HOSTILE_SLACK = 0.1
"""An agent that only harms the planner still explores, this share as much as a selfish one."""


class Objectives(NamedTuple):
    """Each seat maximises own·(its own return) + joint·(the joint return).

    All are [runs, teams, 1 + probes, players], with the planner last.
    """

    mix: NDArray[np.float64]
    """The weight of each player's reward in the joint reward."""
    own: NDArray[np.float64]
    """It counts for the agents only."""
    joint: NDArray[np.float64]
    slack: NDArray[np.float64]
    """For the agents: about how much of its own reward each gives up in a decision, to explore."""
    exchange: NDArray[np.float64]
    """For the planner: the factor that brings its rewards to the size of the agents'."""


@rule
def _present(lanes: Array) -> int:
    """How many agents take part in an environment, given its players' lanes."""
    count = 0
    while count < lanes.shape[0] - 1 and lanes[count] >= 0:
        count += 1
    return count


@rule
def _joint(estimates: Array, lanes: Array, present: int, mix: Array, row: int) -> float:
    """The mix of the agents' values or advantages. Each agent also estimates the planner's."""
    own = planners = 0.0
    for seat in range(present):
        own += mix[seat] * estimates[lanes[seat], row, 0]
        planners += estimates[lanes[seat], row, 1]
    total: float = own + mix[mix.shape[0] - 1] * planners / present
    return total


@rule
def _lend_values(
    env: int, lanes: Array, mixes: Array, agents: Rows, planners: Rows, job: Any
) -> None:
    """Add the agents' estimate of the joint value to the planner's, and note it in `lent`."""
    count, envs, active, lent = job
    own, mix = lanes[env], mixes[env // envs]
    present, lane = _present(own), own[own.shape[0] - 1]
    scale = planners.hyper[planners.policy[lane], REWARD_SCALE]
    scale /= agents.hyper[agents.policy[own[0]], REWARD_SCALE]
    for row in range(count + 1):
        value = scale * _joint(agents.values, own, present, mix, row)
        for seat in range(present):  # The critic of an agent who sits out knows nothing.
            value *= agents.active[own[seat], row] if row < count else active[env, seat]
        lent[lane, row] = value
        planners.values[lane, row, 0] += value


@rule
def _blend(env: int, lanes: Array, weights: Array, agents: Rows, planners: Rows, job: Any) -> None:
    """Fill in the objectives of one environment's players."""
    count, planner_count, envs, members, lent = job
    member, seats, planner = env // envs, lanes[env], lanes.shape[1] - 1
    mix, own, joint = weights[member, 0], weights[member, 1], weights[member, 2]
    present = _present(seats)
    for row in range(count):
        total = _joint(agents.advantages, seats, present, mix, row)
        for seat in range(present):
            lane = seats[seat]
            alone = own[seat] * agents.advantages[lane, row, 0]
            agents.objective[lane, row] = alone + joint[seat] * total
            if member % members and own[seat] == 0:  # Beside a probe, only its critic learns.
                agents.targets[lane, row, 0] = agents.values[lane, row, 0]
                agents.targets[lane, row, 1] = agents.values[lane, row, 1]
    lane = seats[planner]
    for row in range(planner_count if lane >= 0 else 0):
        planners.objective[lane, row] = joint[planner] * planners.advantages[lane, row, 0]
        planners.targets[lane, row, 0] -= lent[lane, row]
        planners.values[lane, row, 0] -= lent[lane, row]


@rule
def _centre(rows: Rows, first: int, envs: int, row: int) -> tuple[float, float]:
    """Subtract from one seat's objective its mean in the member's other environments.

    That baseline knows the time, which critics may not. Returns the count and the sum of squares.
    """
    number = total = squares = 0.0
    for lane in range(first, first + envs):
        number += rows.active[lane, row]
        total += rows.active[lane, row] * rows.objective[lane, row]
    for lane in range(first, first + envs):
        value = np.float64(rows.objective[lane, row])
        value = rows.active[lane, row] * (value - (total - value) / max(number - 1, 1.0))
        rows.objective[lane, row], squares = value, squares + value * value
    return number, squares


@rule
def _standardise(index: int, rows: Rows, job: Any, barriers: Array) -> None:
    """One factor scales all of a policy's seats, so that they keep their relative sizes."""
    lanes, count, envs, smoothing = job
    first, number, squares = index * lanes, 0.0, 0.0
    for seat in range(first, first + lanes, envs):
        for row in range(count):
            sums = _centre(rows, seat, envs, row)
            number, squares = number + sums[0], squares + sums[1]
    # The loss is a mean over lanes, whose number may change from turn to turn. L is a sum.
    slot, size = rows.policy[first], lanes * math.sqrt(squares / max(number, 1.0))
    if rows.hyper[slot, OBJECTIVE_SIZE] > 0:
        size = smoothing * size + (1 - smoothing) * rows.hyper[slot, OBJECTIVE_SIZE]
    rows.hyper[slot, OBJECTIVE_SIZE], scale = size, lanes / size if size > 0 else 0.0
    if barriers.shape[0]:
        rows.hyper[slot, BARRIER_COEFF] = min(scale * barriers[slot], 1.0)
    for lane in range(first, first + lanes):
        for row in range(rows.objective.shape[1]):
            rows.objective[lane, row] = scale * rows.objective[lane, row] if row < count else 0.0


_lend_kernel, _blend_kernel = Kernel(_lend_values), Kernel(_blend)
_standardise_kernel = Kernel(_standardise)


def typical_rewards(batch: EnvBatch, runs: int) -> NDArray[np.float64]:
    """[members, players]: a reward that can be subtracted in each step without changing incentives.

    It is the latest mean, as long as all of a run's episodes have been equally long. Values then
    stay small, and do not depend on the time left, which a critic may not see.
    """
    game, means = batch.game, batch.returns().mean(axis=1)
    clocks = (game.device.get(each) for each in (batch.ledger.elapsed, batch.ledger.finished))
    times = np.column_stack([*clocks]).reshape(runs, -1, 2)
    in_step = ((times == times[:, :1]).all(axis=(1, 2)) & times.any(axis=(1, 2)))[:, None]
    given = 0.0 if game.reward_offsets is None else game.reward_offsets
    return np.where(
        in_step.repeat(game.members // runs, 0), means / game.spec.episode_length, given
    )


def set_rewards(batch: EnvBatch, objectives: Objectives, typical: NDArray[np.float64]) -> None:
    """Call it before a rollout. The objectives are [members, players] here and below."""
    target = np.zeros_like(objectives.mix)
    target[:, -1] = objectives.exchange[:, -1]
    batch.mix_rewards(target, objectives.mix)
    batch.game.device.write(batch.ledger.offsets, typical.repeat(batch.game.envs, axis=0))


def compute_paired_advantages(batch: EnvBatch, objectives: Objectives, members: int) -> None:
    """After a rollout, fill in the value targets and the objectives. A team has `members` members.

    The planner's critic learns only what the agents' critics miss of the joint value. They know
    whether a probe is at the table, and may see effects of its action that it does not.
    """
    game, (agents, planners) = batch.game, batch.trajectories.values()
    device, weights = game.device, np.stack(objectives[:3], axis=1)
    weights[:, 0, -1] /= objectives.exchange[:, -1]
    lanes, rows = batch.ledger.lane, (agents.rows, planners.rows)
    lent = device.zeros(planners.tensors.values.shape[:2], np.float32)
    if planners.blocks and batch.learners["planner"].every_step:
        mixes, job = (
            device.put(weights[:, 0].copy()),
            (agents.complete, game.envs, game.active, lent),
        )
        _lend_kernel(device, game.size, lanes, mixes, *rows, job)
    for role, trajectory in batch.trajectories.items():
        batch.carry_decisions(role)
        estimate_advantages(trajectory)
    sizes = (agents.complete, planners.complete, game.envs, members)
    _blend_kernel(device, game.size, lanes, device.put(weights), *rows, (*sizes, lent))
    smoothing = 1.0 if members > game.spec.n_agents else SMOOTHING
    for trajectory, barriers in [(agents, _barriers(batch, objectives)), (planners, np.zeros(0))]:
        for part in trajectory.parts():
            policies, per_policy = part.blocks[0].lanes.shape
            shape = (per_policy, part.complete, game.envs, smoothing)
            _standardise_kernel(device, policies, part.rows, shape, device.put(barriers))


def _barriers(batch: EnvBatch, objectives: Objectives) -> NDArray[np.float64]:
    """For each slot of the agents' bank, the log barrier's weight in the units of its objective.

    An agent who maximises its reward less c × the barrier gives up about c in each decision.
    """
    assert batch.seating is not None
    bank, (mix, own, joint, slack, exchange) = batch.learners["agent"].bank, objectives
    hostility = abs(joint * mix[:, -1:]) / exchange
    costs = ((own + joint * mix + HOSTILE_SLACK * hostility) * slack)[:, :-1]
    learns = batch.seating.learns[:, :-1]
    slots = batch.seating.policy[:, :-1][learns]
    totals, seats = (np.bincount(slots, each, bank.count) for each in (costs[learns], None))
    return np.asarray(totals / seats.clip(1) * bank.hyper[:, Hyper.reward_scale].cpu().numpy())
