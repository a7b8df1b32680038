"""The entries of an economy's `components` list."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field as Key
from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from ermas_envs.protocol import Section, SettingError

MAX_STEPS = 1_000_000
MAX_BRACKETS = 100
ON_FOUNDATION = (
    "Foundation itself runs its other scenarios and components: set env.factory to "
    "ai_economist.foundation:make_env_instance, and move the keys of env into env.kwargs."
)
US_FEDERAL = "us-federal-single-filer-2018-scaled"
US_CUTOFFS = (0, 9700, 39475, 84200, 160725, 204100, 510300)
US_RATES = (0.10, 0.12, 0.22, 0.24, 0.32, 0.35, 0.37)

SkillDistribution = Literal["none", "pareto", "lognormal"]
TaxModel = Literal[
    "model_wrapper",
    "us-federal-single-filer-2018-scaled",
    "fixed-bracket-rates",
    "saez",
    "rule",
    "varied",
]
Rate = Annotated[float, Key(ge=0, le=1)]


class BuildSettings(Section):
    """Agents turn one stone and one wood into a house, and are paid by skill."""

    payment: float = Key(10, ge=0)
    """The least pay for a house. Its fractional part is dropped."""
    payment_max_skill_multiplier: float = Key(3, ge=1)
    """The most pay as a multiple of `payment`, less its fractional part. 1 with `scenario_name`."""
    skill_dist: SkillDistribution = "pareto"
    """The distribution of building skill. `none` with `scenario_name`."""
    build_labor: float = Key(10, ge=0)
    """The labour of building a house."""


class AuctionSettings(Section):
    """Agents trade stone and wood for coin through bids and asks."""

    max_bid_ask: int = Key(10, ge=1, le=1000)
    """The highest price. Prices are whole numbers from 0."""
    order_labor: float = Key(0.25, ge=0)
    """The labour of placing an order."""
    order_duration: int = Key(50, ge=1, le=MAX_STEPS)
    """An order expires when it is older than this many steps."""
    max_num_orders: int | None = Key(5, ge=1, le=MAX_STEPS)
    """An agent's most open orders per good. Null, as with `scenario_name`, is `order_duration`."""

    @property
    def order_limit(self) -> int:
        return self.max_num_orders or self.order_duration

    @property
    def slots(self) -> int:
        """The most orders that an agent can have on one side of one good's market."""
        return min(self.order_limit, self.order_duration + 1)


class GatherSettings(Section):
    """Agents move, and collect the stone or wood that they stand on."""

    move_labor: float = Key(1, ge=0)
    """The labour of a move."""
    collect_labor: float = Key(1, ge=0)
    """The labour of collecting."""
    skill_dist: SkillDistribution = "pareto"
    """The distribution of the chance of collecting a second unit. `none` with `scenario_name`."""


class TaxSettings(Section):
    """Income is taxed by bracket once a period, and the revenue is returned in equal shares."""

    disable_taxes: bool = False
    """A free market. Observations keep their shape."""
    tax_model: TaxModel = "model_wrapper"
    """Who sets the rates. `model_wrapper` is the planner's policy. With `rule`, the planner
    chooses once in an episode how the rates follow output. `varied` draws a new schedule for each
    episode."""
    period: int = Key(100, ge=1, le=MAX_STEPS)
    """Steps in a tax period."""
    rate_min: Rate = 0.0
    """The lowest rate of the planner and of the Saez formula."""
    rate_max: Rate = 1.0
    """The highest rate."""
    rate_disc: float = Key(0.05, ge=0.001, le=1)
    """The spacing of the rates from which the planner picks."""
    bracket_spacing: Literal["us-federal", "linear", "log"] = "us-federal"
    """Where brackets begin. `us-federal` has seven."""
    usd_scaling: float = Key(1000, gt=0)
    """Dollars per coin, for `us-federal` spacing."""
    n_brackets: int = Key(5, ge=2, le=MAX_BRACKETS)
    """The number of brackets, for `linear` and `log` spacing."""
    top_bracket_cutoff: float = Key(100, gt=0)
    """Where the top bracket begins, for `linear` and `log` spacing."""
    fixed_bracket_rates: tuple[Rate, ...] | None = None
    """One rate per bracket, for `fixed-bracket-rates`."""
    rule_knots: int | None = Key(None, ge=1, le=MAX_BRACKETS)
    """For `rule`: the planner picks so many base rates, spread evenly from the lowest bracket to
    the highest, with straight lines between them. Null is one for each bracket."""
    rule_growth: float | None = Key(None, ge=0, le=1e6)
    """For `rule`: the coin that an agent is expected to gain in a step. The slope then cannot be
    negative. Null lets the planner pick it."""
    pareto_weight_type: Literal["inverse_income", "uniform"] = "inverse_income"
    """The welfare weights of the Saez formula."""
    saez_fixed_elas: float | None = Key(None, ge=0)
    """The elasticity in the Saez formula. Null estimates it from incomes."""
    tax_annealing_schedule: tuple[float, float] | None = None
    """[w, slope]: after E episodes, rates reach clip(slope·(E − w), 0, 1) of their range."""

    @property
    def planner_decides(self) -> bool:
        return self.tax_model == "model_wrapper" and not self.disable_taxes

    @property
    def follows_rule(self) -> bool:
        return self.tax_model == "rule" and not self.disable_taxes

    @property
    def is_varied(self) -> bool:
        return self.tax_model == "varied" and not self.disable_taxes

    def cutoffs(self) -> list[float]:
        """The income at which each bracket begins."""
        count, top = self.n_brackets, self.top_bracket_cutoff
        if self.bracket_spacing == "us-federal":
            return [dollars / self.usd_scaling for dollars in US_CUTOFFS]
        if self.bracket_spacing == "linear":
            return [float(cutoff) for cutoff in np.linspace(0, top, count)]
        powers = np.linspace(np.log2(top / 2 ** (count - 2)), np.log2(top), count - 1)
        return [0.0, *(2**powers).tolist()]

    def labels(self) -> list[str]:
        """Each bracket's name in metrics: its cutoff's integer part, unless two share one."""
        whole = [f"{int(cutoff):03d}" for cutoff in self.cutoffs()]
        return whole if len(set(whole)) == len(whole) else [f"{c:g}" for c in self.cutoffs()]

    def rate_grid(self) -> list[float]:
        """The rates from which the planner picks."""
        grid = np.arange(self.rate_min, self.rate_max + self.rate_disc, self.rate_disc)
        return [float(rate) for rate in grid if rate <= self.rate_max]

    @model_validator(mode="after")
    def _rates_fit_the_brackets(self) -> Self:
        if self.rate_min > self.rate_max:
            raise SettingError("rate_min", f"is above rate_max, {self.rate_max}. Lower it.")
        if self.tax_model == US_FEDERAL and self.bracket_spacing != "us-federal":
            raise SettingError("bracket_spacing", f"must be us-federal under {US_FEDERAL}.")
        brackets, given = len(self.cutoffs()), len(self.fixed_bracket_rates or ())
        if (given or self.tax_model == "fixed-bracket-rates") and given != brackets:
            raise SettingError(
                "fixed_bracket_rates",
                f"has {given} rates, but {self.bracket_spacing} spacing gives {brackets} brackets. "
                "Give one rate for each bracket.",
            )
        if (self.rule_knots or 0) > brackets:
            raise SettingError("rule_knots", f"is above the {brackets} tax brackets. Lower it.")
        return self


class Component(Section):
    """One entry of `components`: a mapping with exactly one of these keys."""

    Build: BuildSettings | None = None
    """Building houses."""
    ContinuousDoubleAuction: AuctionSettings | None = None
    """The market."""
    Gather: GatherSettings | None = None
    """Moving and collecting."""
    PeriodicBracketTax: TaxSettings | None = None
    """Taxes."""

    @property
    def name(self) -> str:
        return next(name for name in COMPONENT_NAMES if getattr(self, name) is not None)

    @model_serializer(mode="wrap")
    def _only_its_key(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if value is not None}


COMPONENT_NAMES = tuple(Component.model_fields)
_FOUNDATION_DEFAULTS: dict[str, dict[str, Any]] = {
    "Build": {"payment_max_skill_multiplier": 1, "skill_dist": "none"},
    "ContinuousDoubleAuction": {"max_num_orders": None},
    "Gather": {"skill_dist": "none"},
}


def _name_and_keys(index: int, entry: object) -> tuple[object, object]:
    if isinstance(entry, Component):
        entry = entry.model_dump()
    if isinstance(entry, str):
        return entry, None
    if isinstance(entry, Mapping) and len(entry) == 1:
        return next(iter(entry.items()))
    if isinstance(entry, list | tuple) and len(entry) == 2:
        return entry[0], entry[1]
    raise SettingError(
        ("components", index),
        "must be one component, such as `- Build:`, with its keys indented below the name.",
    )


def normalise(entries: object, foundation_defaults: bool) -> list[dict[str, object]]:
    """One-key mappings, from any of the accepted ways to write a component."""
    if not isinstance(entries, list | tuple) or not entries:
        raise SettingError("components", f"must list some of {', '.join(COMPONENT_NAMES)}.")
    found: dict[str, object] = {}
    for index, entry in enumerate(entries):
        name, keys = _name_and_keys(index, entry)
        if name not in COMPONENT_NAMES:
            nearest = difflib.get_close_matches(str(name), COMPONENT_NAMES, 1)
            hint = f"Did you mean {nearest[0]}? " if nearest else ""
            raise SettingError(
                ("components", index),
                f"unknown component {name!r}. {hint}"
                f"The components are {', '.join(COMPONENT_NAMES)}. {ON_FOUNDATION}",
            )
        if name in found:
            raise SettingError(("components", index), f"{name} is listed twice. Remove one.")
        keys = {} if keys is None else keys
        if foundation_defaults and isinstance(keys, Mapping):
            keys = {**_FOUNDATION_DEFAULTS.get(str(name), {}), **keys}
        found[str(name)] = keys
    return [{name: keys} for name, keys in found.items()]
