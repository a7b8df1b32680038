"""`ermas.train`, `ermas.evaluate` and `ermas.audit` with a figure's settings, in its folder."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, Generic, NamedTuple, TypeVar

import ermas
from ermas.config import Config, load_config
from ermas.config.overrides import apply_overrides
from ermas.config.tree import Tree, leaves
from ermas.evaluation.measuring import final_returns
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import Rows, lowest
from ermas.figures.cost import AUDIT_EPISODES, Work
from ermas.figures.settings import Candidate, Settings, Split
from ermas.planners import UNIFORM
from ermas.runs.checkpoints import first_teams
from ermas.runs.inputs import content_key
from ermas.training.starts import load_weights
from ermas.trials.conditions import NOMINAL
from ermas.trials.migrations import finished_run
from ermas.trials.nominal import TRAINING_SECTIONS, load_nominal_config
from ermas.trials.planning import agents_copy, digest, safe_name

OwnSettings = TypeVar("OwnSettings", bound=Settings)
Judge = Callable[[Sequence[Candidate], Split], list[Row]]
"""Trains candidates with the seeds of a split, and tests them under its conditions."""

logger = logging.getLogger("ermas")


class Trained(NamedTuple):
    candidate: Candidate
    runs: dict[int, str]
    """The planner of each seed, as `ermas.evaluate` takes it. A run that failed is left out."""


@dataclass
class Study(Generic[OwnSettings]):
    """Finished runs are not repeated. A failure is noted in `errors`, and the rest goes on."""

    settings: OwnSettings
    folder: Path = Path()
    options: dict[str, Any] = field(default_factory=dict)
    """`device`, `progress` and `ray`."""
    use_wandb: bool = False
    is_dry: bool = False
    """A dry run only lists its `work`. It writes nothing, and its evaluations give no rows."""
    heading: str = ""
    command: str = ""
    before_work: Callable[[], None] = lambda: None
    work: list[Work] = field(default_factory=list)
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """What becomes the CSV files, by their names, such as `results`."""
    notes: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """What the audits remark, and of which methods' seeds."""
    errors: list[str] = field(default_factory=list)
    _sweeps: dict[Path, dict[int, str]] = field(default_factory=dict)

    def begin(self, *work: Work) -> bool:
        """Note some work, and say whether to do it."""
        self.work += [each for each in work if each not in self.work]
        if self.is_dry or not work:
            return False
        self.before_work()
        if self.options["progress"]:
            logger.info("%s: %s", work[0].step, ", ".join(each.method for each in work))
        return True

    def begin_other(self, step: str, method: str, episodes: int, *details: Any) -> bool:
        """`begin` for a script's own work, which takes as long as so many episodes of training.

        `details` are the settings that it reads.
        """
        config = self.test_config({})[0]
        return self.begin(Work(step, method, config, 0, details=details, episodes=episodes))

    def train(self, candidate: Candidate, seeds: Sequence[int], **start: str) -> Trained:
        """The seeds train side by side. `start` may give the weights of `agents` and `planner`."""
        if candidate.planner or not seeds:
            return Trained(candidate, dict.fromkeys(seeds, str(candidate.planner)))
        method, config = candidate.method, candidate.config
        work = Work(self._step("train", seeds), method, config, len(seeds), details=list(seeds))
        if not self.begin(work):
            return Trained(candidate, dict.fromkeys(seeds, UNIFORM))
        changes: Tree = {f"general.restore_tf_weights_{role}": run for role, run in start.items()}
        changes["metadata.name"] = method
        resolved = load_config(config, overrides=changes).points[0].config
        home, stem = self.folder / "training" / safe_name(method), candidate.setting or method
        sweep = home / f"{safe_name(stem)}-{digest(content_key(resolved), list(seeds))}"
        if sweep in self._sweeps:
            return Trained(candidate, self._sweeps[sweep])
        # Other sweeps of this setting, or single runs of an earlier version, may have some seeds.
        others = set(home.glob(f"{safe_name(stem)}-*")) - {sweep}
        others |= {point for other in others for point in other.glob("points/*")}
        runs = {s: finished_run(resolved.updated({"trainer.seed": s}), others) for s in seeds}
        if missing := [seed for seed, run in runs.items() if run is None]:
            changes["trainer.seed"] = {"SWEEP": missing}
            options: dict[str, Any] = self.options | {"use_wandb": self.use_wandb, "plots": False}
            result = ermas.train(sweep, config, overrides=changes, seeds=1, **options)
            for seed, run in zip(missing, result.runs, strict=True):
                runs[seed] = None if run.error else run.path
            self.errors += [run.error for run in result.runs if run.error]
        self._sweeps[sweep] = {seed: str(run) for seed, run in runs.items() if run}
        return Trained(candidate, self._sweeps[sweep])

    def as_teams(self, trainings: Trained) -> str:
        """A file with the agents of all these runs, from which as many teams can start."""
        if self.is_dry:
            return ""
        if not trainings.runs:
            raise ermas.RunFailedError(self.errors[0])
        teams = first_teams([load_weights(run, "agent") for run in trainings.runs.values()])
        (copy := agents_copy(self.folder, teams)).write()
        return str(copy.path)

    def evaluate(
        self, methods: Sequence[Trained], split: Split, changes: Tree, only: str | None = None
    ) -> list[Row]:
        """A row for each method, condition and seed. `changes` are laid over the test agents.

        `only` names the one condition to test. Beside its columns, a row has the `_source` of its
        planner and its `_trial`.
        """
        against = split.against if only is None else [only] if only != NOMINAL else []
        config, overrides = self.test_config(changes)
        step, trials = self._step("evaluate", split.seed_range), len(against) + (not only)
        whole, details = (
            apply_overrides(config, overrides),
            [split, self.settings.worst_cases, self.settings.score],
        )
        by_name = {each.candidate.method: each for each in methods if each.runs}
        work = [
            Work(step, name, whole, split.seeds * max(trials, 1), against, each.candidate, details)
            for name, each in by_name.items()
        ]
        if not self.begin(*work):
            return []
        planners = {
            name: list(dict.fromkeys(run for s, run in each.runs.items() if s in split.seed_range))
            for name, each in by_name.items()
        }
        try:
            result = ermas.evaluate(
                self.folder / "evaluations" / f"{safe_name(step)}-{digest(repr(work))}",
                planners,
                against,
                config=config,
                overrides=overrides,
                seed=split.first_seed,
                seeds=split.seeds,
                with_nominal=only in (None, NOMINAL),
                regret_seeds=split.regret_seeds,
                trials_dir=self.folder,
                use_wandb=self.use_wandb,
                **self.options,
            )
        except ermas.RunFailedError as error:
            self.errors.append(str(error))
            return []
        self.errors += result.errors
        for row, trial in zip(result.rows, result.trials, strict=True):
            candidate, runs = by_name[row["method"]]
            source = runs[row["seed"] if candidate.planner else row["training_seed"]]
            steps = 0 if candidate.planner else final_returns(Path(source))["steps"]
            method = self.settings.methods.get(candidate.method)
            row |= {"table": changes.get("env.seed"), "setting": candidate.setting}
            row |= {"test_agents": trial.job.config.agent_policy.sharing, "planner_steps": steps}
            row |= {
                "oracle": int(bool(method and method.oracle)),
                "_source": source,
                "_trial": trial,
            }
        return result.rows

    def compare(self, candidates: Sequence[Candidate], split: Split) -> list[Row]:
        """Train and test one candidate of each method, on each payoff table of the split."""
        settings, rows = self.settings, []
        is_test = split.seed_range == settings.test.seed_range
        main = [name for name, method in settings.methods.items() if method.main or not is_test]
        for place, game in enumerate([{"env.seed": table} for table in split.tables] or [{}]):
            playing = [each for each in candidates if place == 0 or each.method in main]
            methods = [self.train(each.changed(game), split.seed_range) for each in playing]
            own = split.model_copy(update={"regret_seeds": 0}) if place else split
            rows += self.evaluate(methods, own, game)
            if is_test and place == 0 and settings.shared_agents:
                methods = [each for each in methods if each.candidate.method in main]
                rows += self.evaluate(methods, own, game | {"agent_policy.sharing": "shared"})
        return rows

    def choose(self, methods: Sequence[Sequence[Candidate]], judge: Judge) -> list[Candidate]:
        """Each method's candidate with the best score on validation. A lone one needs none."""
        rows = []
        for one_of_each in zip_longest(*(own for own in methods if len(own) > 1)):
            rows += judge(list(filter(None, one_of_each)), self.settings.validation)
        self.rows["validation"] = self.rows.get("validation", []) + rows

        def rank(candidate: Candidate) -> tuple[int, float]:
            """A candidate that lacks rows, because a run failed, loses."""
            own = where(rows, method=candidate.method, setting=candidate.setting)
            return len(own), self.score(own) if own else -math.inf

        return [max(own, key=rank) for own in methods]

    def score(self, rows: Rows) -> float:
        """By default, the worst return in each group of conditions, as a mean over all the rest."""
        if self.settings.score == "geometric mean":
            return math.exp(fmean(math.log(max(row["planner_return"], 1e-9)) for row in rows))
        groups = self.worst_cases(rows) or {NOMINAL: [NOMINAL]}
        tables = (where(rows, table=table) for table in distinct(rows, "table"))
        return fmean(lowest(own, groups).mean().mean() for own in tables)

    def worst_cases(self, rows: Rows) -> dict[str, list[str]]:
        """The conditions of each group, beginning with the nominal one."""
        group_of = {key: name for name, keys in self.settings.worst_cases.items() for key in keys}
        groups: dict[str, list[str]] = {}
        for condition in distinct(rows, "condition"):
            if condition != NOMINAL:
                group = group_of.get(condition.partition("=")[0], "other conditions")
                groups.setdefault(group, [NOMINAL]).append(condition)
        return groups

    def audit_tested(self, winners: Sequence[Candidate], rows: Rows) -> None:
        """Audit the planners that the settings name, starting from the agents that tested them."""
        audit, test = self.settings.audit, self.settings.test
        table = test.tables[0] if test.tables else None
        for method in (each.method for each in winners if each.method in audit.methods):
            for seed in test.seed_range[: audit.seeds]:
                own = where(rows, method=method, seed=seed, table=table)
                agents = [str(row["_trial"].job.path) for row in own]
                game = {} if table is None else {"env.seed": table}
                self.audit(method, seed, own[0]["_source"] if own else None, agents, game)

    def audit(
        self, method: str, seed: int, planner: str | None, agents: Sequence[str], changes: Tree
    ) -> None:
        """Adds to the rows `audit` and `audit_teams`. `agents` are runs against that planner."""
        audit = self.settings.audit
        adversaries = dict(leaves(audit.adversaries))
        config, overrides = self.test_config(changes | adversaries)
        details = seed, audit.model_dump(exclude={"methods", "seeds", "adversaries"})
        episodes = adversaries.get("general.episodes")
        like = 60 * episodes if isinstance(episodes, int) else AUDIT_EPISODES[audit.effort]
        work = Work("audit", method, apply_overrides(config, overrides), 1, (), None, details, like)
        if not (audit.shares and self.begin(work) and planner):
            return
        length = self.nominal(changes).env.spec().episode_length
        try:
            result = ermas.audit(
                planner,
                [round(share * length, 9) for share in audit.shares],
                out=self.folder / "audits" / f"{safe_name(method)}-seed={seed}",
                config=config,
                overrides=overrides,
                agents=agents,
                seed=seed,
                effort=audit.effort,
                episodes=episodes,
                probe_iterations=audit.probe_iterations,
                check_episodes=audit.check_episodes or 0,
                **self.options,
            )
        except ermas.RunFailedError as error:
            self.errors.append(str(error))
            return
        for name, entries in [("audit", result.curve), ("audit_teams", result.teams)]:
            rows = [{"method": method, "seed": seed} | _columns(entry) for entry in entries]
            self.rows[name] = self.rows.get(name, []) + rows
        for note in result.notes:
            self.notes.setdefault(note, {}).setdefault(method, []).append(seed)

    def test_config(self, changes: Mapping[str, Any]) -> tuple[Tree, Tree]:
        """The `config` and the `overrides` of an evaluation or an audit."""
        shared = self.settings.config
        config = {name: shared[name] for name in shared if name not in TRAINING_SECTIONS}
        return config, {**dict(leaves(self.settings.test_agents)), **changes}

    def nominal(self, changes: Mapping[str, Any]) -> Config:
        """The game and the test agents, with every value in force."""
        return load_nominal_config(*self.test_config(changes), (), strict=False)[0]

    def _step(self, name: str, seeds: Sequence[int]) -> str:
        return f"validation: {name}" if seeds[0] in self.settings.validation.seed_range else name


def _columns(entry: Row) -> Row:
    """An audit's point or team, with two columns for each interval, and without its prose."""
    row: Row = {}
    for key, value in entry.items():
        if key.endswith("interval"):
            row[f"{key}_low"], row[f"{key}_high"] = value
        elif key not in ("reason", "witness") and not isinstance(value, list | dict):
            row[key] = value
    if row.get("kind") in ("exact", "bound"):
        row.setdefault("without_threats", row["worst_case"])
    return row
