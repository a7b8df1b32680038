"""From a preset to the runs and trials that it asks for. Nothing here trains or writes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ermas.config import Config, Point, load_config
from ermas.config.naming import READERS, is_built_in
from ermas.config.spelling import respell
from ermas.config.tree import leaves, merge
from ermas.figures.preset import ComparisonPreset, Family, Preset, Sections, Split, condition_names
from ermas.trials.conditions import NOMINAL, Condition, parse_conditions
from ermas.trials.nominal import load_nominal_config
from ermas_envs.errors import InputError

SHARED = "shared"


@dataclass(frozen=True, eq=False)
class Candidate:
    """One setting of a method."""

    method: str
    setting: str
    """What sets it apart from the method's other candidates. Empty if nothing does."""
    config: Config


Winners = Mapping[str, Candidate]
"""The candidate that stands for each method."""


@dataclass(frozen=True)
class Run:
    """One training run."""

    candidate: Candidate
    seed: int
    table: int | None = None
    condition: Condition | None = None
    """The condition under which an oracle trains."""
    parent: "Run | None" = None
    """The run whose final weights it starts from."""

    @property
    def config(self) -> Config:
        return in_game(self.candidate.config, self.table, self.condition)

    @property
    def lineage(self) -> list["Run"]:
        """One run of each stage, from the first stage to this run."""
        return [*(self.parent.lineage if self.parent else ()), self]


@dataclass(frozen=True, eq=False)
class PlannedTrial:
    """Fresh agents, configured by `config`, train against the frozen planner of `run`."""

    run: Run
    config: Config
    condition: Condition
    agents: Run | None
    """The run whose agents they start from."""
    with_regret: bool


@dataclass(frozen=True)
class Stage:
    """Methods that train at the same time."""

    name: str
    methods: Mapping[str, Sequence[Candidate]]
    starts_from: str | None = None
    """The method of the stage before whose weights they start from."""

    @property
    def contested(self) -> list[Candidate]:
        """The candidates to validate. A method with only one needs no validation."""
        return [each for own in self.methods.values() if len(own) > 1 for each in own]


class Plan:
    """The runs of a comparison. Unless `stages` are given, all methods train from scratch."""

    def __init__(self, preset: ComparisonPreset, stages: Sequence[Stage] = ()):
        self.preset = preset
        self.stages = stages or [Stage("train", candidates_by_method(preset))]
        base = single_config(preset.config, "config")
        self.test_config = load_nominal_config(
            base, dict(leaves(preset.test_agents)), (), strict=True
        )[0]
        self.validation_conditions, self.test_conditions = (
            parse_conditions(condition_names(split.conditions), self.test_config)
            for split in (preset.validation, preset.test)
        )

    def first_candidates(self) -> dict[str, Candidate]:
        """These stand in for the winners until validation has chosen."""
        return {name: own[0] for stage in self.stages for name, own in stage.methods.items()}

    def worst_case_groups(self, conditions: Sequence[Condition]) -> dict[str, list[str]]:
        """The nominal condition and each group's others. A group without others is left out."""
        key_of = {each.name: each.name.partition("=")[0] for each in conditions if each.changes}
        groups = self.preset.worst_cases or {key: (key,) for key in key_of.values()}
        found = {group: [n for n in key_of if key_of[n] in keys] for group, keys in groups.items()}
        return {group: [NOMINAL, *names] for group, names in found.items() if names}

    def test_agents(self, seed: int) -> Run | None:
        """The run that this seed's test agents start from. With none, `test_config` decides."""
        return None

    def validation_trials(self, stage: Stage, winners: Winners) -> list[PlannedTrial]:
        split, conditions = self.preset.validation, self.validation_conditions
        return [
            trial
            for candidate in stage.contested
            for table in split.tables or [None]
            for trial in self._trials(candidate, winners, split, conditions, table, shared=False)
        ]

    def test_trials(self, winners: Winners) -> list[PlannedTrial]:
        split, conditions, trials = self.preset.test, self.test_conditions, []
        tables: Sequence[int | None] = split.tables or [None]
        for name, method in self.preset.selected.items():
            for table in tables if method.main else tables[:1]:
                shared = method.main and self.preset.shared_agents and table == tables[0]
                own = [c for c in conditions if c.name == NOMINAL or not method.frontier_of]
                trials += self._trials(winners[name], winners, split, own, table, shared)
        return trials

    def all_trials(self, winners: Winners) -> list[PlannedTrial]:
        trials = [each for stage in self.stages for each in self.validation_trials(stage, winners)]
        return trials + self.test_trials(winners)

    def runs(self, stage: Stage, winners: Winners) -> list[Run]:
        """The stage's runs that any trial depends on."""
        needed = [run for t in self.all_trials(winners) for run in (t.run, t.agents) if run]
        runs = dict.fromkeys(ancestor for run in needed for ancestor in run.lineage)
        return [run for run in runs if run.candidate.method in stage.methods]

    def _trials(
        self,
        candidate: Candidate,
        winners: Winners,
        split: Split,
        conditions: Sequence[Condition],
        table: int | None,
        shared: bool,
    ) -> list[PlannedTrial]:
        configs = [in_game(self.test_config, table)]
        if shared and self.test_config.agent_policy.sharing != SHARED:
            configs.append(configs[0].updated({"agent_policy.sharing": SHARED}))
        is_first_table = table is None or table == split.tables[0]
        regret_seeds = split.seed_range[: split.regret_seeds] if is_first_table else ()
        runs = [
            Run(candidate, seed, table, condition, self._parent(candidate, seed, winners))
            for condition in self._training_conditions(candidate, conditions)
            for seed in split.seed_range
        ]
        return [
            PlannedTrial(
                run, config, condition, self.test_agents(run.seed), run.seed in regret_seeds
            )
            for run in runs
            for config in configs
            for condition in ([run.condition] if run.condition else conditions)
        ]

    def _training_conditions(
        self, candidate: Candidate, conditions: Sequence[Condition]
    ) -> Sequence[Condition | None]:
        """An oracle may train one planner for each condition. Other methods train one for all."""
        method = self.preset.methods.get(candidate.method)
        if method and method.oracle_for is not None:
            return [each for each in conditions if each.name in condition_names(method.oracle_for)]
        return conditions if method and method.per_condition else [None]

    def _parent(self, candidate: Candidate, seed: int, winners: Winners) -> Run | None:
        stage = next(stage for stage in self.stages if candidate.method in stage.methods)
        if stage.starts_from is None:
            return None
        source = winners[stage.starts_from]
        return Run(source, seed, parent=self._parent(source, seed, winners))


@lru_cache(maxsize=1024)
def in_game(config: Config, table: int | None, condition: Condition | None = None) -> Config:
    """`config` on a payoff table and under a condition."""
    config = config if table is None else config.updated({"env.seed": table})
    return condition.applied(config) if condition else config


def single_config(sections: Sections, place: str) -> Config:
    (_, config), *others = _sweep_points(sections, {}, place)
    if others:
        raise InputError(f"{place}: a SWEEP belongs among a method's candidates.")
    return config


def candidates_by_method(preset: Preset) -> dict[str, list[Candidate]]:
    """For methods that train from scratch, and so must all get the same episodes."""
    episodes, found = single_config(preset.config, "config").general.episodes, {}
    for name, method in preset.selected.items():
        own = family_candidates(name, method, preset.config, f"methods.{name}")
        if any(candidate.config.general.episodes != episodes for candidate in own):
            raise InputError(f"methods.{name}: all methods share config.general.episodes.")
        found[name] = own[: preset.most_candidates]
    return found


def family_candidates(name: str, family: Family, base: Sections, place: str) -> list[Candidate]:
    """`place` is the family's key in the preset, for messages."""
    candidates = [
        Candidate(name, _setting_name(sections, swept), config)
        for sections in family.candidates
        for swept, config in _sweep_points(base, family.config, place, sections)
    ]
    if len({candidate.setting for candidate in candidates}) < len(candidates):
        raise InputError(f"{place}: lists a candidate twice.")
    if candidates[1:] and getattr(family, "oracle_for", None) is not None:
        raise InputError(f"{place}: oracle_for allows no validation, so give only one candidate.")
    return candidates


def _sweep_points(
    shared: Sections, own: Sections, place: str, candidate: Sections | None = None
) -> list[tuple[dict[str, Any], Config]]:
    """Of the `ermas` keys that a figure's methods share, each method gets those that it reads."""

    def load(unread: Collection[str]) -> list[Point]:
        kept = {key: value for key, value in section.items() if key not in unread}
        base = shared | {"ermas": kept} if unread else shared
        return load_config(merge(merge(base, own), candidate or {})).points

    section = given if isinstance(given := shared.get("ermas"), dict) else {}
    try:
        points = load(particular := section.keys() & READERS.keys())
        methods = {point.config.method_name for point in points}
        is_users = not all(map(is_built_in, methods))
        unread = {key for key in particular if not is_users and methods.isdisjoint(READERS[key])}
        points = points if unread == particular else load(unread)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    return [(point.values, point.config) for point in points]


def _setting_name(sections: Sections, swept: dict[str, Any]) -> str:
    """Such as `epsilon=10, lr=0.1`. A key is written in full only if its last part is ambiguous."""
    given = {key: value for key, value in leaves(respell(sections)) if "SWEEP" not in key}
    pairs = [(key.rpartition(".")[2], key, value) for key, value in (given | swept).items()]
    shorts = [short for short, _, _ in pairs]
    return ", ".join(f"{s if shorts.count(s) == 1 else key}={value}" for s, key, value in pairs)
