"""The schema of a preset of the kind `taxes`."""

from typing import Self

from pydantic import Field, model_validator

from ermas.config.policy import Count, NonNegative
from ermas.config.trained import EVERY_PLANNER, PHASE_ONE, TEST_AGENTS
from ermas.evaluation.trials import safe_name
from ermas.figures.preset import (
    Conditions,
    Family,
    Few,
    Index,
    Preset,
    Sections,
    Values,
    assignments,
)
from ermas_envs.economy.settings import FORMULAS
from ermas_envs.protocol import Section, SettingError

PLANNER = "planner"
_RESERVED = (PHASE_ONE, PLANNER, TEST_AGENTS, EVERY_PLANNER)


class TaxMethod(Family):
    """`free_market`, `us_federal` and `saez` adapt agents. Any other fine-tunes the planner."""

    oracle_for: Values | None = None
    """Fine-tune a planner under each of these test conditions, and test it only there."""


class TeamAudit(Section):
    methods: tuple[str, ...] = ()
    seeds: Few = 1
    """How many of each method's planners."""
    shares: tuple[NonNegative, ...] = (0, 0.05, 0.2)
    """Each ε, as a share of the episode length. Empty is no audit."""
    adversaries: Sections = {}  # noqa: RUF012
    """Their budget and outer loop, laid over the test agents' config."""
    probe_iterations: Count = 20
    """How long the probes that check a team train."""
    check_episodes: int = Field(default=32, ge=2)


class Shipped(Section):
    methods: tuple[str, ...] = ()
    seeds: Few = 1000
    """At most so many of the test's seeds."""


class TaxPreset(Preset):
    methods: dict[str, TaxMethod] = Field(min_length=1)
    phase_one: Sections
    """Agents alone in a free market. This and the next four are each laid over `config`."""
    adaptation: Sections
    """Phase one's agents under a fixed tax policy."""
    planner: Family
    """Phase one's agents and a new planner."""
    fine_tuning: Sections
    """What every learned method adds to that."""
    test_agents: Sections
    unseen_phase_one: Sections = {}  # noqa: RUF012
    """Laid over `phase_one` for the agents that test agents start from."""
    unseen_offset: Index = 1000
    """Seed k is tested by the phase-one agents of seed k plus this."""
    validation: Conditions
    test: Conditions
    audit: TeamAudit = TeamAudit()
    trained: Shipped = Shipped()
    """The planners to copy into `trained/`."""

    @model_validator(mode="after")
    def _nothing_is_chosen_on_reported_cells(self) -> Self:
        validation, test = set(self.validation.seed_range), set(self.test.seed_range)
        if validation & test:
            raise SettingError(("validation", "first_seed"), "the seeds overlap the test's.")
        for name in sorted(set(self.validation.against) & set(self.test.against)):
            raise SettingError(("validation", "conditions"), f"{name} is a test condition.")
        for seed in sorted(validation | test):
            if (unseen := seed + self.unseen_offset) in validation | test:
                problem = f"a planner trains with seed {unseen}, which would test seed {seed}."
                raise SettingError("unseen_offset", f"{problem} Raise it.")
        return self

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        for name, method in self.methods.items():
            if name in _RESERVED or safe_name(name) != name:
                problem = f"use letters, digits and _, and none of {', '.join(_RESERVED)}."
                raise SettingError(("methods", name), f"is not a name for a method: {problem}")
            key = ("methods", name, "oracle_for")
            if method.oracle_for is not None and name in FORMULAS:
                raise SettingError(key, "a fixed tax policy learns nothing. Remove it.")
            for condition in assignments(method.oracle_for or {}) if name in self.chosen else ():
                if condition not in self.test.against:
                    raise SettingError(key, f"{condition} is not among test.conditions.")
        for section, names in [("audit", self.audit.methods), ("trained", self.trained.methods)]:
            self._require_methods((section, "methods"), names)
            for name in names:
                if self.methods[name].oracle_for is not None:
                    raise SettingError((section, "methods"), f"{name} is an oracle. Remove it.")
        for name in sorted(FORMULAS.keys() & set(self.trained.methods)):
            raise SettingError(("trained", "methods"), f"{name} has no weights. Remove it.")
        return self
