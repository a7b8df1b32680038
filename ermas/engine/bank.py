"""A bank holds the policies of one architecture: weights, Adam state and hyperparameters."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.models.base import Model
from ermas_envs.device import Device
from ermas_envs.protocol import State

Slots = NDArray[np.int64]
"""Indices of policies in a bank."""


class Hyper(IntEnum):
    """The columns of `Bank.hyper`, named after the config's keys. `pairs.py` sets the last two."""

    lr = 0
    entropy_coeff = 1
    clip_param = 2
    vf_clip_param = 3
    vf_loss_coeff = 4
    kl_coeff = 5
    kl_target = 6
    grad_clip = 7
    gamma = 8
    gae_lambda = 9
    reward_scale = 10
    raw_mix = 11
    barrier_coeff = 12
    objective_size = 13


class Statistic(IntEnum):
    """The columns of `Bank.statistics`: means over the minibatches of the latest update."""

    policy_loss = 0
    value_loss = 1
    entropy = 2
    kl = 3
    grad_norm = 4


_STATE = ("weights", "momentum", "variance", "steps", "seeds", "hyper", "statistics")


class Bank:
    """Every tensor has a leading policy axis, and is only ever changed in place."""

    def __init__(self, model: Model, count: int, device: Device):
        self.model = model
        self.count = count
        self.device = device
        where = device.torch_name
        self.weights = torch.zeros(count, model.size, device=where)
        self.momentum = torch.zeros_like(self.weights)
        self.variance = torch.zeros_like(self.weights)
        self.steps = torch.zeros(count, dtype=torch.int64, device=where)
        self.seeds = torch.zeros_like(self.steps)
        self.hyper = torch.zeros(count, len(Hyper), device=where)
        self.statistics = torch.zeros(count, len(Statistic), device=where)
        self.changed = np.ones(count, bool)
        """Which policies' weights have changed since their tables were computed."""

    def index(self, slots: Slots) -> torch.Tensor:
        return torch.as_tensor(slots, device=self.weights.device)

    def start(self, slots: Slots, seeds: Slots, weights: NDArray[np.float32]) -> None:
        """Make new policies, with an optimiser that has seen nothing."""
        index = self.index(slots)
        self.set_weights(slots, torch.as_tensor(weights, device=self.weights.device))
        self.seeds[index] = self.index(seeds)
        for tensor in (self.momentum, self.variance, self.steps):
            tensor[index] = 0

    def set_weights(self, slots: Slots, weights: torch.Tensor) -> None:
        self.weights[self.index(slots)] = weights
        self.changed[slots] = True

    def copy_policies(self, sources: Slots, targets: Slots) -> None:
        """Weights, optimiser and hyperparameters. The targets keep their own random numbers."""
        for name in _STATE:
            if name != "seeds":
                tensor = getattr(self, name)
                tensor[self.index(targets)] = tensor[self.index(sources)]
        self.changed[targets] = True

    def finite(self) -> NDArray[np.bool_]:
        """[policies]: whether the weights and the latest losses are finite."""
        if not self.device.is_cuda:  # For small banks, NumPy's calls cost much less than torch's.
            arrays = (self.weights.numpy(), self.statistics.numpy())
            return np.asarray(np.logical_and(*(np.isfinite(each).all(axis=1) for each in arrays)))
        sums = (self.weights * 0).sum(1) + (self.statistics * 0).sum(1)
        return np.asarray(np.isfinite(sums.cpu().numpy()))

    def set_hyper(self, column: Hyper, values: NDArray[np.float64]) -> None:
        """One value for each policy. Nothing has to be rebuilt."""
        self.hyper[:, column] = torch.as_tensor(values, dtype=torch.float32)

    def state(self) -> State:
        return {name: getattr(self, name).cpu().numpy().copy() for name in _STATE}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        for name in _STATE:  # An older checkpoint lacks the last columns of `hyper`.
            stored = torch.tensor(state[name])
            getattr(self, name)[..., : stored.shape[-1]].copy_(stored)
        self.changed[:] = True
