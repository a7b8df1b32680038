"""The whole PPO update of small dense networks or tables in a finite game, one policy to a thread.

A minibatch runs the network once for each distinct state in it. No sum spans two policies or two
threads, so a policy's result is the same to the last bit whatever else is in the bank.
"""

import math
from typing import Any

import numba
import numpy as np

from ermas.engine.advantages import compute_advantages
from ermas.engine.bank import Slots
from ermas.engine.fast.loss import (
    Workspace,
    log_softmax,
    logit_gradients,
    state_gradients,
)
from ermas.engine.fast.network import ZERO, Network, backward, describe, fill, forward
from ermas.engine.fast.optimiser import GRAD_NORM, Policies, adam_step, policies_of
from ermas.engine.fast.row_gradients import ENTROPY_COEFF
from ermas.engine.fast.tables import TableLearner
from ermas.engine.ppo import adapt_kl
from ermas.engine.shuffling import permutation_key, places_of_all
from ermas.engine.softmax import LOWEST_LOGIT
from ermas.engine.trajectory import Rows, Trajectory
from ermas.models.base import Model
from ermas.models.dense import Dense
from ermas.models.tabular import Tabular
from ermas_envs.device import CPU, Array
from ermas_envs.kernels import Kernel, rule

ABSENT = np.uint32(2**32 - 1)
MAX_WEIGHTS = 20_000
"""Larger networks are faster in torch's matrix products."""


@rule
def _own(spaces: Workspace, worker: int) -> Workspace:
    return Workspace(
        spaces.activations[worker],
        spaces.gradients[worker],
        spaces.visits[worker],
        spaces.column_of[worker],
        spaces.state_of[worker],
        spaces.order[worker],
        spaces.places[worker],
        spaces.pending[worker],
        spaces.cursors[worker],
        spaces.weight_gradient[worker],
    )


@rule
def _deal(
    space: Workspace, first_lane: int, lanes: int, length: int, minibatches: int, permutation: Any
) -> None:
    """Deal rows into the minibatches where the permutation puts them, keeping memory order."""
    total = lanes * length
    for k in range(minibatches):
        space.cursors[k] = k * total // minibatches
    places_of_all(space.places[:total], space.pending, permutation)
    per_place = minibatches / total
    for lane in range(lanes):
        places = space.places[lane * length :]
        for row in range(length):
            minibatch = np.uint64((places[row] + 1) * per_place - 0.5 / total)
            cursor = space.cursors[minibatch]
            space.order[cursor, 0], space.order[cursor, 1] = first_lane + lane, row
            space.cursors[minibatch] = cursor + np.uint32(1)


@rule
def _gather_states(space: Workspace, rows: Rows, start: int, stop: int) -> int:
    """Give each distinct state of a minibatch a column. Returns how many."""
    count = 0
    for place in range(start, stop):
        entry = space.order[np.uint64(place)]
        state = np.uint32(rows.states[entry[0], entry[1]])
        if space.column_of[state] == ABSENT:
            space.column_of[state], space.state_of[count], space.visits[count] = count, state, 0
            count += 1
        entry[2] = space.column_of[state]
        space.visits[entry[2]] += 1
    return count


@rule
def _learn_minibatch(
    network: Network, policies: Policies, space: Workspace, rows: Rows, slot: int, span: Any
) -> None:
    start, stop, actions = span
    weights, sums, hyper = policies.weights[slot], policies.statistics[slot], rows.hyper[slot]
    count = _gather_states(space, rows, start, stop)
    states = space.state_of[:count]
    forward(network, weights, network.table, states, space.activations)
    log_softmax(space.activations, network.logits_at, actions, count)
    for unit in range(network.features, network.units):
        fill(space.gradients[unit], ZERO, count)
    state_gradients(network, space, rows, slot, start, stop, sums)
    share = 1.0 / (stop - start)
    logit_gradients(network.logits_at, actions, space, count, hyper[ENTROPY_COEFF], share, sums)
    backward(network, weights, space.activations, space.gradients, states, space.weight_gradient)
    sums[GRAD_NORM] += adam_step(policies, slot, space.weight_gradient, hyper)
    for column in range(count):
        space.column_of[space.state_of[column]] = ABSENT


@rule
def _learn(
    worker: int, network: Network, policies: Policies, spaces: Workspace, rows: Rows, job: Any
) -> None:
    slots, length, epochs, minibatches, actions = job
    space, lanes = _own(spaces, worker), rows.policy.shape[0] // slots.shape[0]
    total = lanes * length
    for index in range(worker, slots.shape[0], spaces.order.shape[0]):
        slot = slots[index]
        sums = policies.statistics[slot]
        fill(sums, ZERO, sums.shape[0])
        for _ in range(epochs):
            permutation = permutation_key(policies.seeds[slot], policies.steps[slot], total)
            _deal(space, index * lanes, lanes, length, minibatches, permutation)
            for k in range(minibatches):
                span = (k * total // minibatches, (k + 1) * total // minibatches, actions)
                _learn_minibatch(network, policies, space, rows, slot, span)
        for column in range(sums.shape[0]):
            sums[column] /= epochs * minibatches


@rule
def _tabulate(
    worker: int, network: Network, policies: Policies, spaces: Workspace, tables: Any, slots: Array
) -> None:
    activations, (_, states, actions) = spaces.activations[worker], tables.log_probs.shape
    every_state = spaces.state_of[worker]
    for state in range(states):
        every_state[state] = state
    for index in range(worker, slots.shape[0], spaces.order.shape[0]):
        slot = slots[index]
        forward(network, policies.weights[slot], network.table, every_state, activations)
        log_softmax(activations, network.logits_at, actions, states)
        for state in range(states):
            total = ZERO
            for action in range(actions):
                log_prob = activations[network.logits_at + action, state]
                total += math.exp(max(log_prob, LOWEST_LOGIT))
                tables.log_probs[slot, state, action] = log_prob
                tables.cumulative[slot, state, action] = total
            for head in range(tables.values.shape[2]):
                tables.values[slot, state, head] = activations[network.values_at + head, state]


_learn_kernel = Kernel(_learn, uses=(places_of_all,))
_tabulate_kernel = Kernel(_tabulate, uses=(places_of_all,))


def can_fuse(model: Model) -> bool:
    return isinstance(model, Tabular) or (isinstance(model, Dense) and model.size <= MAX_WEIGHTS)


class FusedLearner(TableLearner):
    """Its network passes, its loss and Adam all run in one kernel."""

    def __init__(self, features: Array, *arguments: Any):
        super().__init__(features, *arguments)
        bank = self.bank
        self._network = describe(bank.model, CPU.put(features.T))
        self._policies = policies_of(bank)
        self._workers = min(numba.get_num_threads(), bank.count)
        shape = (self._workers, self._network.units, len(features))
        self._spaces = Workspace(
            activations=np.zeros(shape, np.float32),
            gradients=np.zeros(shape, np.float32),
            visits=np.zeros(shape[::2], np.int32),
            column_of=np.full(shape[::2], ABSENT, np.uint32),
            state_of=np.zeros(shape[::2], np.uint32),
            **self._scratch(0),
            weight_gradient=np.zeros((self._workers, bank.model.size), np.float32),
        )

    def _scratch(self, rows: int) -> dict[str, Array]:
        flat = ("places", "pending", "cursors")
        arrays = {name: np.zeros((self._workers, rows), np.uint32) for name in flat}
        return arrays | {"order": np.zeros((self._workers, rows, 3), np.uint32)}

    def _compute(self, slots: Slots) -> None:
        arguments = (self._network, self._policies, self._spaces, self.arrays, slots)
        _tabulate_kernel(CPU, min(self._workers, len(slots)), *arguments)

    def learn(self, trajectory: Trajectory) -> None:
        compute_advantages(trajectory)
        slots, length, plan = trajectory.slots, trajectory.complete, self.plan
        total = trajectory.rows.policy.shape[0] // len(slots) * length
        if total > self._spaces.order.shape[1]:
            self._spaces = self._spaces._replace(**self._scratch(total))
        job = (
            slots,
            length,
            plan.epochs,
            min(plan.minibatches, total),
            self.bank.model.role.logits,
        )
        arguments = (self._network, self._policies, self._spaces, trajectory.rows, job)
        _learn_kernel(CPU, min(self._workers, len(slots)), *arguments)
        if plan.adapts_kl:
            adapt_kl(self.bank, CPU.tensor(slots))
