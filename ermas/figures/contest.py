"""Train planners on some payoff tables, and test each against fresh agents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ermas.config import Config
from ermas.config.tree import leaves
from ermas.evaluation.conditions import Condition, parse_conditions
from ermas.evaluation.measuring import final_figures, has_exact_regret, measure
from ermas.evaluation.nominal import load_nominal_config
from ermas.evaluation.results import Row
from ermas.evaluation.trials import Trial, plan_trial
from ermas.figures.candidates import Candidate, base_config
from ermas.figures.outline import Work
from ermas.figures.preset import Cells, ComparisonPreset
from ermas.figures.workspace import Workspace
from ermas.planners import StoredPlanner
from ermas.training.command import RunFailedError

SHARED = "shared"


@dataclass(frozen=True)
class Entry:
    """One planner to train, and where to test it."""

    candidate: Candidate
    """With the table, and an oracle's condition, in its config."""
    table: int
    seed: int
    conditions: Sequence[Condition]
    benches: Sequence[Config]


def bench_for(preset: ComparisonPreset) -> Config:
    return load_nominal_config(
        base_config(preset), dict(leaves(preset.test_agents)), (), strict=True
    )[0]


@lru_cache(maxsize=256)
def on_table(config: Config, table: int) -> Config:
    return config.updated({"env.seed": table})


class Contest:
    """Validation, or the test."""

    def __init__(self, preset: ComparisonPreset, cells: Cells, name: str):
        self.preset, self.cells, self.name = preset, cells, name
        self.bench = bench_for(preset)
        self.conditions = parse_conditions(cells.against, self.bench)

    def entries(self, candidate: Candidate, tables: Iterable[int], shared: bool) -> list[Entry]:
        """With `shared`, the first table is also played against agents that share a policy."""
        entries = []
        for table in tables:
            benches = [on_table(self.bench, table)]
            if shared and table == self.cells.tables[0] and _sharing(self.bench) != SHARED:
                benches.append(benches[0].updated({"agent_policy.sharing": SHARED}))
            config = on_table(candidate.config, table)
            variants = [(config, self.conditions)]
            if self.preset.methods[candidate.method].per_condition:
                variants = [(each.applied(config), [each]) for each in self.conditions]
            entries += [
                Entry(replace(candidate, config=own), table, seed, conditions, benches)
                for own, conditions in variants
                for seed in self.cells.seed_range
            ]
        return entries

    def work(self, entries: Sequence[Entry]) -> list[Work]:
        work = []
        for entry in entries:
            method, trials = entry.candidate.method, len(entry.conditions) * len(entry.benches)
            work.append(Work(f"{self.name}: train", method, 1, entry.candidate.config))
            work.append(Work(f"{self.name}: evaluate", method, trials, entry.benches[0]))
            if self._with_regret(entry) and has_exact_regret(bench := entry.benches[0]):
                work.append(Work("exact regret", method, trials, bench, "regret"))
        return work

    def _with_regret(self, entry: Entry) -> bool:
        seeds = self.cells.seed_range[: self.cells.regret_seeds]
        return entry.table == self.cells.tables[0] and entry.seed in seeds

    def play(self, entries: Sequence[Entry], workspace: Workspace) -> tuple[list[Row], list[Trial]]:
        folder, batches, label = (
            workspace.folder,
            workspace.batches,
            f"{workspace.figure} {self.name}",
        )
        jobs = [entry.candidate.job(folder, entry.seed) for entry in entries]
        trained = final_figures(jobs, batches, f"{label}: train")
        trials = []
        for entry, job, figures in zip(entries, jobs, trained, strict=True):
            if figures is None:
                continue
            planner, method = StoredPlanner(job.path, job.config), entry.candidate.method
            for bench in entry.benches:
                labels: Row = {"table": entry.table, "test_agents": _sharing(bench)}
                labels["setting"] = entry.candidate.setting
                labels["oracle"] = int(self.preset.methods[method].oracle)
                labels["planner_steps"] = figures["steps"]
                for condition in entry.conditions:
                    trial = plan_trial(
                        folder, bench, method, planner, condition, entry.seed, **labels
                    )
                    trials.append(replace(trial, with_regret=self._with_regret(entry)))
        rows = measure(trials, batches, f"{label}: evaluate")
        if entries and not rows:
            raise RunFailedError(f"{label}: every run failed. The first: {batches.errors[0]}")
        return rows, trials


def _sharing(bench: Config) -> str:
    return bench.agent_policy.sharing
