"""The gradients of `ermas.engine.ppo.ppo_loss`, summed over the rows that share a state."""

from typing import Any

import numpy as np

from ermas.engine.fast.ppo_rules import (
    CLIP,
    ENTROPY,
    KL,
    KL_COEFF,
    POLICY_LOSS,
    VALUE_LOSS,
    VF_CLIP,
    VF_COEFF,
    surrogate_gradient,
    value_gradient,
)
from ermas.engine.fast.table_network import ZERO, Columns, Network
from ermas.engine.fast.vectors import (
    WIDTH,
    clamp,
    if_less,
    lane_numbers,
    load,
    log_of,
    repeated,
    store,
    sum_of,
)
from ermas.engine.softmax import EXCLUDED, LOWEST_LOGIT, exp_series
from ermas_envs.device import Array
from ermas_envs.kernels import rule

STATE, ACTION, LOG_PROB, OBJECTIVE, VALUES, TARGETS = 0, 1, 2, 3, 4, 6
FIELDS = 8
"""What the loss needs of a row, as floats. There are two values and two targets."""
CHUNK = 256
"""Rows whose loss is computed at once."""


@rule
def log_softmax(network: Network, columns: Columns, chances: Array) -> None:
    """Turn the logits into log-probabilities, and fill `chances` [actions, columns]."""
    stride, logits = columns.stride, columns.activations[network.logits_at * columns.stride :]
    for action in range(network.masks.shape[0]):
        for k in range(columns.used):
            if not network.masks[action, columns.states[k]]:
                logits[action * stride + k] = EXCLUDED
    for k in range(0, stride, WIDTH):
        top, total, end = load(logits, k), repeated(ZERO), network.actions * stride
        for at in range(k, end, stride):
            top = if_less(top, load(logits, at), load(logits, at), top)
        for at in range(k, end, stride):
            gap = load(logits, at) - top
            weight = if_less(gap, LOWEST_LOGIT, ZERO, exp_series(clamp(gap, LOWEST_LOGIT, 0)))
            store(chances, at, weight)
            total += weight
        log_total = log_of(total)
        for at in range(k, end, stride):
            store(logits, at, load(logits, at) - top - log_total)
            store(chances, at, load(chances, at) / total)


@rule
def state_gradients(
    network: Network, columns: Columns, records: Array, span: tuple[int, int], job: Any
) -> None:
    """Add ∂loss/∂(ln π(a|s)) and ∂loss/∂V(s) of up to `CHUNK` rows to their states' columns.

    `records` is [FIELDS, rows]. The scratch `outputs` holds a chunk of log-probabilities and one of
    each value, and then their gradients. `places` holds where the first are, and then the columns.
    """
    (start, count), (hyper, share, terms, column_of, places, outputs) = span, job
    activations, gradients, stride = columns.activations, columns.gradients, columns.stride
    states, actions, length = records[STATE, start:], records[ACTION, start:], records.shape[1]
    own = np.uint32(network.values_at * stride)
    other = np.uint32((network.values_at + network.value_heads - 1) * stride)
    for row in range(count):
        column = column_of[np.uint32(states[row])]
        at = np.uint32((network.logits_at + np.int32(actions[row])) * stride + column)
        places[row], places[CHUNK + row], outputs[row] = at, column, activations[at]
        outputs[CHUNK + row] = activations[own + column]
        outputs[2 * CHUNK + row] = activations[other + column]
    losses = errors = kls = repeated(ZERO)
    for row in range(0, count, WIDTH):
        first = start + row
        log_ratio = load(outputs, row) - load(records, LOG_PROB * length + first)
        advantage = load(records, OBJECTIVE * length + first)
        loss, kl, gradient = surrogate_gradient(log_ratio, advantage, hyper[CLIP], hyper[KL_COEFF])
        store(outputs, row, share * gradient)
        losses += if_less(lane_numbers(), count - row, loss, 0)
        kls += if_less(lane_numbers(), count - row, kl, 0)
        for head in range(network.value_heads):
            value = load(outputs, (1 + head) * CHUNK + row)
            old = load(records, (VALUES + head) * length + first)
            target = load(records, (TARGETS + head) * length + first)
            error, gradient = value_gradient(value, old, target, hyper[VF_CLIP])
            store(outputs, (1 + head) * CHUNK + row, share * hyper[VF_COEFF] * gradient)
            errors += if_less(lane_numbers(), count - row, error, 0)
    for row in range(count):
        gradients[places[row]] += outputs[row]
        gradients[own + places[CHUNK + row]] += outputs[CHUNK + row]
        if network.value_heads > 1:
            gradients[other + places[CHUNK + row]] += outputs[2 * CHUNK + row]
    terms[POLICY_LOSS] += sum_of(losses)
    terms[VALUE_LOSS] += sum_of(errors)
    terms[KL] += sum_of(kls)


@rule
def logit_gradients(
    network: Network, columns: Columns, chances: Array, visits: Array, job: Any
) -> None:
    """Carry the gradients through the softmax, and add the entropy's and the barrier's.

    `bonus` and `barrier` are their weights for each row.
    """
    bonus, barrier, terms = job
    stride, first = columns.stride, network.logits_at * columns.stride
    log_probs, gradients = columns.activations[first:], columns.gradients[first:]
    entropies, end = repeated(ZERO), network.actions * stride
    for k in range(0, stride, WIDTH):
        total = entropy = allowed = repeated(ZERO)
        for at in range(k, end, stride):
            total += load(gradients, at)
            entropy -= load(chances, at) * load(log_probs, at)
            allowed += if_less(load(log_probs, at), EXCLUDED / 2, 0, 1)
        entropies += load(visits, k) * entropy
        for at in range(k, end, stride):
            pull = bonus * load(visits, k) * (load(log_probs, at) + entropy) - total
            uniform = if_less(load(log_probs, at), EXCLUDED / 2, 0, 1) / allowed
            excess = barrier * load(visits, k) * (load(chances, at) - uniform)
            store(gradients, at, load(gradients, at) + load(chances, at) * pull + excess)
    terms[ENTROPY] = sum_of(entropies)
