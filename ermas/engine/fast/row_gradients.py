"""The derivatives of `ermas.engine.ppo.ppo_loss` for discrete actions, row by row, in a kernel."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ermas.engine.bank import Hyper, Statistic
from ermas.engine.fast.vectors import Vector, clamp, if_less
from ermas.engine.ppo import LARGEST_LOG_RATIO, Outputs, RoleLearner
from ermas.engine.softmax import LOWEST_LOGIT, exp_series, softmax_weights
from ermas.engine.trajectory import Rows, Trajectory
from ermas_envs.device import CPU, Array
from ermas_envs.kernels import Kernel, rule, vector_rule

LOSS_TERMS = 4
ENTROPY_COEFF, KL_COEFF = int(Hyper.entropy_coeff), int(Hyper.kl_coeff)
BARRIER_COEFF = int(Hyper.barrier_coeff)
CLIP, VF_CLIP, VF_COEFF = int(Hyper.clip_param), int(Hyper.vf_clip_param), int(Hyper.vf_loss_coeff)
POLICY_LOSS, VALUE_LOSS = int(Statistic.policy_loss), int(Statistic.value_loss)
ENTROPY, KL = int(Statistic.entropy), int(Statistic.kl)


@rule
def surrogate_gradient(
    log_ratio: Vector, advantage: Vector, clip: float, kl_coeff: float
) -> tuple[Vector, Vector, Vector]:
    """The clipped policy loss, the KL estimate, and the derivative of both by ln π(a|s).

    Like `value_gradient`, it takes numbers or vectors.
    """
    one: Any = np.float32(1.0)  # Keeps single precision.
    ratio = exp_series(clamp(log_ratio, LOWEST_LOGIT, LARGEST_LOG_RATIO))
    clipped = clamp(ratio, one - clip, one + clip)
    excess = (ratio - clipped) * advantage
    gradient = kl_coeff * (ratio - one) - if_less(0, excess, 0, ratio * advantage)
    return -one * if_less(0, excess, clipped, ratio) * advantage, ratio - one - log_ratio, gradient


@rule
def value_gradient(
    value: Vector, old: Vector, target: Vector, limit: float
) -> tuple[Vector, Vector]:
    """The clipped squared error, and its derivative."""
    error, change = value - target, value - old
    limited = old + clamp(change, -limit, limit) - target
    free, held = error * error, if_less(limit * limit, change * change, limited * limited, 0)
    return if_less(free, held, held, free), if_less(free, held, 0, error + error)


class Pass(NamedTuple):
    """Arrays [rows of a training pass, …]. The last three are filled in."""

    lanes: Array
    rows: Array
    shares: Array
    logits: Array
    values: Array
    logit_gradients: Array
    value_gradients: Array
    terms: Array


@vector_rule
def _head_gradients(
    logits: Array, gradients: Array, shift: float, pull: float, bonus: float, barrier: float
) -> float:
    """Turn probabilities into gradients, but for the action taken. Returns the entropy."""
    entropy = allowed = np.float32(0.0)
    for index in range(logits.shape[0]):
        entropy -= gradients[index] * (logits[index] - np.float32(shift))
        allowed += np.float32(gradients[index] > 0)
    for index in range(logits.shape[0]):
        centred = logits[index] - np.float32(shift) + entropy
        excess = gradients[index] - np.float32(gradients[index] > 0) / allowed
        gradients[index] *= np.float32(bonus) * centred - np.float32(pull)
        gradients[index] += np.float32(barrier) * excess
    return float(entropy)


@rule
def _row_gradients(index: int, batch: Pass, rows: Rows, masks: Array, heads: Array) -> None:
    lane, row, share = batch.lanes[index], batch.rows[index], batch.shares[index]
    hyper, terms = rows.hyper[rows.policy[lane]], batch.terms[index]
    logits, gradients = batch.logits[index], batch.logit_gradients[index]
    start, log_prob = 0, 0.0
    for head in range(heads.shape[0]):
        stop = start + heads[head]
        part = gradients[start:stop]
        top, total = softmax_weights(logits[start:stop], masks[lane, row, start:stop], part)
        scale = np.float32(1.0) / total
        for choice in range(part.shape[0]):
            part[choice] *= scale
        terms[KL + 1 + head] = top + math.log(total)
        log_prob += logits[start + rows.actions[lane, row, head]] - terms[KL + 1 + head]
        start = stop
    log_ratio = log_prob - rows.log_probs[lane, row] if share > 0 else 0.0
    loss, kl, gradient = surrogate_gradient(
        log_ratio, rows.objective[lane, row], hyper[CLIP], hyper[KL_COEFF]
    )
    start, entropy, errors, pull = 0, 0.0, 0.0, share * gradient
    bonus, barrier = share * hyper[ENTROPY_COEFF], share * hyper[BARRIER_COEFF]
    for head in range(heads.shape[0]):
        stop, shift = start + heads[head], terms[KL + 1 + head]
        own = gradients[start:stop]
        entropy += _head_gradients(logits[start:stop], own, shift, pull, bonus, barrier)
        # Rounded as above, so that a forced action's gradient is exactly 0: Adam magnifies errors.
        gradients[start + rows.actions[lane, row, head]] += np.float32(pull)
        start = stop
    for head in range(batch.values.shape[1]):
        old, target = rows.values[lane, row, head], rows.targets[lane, row, head]
        error, gradient = value_gradient(batch.values[index, head], old, target, hyper[VF_CLIP])
        batch.value_gradients[index, head] = share * hyper[VF_COEFF] * gradient
        errors += error
    terms[POLICY_LOSS], terms[VALUE_LOSS] = share * loss, share * errors
    terms[ENTROPY], terms[KL] = share * entropy, share * kl


_kernel = Kernel(_row_gradients)
"""`terms` holds the four terms of the loss, then a scratch column for each action head."""


class FusedLossLearner(RoleLearner):
    """On the CPU, one kernel stands in for the dozens of tensor operations of the loss."""

    def _backward(
        self, trajectory: Trajectory, outputs: Outputs, lane: Tensor, row: Tensor, shares: Tensor
    ) -> Tensor:
        heads, count = np.array(trajectory.bank.model.role.heads), row.numel()
        gradients = [torch.empty(output.shape) for output in outputs]
        terms = torch.empty(*outputs[0].shape[:2], LOSS_TERMS + len(heads))
        places = (tensor.expand_as(row).flatten() for tensor in (lane, row, shares))
        tables = (tensor.flatten(0, 1) for tensor in (*outputs, *gradients, terms))
        batch = Pass(*(CPU.array(tensor.contiguous()) for tensor in (*places, *tables)))
        _kernel(CPU, count, batch, trajectory.rows, CPU.array(trajectory.masks), heads)
        torch.autograd.backward(outputs, gradients)
        return terms[..., :LOSS_TERMS].sum(1)
