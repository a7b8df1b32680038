"""Figures that follow adversaries of several settings as they learn against one frozen planner."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import torch

from ermas.config import Config
from ermas.evaluation.conditions import NOMINAL
from ermas.evaluation.intervals import estimate
from ermas.evaluation.measuring import exact_regrets, final_figures, regret_at
from ermas.evaluation.results import RESULTS_FILE, Row, distinct, where, write_results
from ermas.evaluation.tables import Table
from ermas.evaluation.trials import FrozenCopy, frozen_copy
from ermas.figures import audits, curves_plots
from ermas.figures.candidates import Candidate, base_config, candidates_of
from ermas.figures.method import cost_table, span
from ermas.figures.outline import Findings, Work, planner_steps
from ermas.figures.preset import CurvesPreset
from ermas.figures.workspace import Workspace
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas.runs.directory import RunDirectory
from ermas.runs.formats import read_record
from ermas.runs.metrics import per_agent
from ermas.runs.store import CHECKPOINTS, step_folders
from ermas.training.command import RunFailedError
from ermas.training.jobs import Job
from ermas_envs.errors import InputError

CURVES_FILE = "curves.csv"
MOST_POINTS = 50
OVER_AGENTS: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "max_probe_regret": ("regret", max),
    "mean_lambda": ("lambda", statistics.fmean),
}
"""Each column of the curves, the metric behind it, and how the agents' values combine."""


class Curves:
    def __init__(self, preset: CurvesPreset):
        self.preset, self.nominal = preset, base_config(preset)
        self.candidates = [each for own in candidates_of(preset).values() for each in own]
        if any(each.config.general.train_planner for each in self.candidates):
            raise InputError("config: this kind of figure needs general.train_planner: false.")
        self._regret_seeds = min(preset.regret_seeds, preset.seeds)
        if preset.audit.shares:
            audits.check_audit(self.nominal)

    def work(self) -> list[Work]:
        work = [Work("train", c.method, self.preset.seeds, c.config) for c in self.candidates]
        regrets = self.preset.seeds + self._regret_seeds * len(_kept_steps(self.nominal))
        work += [
            Work("exact regret", c.method, regrets, c.config, "regret") for c in self.candidates
        ]
        audit = Work("audit", "frozen planner", 1, self.nominal, self.preset.audit.effort)
        return work + [audit] * bool(self.preset.audit.shares)

    def make(self, workspace: Workspace) -> Findings:
        preset, folder, planner = self.preset, workspace.folder, self._planner(workspace)
        runs = [(each, seed) for each in self.candidates for seed in preset.seed_range]
        jobs = [candidate.job(folder, seed, planner) for candidate, seed in runs]
        batches, label = workspace.batches, workspace.figure
        figures = final_figures(jobs, batches, f"{label} train")
        regrets = exact_regrets(jobs, batches, label)
        rows, curves = [], []
        finished = [[run] for run in zip(runs, jobs, figures, strict=True)]
        for (((candidate, seed), job, final),) in batches.showing(finished, label, "curves"):
            if final:
                exact = job.path in regrets and seed in preset.seed_range[: self._regret_seeds]
                labels, points = _labels(candidate, seed), list(_points(job, exact))
                last = {"mean_lambda": points[-1].get("mean_lambda")} | regrets.get(job.path, {})
                rows.append(labels | final | last)
                curves += [labels | point for point in points]
        if not rows:
            raise RunFailedError(f"Every run failed. The first: {workspace.batches.errors[0]}")
        rows = write_results(folder / RESULTS_FILE, rows)
        curves = write_results(folder / CURVES_FILE, curves)
        curves_plots.plot_curves(curves, preset.title, workspace)

        subjects = [audits.Subject("frozen planner", preset.planner_seed, jobs)]
        subjects *= bool(preset.audit.shares)
        audit = audits.run_audits(subjects, self.nominal, preset.audit, workspace)
        curves_plots.plot_outcomes(rows, audit, preset.title, workspace)
        headline = [_final_table(rows), *([audits.audit_table(audit)] if audit else [])]
        return Findings(headline, [cost_table(self.candidates)], self._procedure())

    def _planner(self, workspace: Workspace) -> FrozenCopy:
        model = Blueprint.of(self.nominal, "planner").build()
        flat = torch.from_numpy(model.initial_weights(self.preset.planner_seed))[None]
        tensors = {name: tensor.numpy() for name, tensor in model.named(flat).items()}
        weights = Weights(tensors, {"teams": 1, "every_step": False})
        copy = frozen_copy(workspace.folder, weights, self.nominal)
        copy.write()
        return copy

    def _procedure(self) -> list[str]:
        return [
            f"One planner, frozen at random weights from seed {self.preset.planner_seed}, faces "
            f"adversaries of every setting with seeds {span(self.preset.seed_range)}.",
            "The curves show returns in training episodes, and the probes' estimates at the start "
            f"of each outer iteration. Exact regret is for the first {self._regret_seeds} seeds, "
            f"every {self.nominal.general.ckpt_frequency_steps:,} steps.",
            "The table shows fresh episodes and every seed's exact regret after training.",
            "Regret is the largest over agents, and λ is their mean.",
        ]


def _labels(candidate: Candidate, seed: int) -> Row:
    name = f"{candidate.method} {candidate.setting}".strip()
    labels = {"method": name, "condition": NOMINAL, "seed": seed}
    return labels | {"family": candidate.method, "setting": candidate.setting}


def _kept_steps(config: Config) -> range:
    interval = config.general.ckpt_frequency_steps
    return range(interval, planner_steps(config) + 1, interval)


def _points(job: Job, with_regret: bool) -> Iterator[Row]:
    """Evenly spaced iterations that end with the last, and those of the kept checkpoints."""
    rows = list(RunDirectory(job.path).rows())
    stride, folders = math.ceil(len(rows) / MOST_POINTS), step_folders(job.path / CHECKPOINTS)
    kept = {steps: path for steps, path in folders.items() if read_record(path)["keep"]}
    for index, row in enumerate(rows, 1 - len(rows)):
        steps = row["timesteps_total"]
        if index % stride and steps not in kept:
            continue
        point = {"planner_return": row.get("reward/planner"), "steps": steps}
        for column, (metric, combine) in OVER_AGENTS.items():
            if values := list(per_agent(row, metric).values()):
                point[column] = round(combine(values), 4)
        if with_regret and steps in kept:
            point |= regret_at(job, kept[steps], job.path / f"regret-{steps}.json")
        yield point


def _final_table(rows: Sequence[Row]) -> Table:
    columns = {"planner_return": "planner's return", "max_regret": "regret (exact)"}
    columns["mean_lambda"] = "λ"

    def cell(method: str, column: str) -> str:
        values = [row[column] for row in where(rows, method=method) if row.get(column) is not None]
        return estimate(values).text() if values else "-"

    body = [
        [name, *(cell(name, column) for column in columns)] for name in distinct(rows, "method")
    ]
    title = "After training: mean over seeds ± 95% t-interval"
    return Table(title, ["adversaries", *columns.values()], body)
