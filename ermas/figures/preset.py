"""The files in `yamls/figures/`, which say what a figure trains, validates, tests and audits."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from ermas.config.messages import explain
from ermas.config.overrides import Overrides, apply_overrides, overridden_keys
from ermas.config.policy import Count, NonNegative
from ermas.config.reading import read_file
from ermas.config.spelling import for_validation, respell
from ermas.config.tree import leaves, merge
from ermas_envs.errors import InputError
from ermas_envs.protocol import Section, SettingError

BUDGETS = ("quick", "standard", "paper")
FORMAT_VERSION = 2
"""Of the `preset.yaml` that a figure saves."""

Sections = dict[str, Any]
"""Part of a training config."""
Conditions = dict[str, tuple[float, ...]]
"""Keys and their values, as for `--against`. An empty list leaves a key out."""
Index = Annotated[int, Field(ge=0, lt=2**31)]
SmallCount = Annotated[int, Field(ge=1, le=1000)]


def condition_names(conditions: Conditions) -> list[str]:
    return [f"{key}={value:.12g}" for key, values in conditions.items() for value in values]


class Family(Section):
    config: Sections = {}  # noqa: RUF012
    """Laid over the figure's config."""
    candidates: tuple[Sections, ...] = Field(({},), min_length=1)
    """Settings to choose among, each laid over `config`. A `SWEEP` makes several of one."""


class Method(Family):
    main: bool = False
    """Whether it is also tested on the further tables, and against shared-policy agents."""
    oracle: bool = False
    """Whether it trains on a test condition, and so does not compete."""
    per_condition: bool = False
    """Train one planner under each test condition, and test it only there."""
    oracle_for: Conditions | None = None
    """Like `oracle` with `per_condition`, but only for these test conditions."""

    frontier_of: str | None = None
    """The method that this is at another `ermas.robustness`. It appears only on the frontier."""

    @property
    def is_oracle(self) -> bool:
        return self.oracle or self.oracle_for is not None


class TaxMethod(Method):
    planners: tuple[str, ...] = ()
    """Policies that do not learn, such as `rates:0.2` or `uniform`. Each is a candidate."""


class Seeds(Section):
    seeds: SmallCount
    first_seed: Index = 0
    regret_seeds: Index = 0
    """On how many of the seeds regret is measured: on the first table, or over training."""

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


class Split(Seeds):
    """The seeds, conditions and payoff tables of the validation or of the test."""

    conditions: Conditions
    tables: tuple[Index, ...] = ()
    """Values of `env.seed`. With none, the game is played as `config` gives it."""


class Audit(Section):
    shares: tuple[NonNegative, ...] = (0, 0.05, 0.2)
    """Each ε, as a share of the episode length. With none, there is no audit."""
    effort: Literal["quick", "standard", "thorough"] = "quick"
    adversaries: Sections = {}  # noqa: RUF012
    """For an estimated audit: each team's budget and its learner, laid over the test's config."""
    probe_iterations: Count | None = None
    """For an estimated audit: how long its probes train. By default `effort` decides."""
    check_episodes: int | None = Field(default=None, ge=2)
    """For an estimated audit: each team is measured on at least so many episodes."""


class ComparisonAudit(Audit):
    methods: tuple[str, ...] = ()
    seeds: SmallCount = 1
    """How many of each method's planners are audited, on the first table."""


class Soundness(Section):
    """The effort behind the checks of the test agents."""

    episodes: int = Field(ge=2, le=10_000)
    """Paired episodes for each deviation."""
    probe_iterations: Count
    most_episodes: int | None = Field(default=None, ge=2, le=100_000)
    """The pool's best deviation plays on, up to so many episodes, while it is unclear whether its
    gain is under the limit. Null stops at `episodes`."""
    most_doublings: int = Field(default=0, ge=0, le=10)
    """A trial that is not sound is repeated with twice the adaptation, up to so many times."""


class Shipped(Section):
    methods: tuple[str, ...] = ()
    seeds: SmallCount = 1000
    """At most so many of the test's seeds."""
    test_agents: Sections = {}  # noqa: RUF012
    """Laid over the figure's test, for the test that is stored beside the weights."""


class Preset(Section):
    """What every kind of figure has. Each of the file's `budgets` lays changes over the rest."""

    kind: str
    title: str
    caveats: tuple[str, ...] = ()
    """What a reader must know to read the figure. They are printed, and open `method.md`."""
    config: Sections
    """The game, and the training settings that all methods share."""
    methods: dict[str, Method] = Field(min_length=1)
    only: tuple[str, ...] | None = None
    """The methods to run. Null is all."""
    most_candidates: SmallCount | None = None
    """Take only the first so many of each method's candidates."""

    @property
    def selected(self) -> dict[str, Method]:
        return {n: m for n, m in self.methods.items() if self.only is None or n in self.only}

    def _require_methods(self, key: tuple[str, ...], names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self.methods:
                raise SettingError(key, f"{name} is none of {', '.join(self.methods)}.")

    @model_validator(mode="after")
    def _only_names_methods(self) -> Self:
        self._require_methods(("only",), self.only or ())
        if not self.selected:
            raise SettingError("only", "must name a method. Use null for all.")
        return self


class CurvesPreset(Preset, Seeds):
    """Adversaries against one frozen planner. Every candidate is a curve, and none is chosen."""

    planner_seed: Index = 0
    """The seed of the frozen planner's random weights."""
    audit: Audit = Audit()


class ComparisonPreset(Preset):
    """Each method's best candidate on validation is trained, and tested against fresh agents."""

    test_agents: Sections = {}  # noqa: RUF012
    """The test agents' budget and learner, where they differ from `config`."""
    validation: Split
    test: Split
    """Every method plays the first table, and the main ones play all."""
    shared_agents: bool = False
    """Also test the main methods against agents that share one policy, on the first table."""
    worst_cases: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """Groups of condition keys whose worst case is reported. By default each key is a group."""
    frontier: bool = False
    """Also plot each planner's exact worst case against its nominal return, in a grid game."""
    audit: ComparisonAudit = ComparisonAudit()

    @model_validator(mode="after")
    def _validation_is_separate_from_the_test(self) -> Self:
        validation, test = self.validation, self.test
        if set(validation.seed_range) & set(test.seed_range):
            raise SettingError(("validation", "first_seed"), "the seeds overlap the test's.")
        if bool(validation.tables) != bool(test.tables):
            raise SettingError(
                ("validation", "tables"), "must be given with test.tables, or neither."
            )
        if set(validation.tables) & set(test.tables):
            raise SettingError(("validation", "tables"), "must differ from the test's tables.")
        for name in condition_names(validation.conditions):
            if not test.tables and name in condition_names(test.conditions):
                raise SettingError(("validation", "conditions"), f"{name} is a test condition.")
        return self

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        self._require_methods(("audit", "methods"), self.audit.methods)
        grouped = {key for keys in self.worst_cases.values() for key in keys}
        for name, split in [("validation", self.validation), ("test", self.test)]:
            if len(set(split.tables)) < len(split.tables):
                raise SettingError((name, "tables"), "lists a table twice.")
            for key in split.conditions.keys() - grouped if self.worst_cases else ():
                raise SettingError((name, "conditions", key), "is in no group of worst_cases.")
        for name, method in self.selected.items():
            if method.frontier_of is not None:
                self._require_methods(("methods", name, "frontier_of"), (method.frontier_of,))
            if method.oracle_for is None:
                continue
            if name in self.audit.methods:
                raise SettingError(("audit", "methods"), f"{name} is an oracle. Remove it.")
            for condition in condition_names(method.oracle_for):
                if condition not in condition_names(self.test.conditions):
                    where = ("methods", name, "oracle_for")
                    raise SettingError(where, f"{condition} is not among test.conditions.")
        oracles = [method.oracle_for for method in self.selected.values()]
        if not any(each is None or condition_names(each) for each in oracles):
            raise SettingError("methods", "has nothing to test. Give oracle_for a condition.")
        return self


class TaxPreset(ComparisonPreset):
    """A comparison in the economy, where training has three stages.

    A method that lists `planners`, or is named after a built-in tax formula, adapts phase one's
    agents to that policy. Any other method fine-tunes the learned planner.
    """

    methods: dict[str, TaxMethod] = Field(min_length=1)  # type: ignore[assignment]
    phase_one: Sections
    """Agents alone: under `tax_model: varied` if it says so, and else in a free market. This and
    the next three are each laid over `config`."""
    adaptation: Sections
    """Phase one's agents under a policy that does not learn."""
    planner: Family
    """Phase one's agents and a new planner."""
    fine_tuning: Sections
    """What all the methods that fine-tune that planner share."""
    unseen_phase_one: Sections = {}  # noqa: RUF012
    """Laid over `phase_one` for the agents that the test agents start from."""
    unseen_offset: Index = 1000
    """Seed k is tested by the phase-one agents of seed k plus this."""
    phase_one_seeds: SmallCount | None = None
    """Share phase one: seed k takes the agents of k modulo this, also in the test. Null is a phase
    one for each seed."""
    soundness: Soundness | None = None
    """Check the agents of each trial with nominal noise. Null checks none."""
    trained: Shipped = Shipped()
    """The planners to copy into `trained/`."""

    def phase_one_seed(self, seed: int) -> int:
        return seed % self.phase_one_seeds if self.phase_one_seeds else seed

    @model_validator(mode="after")
    def _test_agents_are_unseen(self) -> Self:
        seeds = {*self.validation.seed_range, *self.test.seed_range}
        trained = set(map(self.phase_one_seed, seeds))
        for seed in sorted(seeds):
            if (unseen := self.phase_one_seed(seed) + self.unseen_offset) in trained:
                problem = f"a planner trains with seed {unseen}, which would test seed {seed}."
                raise SettingError("unseen_offset", f"{problem} Raise it.")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_economy(self) -> Self:
        self._require_methods(("trained", "methods"), self.trained.methods)
        if self.test.tables or self.shared_agents:
            key = ("test", "tables") if self.test.tables else ("shared_agents",)
            raise SettingError(key, "does not apply to the economy. Remove it.")
        return self


KINDS: dict[str, type[Preset]] = {
    "comparison": ComparisonPreset,
    "curves": CurvesPreset,
    "taxes": TaxPreset,
}


def load_preset(path: Path, budget: str, overrides: Overrides) -> Preset:
    if budget not in BUDGETS:
        raise InputError(f"--budget {budget}: choose from {', '.join(BUDGETS)}.")
    tree = respell(read_file(path))
    if tree.pop("format_version", None) is None and tree.keys() >= set(Preset.model_fields):
        tree = _naming_the_published_method(tree)
    budgets = tree.pop("budgets", None)
    if not isinstance(budgets, dict) or not isinstance(budgets.get(budget, ""), dict | None):
        raise InputError(f"{path}: needs a section budgets.{budget}, even an empty one.")
    written, tree = tree.get("methods"), apply_overrides(merge(tree, budgets[budget]), overrides)
    if isinstance(written, dict) and isinstance(tree["methods"], dict):
        # Merging moves what it changes to the end, but the order gives each method its colour.
        tree["methods"] = dict.fromkeys(written) | tree["methods"]
    if (schema := KINDS.get(str(tree.get("kind")))) is None:
        raise InputError(f"{path}: kind must be one of {', '.join(KINDS)}.")
    try:
        preset = schema.model_validate(for_validation(tree))
    except ValidationError as error:
        raise explain(error, schema, tree, (), str(path)) from None
    for key in overridden_keys(overrides):
        if cause := _why_unused(key, preset):
            raise InputError(f"--set {key}: would have no effect, since {cause}.")
    return preset


def _naming_the_published_method(value: Any) -> Any:
    """In the preset that a figure saved without a version, `use_ermas` meant `ermas_paper`."""
    if isinstance(value, list):
        return [_naming_the_published_method(item) for item in value]
    if not isinstance(value, dict):
        return value
    ermas = value.get("ermas")
    if isinstance(ermas, dict) and ermas.get("use_ermas") is True and not value.get("method"):
        return value | {"method": "exact" if ermas.get("gradients") == "exact" else "ermas_paper"}
    return {key: _naming_the_published_method(item) for key, item in value.items()}


def _why_unused(key: str, preset: Preset) -> str | None:
    """A method's candidates are laid over its own config, and that over the figure's."""
    section, _, below = key.partition(".")
    methods, layers = preset.selected, ["config", "candidates"]
    if section == "methods":
        name = max((n for n in preset.methods if f"{below}.".startswith(f"{n}.")), key=len)
        if name not in methods:
            return f"only leaves {name} out. Add it there, or choose another --budget"
        section, _, below = below.removeprefix(f"{name}.").partition(".")
        methods, layers = {name: methods[name]}, ["candidates"]
    # The figure's config also serves the test agents, and the earlier stages of a tax figure.
    only_for_methods = ("ermas.",) if preset.kind == "taxes" else ("ermas.", "planner_policy.")
    if section != "config" or ("config" in layers and not below.startswith(only_for_methods)):
        return None

    def is_set(method: Method, key: str) -> bool:
        own = dict(leaves(method.config)) if "config" in layers else {}
        names = (f"{key}.", f"{key}_schedule.")
        given = (own | dict(leaves(candidate)) for candidate in method.candidates)
        return all(any(f"{name}.".startswith(names) for name in each) for each in given)

    if below.startswith("ermas.") and "config" in layers:  # Plain PPO reads none of these.
        methods = {name: each for name, each in methods.items() if is_set(each, "ermas")}
    if methods and all(is_set(method, below) for method in methods.values()):
        name = next(iter(methods))
        return f"{name} has its own value. Set it in methods.{name}.{' or .'.join(layers)}"
    return None
