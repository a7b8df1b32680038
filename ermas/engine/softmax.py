"""A masked softmax without branches or library calls, so that it runs on vector instructions."""

from typing import Any

import numpy as np

from ermas_envs.device import Array
from ermas_envs.kernels import rule, vector_rule

LOWEST_LOGIT = np.float32(-30.0)
"""Probabilities stop here, short of the denormal floats on which arithmetic is very slow."""
EXCLUDED = np.float32(-1e30)
_ZERO, _TWO = np.float32(0.0), np.float32(2.0)
_HALVINGS = 6


@rule
def exp_series(x: Any) -> Any:
    """eˣ for a number or a vector from −30 to 30.

    A series gives e^(x/64) − 1, and each step doubles the power.
    """
    single = np.float32
    t = x * single(0.5**_HALVINGS)
    tail = single(1 / 24) + t * (single(1 / 120) + t * (single(1 / 720) + t * single(1 / 5040)))
    less_one = t * (single(1) + t * (single(1 / 2) + t * (single(1 / 6) + t * tail)))
    for _ in range(_HALVINGS // 2):  # This form is the more precise near 1, and the next near 0.
        less_one *= _TWO + less_one
    power = single(1) + less_one
    for _ in range(_HALVINGS // 2):
        power *= power
    return power


@rule
def exp_below_zero(x: np.float32) -> np.float32:
    """eˣ for x ≤ 0, within 1e-6."""
    return exp_series(x if x > LOWEST_LOGIT else LOWEST_LOGIT)  # type: ignore[no-any-return]


@vector_rule
def softmax_weights(logits: Array, mask: Array, weights: Array) -> tuple[np.float32, np.float32]:
    """Fill `weights` with e^(logit − top), or 0 where masked. Returns the top logit and their sum.

    An empty mask allows everything, and so does one that allows nothing. `weights` may be `logits`.
    """
    allowed = 0
    for index in range(mask.shape[0]):
        allowed |= mask[index]
    for index in range(logits.shape[0]):
        weights[index] = logits[index]
    for index in range(mask.shape[0] if allowed else 0):
        weights[index] += np.float32(mask[index] == 0) * EXCLUDED
    top = EXCLUDED
    for index in range(weights.shape[0]):
        top = weights[index] if weights[index] > top else top
    total = _ZERO
    for index in range(weights.shape[0]):
        weight = exp_below_zero(weights[index] - top)
        weights[index] = weight * np.float32(weights[index] > EXCLUDED / _TWO)
        total += weights[index]
    return top, total
