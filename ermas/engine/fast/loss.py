"""The gradients of `ermas.engine.ppo.ppo_loss`, summed over the rows that share a state."""

import math
from typing import NamedTuple

import numpy as np

from ermas.engine.fast.network import Network
from ermas.engine.fast.row_gradients import (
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
from ermas.engine.softmax import LOWEST_LOGIT
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array
from ermas_envs.kernels import rule


class Workspace(NamedTuple):
    """One thread's scratch arrays. A column is a distinct state of the current minibatch."""

    activations: Array
    gradients: Array
    """[units, columns]: the derivative of the loss by each activation."""
    visits: Array
    """[columns]: how many rows are in each state."""
    column_of: Array
    """[states]: `ABSENT` for a state that is not in the minibatch."""
    state_of: Array
    order: Array
    """[rows, (lane, row, column)], minibatch after minibatch. Unsigned indices are the fastest."""
    places: Array
    pending: Array
    cursors: Array
    weight_gradient: Array


@rule
def log_softmax(activations: Array, first: int, actions: int, count: int) -> None:
    """Turn the logits into log-probabilities in place."""
    for column in range(count):
        top = activations[first, column]
        for action in range(1, actions):
            top = max(top, activations[first + action, column])
        total = np.float32(0.0)
        for action in range(actions):
            total += math.exp(max(activations[first + action, column] - top, LOWEST_LOGIT))
        shift = top + math.log(total)
        for action in range(actions):
            activations[first + action, column] -= shift


@rule
def state_gradients(
    network: Network, space: Workspace, rows: Rows, slot: int, start: int, stop: int, sums: Array
) -> None:
    """Add up ∂loss/∂(ln π(a|s)) and ∂loss/∂V(s) over the rows at `space.order[start:stop]`."""
    share, hyper = 1.0 / (stop - start), rows.hyper[slot]
    clip, limit, kl_coeff = hyper[CLIP], hyper[VF_CLIP], hyper[KL_COEFF]
    value_share = share * hyper[VF_COEFF]
    policy_loss = value_loss = kl = 0.0
    for place in range(start, stop):
        entry = space.order[np.uint64(place)]
        lane, row, column = entry[0], entry[1], entry[2]
        unit = np.uint64(network.logits_at + rows.actions[lane, row, 0])
        log_ratio = space.activations[unit, column] - rows.log_probs[lane, row]
        loss, divergence, gradient = surrogate_gradient(
            log_ratio, rows.objective[lane, row], clip, kl_coeff
        )
        policy_loss, kl = policy_loss + loss, kl + divergence
        space.gradients[unit, column] += share * gradient
        for head in range(rows.targets.shape[2]):
            unit = np.uint64(network.values_at + head)
            old, target = rows.values[lane, row, head], rows.targets[lane, row, head]
            error, gradient = value_gradient(space.activations[unit, column], old, target, limit)
            value_loss += error
            space.gradients[unit, column] += value_share * gradient
    sums[POLICY_LOSS] += share * policy_loss
    sums[VALUE_LOSS] += share * value_loss
    sums[KL] += share * kl


@rule
def logit_gradients(
    first: int, actions: int, space: Workspace, count: int, bonus: float, share: float, sums: Array
) -> None:
    """Carry the gradients through the softmax, and add those of the entropy `bonus`."""
    mean_entropy = np.float64(0.0)
    for column in range(count):
        total, entropy = np.float64(0.0), np.float64(0.0)
        for unit in range(first, first + actions):
            log_prob = max(space.activations[unit, column], LOWEST_LOGIT)
            total += space.gradients[unit, column]
            entropy -= math.exp(log_prob) * log_prob
        weight = share * space.visits[column]
        mean_entropy += weight * entropy
        for unit in range(first, first + actions):
            log_prob = max(space.activations[unit, column], LOWEST_LOGIT)
            pull = bonus * weight * (log_prob + entropy) - total
            space.gradients[unit, column] += math.exp(log_prob) * pull
    sums[ENTROPY] += mean_entropy
