"""The `agent_policy` and `planner_policy` sections."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from ermas_envs.protocol import Section, SettingError
from ermas_envs.user_code import UserCode

MAX_COUNT = 2**63 - 1
MAX_FLOAT32 = 3e38

Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
NonNegative = Annotated[float, Field(ge=0, le=MAX_FLOAT32)]
Positive = Annotated[float, Field(gt=0, le=MAX_FLOAT32)]
Fraction = Annotated[float, Field(ge=0, le=1)]

CONV_LSTM = "keras_conv_lstm"
FUNCTION, CONSTANT = "function", "constant"
MODEL_ALIASES = {"ppo_conv_lstm_old_style": CONV_LSTM, "keras_linear": "ppo_linear"}
MODEL_OPTIONS: dict[str, tuple[str, ...]] = {
    "ppo_linear": (),
    "ppo_fc": ("shared_n", "pre_logits_n", "pre_values_n"),
    "ppo_table": (),
    "random": (),
    FUNCTION: ("function",),
    CONSTANT: ("row",),
    CONV_LSTM: ("num_conv", "num_fc", "fc_dim", "lstm_cell_size", "idx_emb_dim", "input_emb_vocab"),
}


def only(supported: bool) -> AfterValidator:
    """For a published switch of which one position is implemented."""

    def check(value: bool) -> bool:
        if value != supported:
            raise ValueError(f"only {str(supported).lower()} is supported")
        return value

    return AfterValidator(check)


def _increasing(points: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
    if not points:
        raise ValueError("needs at least one [step, value] pair. Use null for no schedule")
    if any(later <= earlier for (earlier, _), (later, _) in pairwise(points)):
        raise ValueError("its steps must increase from each [step, value] pair to the next")
    return points


Step = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Schedule = Annotated[tuple[tuple[Step, NonNegative], ...], AfterValidator(_increasing)]
Layers = Annotated[tuple[Count, ...], BeforeValidator(lambda sizes: () if sizes is None else sizes)]


class ModelOptions(Section):
    """The sizes of a network. An option that the chosen model does not use is an error."""

    shared_n: Layers = ()
    """`ppo_fc`: widths of the ReLU layers that policy and value share. Null is none."""
    pre_logits_n: Layers = (32,)
    """`ppo_fc`: widths of the policy's own layers."""
    pre_values_n: Layers = (32,)
    """`ppo_fc`: widths of the value's own layers."""
    num_conv: int = Field(default=2, ge=1, le=64)
    """Conv-LSTM: the number of convolutions."""
    num_fc: int = Field(default=2, ge=0, le=64)
    """Conv-LSTM: the number of dense layers before the LSTM."""
    fc_dim: Count = 128
    """Conv-LSTM: their width."""
    lstm_cell_size: Count = 128
    """Conv-LSTM: the size of the LSTM's state."""
    idx_emb_dim: Count = 4
    """Conv-LSTM: the size of the embedding of index maps."""
    input_emb_vocab: Count = 100
    """Conv-LSTM: how many indices that embedding has."""
    function: UserCode | None = None
    """`function`: your `module:name`, from an observation to action probabilities."""
    row: tuple[float, ...] = ()
    """`constant`: what such a function would always return."""


class ModelSettings(Section):
    """A policy's network."""

    custom_model: Literal[
        "ppo_linear",
        "keras_linear",
        "ppo_fc",
        "ppo_table",
        "random",
        "function",
        "constant",
        "keras_conv_lstm",
        "ppo_conv_lstm_old_style",
    ]
    """The architecture. `keras_linear` is Foundation's name for `ppo_linear`, `ppo_table` has free
    logits for each state of a grid game, `random` never learns, `function` and `constant` are your
    own planner, and the last two names are the same conv-LSTM."""
    max_seq_len: Count = 25
    """The length of back-propagation through time."""
    custom_model_config: ModelOptions = ModelOptions()
    """Also spelt `custom_options`."""

    @property
    def architecture(self) -> str:
        """`custom_model` under its canonical name."""
        return MODEL_ALIASES.get(self.custom_model, self.custom_model)

    @model_validator(mode="after")
    def _options_belong_to_the_model(self) -> Self:
        own = MODEL_OPTIONS[self.architecture]
        for option in sorted(self.custom_model_config.model_fields_set.difference(own)):
            raise SettingError(
                ("custom_model_config", option),
                f"is not an option of {self.custom_model}, which takes {', '.join(own) or 'none'}.",
            )
        if self.architecture == FUNCTION and self.custom_model_config.function is None:
            raise SettingError(
                "custom_model", "needs custom_model_config: {function: module:name}. Add that."
            )
        return self

    @model_serializer(mode="wrap")
    def _show_only_own_options(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = dump(self)
        options = fields.get("custom_model_config", {})
        own = {key: options[key] for key in MODEL_OPTIONS[self.architecture] if key in options}
        return {**fields, "custom_model_config": own}


class PolicySettings(Section):
    """PPO's hyperparameters and the network, for the agents or for the planner."""

    lr: NonNegative
    """Adam's learning rate."""
    lr_schedule: Schedule | None = None
    """Piecewise-linear `[step, value]` pairs over environment steps. Replaces `lr`."""
    gamma: Fraction
    """The discount per environment step."""
    gae_lambda: Fraction = Field(alias="lambda")
    """The λ of generalised advantage estimation."""
    use_gae: bool = True
    """False means Monte Carlo returns."""
    clip_param: Positive = 0.3
    """How far the probability ratio may move from 1."""
    vf_clip_param: Positive = 50.0
    """Clips the change in value."""
    vf_loss_coeff: NonNegative = 0.05
    """The weight of the value loss."""
    entropy_coeff: NonNegative
    """The weight of the entropy bonus."""
    entropy_coeff_schedule: Schedule | None = None
    """Like `lr_schedule`. Replaces `entropy_coeff`."""
    kl_coeff: NonNegative = 0.0
    """The starting weight of the KL penalty."""
    kl_target: Positive = 0.01
    """The KL divergence that this weight adapts towards."""
    grad_clip: Positive | None = 10.0
    """The largest gradient norm. Null is no clipping."""
    reward_scale: Positive = 1.0
    """Multiplies rewards for learning only. Reported returns and ε keep the game's units."""
    vf_share_layers: Annotated[bool, only(False)] = False
    """Only false. To share layers, use `shared_n`."""
    model: ModelSettings


class AgentPolicy(PolicySettings):
    """How the agents learn."""

    sharing: Literal["shared", "shared_with_index", "separate"] = "shared"
    """One policy for all agents, one that also sees the agent's index, or one each."""

    @model_validator(mode="after")
    def _is_a_network(self) -> Self:
        if (kind := self.model.architecture) in (FUNCTION, CONSTANT):
            raise SettingError(("model", "custom_model"), f"only the planner may be a {kind}.")
        return self


class PlannerPolicy(PolicySettings):
    """How the planner learns."""

    minibatches: Count | None = None
    """Minibatches per epoch, for a planner that acts rarely. Null is as many as the agents."""
