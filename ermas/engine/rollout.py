"""Rollouts of any game with any model: one network call per block and step."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ermas.engine.cohort import Cohort
from ermas.engine.cuda_graphs import record
from ermas.engine.recording import settle_step
from ermas.engine.sampling import Choice, sample_actions
from ermas.engine.seating import Block
from ermas.engine.table_rollout import play_from_tables
from ermas.models.base import Output
from ermas_envs.device import Array
from ermas_envs.protocol import ROLES, Observation, RoleName


class _Actor:
    """Plays one block for one rollout. Frozen policies run no critic and record nothing."""

    def __init__(self, cohort: Cohort, role: RoleName, block: Block, cursors: Array):
        game, side = cohort.game, cohort.sides[role]
        self.device, self.model, self.block = game.device, side.bank.model, block
        self.trajectory, self.memory = cohort.trajectories[role], cohort.memory[role]
        weights = self.model.named(side.bank.weights[side.bank.index(block.policies)])
        self.weights = self.model.prepared(weights)
        seats, column = cohort.seats[role], ROLES.index(role)
        self.lanes = side.bank.index(block.lanes.ravel())
        self.envs, seat = self.lanes // seats, self.lanes % seats
        self.players = column * game.spec.n_agents + seat
        self.indices = torch.eye(seats, device=seat.device)[seat] if side.sees_index else None
        self.fresh = self.device.tensor(cohort.ledger.fresh)[:, column]
        self.active = self.device.tensor(game.active)
        self.cursor = self.device.tensor(cursors)[column : column + 1]
        self.no_masks = self.device.zeros((game.size, seats, 0), np.uint8)
        self.choice = Choice(
            self.device.array(self.lanes),
            self.device.put(np.array(self.model.role.heads, np.int64)),
            cohort.actions[role],
            cohort.streams,
            game.active,
            column * game.spec.n_agents,
            block.learns,
            self.device.array(self.cursor),
        )

    def _own(self, array: Array) -> Tensor:
        return self.device.tensor(array).flatten(0, 1).index_select(0, self.lanes)

    def _think(self, observation: Observation) -> tuple[Tensor, Tensor | None, Output]:
        """The features [lanes, features], the memory that the network started from, its output."""
        features, shape = self._own(observation.features), self.block.lanes.shape
        if self.indices is not None:
            features = torch.cat([features, self.indices], dim=1)
        memory = None
        if self.model.memory_size:
            memory = self.memory[self.lanes].masked_fill_(self.fresh[self.envs, None] != 0, 0.0)
        output = self.model.forward(
            self.weights,
            features.view(*shape, 1, -1),
            None if memory is None else memory.view(*shape, -1),
            None if memory is None else memory.new_zeros(*shape, 1, dtype=torch.bool),
            critic=self.block.learns,
        )
        return features, memory, output

    def act(self, observation: Observation) -> None:
        features, memory, output = self._think(observation)
        trajectory, row = self.trajectory, self.trajectory.filled
        if output.memory is not None:
            self.memory[self.lanes] = output.memory.flatten(0, 1)
        logits = self.device.array(output.logits.flatten(0, 2).contiguous())
        masks = self.no_masks if observation.mask is None else observation.mask
        sample_actions(self.device, len(self.lanes), self.choice, logits, masks, trajectory.rows)
        if output.values is None:
            return
        self._store(trajectory.features, features)
        self._store(trajectory.tensors.values, output.values.flatten(0, 2))
        if observation.mask is not None:
            self._store(trajectory.masks, self._own(observation.mask))
        if memory is not None:
            trajectory.starts[:, row] = self.fresh[self.envs]
            trajectory.latest_memory = memory
            if row % trajectory.sequence == 0:
                trajectory.memories[:, row // trajectory.sequence] = memory
        trajectory.filled += 1
        self.cursor += 1

    def _store(self, rows: Tensor, values: Tensor) -> None:
        if self.device.is_cuda:
            rows.index_copy_(1, self.cursor, values[:, None])
        else:
            rows[:, self.trajectory.filled] = values

    def bootstrap(self, observation: Observation) -> None:
        """Close the trajectory with the value of the decision that comes next."""
        values, trajectory = self._think(observation)[2].values, self.trajectory
        assert values is not None
        takes_part = self.active[self.envs, self.players, None]
        trajectory.tensors.values[:, trajectory.filled] = values.flatten(0, 2) * takes_part
        trajectory.complete = trajectory.filled


def _decides(cohort: Cohort, role: RoleName) -> bool:
    return cohort.sides[role].every_step or cohort.game.planner_acts


class _Rollout:
    """Nothing between its start and its `finish` waits for the device."""

    def __init__(self, cohort: Cohort):
        self.cohort, self.game = cohort, cohort.game
        self.trajectories = [cohort.trajectories[role] for role in ROLES]
        for trajectory in self.trajectories:
            trajectory.begin()
        self.cursors = self.game.device.put(np.array([t.filled for t in self.trajectories]))
        """Each trajectory's `filled`, on the device, where a replayed step can advance it."""
        self.actors = {
            role: [_Actor(cohort, role, block, self.cursors) for block in cohort.blocks[role]]
            for role in ROLES
        }
        self.can_replay = all(side.can_replay for side in cohort.sides.values())
        self._graph: torch.cuda.CUDAGraph | None = None

    def step(self, after_step: Callable[[Array, Array], None] | None = None) -> None:
        cohort, game = self.cohort, self.game
        for role in ROLES:
            if _decides(cohort, role):
                observation = game.observe(role)
                for actor in self.actors[role]:
                    actor.act(observation)
                self.actors[role][0].fresh.zero_()
        game.step(cohort.actions["agent"], cohort.actions["planner"])
        books = cohort.ledger, *(trajectory.rows for trajectory in self.trajectories)
        settle_step(game.device, game.size, game.spec.n_agents, *books, self.cursors)
        if after_step is not None:
            after_step(cohort.actions["agent"], cohort.actions["planner"])
        game.restart()

    def replay(self, steps: int) -> None:
        """Take this many of the game's `steady_steps`."""
        unseen = steps
        if self._graph is None:
            self._graph, unseen = record(self.step), steps - 1
        for _ in range(steps):
            self._graph.replay()
        for role, trajectory in zip(ROLES, self.trajectories, strict=True):
            if trajectory.block is not None and self.cohort.sides[role].every_step:
                trajectory.filled += unseen
        self.game.replayed(unseen)

    def finish(self) -> None:
        for role in ROLES:
            for actor in self.actors[role]:
                if actor.block.learns and _decides(self.cohort, role):
                    actor.bootstrap(self.game.observe(role))
                elif actor.block.learns:  # Its last decision stays open, and bootstraps the others.
                    actor.trajectory.complete = actor.trajectory.filled - 1


@torch.no_grad()
def play_stepwise(
    cohort: Cohort, steps: int, after_step: Callable[[Array, Array], None] | None = None
) -> None:
    """On a GPU, and without `after_step`, most steps replay a graph."""
    rollout, left = _Rollout(cohort), steps
    while left:
        steady = min(left, cohort.game.steady_steps)
        if rollout.can_replay and after_step is None and steady > 1 and left < steps:
            rollout.replay(steady)
            left -= steady
        else:
            rollout.step(after_step)
            left -= 1
    rollout.finish()


def play(cohort: Cohort, steps: int) -> None:
    """Advance every environment by `steps`, and record what the learning policies did."""
    if cohort.sides["agent"].tables is None:
        play_stepwise(cohort, steps)
    else:
        play_from_tables(cohort, steps)
