"""Everything needed to rebuild a model, in a form that checkpoints store as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from pydantic import TypeAdapter

from ermas.config import Config
from ermas.config.policy import CONSTANT, FUNCTION
from ermas.models.base import Model
from ermas.models.dense import Dense, Random
from ermas.models.given import Constant, Function
from ermas.models.tabular import Tabular
from ermas_envs.protocol import Field, Role, RoleName

INDEX_FIELD = "index"


def _with_index(role: Role, n_agents: int) -> Role:
    offsets = (agent * role.states for agent in range(n_agents) if role.states)
    return replace(
        role,
        fields=(*role.fields, Field(INDEX_FIELD, (n_agents,))),
        states=role.states * n_agents,
        strides=(*role.strides, *offsets),
    )


@dataclass(frozen=True)
class Blueprint:
    architecture: str
    options: Mapping[str, Any]
    role: Role
    """The game's role, followed by a one-hot of the agent's index if the policy sees that."""
    value_heads: int
    n_agents: int

    @classmethod
    def of(cls, config: Config, name: RoleName) -> Self:
        """The agents' critic has two heads: their own return, and the planner's."""
        spec = config.game.spec()
        role = spec.role(name)
        settings = (config.agent_policy if name == "agent" else config.planner_policy).model
        if name == "agent" and config.agent_policy.sharing == "shared_with_index":
            role = _with_index(role, spec.n_agents)
        value_heads = 2 if name == "agent" else 1
        if not role.has_choice:
            return cls("random", {}, role, value_heads, spec.n_agents)
        options = settings.model_dump(mode="json")["custom_model_config"]
        return cls(settings.architecture, options, role, value_heads, spec.n_agents)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Blueprint":
        return TypeAdapter(cls).validate_python(stored)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def sees_index(self) -> bool:
        return self.role.fields[-1].name == INDEX_FIELD

    def build(self) -> Model:
        if self.architecture == "random":
            return Random(self.role, self.value_heads)
        if self.architecture == FUNCTION:
            return Function(self.role, self.value_heads, self.options["function"])
        if self.architecture == CONSTANT:
            return Constant(self.role, self.value_heads, self.options["row"])
        if self.architecture == "ppo_table":
            return Tabular(self.role, self.value_heads)
        if self.architecture == "keras_conv_lstm":
            from ermas.models.conv_lstm import ConvLstm

            return ConvLstm(self.role, self.value_heads, indices=self.n_agents + 2, **self.options)
        layers = (self.options.get(key, ()) for key in ("shared_n", "pre_logits_n", "pre_values_n"))
        return Dense(self.role, self.value_heads, *layers)
