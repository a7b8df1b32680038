"""Figures that follow adversaries of several settings as they learn against one frozen planner."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import torch

from ermas.experiments.evaluation.conditions import NOMINAL
from ermas.experiments.evaluation.intervals import estimate
from ermas.experiments.evaluation.measuring import final_figures
from ermas.experiments.evaluation.results import RESULTS_FILE, Row, distinct, where, write_results
from ermas.experiments.evaluation.tables import Table
from ermas.experiments.evaluation.trials import FrozenCopy, frozen_copy
from ermas.experiments.figures import audits, curves_plots
from ermas.experiments.figures.candidates import Candidate, base_config, candidates_of
from ermas.experiments.figures.method import cost_table, span
from ermas.experiments.figures.outline import Findings, Work
from ermas.experiments.figures.preset import CurvesPreset
from ermas.experiments.figures.workspace import Workspace
from ermas.experiments.train import RunFailedError
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas.runs.directory import RunDirectory
from ermas.runs.metrics import per_agent
from ermas.training.jobs import Job
from ermas_envs.errors import InputError

CURVES_FILE = "curves.csv"
MOST_POINTS = 50
OVER_AGENTS: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "max_probe_regret": ("regret", max),
    "max_regret": ("exact_regret", max),
    "mean_lambda": ("lambda", statistics.fmean),
}
"""Each column of the curves, the metric behind it, and how the agents' values combine."""


class Curves:
    def __init__(self, preset: CurvesPreset):
        self.preset, self.nominal = preset, base_config(preset)
        self.candidates = [each for own in candidates_of(preset).values() for each in own]
        if any(each.config.general.train_planner for each in self.candidates):
            raise InputError("config: this kind of figure needs general.train_planner: false.")
        if preset.audit.shares:
            audits.check_audit(self.nominal)

    def work(self) -> list[Work]:
        work = [Work("train", c.method, self.preset.seeds, c.config) for c in self.candidates]
        audit = Work("audit", "frozen planner", 1, self.nominal, self.preset.audit.effort)
        return work + [audit] * bool(self.preset.audit.shares)

    def make(self, workspace: Workspace) -> Findings:
        preset, folder, planner = self.preset, workspace.folder, self._planner(workspace)
        runs = [(each, seed) for each in self.candidates for seed in preset.seed_range]
        jobs = [candidate.job(folder, seed, planner) for candidate, seed in runs]
        figures = final_figures(jobs, workspace.batches, f"{workspace.figure} train")
        rows, curves = [], []
        for (candidate, seed), job, final in zip(runs, jobs, figures, strict=True):
            if final:
                labels, points = _labels(candidate, seed), list(_points(job))
                rows.append(labels | final | {"mean_lambda": points[-1].get("mean_lambda")})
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
            "The curves show returns in training episodes, and regrets at the start of each outer "
            "iteration. The table shows fresh episodes and the exact regret after the last one.",
            "Regret is the largest over agents, and λ is their mean.",
        ]


def _labels(candidate: Candidate, seed: int) -> Row:
    name = f"{candidate.method} {candidate.setting}".strip()
    labels = {"method": name, "condition": NOMINAL, "seed": seed}
    return labels | {"family": candidate.method, "setting": candidate.setting}


def _points(job: Job) -> Iterator[Row]:
    """Evenly spaced iterations that end with the last."""
    rows = list(RunDirectory(job.path).rows())
    for row in rows[:: -math.ceil(len(rows) / MOST_POINTS)][::-1]:
        point = {"planner_return": row.get("reward/planner"), "steps": row["timesteps_total"]}
        for column, (metric, combine) in OVER_AGENTS.items():
            if values := list(per_agent(row, metric).values()):
                point[column] = round(combine(values), 4)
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
