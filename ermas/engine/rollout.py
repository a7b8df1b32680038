"""Rollouts of any game with any model: one network call for each block of policies and step."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ermas.engine.cuda_graphs import record
from ermas.engine.distributions import (
    EDGE,
    Choice,
    beta_of,
    sample_continuous,
    sample_discrete,
    uniform_draws,
)
from ermas.engine.episodes import AfterStep, EpisodeBatch
from ermas.engine.ppo import RoleLearner
from ermas.engine.recording import record_step_kernel
from ermas.engine.seating import Block
from ermas.engine.trajectory import Trajectory
from ermas.models.base import Output
from ermas.models.given import Given
from ermas_envs.commitment.game import CommittedGame
from ermas_envs.device import Array
from ermas_envs.protocol import ROLES, Observation, RoleName


class SeatedBatch(EpisodeBatch):
    """What a rollout needs of a batch of environments. `EnvBatch` fills it in."""

    learners: Mapping[RoleName, RoleLearner]
    policy: Array
    """[environments, players]: each player's slot in its bank."""
    blocks: dict[RoleName, list[Block]]
    trajectories: dict[RoleName, Trajectory]
    memory: dict[RoleName, Tensor]
    """[environments · seats, memory size]: the state of recurrent policies."""


class Actor(Protocol):
    """Chooses the actions of some of a role's seats for one rollout."""

    learns: bool

    def act(self, observation: Observation) -> None: ...

    def bootstrap(self, observation: Observation) -> None:
        """Close the trajectory with the value of the decision that comes next."""


class _TorchActor:
    """Plays one block for one rollout. Frozen policies run no critic and record nothing."""

    def __init__(self, batch: SeatedBatch, role: RoleName, block: Block, cursors: Array):
        game, learner = batch.game, batch.learners[role]
        self.device, self.model, self.block = game.device, learner.bank.model, block
        self.learns = block.learns
        self.whole, self.memory = batch.trajectories[role], batch.memory[role]
        own = (part for part in self.whole.parts() if part.blocks[0] is block)
        self.trajectory = next(own, self.whole)
        """The block's part of the role's `whole` trajectory, which counts the rows for all."""
        weights = self.model.named(learner.bank.weights[learner.bank.index(block.policies)])
        self.weights = self.model.prepared(weights)
        seats, column = batch.seats[role], ROLES.index(role)
        self.lanes = learner.bank.index(block.lanes.ravel())
        self.envs, seat = self.lanes // seats, self.lanes % seats
        self.players = column * game.spec.n_agents + seat
        self.indices = torch.eye(seats, device=seat.device)[seat] if learner.sees_index else None
        self.fresh = self.device.tensor(batch.ledger.fresh)[:, column]
        self.active = self.device.tensor(game.active)
        self.cursors = self.device.tensor(cursors)[:, column]
        self.cursor = self.device.tensor(cursors)[0, column : column + 1]
        self.no_masks = self.device.zeros((game.size, seats, 0), np.uint8)
        self.deviations = learner.deviations
        self.stream_indices = self.envs * (game.spec.n_agents + 1) + self.players
        if bounds := self.model.role.bounds:
            self.bounds = learner.bank.weights.new_tensor(bounds, dtype=torch.float64).T
        self.choice = Choice(
            self.device.array(self.lanes),
            self.device.put(np.array(self.model.role.heads, np.int64)),
            batch.actions[role],
            batch.streams,
            game.active,
            column * game.spec.n_agents,
            block.learns,
            self.device.array(self.cursor),
        )

    def _own(self, array: Array) -> Tensor:
        return self.device.tensor(array).flatten(0, 1).index_select(0, self.lanes)

    def _forward(self, observation: Observation) -> tuple[Tensor, Tensor | None, Output]:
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
        features, memory, output = self._forward(observation)
        trajectory = self.trajectory
        if output.memory is not None:
            self.memory[self.lanes] = output.memory.flatten(0, 1)
        outputs = output.logits.flatten(0, 2)
        if self.deviations.change_probabilities:
            own_masks = None if observation.mask is None else self._own(observation.mask)
            outputs = self.deviations.outputs(outputs, own_masks, self.model.role)
        logits = self.device.array(outputs.contiguous())
        masks = self.no_masks if observation.mask is None else observation.mask
        sample_discrete(self.device, len(self.lanes), self.choice, logits, masks, trajectory.rows)
        if self.model.role.bounds:
            self._act_continuously(outputs[:, self.model.role.logits :], features)
        if output.values is None:
            return
        self._store(trajectory.features, features)
        self._store(trajectory.tensors.values, output.values.flatten(0, 2))
        if observation.mask is not None:
            self._store(trajectory.masks, self._own(observation.mask))
        if memory is not None:
            self._store(trajectory.starts, self.fresh[self.envs] != 0)
            self._store_memory(memory)
        if self.block is self.whole.blocks[-1]:
            self.whole.filled += 1
            self.cursors += 1

    def _act_continuously(self, outputs: Tensor, features: Tensor) -> None:
        """Sample the continuous actions. They go after the discrete ones, in the same row."""
        first, count, streams = len(self.model.role.heads), len(self.bounds.T), self.choice.streams
        draws = uniform_draws(self.device, streams, self.stream_indices, count)
        shares = sample_continuous(self.device, outputs, draws)
        if self.block.learns:
            rows = self.trajectory.tensors
            log_probs = beta_of(outputs).log_prob(shares.clamp(EDGE, 1 - EDGE).double())
            rows.log_probs.index_add_(1, self.cursor, log_probs.sum(-1, keepdim=True).float())
            self._store(rows.actions[..., first:], shares)
        if self.deviations.change_continuous_actions:
            draws = uniform_draws(self.device, streams, self.stream_indices, count + 1)
            shares = self.deviations.continuous_actions(shares, draws.float())
        low, high = self.bounds
        actions = self.device.tensor(self.choice.actions).flatten(0, 1)
        if isinstance(self.model, Given):
            actions[self.lanes, first:] = self.model.continuous_actions(features)
        else:
            actions[self.lanes, first:] = low.lerp(high, shares.double()).clamp(low, high)

    def _store(self, rows: Tensor, values: Tensor) -> None:
        if self.device.is_cuda:
            rows.index_copy_(1, self.cursor, values[:, None])
        else:
            rows[:, self.whole.filled] = values

    def _store_memory(self, memory: Tensor) -> None:
        """Keep it if a sequence starts here. A GPU decides that itself, as a graph must."""
        trajectory, length = self.trajectory, self.trajectory.sequence
        trajectory.latest_memory.copy_(memory)
        if self.device.is_cuda:
            sequence, starts = self.cursor // length, self.cursor % length == 0
            kept = trajectory.memories.index_select(1, sequence)
            trajectory.memories.index_copy_(1, sequence, memory[:, None].where(starts, kept))
        elif self.whole.filled % length == 0:
            trajectory.memories[:, self.whole.filled // length] = memory

    def bootstrap(self, observation: Observation) -> None:
        values = self._forward(observation)[2].values
        assert values is not None
        takes_part = self.active[self.envs, self.players, None]
        self.trajectory.tensors.values[:, self.whole.filled] = values.flatten(0, 2) * takes_part
        self.whole.complete = self.whole.filled


def _decides(batch: SeatedBatch, role: RoleName) -> bool:
    return batch.learners[role].every_step or batch.game.planner_acts


class Rollout:
    """Nothing between its start and its `finish` waits for the device."""

    def __init__(self, batch: SeatedBatch):
        self.batch, self.game = batch, batch.game
        self.trajectories = [batch.trajectories[role] for role in ROLES]
        for trajectory in self.trajectories:
            trajectory.begin()
        filled = [trajectory.filled for trajectory in self.trajectories]
        self.cursors = self.game.device.put(np.tile(filled, (self.game.size, 1)))
        """[environments, roles]: each trajectory's `filled`, which a replayed step advances."""
        self.actors = {role: self.new_actors(role) for role in ROLES}
        self._fresh = self.game.device.tensor(batch.ledger.fresh)
        self.uses_graphs = all(learner.uses_graphs for learner in batch.learners.values())
        self._graph: torch.cuda.CUDAGraph | None = None
        self._has_stepped = False

    def new_actors(self, role: RoleName) -> list[Actor]:
        batch = self.batch
        return [_TorchActor(batch, role, block, self.cursors) for block in batch.blocks[role]]

    @torch.no_grad()
    def play(self, steps: int, after_step: AfterStep | None = None) -> None:
        while steps:
            steps -= self.advance(steps, after_step)
        self.finish()

    def advance(self, most: int, after_step: AfterStep | None) -> int:
        """Take one step or more, and return how many. On a GPU, most steps replay a graph."""
        steady = min(most, self.game.steady_steps)
        if self.uses_graphs and after_step is None and steady > 1 and self._has_stepped:
            self._replay(steady)
            return steady
        self.step(after_step)
        self._has_stepped = True
        return 1

    def step(self, after_step: AfterStep | None = None) -> None:
        batch, game = self.batch, self.game
        if isinstance(game, CommittedGame) and game.planner_acts:
            self._commit(game)
        for role in ROLES:
            if _decides(batch, role):
                self._act(role)
        if batch.overrule:
            batch.overrule(game, batch.actions["agent"])
        game.step(batch.actions["agent"], batch.actions["planner"])
        records = batch.ledger, *(trajectory.rows for trajectory in self.trajectories)
        record_step_kernel(game.device, game.size, game.spec.n_agents, *records, self.cursors)
        if after_step is not None:
            after_step(batch.actions["agent"], batch.actions["planner"])
        game.restart()

    def _act(self, role: RoleName) -> None:
        observation = self.game.observe(role)
        for actor in self.actors[role]:
            actor.act(observation)
        if isinstance(self.actors[role][0], _TorchActor):
            self._fresh[:, ROLES.index(role)].zero_()

    def _commit(self, game: CommittedGame) -> None:
        """The planner goes first, so that the agents see what it has chosen."""
        self._act("planner")
        self.batch.trajectories["planner"].keep_open_decisions()
        game.commit(self.batch.actions["planner"])

    def _replay(self, steps: int) -> None:
        """Take this many of the game's `steady_steps`."""
        unseen = steps
        if self._graph is None:
            self._graph, unseen = record(self.step), steps - 1
        for _ in range(steps):
            self._graph.replay()
        self.replayed(unseen)

    def replayed(self, steps: int) -> None:
        """Take note of steady steps that were taken without a call of `step`."""
        for role, trajectory in zip(ROLES, self.trajectories, strict=True):
            if trajectory.blocks and self.batch.learners[role].every_step:
                trajectory.filled += steps
        self.game.replayed(steps)

    def finish(self) -> None:
        for role, trajectory in zip(ROLES, self.trajectories, strict=True):
            for actor in self.actors[role]:
                if actor.learns and trajectory.bank.model.role.commits:
                    trajectory.complete_finished_episodes()
                elif actor.learns and _decides(self.batch, role):
                    actor.bootstrap(self.game.observe(role))
                elif actor.learns:  # Its last decision stays open, and bootstraps the others.
                    trajectory.complete = trajectory.filled - 1
