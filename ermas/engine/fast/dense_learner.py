"""The PPO update of a dense network in any game, without torch.

A minibatch is cut into shards, whose number depends only on its size. Threads compute the shards'
gradients, which are then added in order. So a policy's result is the same to the last bit on any
number of threads, and whatever else is in the bank.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ermas.engine.bank import Slots
from ermas.engine.fast import beta
from ermas.engine.fast.dense_network import (
    ROWS,
    SPREAD,
    TOP,
    TOTAL,
    ZERO,
    DenseNetwork,
    Scratch,
    backward,
    describe,
    forward,
    new_scratch,
    own_scratch,
    pack,
    softmax,
)
from ermas.engine.fast.ppo_rules import (
    BARRIER_COEFF,
    CLIP,
    ENTROPY,
    ENTROPY_COEFF,
    GRAD_NORM,
    KL,
    KL_COEFF,
    LOSS_TERMS,
    POLICY_LOSS,
    VALUE_LOSS,
    VF_CLIP,
    VF_COEFF,
    Policies,
    adam_step,
    policies_of,
    surrogate_gradient,
    value_gradient,
)
from ermas.engine.fast.vectors import (
    WIDTH,
    aligned_zeros,
    copy,
    if_less,
    lane_numbers,
    load,
    prefetch,
    prefetch_row,
    store,
    sum_of,
)
from ermas.engine.ppo import RoleLearner, adapt_kl
from ermas.engine.shuffling import assign_minibatches, permutation_key, shard_count
from ermas.engine.trajectory import Rows, Trajectory
from ermas.models.base import Model
from ermas.models.dense import Dense, Random
from ermas_envs.device import CPU, Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.threads import thread_count

ONE = np.float32(1.0)
ROWS_PER_SHARD = 512
SHARD_FLOATS = 2**22
"""A large network gets fewer shards, so that their gradients take at most this many floats."""


class Minibatches(NamedTuple):
    """Each policy's rows, dealt into minibatches."""

    order: Array
    """[policies, rows, (lane, row)]"""
    spans: Array
    """[policies, minibatches, (start, stop)] in `order`. Rows of absent players are left out."""
    assigned: Array
    """[policies, rows], as is `pending`: scratch for the permutation."""
    pending: Array


class Recorded(NamedTuple):
    rows: Rows
    features: Array
    masks: Array


class Gradients(NamedTuple):
    shards: Array
    """[policies, shards, the network's `gradient_size`]"""
    terms: Array
    """[policies, shards, LOSS_TERMS]"""
    flat: Array
    """[policies, weights]: the sum over the shards, in the order of the bank's weights."""
    deltas: Array
    """[threads, ROWS + 1, units]: the derivative of the loss by each activation."""


@rule
def _deal(index: int, policies: Policies, slots: Array, active: Array, job: Any) -> None:
    """Put one policy's rows in the minibatches that its permutation says, keeping memory order."""
    dealt, length = job
    order, spans, assigned = dealt.order[index], dealt.spans[index], dealt.assigned[index]
    total, minibatches, slot = assigned.shape[0], spans.shape[0], slots[index]
    for k in range(minibatches):
        spans[k, 0] = spans[k, 1] = k * total // minibatches
    permutation = permutation_key(policies.seeds[slot], policies.steps[slot], total)
    assign_minibatches(assigned, dealt.pending[index], (0, total, minibatches), permutation)
    lanes = total // length
    for own in range(lanes):
        lane = index * lanes + own
        for row in range(length):
            if active[lane, row]:
                k = assigned[own * length + row]
                order[spans[k, 1], 0], order[spans[k, 1], 1] = lane, row
                spans[k, 1] += 1


@rule
def _gather(recorded: Recorded, chosen: Array, scratch: Scratch, count: int) -> None:
    """Copy the first `count` chosen rows to the scratch, and ask memory for those that follow."""
    rows, features, masks = recorded
    length, size, mask_size = features.shape[1], features.shape[2], masks.shape[2]
    for k in range(count):
        at = np.int64(chosen[k, 0]) * length + chosen[k, 1]
        copy(scratch.activations, k * scratch.activations.shape[1], features, at * size, size)
        copy(scratch.masks, k * scratch.masks.shape[1], masks, at * mask_size, mask_size)
        prefetch(rows.actions, at * rows.actions.shape[2])
        prefetch(rows.log_probs, at)
        prefetch(rows.objective, at)
        prefetch(rows.targets, at * rows.targets.shape[2])
        prefetch(rows.values, (at + chosen[k, 0]) * rows.values.shape[2])
        if count + k < chosen.shape[0]:
            at = np.int64(chosen[count + k, 0]) * length + chosen[count + k, 1]
            prefetch_row(features, at)
            prefetch_row(masks, at)


@rule
def _loss_gradients(
    network: DenseNetwork, scratch: Scratch, deltas: Array, rows: Rows, chosen: Array, job: Any
) -> None:
    """Fill in the derivatives of `ppo_loss` by the logits and the values, and add to its terms."""
    hyper, share, terms = job
    activations, _, weights, summaries = scratch
    heads, bonus = network.heads, share * hyper[ENTROPY_COEFF]
    barrier = share * hyper[BARRIER_COEFF]
    policy_loss = value_loss = entropies = kls = 0.0
    for k in range(chosen.shape[0]):
        lane, row = chosen[k, 0], chosen[k, 1]
        outputs = activations[k, network.continuous_at :]
        shares = rows.actions[lane, row, heads.shape[0] :]
        log_density, entropy = beta.log_density_and_entropy(network.bounds, outputs, shares)
        log_prob, entropies = np.float32(log_density), entropies + entropy
        for head in range(heads.shape[0]):
            summary = summaries[k, head]
            log_total = math.log(summary[TOTAL])
            taken = network.logits_at + heads[head, 0] + int(rows.actions[lane, row, head])
            log_prob += activations[k, taken] - summary[TOP] - log_total
            entropies += log_total - summary[SPREAD] / summary[TOTAL]
        log_ratio = log_prob - rows.log_probs[lane, row]
        loss, kl, gradient = surrogate_gradient(
            log_ratio, rows.objective[lane, row], hyper[CLIP], hyper[KL_COEFF]
        )
        policy_loss, kls, pull = policy_loss + loss, kls + kl, share * gradient
        for head in range(heads.shape[0]):
            first, choices, column = heads[head]
            summary, action = summaries[k, head], int(rows.actions[lane, row, head])
            scale = np.float32(1.0) / summary[TOTAL]
            mean_logit = summary[TOP] + summary[SPREAD] * scale
            logits_at = k * network.units + network.logits_at + first
            weights_at, allowed = k * weights.shape[1] + column, ZERO
            for j in range(0, choices if barrier else 0, WIDTH):
                allowed += sum_of(if_less(ZERO, load(weights, weights_at + j), ONE, ZERO))
            uniform = ONE / max(allowed, ONE)
            # This writes zeros past the head's end, where the next head or the values follow.
            for j in range(0, choices, WIDTH):
                chances = load(weights, weights_at + j) * scale
                centred = load(activations, logits_at + j) - mean_logit
                delta = chances * (centred * bonus - pull)
                delta += (chances - if_less(ZERO, chances, uniform, ZERO)) * barrier
                store(deltas, logits_at + j, if_less(lane_numbers(), choices - j, delta, ZERO))
            deltas[k, network.logits_at + first + action] += pull
        continuous = deltas[k, network.continuous_at :]
        beta.gradients(network.bounds, outputs, shares, (pull, bonus), continuous)
        for head in range(rows.targets.shape[2]):
            unit = network.values_at + head
            old, target = rows.values[lane, row, head], rows.targets[lane, row, head]
            error, gradient = value_gradient(activations[k, unit], old, target, hyper[VF_CLIP])
            deltas[k, unit] = share * hyper[VF_COEFF] * gradient
            value_loss += error
    terms[POLICY_LOSS] += share * policy_loss
    terms[VALUE_LOSS] += share * value_loss
    terms[ENTROPY] += share * entropies
    terms[KL] += share * kls


@rule
def _shard_gradients(
    thread: int, network: DenseNetwork, packed: Array, recorded: Recorded, job: Any, minibatch: int
) -> None:
    slots, dealt, gradients, scratches = job
    scratch, deltas = own_scratch(scratches, thread), gradients.deltas[thread]
    threads, shards = gradients.deltas.shape[0], gradients.shards.shape[1]
    work = slots.shape[0] * shards
    for item in range(thread * work // threads, (thread + 1) * work // threads):
        index, shard = divmod(item, shards)
        sums, terms = gradients.shards[index, shard], gradients.terms[index, shard]
        for k in range(sums.shape[0]):
            sums[k] = 0.0
        for k in range(LOSS_TERMS):
            terms[k] = 0.0
        first, last = dealt.spans[index, minibatch]
        weights, hyper, size = packed[slots[index]], recorded.rows.hyper[slots[index]], last - first
        stop, share = first + (shard + 1) * size // shards, np.float32(1 / max(size, 1))
        for start in range(first + shard * size // shards, stop, ROWS):
            chosen, count = dealt.order[index, start:stop], min(ROWS, stop - start)
            _gather(recorded, chosen, scratch, count)
            forward(network, weights, scratch.activations, count, True)
            softmax(network, scratch, count)
            loss = (hyper, share, terms)
            _loss_gradients(network, scratch, deltas, recorded.rows, chosen[:count], loss)
            backward(network, weights, scratch.activations, deltas, count, sums)


@rule
def _step_policy(
    index: int, network: DenseNetwork, packed: Array, policies: Policies, job: Any, minibatch: int
) -> None:
    """Add up one policy's shards, and take a step of Adam."""
    slots, dealt, gradients, hyper = job
    if dealt.spans[index, minibatch, 0] == dealt.spans[index, minibatch, 1]:
        return
    slot, shards, flat = slots[index], gradients.shards[index], gradients.flat[index]
    for shard in range(shards.shape[0]):
        for at in range(0, shards.shape[1] if shard else 0, WIDTH):
            store(shards, at, load(shards, at) + load(shards[shard], at))
        for term in range(LOSS_TERMS):
            policies.statistics[slot, term] += gradients.terms[index, shard, term]
    for k in range(flat.shape[0]):
        flat[k] = shards[0, network.places[k, 0]]
    policies.statistics[slot, GRAD_NORM] += adam_step(policies, slot, flat, hyper[slot])
    pack(network, policies.weights[slot], packed[slot])


@rule
def _pack(index: int, network: DenseNetwork, slots: Array, weights: Array, packed: Array) -> None:
    pack(network, weights[slots[index]], packed[slots[index]])


_deal_kernel = Kernel(_deal)
_gradient_kernel = Kernel(_shard_gradients)
_step_kernel = Kernel(_step_policy)
_pack_kernel = Kernel(_pack)


def is_dense(model: Model) -> bool:
    return isinstance(model, Dense | Random)


class DenseLearner(RoleLearner):
    """For `Dense` and `Random` models on the CPU."""

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        self.network = describe(self.bank.model)
        self.packed = aligned_zeros(self.bank.count, self.network.packed_size)
        self._policies = policies_of(self.bank)

    def pack(self, slots: Slots) -> None:
        """Bring these policies' packed weights up to date."""
        _pack_kernel(CPU, len(slots), self.network, slots, self._policies.weights, self.packed)

    def learn(self, trajectory: Trajectory) -> None:
        slots, rows, network, plan = trajectory.slots, trajectory.rows, self.network, self.plan
        count, length = len(slots), trajectory.complete
        total = len(rows.policy) // count * length
        minibatches = min(plan.minibatches, total)
        fitting = SHARD_FLOATS // self.bank.model.size
        shards = shard_count(min(total // minibatches // ROWS_PER_SHARD, fitting))
        threads = min(thread_count(), count * shards)
        dealt = Minibatches(
            np.empty((count, total, 2), np.uint32),
            np.empty((count, minibatches, 2), np.int64),
            *np.empty((2, count, total), np.uint32),
        )
        gradients = Gradients(
            shards=aligned_zeros(count, shards, network.gradient_size),
            terms=np.zeros((count, shards, LOSS_TERMS)),
            flat=aligned_zeros(count, self.bank.model.size),
            deltas=aligned_zeros(threads, ROWS + 1, network.units),
        )
        recorded = Recorded(rows, CPU.array(trajectory.features), CPU.array(trajectory.masks))
        passes = (recorded, (slots, dealt, gradients, new_scratch(network, threads)))
        step = (self._policies, (slots, dealt, gradients, rows.hyper))
        self.pack(slots)
        self._policies.statistics[slots] = 0.0
        for _ in range(plan.epochs):
            _deal_kernel(CPU, count, self._policies, slots, rows.active, (dealt, length))
            for minibatch in range(minibatches):
                _gradient_kernel(CPU, threads, network, self.packed, *passes, minibatch)
                _step_kernel(CPU, count, network, self.packed, *step, minibatch)
        self._policies.statistics[slots] /= plan.epochs * minibatches
        if plan.adapts_kl:
            adapt_kl(self.bank, CPU.tensor(slots))
