"""Generalised advantage estimation (Schulman et al., 2016), and the objective of each row.

An agent's critic has two heads: for its own return, and for the target's, which is usually the
planner's. The method chooses the weights with which the two advantages make up its objective.
"""

import math
from typing import Any

import numpy as np

from ermas.engine.bank import Hyper
from ermas.engine.trajectory import Rows, Trajectory
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule

GAE_LAMBDA, RAW_MIX = int(Hyper.gae_lambda), int(Hyper.raw_mix)
MIN_DEVIATION = 1e-4
ZERO, ONE = np.float32(0.0), np.float32(1.0)


@rule
def _step_back(later: Any, reward: float, value: float, discount: float, trace: Any) -> Any:
    """A_t = r_t + d_t·V_{t+1} − V_t + d_t·λ·A_{t+1}, where d_t is the row's discount.

    `later` is (A_{t+1}, V_{t+1}), and the result is (A_t, V_t).
    """
    td_error = reward + discount * later[1] - value
    return td_error + discount * trace * later[0], value


@rule
def _estimate_lane(lane: int, rows: Rows, count: int, moments: Array) -> None:
    """Both heads at once, so that neither waits for its own last result. One head is done twice."""
    rewards, values, discounts = rows.rewards[lane], rows.values[lane], rows.discounts[lane]
    advantages, targets, active = rows.advantages[lane], rows.targets[lane], rows.active[lane]
    hyper, last = rows.hyper[rows.policy[lane]], np.uint64(values.shape[1] - 1)
    gae_lambda, mixes = hyper[GAE_LAMBDA], values.shape[1] > 1 and hyper[RAW_MIX] != 0
    own_weight, target_weight = rows.objective_weights[lane]
    own, other, trace = (ZERO, values[count, 0]), (ZERO, values[count, last]), ZERO
    number = own_total = own_squares = other_total = other_squares = 0.0
    for back in range(count):
        row = np.uint64(count - 1 - back)
        own = _step_back(own, rewards[row, 0], values[row, 0], discounts[row], trace)
        other = _step_back(other, rewards[row, last], values[row, last], discounts[row], trace)
        first = own_weight * own[0] + target_weight * other[0] if mixes else own[0]
        targets[row, last], targets[row, 0] = other[1] + other[0], own[1] + own[0]
        advantages[row, last], advantages[row, 0] = other[0], first
        # A player who sits a step out has no value estimate there: rewards pass straight through.
        trace = gae_lambda if active[row] else ONE
        if active[row]:
            x, y, number = np.float64(first), np.float64(other[0]), number + 1
            own_total, own_squares = own_total + x, own_squares + x * x
            other_total, other_squares = other_total + y, other_squares + y * y
    sums = moments[lane]
    sums[last, 0], sums[last, 1], sums[last, 2] = number, other_total, other_squares
    sums[0, 0], sums[0, 1], sums[0, 2] = number, own_total, own_squares


@rule
def _pool_policy(index: int, slots: Array, lane_moments: Array, policy_moments: Array) -> None:
    """The mean and 1/deviation over all of one policy's lanes."""
    lanes = lane_moments.shape[0] // slots.shape[0]
    for head in range(lane_moments.shape[1]):
        number = total = squares = 0.0
        for lane in range(index * lanes, (index + 1) * lanes):
            number += lane_moments[lane, head, 0]
            total += lane_moments[lane, head, 1]
            squares += lane_moments[lane, head, 2]
        mean = total / max(number, 1.0)
        deviation = math.sqrt(max(squares / max(number, 1.0) - mean * mean, 0.0))
        policy_moments[slots[index], head, 0] = mean
        policy_moments[slots[index], head, 1] = 1.0 / max(deviation, MIN_DEVIATION)


@rule
def _mix_lane(lane: int, rows: Rows, count: int, moments: Array) -> None:
    slot, weights = rows.policy[lane], rows.objective_weights[lane]
    mixed_already = rows.advantages.shape[2] == 1 or rows.hyper[slot, RAW_MIX] != 0
    advantages, objectives, last = rows.advantages[lane], rows.objective[lane], moments.shape[1] - 1
    own_weight = ONE if last and mixed_already else weights[0]
    own_mean, own_scale, other_mean, other_scale = (
        moments[slot, 0, 0],
        moments[slot, 0, 1],
        moments[slot, last, 0],
        moments[slot, last, 1],
    )
    other_weight = weights[1]
    for row in range(count):
        objective = own_weight * ((advantages[row, 0] - own_mean) * own_scale)
        if not mixed_already:
            objective += other_weight * ((advantages[row, 1] - other_mean) * other_scale)
        objectives[row] = objective
    for row in range(count, rows.objective.shape[1]):
        rows.objective[lane, row] = 0.0


_estimate = Kernel(_estimate_lane)
_pool = Kernel(_pool_policy)
_mix = Kernel(_mix_lane)


def estimate_advantages(trajectory: Trajectory) -> None:
    """Fill the value targets and each head's advantages of the complete rows."""
    device, rows, count = trajectory.bank.device, trajectory.rows, trajectory.complete
    _estimate(device, len(trajectory.lanes), rows, count, trajectory.lane_moments)


def compute_advantages(trajectory: Trajectory) -> None:
    """Fill the value targets and the objective of the complete rows.

    Each advantage is standardised over its policy's rows, then the two are mixed by the lane's
    weights. With `raw_mix` they are mixed in reward units, and the mix is standardised.
    """
    estimate_advantages(trajectory)
    device, moments = trajectory.bank.device, trajectory.policy_moments
    for part in trajectory.parts():
        _pool(device, part.slots.shape[0], part.slots, part.lane_moments, moments)
    _mix(device, len(trajectory.lanes), trajectory.rows, trajectory.complete, moments)
