"""The files in `yamls/figures/`: what a figure trains, chooses, tests and audits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from ermas.config.messages import explain
from ermas.config.overrides import Overrides, apply_overrides
from ermas.config.reading import read_file
from ermas.config.spelling import for_validation, respell
from ermas.config.tree import merge
from ermas_envs.errors import InputError
from ermas_envs.protocol import Section, SettingError

BUDGETS = ("quick", "standard", "paper")

Sections = dict[str, Any]
"""Part of a training config."""
Index = Annotated[int, Field(ge=0, lt=2**31)]
Few = Annotated[int, Field(ge=1, le=1000)]
Values = dict[str, tuple[float, ...]]
"""Conditions: each key, and its values."""


def assignments(conditions: Values) -> list[str]:
    return [f"{key}={value:.12g}" for key, values in conditions.items() for value in values]


class Family(Section):
    config: Sections = {}  # noqa: RUF012
    """Laid over the figure's config."""
    candidates: tuple[Sections, ...] = Field(({},), min_length=1)
    """Settings to choose among, each laid over `config`. A `SWEEP` makes several of one."""


class Method(Family):
    main: bool = False
    """Whether it is also compared on the further tables, and against shared-policy agents."""
    oracle: bool = False
    """Whether it knows the test conditions, and so does not compete."""
    per_condition: bool = False
    """Train a planner under each test condition, and test it only there."""


class SeedRange(Section):
    seeds: Few
    first_seed: Index = 0

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


class Seeds(SeedRange):
    regret_seeds: Index = 0
    """On how many of the seeds exact regret is computed: on the first table, or over training."""


class Conditions(SeedRange):
    conditions: Values
    """As for `--against`. An empty list leaves a key out."""

    @property
    def against(self) -> list[str]:
        return assignments(self.conditions)


class Cells(Conditions, Seeds):
    tables: tuple[Index, ...] = Field(min_length=1)
    """Values of `env.seed`."""


class Audit(Section):
    shares: tuple[float, ...] = (0, 0.05, 0.2)
    """Each ε, as a share of the episode length. Empty is no audit."""
    effort: Literal["quick", "standard", "thorough"] = "quick"


class PlannerAudit(Audit):
    methods: tuple[str, ...] = ()
    seeds: Few = 1
    """How many of each method's planners, on the first table."""


class Preset(Section):
    """What every kind of figure has. The file's `budgets` each lay changes over the rest."""

    kind: str
    title: str
    caveats: tuple[str, ...] = ()
    """What a reader must know to read the figure. They are printed, and open `method.md`."""
    config: Sections
    """The game, and the training budget of every method."""
    methods: Mapping[str, Family]
    only: tuple[str, ...] | None = None
    """The methods to run. Null is all."""
    most_candidates: Few | None = None
    """Take only the first so many of each method's candidates."""

    @property
    def chosen(self) -> dict[str, Family]:
        return {n: m for n, m in self.methods.items() if self.only is None or n in self.only}

    def _require_methods(self, key: tuple[str, ...], names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self.methods:
                raise SettingError(key, f"{name} is none of {', '.join(self.methods)}.")

    @model_validator(mode="after")
    def _only_names_methods(self) -> Self:
        self._require_methods(("only",), self.only or ())
        if not self.chosen:
            raise SettingError("only", "must name a method. Use null for all.")
        return self


class ComparisonPreset(Preset):
    methods: dict[str, Method] = Field(min_length=1)
    test_agents: Sections = {}  # noqa: RUF012
    """The test agents' budget and learner, where they differ from `config`."""
    validation: Cells
    test: Cells
    """Every method plays the first table, and the main ones play all."""
    shared_agents: bool = False
    """Also test the main methods against agents that share one policy, on the first table."""
    worst_cases: dict[str, tuple[str, ...]] = Field(min_length=1)
    """Groups of condition keys whose worst case is reported, each with the nominal condition."""
    audit: PlannerAudit = PlannerAudit()

    @model_validator(mode="after")
    def _nothing_is_chosen_on_reported_cells(self) -> Self:
        if set(self.validation.tables) & set(self.test.tables):
            raise SettingError(("validation", "tables"), "must differ from the test's tables.")
        if set(self.validation.seed_range) & set(self.test.seed_range):
            raise SettingError(("validation", "first_seed"), "the seeds overlap the test's.")
        return self

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        self._require_methods(("audit", "methods"), self.audit.methods)
        grouped = {key for keys in self.worst_cases.values() for key in keys}
        for name, cells in [("validation", self.validation), ("test", self.test)]:
            if len(set(cells.tables)) < len(cells.tables):
                raise SettingError((name, "tables"), "lists a table twice.")
            for key in cells.conditions.keys() - grouped:
                raise SettingError((name, "conditions", key), "is in no group of worst_cases.")
        return self


class CurvesPreset(Preset, Seeds):
    """Every candidate is a curve, and none is chosen."""

    methods: dict[str, Method] = Field(min_length=1)
    planner_seed: Index = 0
    """Names the one frozen planner's random weights."""
    audit: Audit = Audit()


def load_preset(
    path: Path, budget: str, overrides: Overrides, kinds: dict[str, type[Preset]]
) -> Preset:
    if budget not in BUDGETS:
        raise InputError(f"--budget {budget}: choose from {', '.join(BUDGETS)}.")
    tree = respell(read_file(path))
    budgets = tree.pop("budgets", None)
    if not isinstance(budgets, dict) or not isinstance(budgets.get(budget, ""), dict | None):
        raise InputError(f"{path}: needs a section budgets.{budget}, even an empty one.")
    written, tree = tree.get("methods"), apply_overrides(merge(tree, budgets[budget]), overrides)
    if isinstance(written, dict) and isinstance(tree["methods"], dict):
        # Merging moves what it changes to the end, but the order gives each method its colour.
        tree["methods"] = dict.fromkeys(written) | tree["methods"]
    if (schema := kinds.get(str(tree.get("kind")))) is None:
        raise InputError(f"{path}: kind must be one of {', '.join(kinds)}.")
    try:
        return schema.model_validate(for_validation(tree))
    except ValidationError as error:
        raise explain(error, schema, tree, (), str(path)) from None
