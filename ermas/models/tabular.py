"""`ppo_table`: free logits and values for every state of a finite game."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas.models.base import Model, Output, Parameter
from ermas_envs.protocol import Role


class Tabular(Model):
    """It can express any Markov policy, which small networks on a random payoff table cannot."""

    activations = 0

    def __init__(self, role: Role, value_heads: int):
        parameters = {
            "logits/table": Parameter((role.states, role.outputs)),
            "values/table": Parameter((role.states, value_heads), critic=True),
        }
        super().__init__(role, value_heads, parameters)
        self._strides: dict[torch.device, Tensor] = {}

    def initial(self, name: str, generator: np.random.Generator) -> NDArray[np.float64]:
        """The uniform policy."""
        return np.zeros(self.parameters[name].shape)

    def forward(
        self,
        weights: Mapping[str, Tensor],
        features: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
        critic: bool = True,
    ) -> Output:
        if features.device not in self._strides:
            self._strides[features.device] = torch.tensor(self.role.strides, device=features.device)
        states = (features.long() * self._strides[features.device]).sum(-1).flatten(1)[..., None]

        def look_up(table: Tensor) -> Tensor:
            rows = table.gather(1, states.expand(-1, -1, table.shape[2]))
            return rows.view(*features.shape[:3], -1)

        values = look_up(weights["values/table"]) if critic else None
        return Output(look_up(weights["logits/table"]), values, None)
