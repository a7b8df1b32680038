"""`ermas.engine.ppo.adam_step` for one policy, as a rule."""

import math
from typing import NamedTuple

import numpy as np

from ermas.engine.bank import Bank, Hyper, Statistic
from ermas.engine.ppo import BETA_1, BETA_2, EPSILON, NEGLIGIBLE
from ermas_envs.device import CPU, Array
from ermas_envs.kernels import vector_rule

LR, GRAD_CLIP, GRAD_NORM = int(Hyper.lr), int(Hyper.grad_clip), int(Statistic.grad_norm)
ZERO = np.float32(0.0)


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
