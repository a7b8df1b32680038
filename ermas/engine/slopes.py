"""The derivatives of `ermas.engine.loss.ppo_loss`, row by row, for the CPU's fast paths."""

import math
from typing import Any, NamedTuple

import numpy as np

from ermas.engine.bank import Hyper, Statistic
from ermas.engine.softmax import softmax_weights
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule, vector_rule

ENTROPY_COEFF, KL_COEFF = int(Hyper.entropy_coeff), int(Hyper.kl_coeff)
CLIP, VF_CLIP, VF_COEFF = int(Hyper.clip_param), int(Hyper.vf_clip_param), int(Hyper.vf_loss_coeff)
POLICY_LOSS, VALUE_LOSS = int(Statistic.policy_loss), int(Statistic.value_loss)
ENTROPY, KL = int(Statistic.entropy), int(Statistic.kl)


@rule
def surrogate_slope(
    log_ratio: float, advantage: float, clip: float, kl_coeff: float
) -> tuple[float, float, float]:
    """The clipped policy loss, the KL estimate, and the derivative of both by ln π(a|s)."""
    ratio = math.exp(log_ratio)
    one: Any = np.float32(1.0)  # Keeps single precision where the arguments have it.
    clipped = min(max(ratio, one - clip), one + clip)
    free = (ratio - clipped) * advantage <= 0
    slope = kl_coeff * (ratio - one) - ratio * advantage * np.float32(free)
    return -(ratio if free else clipped) * advantage, ratio - one - log_ratio, slope


@rule
def value_slope(value: float, old: float, target: float, limit: float) -> tuple[float, float]:
    """The clipped squared error, and its derivative."""
    error = value - target
    if abs(value - old) > limit:
        limited = old + min(max(value - old, -limit), limit) - target
        if abs(limited) > abs(error):
            return limited * limited, 0.0
    return error * error, 2.0 * error


class Pass(NamedTuple):
    """Arrays [rows of a training pass, …]. The last three are filled in."""

    lanes: Array
    rows: Array
    shares: Array
    logits: Array
    values: Array
    logit_slopes: Array
    value_slopes: Array
    terms: Array


@vector_rule
def _head_slopes(logits: Array, slopes: Array, shift: float, pull: float, bonus: float) -> float:
    """Turn probabilities into slopes, but for the action taken. Returns the entropy."""
    entropy = np.float32(0.0)
    for index in range(logits.shape[0]):
        entropy -= slopes[index] * (logits[index] - np.float32(shift))
    for index in range(logits.shape[0]):
        surprise = logits[index] - np.float32(shift) + entropy
        slopes[index] *= np.float32(bonus) * surprise - np.float32(pull)
    return float(entropy)


@rule
def _row_slopes(index: int, batch: Pass, rows: Rows, masks: Array, heads: Array) -> None:
    lane, row, share = batch.lanes[index], batch.rows[index], batch.shares[index]
    hyper, terms = rows.hyper[rows.policy[lane]], batch.terms[index]
    logits, slopes = batch.logits[index], batch.logit_slopes[index]
    start, log_prob = 0, 0.0
    for head in range(heads.shape[0]):
        stop = start + heads[head]
        part = slopes[start:stop]
        top, total = softmax_weights(logits[start:stop], masks[lane, row, start:stop], part)
        scale = np.float32(1.0) / total
        for choice in range(part.shape[0]):
            part[choice] *= scale
        terms[KL + 1 + head] = top + math.log(total)
        log_prob += logits[start + rows.actions[lane, row, head]] - terms[KL + 1 + head]
        start = stop
    log_ratio = log_prob - rows.log_probs[lane, row] if share > 0 else 0.0
    loss, kl, slope = surrogate_slope(
        log_ratio, rows.objective[lane, row], hyper[CLIP], hyper[KL_COEFF]
    )
    start, entropy, errors, pull, bonus = 0, 0.0, 0.0, share * slope, share * hyper[ENTROPY_COEFF]
    for head in range(heads.shape[0]):
        stop, shift = start + heads[head], terms[KL + 1 + head]
        entropy += _head_slopes(logits[start:stop], slopes[start:stop], shift, pull, bonus)
        # Rounded as above, so that a forced action's slope is exactly 0: Adam magnifies residues.
        slopes[start + rows.actions[lane, row, head]] += np.float32(pull)
        start = stop
    for head in range(batch.values.shape[1]):
        old, target = rows.values[lane, row, head], rows.targets[lane, row, head]
        error, slope = value_slope(batch.values[index, head], old, target, hyper[VF_CLIP])
        batch.value_slopes[index, head] = share * hyper[VF_COEFF] * slope
        errors += error
    terms[POLICY_LOSS], terms[VALUE_LOSS] = share * loss, share * errors
    terms[ENTROPY], terms[KL] = share * entropy, share * kl


row_slopes = Kernel(_row_slopes)
"""`terms` holds the four terms of the loss, then a scratch column for each action head."""
