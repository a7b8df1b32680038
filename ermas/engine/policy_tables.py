"""Policies of a finite game, evaluated once in every state, so that a rollout only looks up."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.engine.bank import Bank, Slots
from ermas.engine.deviating import Deviations
from ermas.engine.distributions import masked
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


class PolicyTables:
    """For feed-forward policies with one discrete action."""

    def __init__(self, bank: Bank, game: FiniteGame, role: RoleName, sees_index: bool):
        self._bank, device, model = bank, bank.device, bank.model
        features, masks = observation_table(game, role, sees_index), game.mask_table(role)
        self.features = device.tensor(device.put(features))
        """[states, features]: what the role observes in each state, as are the `masks`."""
        self.masks = None
        if masks is not None:
            self.masks = device.tensor(device.put(np.tile(masks, (len(features) // len(masks), 1))))
        shape = (bank.count, len(features))
        self.arrays = TableArrays(
            log_probs=device.zeros((*shape, model.role.logits), np.float32),
            cumulative=device.zeros((*shape, model.role.logits), np.float32),
            values=device.zeros((*shape, model.value_heads), np.float32),
        )

    @torch.no_grad()
    def compute(self, slots: Slots, deviations: Deviations) -> None:
        bank, index = self._bank, self._bank.index(slots)
        features = self.features[None, :, None].expand(len(slots), -1, -1, -1)
        logits, values, _ = bank.model.forward(bank.model.named(bank.weights[index]), features)
        assert values is not None
        masks = None if self.masks is None else self.masks[:, None].expand_as(logits)
        logits = masked(deviations.outputs(logits, masks, bank.model.role), masks)
        tensors = TableArrays(*map(bank.device.tensor, self.arrays))
        tensors.log_probs[index] = logits[:, :, 0].log_softmax(-1)
        cumulative = logits[:, :, 0].softmax(-1).cumsum(-1)
        tensors.cumulative[index] = cumulative / cumulative[..., -1:]
        tensors.values[index] = values[:, :, 0]
