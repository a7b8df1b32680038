"""The keys of a figure's YAML file. `--set` changes them, and each budget is laid over them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from ermas.config.overrides import Overrides, apply_overrides
from ermas.config.policy import Count, NonNegative
from ermas.config.spelling import plain, respell
from ermas.config.sweep import count_points, expand
from ermas.config.tree import Tree, leaves, merge
from ermas_envs.protocol import Section, SettingError

Index = Annotated[int, Field(ge=0, lt=2**31)]


class Candidate(NamedTuple):
    """One setting of a method: a whole training config, or a `planner` that does not learn."""

    method: str
    setting: str
    """What sets it apart from the method's other candidates."""
    config: Tree
    planner: str | None = None

    def changed(self, overrides: Overrides) -> "Candidate":
        return self._replace(config=plain(apply_overrides(self.config, overrides)))


class Method(Section):
    config: Tree = {}  # noqa: RUF012
    """Laid over the figure's config."""
    candidates: tuple[Tree, ...] = Field(default=({},), min_length=1)
    """Settings to choose among, each laid over `config`. A `SWEEP` makes several of one."""
    planners: tuple[str, ...] = ()
    """In place of those, policies that do not learn, such as `uniform`. Each is a candidate."""
    main: bool = False
    """Whether it is also tested on the further tables, and against shared-policy agents."""
    oracle: bool = False
    """Whether it trains on a test condition, and so does not compete."""

    def expanded(self, name: str, shared: Tree) -> list[Candidate]:
        found = [Candidate(name, source, {}, source) for source in self.planners]
        for own in () if self.planners else self.candidates:
            config = respell(merge(merge(shared, self.config), own))
            count_points(config)  # Refuses a malformed SWEEP.
            given = {key: value for key, value in leaves(respell(own)) if "SWEEP" not in key}
            for point, swept, _ in expand(config):
                found.append(Candidate(name, _setting_name(given | swept), plain(point)))
        return found


def _setting_name(values: Mapping[str, Any]) -> str:
    """Such as `epsilon=10, lr=0.1`. A key is written in full only if its last part is ambiguous."""
    ends = [key.rpartition(".")[2] for key in values]
    names = [end if ends.count(end) == 1 else key for key, end in zip(values, ends, strict=True)]
    return ", ".join(map("{}={}".format, names, values.values()))


class Seeds(Section):
    seeds: int = Field(default=1, ge=1, le=1000)
    first_seed: Index = 0

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


class Split(Seeds):
    """The seeds, conditions and payoff tables of the validation or of the test."""

    conditions: dict[str, tuple[Any, ...]] = {}  # noqa: RUF012
    """As for `ermas eval --against`. An empty list leaves a key out."""
    tables: tuple[Index, ...] = ()
    """Values of `env.seed`. With none, the game is played as `config` gives it."""
    regret_seeds: Index = 0
    """On how many of the seeds the test agents' regret is measured, on the first table."""

    @property
    def against(self) -> list[str]:
        return [f"{key}={value}" for key, values in self.conditions.items() for value in values]


class Audit(Section):
    methods: tuple[str, ...] = ()
    seeds: Count = 1
    """How many of each method's planners are audited, on the first table."""
    shares: tuple[NonNegative, ...] = (0, 0.05, 0.2)
    """Each ε, as a share of the episode length. With none, there is no audit."""
    effort: Literal["quick", "standard", "thorough"] = "quick"
    adversaries: Tree = {}  # noqa: RUF012
    """For an estimated audit: each team's budget and its learner, laid over the test's config."""
    probe_iterations: Count | None = None
    check_episodes: Count | None = None


class Settings(Section):
    config: Tree
    """The game, and the training settings that all methods share."""
    test_agents: Tree = {}  # noqa: RUF012
    """The test agents' budget and learner, where they differ from `config`."""
    methods: dict[str, Method] = Field(min_length=1)
    only: tuple[str, ...] | None = Field(None, min_length=1)
    """The methods to run. Null is all."""
    most_candidates: Count | None = None
    """Take only the first so many of each method's candidates."""
    validation: Split
    test: Split
    shared_agents: bool = False
    """Also test the main methods against agents that share one policy, on the first table."""
    worst_cases: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """Groups of condition keys whose worst case is reported. The other keys form one more."""
    score: Literal["mean worst case", "geometric mean"] = "mean worst case"
    """How validation sums up a candidate's returns. A geometric mean suits positive returns whose
    level differs widely between the conditions."""
    audit: Audit = Audit()

    def candidates(self, stage: Tree | None = None) -> list[list[Candidate]]:
        """Those of each method that is to run. `stage` is laid over `config` for all of them."""
        return [
            method.expanded(name, merge(self.config, stage))[: self.most_candidates]
            for name, method in self.methods.items()
            if name in (self.only or self.methods)
        ]

    @model_validator(mode="after")
    def _validation_is_separate_from_the_test(self) -> Self:
        validation, test = self.validation, self.test
        if set(validation.seed_range) & set(test.seed_range):
            raise SettingError(("validation", "first_seed"), "the seeds overlap the test's.")
        on_other_tables = validation.tables and test.tables
        if len({*validation.tables, *test.tables}) < len(validation.tables + test.tables):
            raise SettingError(("validation", "tables"), "must differ from the test's tables.")
        for name in () if on_other_tables else set(validation.against) & set(test.against):
            problem = f"{name} is a test condition. Validate on others, or on other tables."
            raise SettingError(("validation", "conditions"), problem)
        return self

    @model_validator(mode="after")
    def _methods_exist(self) -> Self:
        for key, names in [(("only",), self.only), (("audit", "methods"), self.audit.methods)]:
            for name in set(names or ()) - set(self.methods):
                raise SettingError(key, f"{name} is none of {', '.join(self.methods)}.")
        return self
