"""A model is an architecture without weights. Weights carry a leading policy axis."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas_envs.protocol import Role


@dataclass(frozen=True)
class Parameter:
    """One named array of weights."""

    shape: tuple[int, ...]
    critic: bool = False
    """Whether only the values depend on it."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Output(NamedTuple):
    logits: Tensor
    """[policies, sequences, steps, role.outputs], before masking"""
    values: Tensor | None
    """[policies, sequences, steps, value_heads], if the critic was asked for"""
    memory: Tensor | None
    """[policies, sequences, memory_size] after the last step, if the model is recurrent"""


class Model(ABC):
    """Maps a role's observations to logits and values, for many policies at once."""

    memory_size = 0
    """Floats of recurrent state per player."""
    runs_python = False
    """Whether `forward` calls a user's code on the host, which a CUDA graph cannot replay."""
    rows_per_pass = 4096
    """How many rows a training pass on the CPU should take at once, to stay in the cache."""

    def __init__(self, role: Role, value_heads: int, parameters: Mapping[str, Parameter]):
        self.role = role
        self.value_heads = value_heads
        self.parameters = dict(parameters)
        self.size = sum(parameter.size for parameter in parameters.values())

    @abstractmethod
    def forward(
        self,
        weights: Mapping[str, Tensor],
        features: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
        critic: bool = True,
    ) -> Output:
        """Run on features [policies, sequences, steps, role.features].

        A recurrent model starts from `memory`, and clears it before each step at which `starts`
        [policies, sequences, steps] is true. Without `critic` it leaves the critic's memory as is.
        """

    @property
    @abstractmethod
    def activations(self) -> int:
        """Roughly how many floats a training pass keeps per row, for memory estimates."""

    @property
    def input_layers(self) -> tuple[list[str], list[int]]:
        """The dense layers that take features, and which features their kernels' last rows take.

        These features can be normalised, since a change of the layers' weights undoes it.
        """
        return [], []

    def prepared(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The weights in the form that is fastest for many `forward` calls without gradients."""
        return weights

    def initial(self, name: str, generator: np.random.Generator) -> NDArray[np.float64]:
        """Starting values of one parameter: Glorot-uniform kernels and zero biases, as in Keras."""
        shape = self.parameters[name].shape
        if len(shape) == 1:
            return np.zeros(shape)
        limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
        return generator.uniform(-limit, limit, shape)

    def initial_weights(self, seed: int) -> NDArray[np.float32]:
        """One policy's flat weights."""
        generator = np.random.default_rng(seed % 2**64)
        parts = [self.initial(name, generator).ravel() for name in self.parameters]
        return np.concatenate([np.zeros(0), *parts]).astype(np.float32)

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of flat weights [policies, size] by name, each [policies, *shape]."""
        if not self.parameters:
            return {}
        parts = flat.split([parameter.size for parameter in self.parameters.values()], dim=1)
        return {
            name: part.unflatten(1, parameter.shape)
            for (name, parameter), part in zip(self.parameters.items(), parts, strict=True)
        }

    @cached_property
    def policy_mask(self) -> Tensor:
        """[size]: true for the weights on which the logits depend."""
        parts = [torch.full((p.size,), not p.critic) for p in self.parameters.values()]
        return torch.cat([torch.zeros(0, dtype=torch.bool), *parts])


def linear(weights: Mapping[str, Tensor], layer: str, inputs: Tensor) -> Tensor:
    """inputs·kernel + bias for each policy: [policies, rows, in] → [policies, rows, out]."""
    return torch.baddbmm(weights[f"{layer}/bias"].unsqueeze(1), inputs, weights[f"{layer}/kernel"])
