"""The `pbt` section: population-based training."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, model_validator

from ermas.config.policy import (
    AgentPolicy,
    Count,
    Fraction,
    NonNegative,
    PlannerPolicy,
    PolicySettings,
    Positive,
)
from ermas_envs.protocol import Section, SettingError

MAX_POPULATION = 256
MUTABLE: dict[str, Any] = {
    "lr": NonNegative,
    "entropy_coeff": NonNegative,
    "gamma": Fraction,
    "lambda": Fraction,
    "clip_param": Positive,
    "vf_clip_param": Positive,
    "vf_loss_coeff": NonNegative,
    "grad_clip": Positive,
    "kl_target": Positive,
    "reward_scale": Positive,
}
"""The keys of a policy that a bank keeps for each member, and the values that they take."""
_SHAPES = ("model", "sharing", "minibatches")


def _check_range(key: str, bounds: Any) -> tuple[float, float]:
    if key not in MUTABLE:
        shapes = key.split(".")[0] in _SHAPES
        problem = "sets a shape, which all members share" if shapes else "cannot be mutated"
        raise SettingError(key, f"{problem}. Choose from {', '.join(MUTABLE)}.")
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise SettingError(key, "must be a range [lowest, highest], as in [0.0001, 0.1].")
    try:
        low, high = map(TypeAdapter(MUTABLE[key]).validate_python, bounds)
    except ValidationError as error:
        fault = error.errors()[0]
        raise SettingError(key, f"{fault['msg']}, not {fault['input']}.") from None
    if not low < high:
        raise SettingError(key, f"must be [lowest, highest], but {low:g} is not below {high:g}.")
    return low, high


def _checked_ranges(ranges: dict[str, Any]) -> dict[str, Any]:
    """In one order, however the file has them, since mutations draw in that order."""
    return {
        key: _check_range(key, ranges[key]) for key in sorted(ranges) if ranges[key] is not None
    }


Ranges = Annotated[dict[str, Any], AfterValidator(_checked_ranges)]


class PopulationSettings(Section):
    """Several members train side by side. The worst copy the best, and mutate."""

    population: int = Field(8, ge=2, le=MAX_POPULATION)
    """The number of members. Each trains for the whole of `general.episodes`."""
    interval: Count = 5
    """Outer iterations between rounds of ranking."""
    quantile: float = Field(0.25, gt=0, le=0.5)
    """In a round, this share of the members, and at least one, copy one of equally many best."""
    step: float = Field(0.1, gt=0, le=1)
    """A mutation moves a value up or down by this share of its range."""
    resample_probability: Fraction = 0.25
    """The chance that a mutation draws the value afresh from its range instead."""
    spread: bool = True
    """Start all members but the first across the ranges. False starts all as configured."""
    agent_policy: Ranges = {}  # noqa: RUF012
    """`key: [lowest, highest]` for each of the agents' hyperparameters to mutate. A range that
    starts above 0 is logarithmic, and null is no range."""
    planner_policy: Ranges = {}  # noqa: RUF012
    """The same for the planner. A side without ranges is left alone."""

    @model_validator(mode="before")
    @classmethod
    def _only_policies_mutate(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        for section in data.keys() & {"env", "general", "ermas", "trainer"}:
            raise SettingError(
                section,
                "cannot be mutated: all members share its shapes and values. Mutate keys of "
                "agent_policy or planner_policy.",
            )
        return {k: {} if v is None and k.endswith("_policy") else v for k, v in data.items()}

    @model_validator(mode="after")
    def _something_mutates(self) -> Self:
        if not self.agent_policy and not self.planner_policy:
            raise SettingError(
                (), "has nothing to mutate. Add `planner_policy: {lr: [1e-4, 0.1]}`."
            )
        return self

    def check(self, agents: AgentPolicy, planner: PlannerPolicy) -> None:
        """Refuse to mutate a value that another key would override or leave unused."""
        for section, policy in [("agent_policy", agents), ("planner_policy", planner)]:
            for key in getattr(self, section):
                if cause := _without_effect(policy, key):
                    raise SettingError(
                        ("pbt", section, key),
                        f"cannot be mutated while {section}.{cause}, or remove this range.",
                    )


def _without_effect(policy: PolicySettings, key: str) -> str | None:
    if getattr(policy, f"{key}_schedule", None):
        return f"{key}_schedule replaces it. Set that to null"
    if key == "lambda" and not policy.use_gae:
        return "use_gae is false. Set that to true"
    if key == "kl_target" and not policy.kl_coeff:
        return "kl_coeff is 0. Raise that"
    return None
