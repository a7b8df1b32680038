"""Generalised advantage estimation (Schulman et al., 2016), and the objective of each row.

An agent's critic has two heads: for its own return, and for the target's, which is usually the
planner's. The method chooses the weights with which the two advantages make up its objective.
"""

import math

import numpy as np

from ermas.engine.bank import Hyper
from ermas.engine.trajectory import Rows, Trajectory
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule, vector_rule

GAE_LAMBDA, RAW_MIX = int(Hyper.gae_lambda), int(Hyper.raw_mix)
MIN_DEVIATION = 1e-4
ZERO, ONE = np.float32(0.0), np.float32(1.0)


@rule
def _estimate_head(rows: Rows, lane: int, head: int, count: int) -> None:
    """A_t = r_t + d_t·V_{t+1} − V_t + d_t·λ·A_{t+1}, where d_t is the row's discount."""
    gae_lambda = rows.hyper[rows.policy[lane], GAE_LAMBDA]
    rewards, values, discounts = rows.rewards[lane], rows.values[lane], rows.discounts[lane]
    next_value, trace, advantage = values[count, head], ZERO, ZERO
    for back in range(count):
        row = np.uint64(count - 1 - back)
        value, discount = values[row, head], discounts[row]
        td_error = rewards[row, head] + discount * next_value - value
        advantage = td_error + discount * trace * advantage
        rows.advantages[lane, row, head] = advantage
        rows.targets[lane, row, head] = value + advantage
        # A player who sits a step out has no value estimate there: rewards pass straight through.
        next_value, trace = value, gae_lambda if rows.active[lane, row] else ONE


@vector_rule
def _sum_moments(advantages: Array, active: Array, count: int, moments: Array) -> None:
    for head in range(advantages.shape[1]):
        number = total = squares = 0.0
        for row in range(count):
            advantage = np.float64(advantages[row, head]) if active[row] else 0.0
            number, total, squares = number + active[row], total + advantage, squares + advantage**2
        moments[head, 0], moments[head, 1], moments[head, 2] = number, total, squares


@rule
def _estimate_lane(lane: int, rows: Rows, count: int, moments: Array) -> None:
    advantages, weights = rows.advantages[lane], rows.objective_weights[lane]
    for head in range(advantages.shape[1]):
        _estimate_head(rows, lane, head, count)
    if advantages.shape[1] > 1 and rows.hyper[rows.policy[lane], RAW_MIX]:
        for row in range(count):
            advantages[row, 0] = weights[0] * advantages[row, 0] + weights[1] * advantages[row, 1]
    _sum_moments(advantages, rows.active[lane], count, moments[lane])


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
    for row in range(count):
        objective = (rows.advantages[lane, row, 0] - moments[slot, 0, 0]) * moments[slot, 0, 1]
        if not mixed_already:
            other = (rows.advantages[lane, row, 1] - moments[slot, 1, 0]) * moments[slot, 1, 1]
            objective = weights[0] * objective + weights[1] * other
        elif rows.advantages.shape[2] == 1:
            objective *= weights[0]
        rows.objective[lane, row] = objective
    for row in range(count, rows.objective.shape[1]):
        rows.objective[lane, row] = 0.0


_estimate = Kernel(_estimate_lane)
_pool = Kernel(_pool_policy)
_mix = Kernel(_mix_lane)


def compute_advantages(trajectory: Trajectory) -> None:
    """Fill the value targets and the objective of the complete rows.

    Each advantage is standardised over its policy's rows, then the two are mixed by the lane's
    weights. With `raw_mix` they are mixed in reward units, and the mix is standardised.
    """
    device, rows, count = trajectory.bank.device, trajectory.rows, trajectory.complete
    lanes, slots = rows.policy.shape[0], trajectory.slots
    _estimate(device, lanes, rows, count, trajectory.lane_moments)
    _pool(device, slots.shape[0], slots, trajectory.lane_moments, trajectory.policy_moments)
    _mix(device, lanes, rows, count, trajectory.policy_moments)
