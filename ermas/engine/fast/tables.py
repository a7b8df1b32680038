"""Policies of a finite game, evaluated once in every state, so that a rollout only looks up."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.engine.bank import Slots
from ermas.engine.distributions import masked
from ermas.engine.ppo import RoleLearner, take
from ermas.engine.trajectory import Trajectory
from ermas_envs.device import Array
from ermas_envs.protocol import FiniteGame, RoleName


class TableArrays(NamedTuple):
    """Arrays [policies, states, …]."""

    log_probs: Array
    cumulative: Array
    values: Array


def observation_table(game: FiniteGame, role: RoleName, sees_index: bool) -> NDArray[np.float32]:
    """[states, features]. If agents see their index, the states of each agent follow in turn."""
    table, agents = game.observation_table(role), game.spec.n_agents
    if not sees_index:
        return table
    indices = np.repeat(np.eye(agents, dtype=np.float32), len(table), axis=0)
    return np.concatenate([np.tile(table, (agents, 1)), indices], axis=1)


class StateTable(NamedTuple):
    """What a role observes in each state."""

    features: NDArray[np.float32]
    masks: NDArray[np.uint8] | None


def state_table(game: FiniteGame, role: RoleName, sees_index: bool) -> StateTable:
    features, masks = observation_table(game, role, sees_index), game.mask_table(role)
    if masks is not None:
        masks = np.tile(masks, (len(features) // len(masks), 1))
    return StateTable(features, masks)


class TableLearner(RoleLearner):
    """For feed-forward policies with one discrete action."""

    def __init__(self, table: StateTable, *arguments: Any):
        """The other arguments are `RoleLearner`'s."""
        super().__init__(*arguments)
        device, model = self.bank.device, self.bank.model
        self._table = device.tensor(device.put(table.features))
        self._mask_table = None if table.masks is None else device.tensor(device.put(table.masks))
        shape = (self.bank.count, len(table.features))
        self.arrays = TableArrays(
            log_probs=device.zeros((*shape, model.role.logits), np.float32),
            cumulative=device.zeros((*shape, model.role.logits), np.float32),
            values=device.zeros((*shape, model.value_heads), np.float32),
        )

    def refresh(self, slots: Slots) -> None:
        """Bring the tables of these policies up to date."""
        stale = slots[self.bank.changed[slots]]
        if len(stale):
            self._compute(stale)
            self.bank.changed[stale] = False

    def _features(
        self, trajectory: Trajectory, lane: torch.Tensor, row: torch.Tensor
    ) -> torch.Tensor:
        return self._table[take(trajectory.tensors.states, lane, row)]

    def _masks(
        self, trajectory: Trajectory, lane: torch.Tensor, row: torch.Tensor
    ) -> torch.Tensor | None:
        if self._mask_table is None:
            return None
        return self._mask_table[take(trajectory.tensors.states, lane, row)]

    @torch.no_grad()
    def _compute(self, slots: Slots) -> None:
        bank, index = self.bank, self.bank.index(slots)
        features = self._table[None, :, None].expand(len(slots), -1, -1, -1)
        logits, values, _ = bank.model.forward(bank.model.named(bank.weights[index]), features)
        assert values is not None
        masks = None if self._mask_table is None else self._mask_table[:, None].expand_as(logits)
        logits = masked(self.deviations.outputs(logits, masks, bank.model.role), masks)
        tensors = TableArrays(*map(bank.device.tensor, self.arrays))
        tensors.log_probs[index] = logits[:, :, 0].log_softmax(-1)
        cumulative = logits[:, :, 0].softmax(-1).cumsum(-1)
        tensors.cumulative[index] = cumulative / cumulative[..., -1:]
        tensors.values[index] = values[:, :, 0]
