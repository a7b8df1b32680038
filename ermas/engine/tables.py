"""A bank's policies, evaluated once in every state of a finite game."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.engine.bank import Bank, Slots
from ermas.engine.trajectory import Trajectory
from ermas.engine.update import UpdatePlan, update
from ermas_envs.device import Array


class TableArrays(NamedTuple):
    """Arrays [policies, states, …]."""

    log_probs: Array
    cumulative: Array
    values: Array


class Tables:
    """For feed-forward policies with one unmasked action head."""

    def __init__(self, bank: Bank, features: NDArray[np.float32]):
        device, model = bank.device, bank.model
        self.bank = bank
        self._features = device.tensor(device.put(features))
        shape = (bank.count, len(features))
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

    def update(self, trajectory: Trajectory, plan: UpdatePlan) -> None:
        update(trajectory, plan, self._features)

    @torch.no_grad()
    def _compute(self, slots: Slots) -> None:
        bank, index = self.bank, self.bank.index(slots)
        features = self._features[None, :, None].expand(len(slots), -1, -1, -1)
        logits, values, _ = bank.model.forward(bank.model.named(bank.weights[index]), features)
        assert values is not None
        tensors = TableArrays(*map(bank.device.tensor, self.arrays))
        tensors.log_probs[index] = logits[:, :, 0].log_softmax(-1)
        tensors.cumulative[index] = logits[:, :, 0].softmax(-1).cumsum(-1)
        tensors.values[index] = values[:, :, 0]
