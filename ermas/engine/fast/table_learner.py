"""The whole PPO update of small dense networks or tables in a finite game, one policy to a thread.

A minibatch runs the network once for each distinct state in it. No sum spans two policies or two
threads, so a policy's result is the same to the last bit whatever else is in the bank.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ermas.engine.bank import Slots
from ermas.engine.fast.ppo_rules import (
    BARRIER_COEFF,
    ENTROPY_COEFF,
    GRAD_NORM,
    LOSS_TERMS,
    Policies,
    adam_step,
    policies_of,
)
from ermas.engine.fast.table_loss import (
    ACTION,
    CHUNK,
    FIELDS,
    LOG_PROB,
    OBJECTIVE,
    STATE,
    TARGETS,
    VALUES,
    log_softmax,
    logit_gradients,
    state_gradients,
)
from ermas.engine.fast.table_network import (
    ZERO,
    Columns,
    Network,
    backward,
    describe,
    fill_row,
    forward,
    stride_for,
)
from ermas.engine.fast.vectors import WIDTH, aligned_zeros, padded
from ermas.engine.policy_tables import TableArrays
from ermas.engine.ppo import RoleLearner, adapt_kl
from ermas.engine.shuffling import assign_minibatches, permutation_key, shard_count
from ermas.engine.trajectory import Rows, Trajectory
from ermas.models.base import Model
from ermas.models.dense import Dense
from ermas.models.tabular import Tabular
from ermas_envs.device import CPU, Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.threads import thread_count

MAX_WEIGHTS = 20_000
"""Larger networks are faster in torch's matrix products."""
ROWS_PER_PART = 4096


class Dealt(NamedTuple):
    """Each policy's rows, cut into parts for the threads, and each part sorted by minibatch."""

    records: Array
    """[policies, FIELDS, rows and padding]"""
    edges: Array
    """[policies, parts, minibatches + 1 and padding]: where each minibatch starts in `records`."""
    minibatches: int
    assigned: Array
    """[policies, rows], as are the next two: scratch for the sorting."""
    pending: Array
    lanes: Array


class Workspace(NamedTuple):
    """Scratch arrays, with a first axis for the threads. See `Columns`."""

    states: Array
    activations: Array
    gradients: Array
    weights: Array
    zeros: Array
    chances: Array
    visits: Array
    """How many of the minibatch's rows each column has."""
    column_of: Array
    """For each state: first its number of rows, and then its column."""
    places: Array
    outputs: Array
    weight_gradient: Array
    terms: Array


class Work(NamedTuple):
    """What one role has to do: an epoch, if it has minibatches, and then perhaps its tables."""

    network: Network
    policies: Policies
    hyper: Array
    tables: TableArrays
    spaces: Workspace
    slots: Array
    dealt: Dealt
    tabulates: bool


@rule
def _deal(item: int, policies: Policies, slots: Array, rows: Rows, length: int, to: Dealt) -> None:
    """Sort one part of a policy's rows by minibatch. Within each they keep their order."""
    parts, lanes = to.edges.shape[1], rows.policy.shape[0] // slots.shape[0]
    index, part = divmod(item, parts)
    first, last, slot = part * lanes // parts, (part + 1) * lanes // parts, slots[index]
    assigned, edges = to.assigned[index, first * length : last * length], to.edges[index, part]
    permutation = permutation_key(policies.seeds[slot], policies.steps[slot], lanes * length)
    sizes = (first * length, lanes * length, to.minibatches)
    assign_minibatches(assigned, to.pending[index, first * length :], sizes, permutation)
    for k in range(to.minibatches + 2):
        edges[k] = first * length if k < 2 else 0
    for row in range(assigned.shape[0]):
        edges[assigned[row] + np.uint32(2)] += 1
    for k in range(to.minibatches):
        edges[k + 2] += edges[k + 1]
    lane_at, row_at = to.lanes[index], to.pending[index]
    for own in range(last - first):
        minibatches = assigned[own * length :]
        for row in range(length):
            cursor = minibatches[row] + np.uint32(1)
            place = edges[cursor]
            lane_at[place], row_at[place] = index * lanes + first + own, row
            edges[cursor] = place + np.uint32(1)
    records, last_head = to.records[index], np.uint64(rows.values.shape[2] - 1)
    for place in range(np.uint64(first * length), np.uint64(last * length)):
        record, lane, row = records[:, place], lane_at[place], row_at[place]
        values, targets = rows.values[lane, row], rows.targets[lane, row]
        record[STATE], record[ACTION] = rows.states[lane, row], rows.actions[lane, row, 0]
        record[LOG_PROB], record[OBJECTIVE] = rows.log_probs[lane, row], rows.objective[lane, row]
        record[VALUES], record[VALUES + 1] = values[0], values[last_head]
        record[TARGETS], record[TARGETS + 1] = targets[0], targets[last_head]


@rule
def _gather_states(space: Workspace, records: Array, edges: Array, minibatch: int) -> int:
    """Give each distinct state of a minibatch a column. Returns how many."""
    column_of, count = space.column_of, 0
    for state in range(column_of.shape[0]):
        column_of[state] = 0
    for part in range(edges.shape[0]):
        states = records[STATE, edges[part, minibatch] : edges[part, minibatch + 1]]
        for row in range(states.shape[0]):
            column_of[np.uint32(states[row])] += 1
    for state in range(column_of.shape[0]):
        visits = column_of[state]
        space.states[count], space.visits[count], column_of[state] = state, visits, count
        count += visits > 0
    for column in range(count, stride_for(count)):
        space.visits[column] = ZERO
    return count


@rule
def _learn_minibatch(job: Work, space: Workspace, columns: Columns, index: int, k: int) -> None:
    """After the forward pass: the gradients, and a step of Adam."""
    network, slot, edges, size = job.network, job.slots[index], job.dealt.edges[index], 0
    hyper, statistics, terms = job.hyper[slot], job.policies.statistics[slot], space.terms
    for part in range(edges.shape[0]):
        size += edges[part, k + 1] - edges[part, k]
    share = np.float32(1 / size)
    for unit in range(network.actions):
        fill_row(columns.gradients, network.logits_at + unit, columns.stride, ZERO)
    for unit in range(network.value_heads):
        fill_row(columns.gradients, network.values_at + unit, columns.stride, ZERO)
    for term in range(LOSS_TERMS):
        terms[term] = 0.0
    loss = (hyper, share, terms, space.column_of, space.places, space.outputs)
    for part in range(edges.shape[0]):
        stop: Any = np.int64(edges[part, k + 1])
        for start in range(np.int64(edges[part, k]), stop, CHUNK):
            span = (start, min(CHUNK, stop - start))
            state_gradients(network, columns, job.dealt.records[index], span, loss)
    regularisers = (share * hyper[ENTROPY_COEFF], share * hyper[BARRIER_COEFF], terms)
    logit_gradients(network, columns, space.chances, space.visits, regularisers)
    backward(network, columns, space.weight_gradient)
    for term in range(LOSS_TERMS):
        statistics[term] += terms[term] / size
    statistics[GRAD_NORM] += adam_step(job.policies, slot, space.weight_gradient, hyper)


@rule
def _write_tables(job: Work, slot: int, columns: Columns, chances: Array) -> None:
    network, stride, activations = job.network, columns.stride, columns.activations
    log_probs, cumulative = job.tables.log_probs[slot], job.tables.cumulative[slot]
    for state in range(columns.used):
        total = ZERO
        for action in range(network.actions):
            total += chances[np.uint64(action * stride + state)]
        so_far = ZERO
        for action in range(network.actions):
            at = np.uint64(action * stride + state)
            so_far += chances[at]
            cumulative[state, action] = so_far / total  # Exactly 1 from the last allowed action on.
            log_probs[state, action] = activations[np.uint64(network.logits_at * stride) + at]
        for head in range(network.value_heads):
            at = np.uint64((network.values_at + head) * stride + state)
            job.tables.values[slot, state, head] = activations[at]


@rule
def _work(thread: int, threads: int, jobs: tuple[Work, Work], tasks: Array) -> None:
    for task in range(thread, tasks.shape[0], threads):
        job, index = jobs[tasks[task, 0]], tasks[task, 1]
        all_of, dealt, slot = job.spaces, job.dealt, job.slots[index]
        space = Workspace(
            all_of.states[thread],
            all_of.activations[thread],
            all_of.gradients[thread],
            all_of.weights[thread],
            all_of.zeros[thread],
            all_of.chances[thread],
            all_of.visits[thread],
            all_of.column_of[thread],
            all_of.places[thread],
            all_of.outputs[thread],
            all_of.weight_gradient[thread],
            all_of.terms[thread],
        )
        for k in range(dealt.minibatches + job.tabulates):
            count = space.column_of.shape[0]
            if k < dealt.minibatches:
                count = _gather_states(space, dealt.records[index], dealt.edges[index], k)
            else:
                for state in range(count):
                    space.states[state] = state
            states, activations, gradients, weights, zeros = space[:5]
            stride = stride_for(count)
            columns = Columns(states, count, stride, activations, gradients, weights, zeros)
            forward(job.network, job.policies.weights[slot], columns)
            log_softmax(job.network, columns, space.chances)
            if k < dealt.minibatches:
                _learn_minibatch(job, space, columns, index, k)
            else:
                _write_tables(job, slot, columns, space.chances)


_deal_kernel = Kernel(_deal)
_work_kernel = Kernel(_work)


def can_fuse(model: Model) -> bool:
    return isinstance(model, Tabular) or (isinstance(model, Dense) and model.size <= MAX_WEIGHTS)


def _new_dealt(policies: int, rows: int, parts: int, minibatches: int) -> Dealt:
    # The padding keeps two threads' edges out of one cache line.
    edges = np.zeros((policies, parts, minibatches + 2 + 2 * WIDTH), np.uint32)
    scratch = np.zeros((3, policies, rows), np.uint32)
    return Dealt(
        aligned_zeros(policies, FIELDS, stride_for(rows + WIDTH)), edges, minibatches, *scratch
    )


class TableLearner(RoleLearner):
    """Its network passes, its loss and Adam all run in one kernel."""

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        assert self.tables is not None
        model, features = self.bank.model, self.tables.features.numpy()
        states, masks = len(features), self.tables.masks
        allowed = np.zeros((states, 0), np.uint8) if masks is None else masks.numpy()
        network = describe(model, CPU.put(features.T), CPU.put(allowed.T))
        self.threads = threads = thread_count()
        stride = stride_for(states) + WIDTH
        # Memory that no thread touches is never claimed, so idle threads cost nothing.
        spaces = Workspace(
            states=np.zeros((threads, stride), np.uint32),
            activations=aligned_zeros(threads, network.units * stride),
            gradients=aligned_zeros(threads, network.units * stride),
            weights=aligned_zeros(threads, padded(model.size * (network.layers.size > 0)) + WIDTH),
            zeros=aligned_zeros(threads, stride),
            chances=aligned_zeros(threads, network.actions * stride),
            visits=aligned_zeros(threads, stride),
            column_of=np.zeros((threads, states), np.uint32),
            places=np.zeros((threads, 2 * CHUNK), np.uint32),
            outputs=aligned_zeros(threads, 3 * CHUNK),
            weight_gradient=np.zeros((threads, model.size), np.float32),
            terms=np.zeros((threads, WIDTH)),
        )
        banked = (policies_of(self.bank), CPU.array(self.bank.hyper), self.tables.arrays)
        nothing = (np.zeros(0, np.int64), _new_dealt(0, 0, 0, 0))
        self._tabulation = Work(network, *banked, spaces, *nothing, tabulates=True)
        self._dealt: dict[tuple[int, int], Dealt] = {}

    def tabulate(self, slots: Slots) -> None:
        _run([self._tabulation._replace(slots=slots)], self.threads)

    def learn(self, trajectory: Trajectory) -> None:
        learn_together([(self, trajectory)])

    def epoch(self, trajectory: Trajectory, is_last: bool) -> Work:
        """Deal the rows into minibatches, and return the rest of the epoch's work."""
        slots, length, rows = trajectory.slots, trajectory.complete, trajectory.rows
        count, lanes = len(slots), len(rows.policy) // len(slots)
        if (size := (count, lanes * length)) not in self._dealt:  # No two blocks have one size.
            parts = min(lanes, shard_count(size[1] // ROWS_PER_PART))
            self._dealt[size] = _new_dealt(*size, parts, min(self.plan.minibatches, size[1]))
        dealt, policies = self._dealt[size], self._tabulation.policies
        _deal_kernel(CPU, count * dealt.edges.shape[1], policies, slots, rows, length, dealt)
        return self._tabulation._replace(slots=slots, dealt=dealt, tabulates=is_last)


def _run(jobs: Sequence[Work], threads: int) -> None:
    """One launch for the policies of one or two jobs."""
    tasks = np.array([(k, index) for k, job in enumerate(jobs) for index in range(len(job.slots))])
    threads = min(threads, len(tasks))
    _work_kernel(CPU, threads, threads, (jobs[0], jobs[-1]), tasks)


def learn_together(updates: Sequence[tuple[TableLearner, Trajectory]]) -> None:
    """The updates of several blocks. Two at a time, they keep two threads busy in a single run."""
    epochs = updates[0][0].plan.epochs
    for learner, trajectory in updates:
        learner.bank.statistics.numpy()[trajectory.slots] = 0.0
    for epoch in range(1, epochs + 1):
        jobs = [learner.epoch(trajectory, epoch == epochs) for learner, trajectory in updates]
        for first in range(0, len(jobs), 2):
            _run(jobs[first : first + 2], min(learner.threads for learner, _ in updates))
    for (learner, _), job in zip(updates, jobs, strict=True):
        job.policies.statistics[job.slots] /= epochs * job.dealt.minibatches
        learner.bank.changed[job.slots] = False
        if learner.plan.adapts_kl:
            adapt_kl(learner.bank, CPU.tensor(job.slots))
