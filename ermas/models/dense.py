"""The feed-forward models: `ppo_fc`, `ppo_linear` (the same without hidden layers) and `random`."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from ermas.models.base import Model, Output, Parameter, linear
from ermas_envs.protocol import Role


class Dense(Model):
    """ReLU layers `sharedK`, then `pre_logitsK` → `logits` and `pre_valuesK` → `values`."""

    def __init__(
        self,
        role: Role,
        value_heads: int,
        shared: Sequence[int] = (),
        pre_logits: Sequence[int] = (),
        pre_values: Sequence[int] = (),
    ):
        self.trunk = {f"shared{k}": width for k, width in enumerate(shared)}
        self.actor = {f"pre_logits{k}": width for k, width in enumerate(pre_logits)}
        self.critic = {f"pre_values{k}": width for k, width in enumerate(pre_values)}
        trunk_width = shared[-1] if shared else role.features
        parameters = (
            _tower(role.features, self.trunk, critic=False)
            | _tower(trunk_width, self.actor | {"logits": role.outputs}, critic=False)
            | _tower(trunk_width, self.critic | {"values": value_heads}, critic=True)
        )
        super().__init__(role, value_heads, parameters)

    @property
    def activations(self) -> int:
        return sum(p.size for name, p in self.parameters.items() if name.endswith("/bias"))

    @property
    def input_layers(self) -> tuple[list[str], list[int]]:
        towers = [self.trunk] if self.trunk else [[*self.actor, "logits"], [*self.critic, "values"]]
        return [next(iter(tower)) for tower in towers], list(range(self.role.features))

    def forward(
        self,
        weights: Mapping[str, Tensor],
        features: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
        critic: bool = True,
    ) -> Output:
        rows = features.shape[1:3]
        trunk = _hidden(weights, self.trunk, features.flatten(1, 2))
        logits = linear(weights, "logits", _hidden(weights, self.actor, trunk)).unflatten(1, rows)
        if not critic:
            return Output(logits, None, None)
        values = linear(weights, "values", _hidden(weights, self.critic, trunk))
        return Output(logits, values.unflatten(1, rows), None)


class Random(Model):
    """Picks uniformly among the allowed actions, and has nothing to learn."""

    activations = 0

    def __init__(self, role: Role, value_heads: int):
        super().__init__(role, value_heads, {})

    def forward(
        self,
        weights: Mapping[str, Tensor],
        features: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
        critic: bool = True,
    ) -> Output:
        rows = features.shape[:3]
        values = features.new_zeros(*rows, self.value_heads) if critic else None
        return Output(features.new_zeros(*rows, self.role.outputs), values, None)


def _tower(inputs: int, widths: Mapping[str, int], critic: bool) -> dict[str, Parameter]:
    parameters = {}
    for layer, width in widths.items():
        parameters[f"{layer}/kernel"] = Parameter((inputs, width), critic)
        parameters[f"{layer}/bias"] = Parameter((width,), critic)
        inputs = width
    return parameters


def _hidden(weights: Mapping[str, Tensor], layers: Mapping[str, int], inputs: Tensor) -> Tensor:
    for layer in layers:
        inputs = linear(weights, layer, inputs).relu_()
    return inputs
