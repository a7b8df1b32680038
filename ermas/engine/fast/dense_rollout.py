"""Rollouts with dense networks on the CPU.

One kernel takes a group of environments through the network, masked sampling and recording. In a
game with `independent_steps`, each thread also steps its groups, with no return to Python.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ermas.engine.episodes import AfterStep
from ermas.engine.fast import beta
from ermas.engine.fast.dense_learner import DenseLearner
from ermas.engine.fast.dense_network import (
    ROWS,
    TOTAL,
    ZERO,
    DenseNetwork,
    Scratch,
    forward,
    new_scratch,
    own_scratch,
    softmax,
)
from ermas.engine.fast.vectors import (
    WIDTH,
    copy,
    if_less,
    lane_numbers,
    largest_of,
    load,
    prefetch_row,
    repeated,
    running_sums,
    sum_of,
)
from ermas.engine.recording import open_row
from ermas.engine.rollout import Actor, Rollout, SeatedBatch
from ermas.engine.trajectory import Rows
from ermas_envs.device import CPU, Array
from ermas_envs.kernels import Kernel, recording, rule
from ermas_envs.protocol import ROLES, Observation, RoleName
from ermas_envs.streams import uniform
from ermas_envs.threads import thread_count

ENVS_PER_GROUP = 32
"""At most, so that a group's state stays in its core's cache from step to step."""
ENV, SEAT, SLOT, LANE = range(4)
NONE = np.float32(-1e9)


class Seats(NamedTuple):
    """One role's part of a rollout."""

    order: Array
    """[environments · seats, (ENV, SEAT, SLOT, LANE)]: by group, and in a group by policy."""
    groups: int
    first: int
    """The player index of the role's first seat."""
    column: int
    """The role's column of `cursors` and `fresh`."""
    cursors: Array
    fresh: Array
    actions: Array
    streams: Array
    active: Array
    rows: Rows
    features: Array
    """The trajectory's, as are the masks."""
    masks: Array


@rule
def _choose(weights: Array, at: int, choices: int, threshold: float) -> int:
    """The first allowed choice at which the running sum of the weights passes the threshold."""
    passed, before = repeated(NONE), ZERO  # Indices are negated, so the first is the largest.
    for k in range(0, choices, WIDTH):
        own = load(weights, at + k)
        index = if_less(ZERO, own, -k - lane_numbers(), NONE)
        index = if_less(threshold - before, running_sums(own), index, NONE)
        passed, before = if_less(passed, index, index, passed), before + sum_of(own)
    return int(-largest_of(passed))


@rule
def _observe(seats: Seats, entries: Array, observed: Any, scratch: Scratch) -> None:
    """Copy these seats' features and masks to the scratch."""
    features, masks = observed
    size, mask_size, activations = features.shape[2], masks.shape[2], scratch.activations
    for k in range(entries.shape[0]):
        at = entries[k, ENV] * features.shape[1] + entries[k, SEAT]
        copy(activations, k * activations.shape[1], features, at * size, size)
        copy(scratch.masks, k * scratch.masks.shape[1], masks, at * mask_size, mask_size)
        if entries[k, LANE] >= 0:  # Its row of the trajectory arrives while the network runs.
            row = seats.cursors[entries[k, ENV], seats.column]
            prefetch_row(seats.features, entries[k, LANE] * seats.features.shape[1] + row)
            prefetch_row(seats.masks, entries[k, LANE] * seats.features.shape[1] + row)
        for seat in range(seats.features.shape[2] - size):  # A one-hot of the index, if it is seen.
            activations[k, size + seat] = seat == entries[k, SEAT]


@rule
def _sample(network: DenseNetwork, seats: Seats, entries: Array, scratch: Scratch) -> None:
    """Choose these seats' actions, and record the decisions of those who learn."""
    rows, (activations, masks, weights, summaries) = seats.rows, scratch
    for k in range(entries.shape[0]):
        env, seat, _, lane = entries[k]
        player, row, log_prob = seats.first + seat, seats.cursors[env, seats.column], 0.0
        stream = env * seats.active.shape[1] + player
        for head in range(network.heads.shape[0]):
            _, choices, column = network.heads[head]
            total = summaries[k, head, TOTAL]
            draw = np.float32(uniform(seats.streams, stream))
            action = _choose(weights, k * weights.shape[1] + column, choices, draw * total)
            if action >= choices:  # Rounding has left a sliver over. It goes to the likeliest.
                action = 0
                for choice in range(choices):
                    if weights[k, column + choice] > weights[k, column + action]:
                        action = choice
            seats.actions[env, seat, head] = action
            if lane >= 0:
                rows.actions[lane, row, head] = action
                log_prob += math.log(weights[k, column + action] / total)
        outputs, heads = activations[k, network.continuous_at :], network.heads.shape[0]
        chosen = seats.actions[env, seat, heads:]
        log_prob += beta.sample(network.bounds, outputs, seats.streams, stream, chosen)
        if lane >= 0:
            for action in range(chosen.shape[0]):
                rows.actions[lane, row, heads + action] = outputs[2 * action]
            open_row(rows, lane, row, seats.active[env, player])
            rows.log_probs[lane, row] = log_prob
            at = lane * seats.features.shape[1] + row
            size, mask_size = seats.features.shape[2], seats.masks.shape[2]
            copy(seats.features, at * size, activations, k * network.units, size)
            copy(seats.masks, at * mask_size, masks, k * masks.shape[1], mask_size)


@rule
def _act(
    group: int, network: DenseNetwork, policies: Any, seats: Seats, observed: Any, acts: bool
) -> None:
    """Decide for one group. Without `acts`, only write the values that end the trajectories."""
    packed, scratches = policies
    scratch, order, rows = own_scratch(scratches, group), seats.order, seats.rows
    envs, per_env = seats.actions.shape[:2]
    first_env, last_env = group * envs // seats.groups, (group + 1) * envs // seats.groups
    stop = first_env * per_env
    while stop < last_env * per_env:
        start, limit = stop, min(stop + ROWS, last_env * per_env)
        slot, learns = order[start, SLOT], order[start, LANE] >= 0
        while stop < limit and order[stop, SLOT] == slot and (order[stop, LANE] >= 0) == learns:
            stop += 1
        if not (acts or learns):
            continue
        entries = order[start:stop]
        _observe(seats, entries, observed, scratch)
        forward(network, packed[slot], scratch.activations, stop - start, learns)
        if acts:
            softmax(network, scratch, stop - start)
            _sample(network, seats, entries, scratch)
        for k in range(stop - start if learns else 0):
            env, seat, _, lane = entries[k]
            counts = acts or seats.active[env, seats.first + seat] != 0
            for head in range(rows.values.shape[2]):
                value = scratch.activations[k, network.values_at + head]
                rows.values[lane, seats.cursors[env, seats.column], head] = value * counts
    for env in range(first_env, last_env if acts else 0):
        seats.cursors[env, seats.column] += rows.policy.shape[0] > 0
        seats.fresh[env, seats.column] = 0


_act_kernel = Kernel(_act)


class _DenseActor:
    """Plays all of a role's seats for one rollout."""

    def __init__(self, batch: SeatedBatch, role: RoleName, cursors: Array, groups: int):
        game, learner = batch.game, batch.learners[role]
        assert isinstance(learner, DenseLearner)
        self.trajectory = trajectory = batch.trajectories[role]
        self.learns = bool(trajectory.blocks)
        column, count = ROLES.index(role), batch.seats[role]
        first = column * game.spec.n_agents
        env, seat = np.divmod(np.arange(game.size * count), count)
        slot, lane = batch.policy[env, first + seat], batch.ledger.lane[env, first + seat]
        group = ((env + 1) * groups - 1) // game.size
        order = np.stack([env, seat, slot, lane], axis=1)[np.lexsort((lane >= 0, slot, group))]
        learner.pack(np.unique(slot))
        self._network, self._groups = learner.network, groups
        self._policies = learner.packed, new_scratch(learner.network, groups)
        self._seats = Seats(
            *(order, groups, first, column, cursors, batch.ledger.fresh, batch.actions[role]),
            *(batch.streams, game.active, trajectory.rows),
            *(CPU.array(trajectory.features), CPU.array(trajectory.masks)),
        )
        self._no_masks = np.zeros((game.size, count, 0), np.uint8)
        self._shape = (game.size, count, game.spec.role(role).features)
        self._logits = game.spec.role(role).logits

    def _launch(self, observation: Observation, acts: bool) -> None:
        # The kernel checks no bounds. `reshape` refuses arrays of the wrong size.
        features = np.ascontiguousarray(observation.features, np.float32).reshape(self._shape)
        masks = self._no_masks
        if observation.mask is not None:
            shape = (*self._shape[:2], self._logits)
            masks = np.ascontiguousarray(observation.mask, np.uint8).reshape(shape)
        arguments = (self._network, self._policies, self._seats, (features, masks), acts)
        _act_kernel(CPU, self._groups, *arguments)

    def act(self, observation: Observation) -> None:
        self._launch(observation, acts=True)
        self.trajectory.filled += self.learns

    def bootstrap(self, observation: Observation) -> None:
        self._launch(observation, acts=False)
        self.trajectory.complete = self.trajectory.filled


class DenseRollout(Rollout):
    """A role without a `DenseLearner` acts through torch, as in any rollout."""

    def __init__(self, batch: SeatedBatch):
        size, threads = batch.game.size, thread_count()
        self._groups = min(size, threads * -(-size // (threads * ENVS_PER_GROUP)))
        super().__init__(batch)
        self._repeats = batch.game.independent_steps and all(
            isinstance(learner, DenseLearner) or not learner.every_step
            for learner in batch.learners.values()
        )

    def new_actors(self, role: RoleName) -> list[Actor]:
        if isinstance(self.batch.learners[role], DenseLearner):
            return [_DenseActor(self.batch, role, self.cursors, self._groups)]
        return super().new_actors(role)

    def advance(self, most: int, after_step: AfterStep | None) -> int:
        steady = min(most, self.game.steady_steps)
        if not self._repeats or after_step is not None or steady < 2:
            return super().advance(most, after_step)
        with recording() as launches:
            self.step()
        if not launches.counts <= {self.game.size, self._groups}:
            raise RuntimeError(
                f"{type(self.game).__name__} has independent_steps, so each kernel of a steady "
                "step must run once for every environment"
            )
        launches.repeat(steady - 1, self._groups)
        self.replayed(steady - 1)
        return steady
