"""What both kernel learners repeat of `ermas.engine.ppo`: the loss's derivatives, and Adam."""

import math
from typing import Any, NamedTuple

import numpy as np

from ermas.engine.bank import Bank, Hyper, Statistic
from ermas.engine.fast.vectors import Vector, clamp, if_less
from ermas.engine.ppo import BETA_1, BETA_2, EPSILON, LARGEST_LOG_RATIO, NEGLIGIBLE
from ermas.engine.softmax import LOWEST_LOGIT, exp_series
from ermas_envs.device import CPU, Array
from ermas_envs.kernels import rule, vector_rule

LOSS_TERMS = 4
ENTROPY_COEFF, KL_COEFF = int(Hyper.entropy_coeff), int(Hyper.kl_coeff)
BARRIER_COEFF = int(Hyper.barrier_coeff)
CLIP, VF_CLIP, VF_COEFF = int(Hyper.clip_param), int(Hyper.vf_clip_param), int(Hyper.vf_loss_coeff)
POLICY_LOSS, VALUE_LOSS = int(Statistic.policy_loss), int(Statistic.value_loss)
ENTROPY, KL = int(Statistic.entropy), int(Statistic.kl)
LR, GRAD_CLIP, GRAD_NORM = int(Hyper.lr), int(Hyper.grad_clip), int(Statistic.grad_norm)
ZERO = np.float32(0.0)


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


class Policies(NamedTuple):
    """A kernel's views of a bank's tensors."""

    weights: Array
    momentum: Array
    variance: Array
    steps: Array
    seeds: Array
    statistics: Array


def policies_of(bank: Bank) -> Policies:
    return Policies(*(CPU.array(getattr(bank, name)) for name in Policies._fields))


@vector_rule
def adam_step(policies: Policies, slot: int, gradient: Array, hyper: Array) -> float:
    """Returns the gradient's norm before clipping."""
    weights, momenta = policies.weights[slot], policies.momentum[slot]
    variances, single = policies.variance[slot], np.float32
    squares = 0.0
    for k in range(gradient.shape[0]):
        squares += np.float64(gradient[k]) * gradient[k]
    norm = math.sqrt(squares)
    scale = single(min(hyper[GRAD_CLIP] / (norm + 1e-6), 1.0))
    policies.steps[slot] += 1
    step_size = single(hyper[LR] / (1 - BETA_1 ** float(policies.steps[slot])))
    correction = single(1 / (1 - BETA_2 ** float(policies.steps[slot])))
    for k in range(gradient.shape[0]):
        clipped = scale * gradient[k]
        momentum = momenta[k] + single(1 - BETA_1) * (clipped - momenta[k])
        variance = variances[k] + single(1 - BETA_2) * (clipped * clipped - variances[k])
        momenta[k] = ZERO if abs(momentum) < single(NEGLIGIBLE) else momentum
        variances[k] = ZERO if variance < single(NEGLIGIBLE) else variance
        weights[k] -= step_size * momentum / (np.sqrt(variance * correction) + single(EPSILON))
    return norm
