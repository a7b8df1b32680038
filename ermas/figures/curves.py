"""Figures that follow adversaries of several settings as they learn against one frozen planner."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean

import torch

from ermas.evaluation.regret import exact_regrets, regret_at
from ermas.evaluation.results import RESULTS_FILE, Row, write_results
from ermas.figures import plots, tables
from ermas.figures.audits import Audited, FigureAudit
from ermas.figures.cost import EXACT_REGRET, Work, planner_steps
from ermas.figures.method import Findings, span
from ermas.figures.plan import Run, candidates_by_method, single_config
from ermas.figures.preset import CurvesPreset
from ermas.figures.workspace import Workspace
from ermas.models.blueprint import Blueprint
from ermas.planners import StoredPlanner
from ermas.runs.checkpoints import CHECKPOINTS, Weights, read_record, step_folders
from ermas.runs.directory import RunDirectory
from ermas.runs.metrics import per_agent
from ermas.training.jobs import Job
from ermas.trials.conditions import NOMINAL
from ermas.trials.nominal import nominal_config
from ermas.trials.planning import frozen_copy, starting_from
from ermas_envs.errors import InputError

CURVES_FILE, FROZEN_PLANNER = "curves.csv", "frozen planner"
MOST_POINTS = 50
OVER_AGENTS: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "max_probe_regret": ("regret", max),
    "mean_lambda": ("lambda", fmean),
}
"""Each column of the curves, the metric behind it, and how the agents' values combine."""
FINAL_COLUMNS = {
    "planner's return": "planner_return",
    "regret (exact)": "max_regret",
    "λ": "mean_lambda",
}


class Curves:
    def __init__(self, preset: CurvesPreset):
        self.preset, self.nominal = preset, single_config(preset.config, "config")
        self.candidates = [each for own in candidates_by_method(preset).values() for each in own]
        if any(each.config.general.train_planner for each in self.candidates):
            raise InputError("config: this kind of figure needs general.train_planner: false.")
        self.regret_seeds = preset.seed_range[: preset.regret_seeds]
        self.audit = FigureAudit(preset.audit, nominal_config(self.nominal))

    def work(self) -> list[Work]:
        checkpoints = planner_steps(self.nominal) // self.nominal.general.ckpt_frequency_steps
        regrets, work = self.preset.seeds + len(self.regret_seeds) * checkpoints, []
        for each in self.candidates:
            work += [Work("train", each.method, each.config)] * self.preset.seeds
            work += [Work("exact regret", each.method, each.config, EXACT_REGRET)] * regrets
        return work + (self.audit.work(FROZEN_PLANNER) if self.audit.epsilons else [])

    def make(self, workspace: Workspace) -> Findings:
        jobs = self._train(workspace)
        batches, label = workspace.batches, workspace.figure
        regrets = exact_regrets(list(jobs.values()), batches, label)
        rows, curves = [], []
        for ((run, job),) in batches.showing([[each] for each in jobs.items()], label, "curves"):
            points = list(_points(job, job.path in regrets and run.seed in self.regret_seeds))
            last = {"mean_lambda": points[-1].get("mean_lambda")} | regrets.get(job.path, {})
            rows.append(_labels(run) | workspace.finished[run].metrics | last)
            curves += [_labels(run) | point for point in points]
        rows = write_results(workspace.folder / RESULTS_FILE, rows)
        curves = write_results(workspace.folder / CURVES_FILE, curves)
        plots.plot_curves(curves, self.preset.title, workspace)
        headline = [tables.column_means("After training", rows, FINAL_COLUMNS)]

        teams = [job.path for job in jobs.values()]
        planner = Audited(StoredPlanner(teams[0]), teams)
        planners = {(FROZEN_PLANNER, self.preset.planner_seed): planner}
        audit, notes = self.audit.run(planners if self.audit.epsilons else {}, workspace)
        if audit:
            plots.plot_outcomes(rows, audit, self.preset.title, workspace)
            headline.append(tables.audit_table(audit))
        return Findings(headline, [tables.cost_table(self.candidates)], self._procedure() + notes)

    def _train(self, workspace: Workspace) -> dict[Run, Job]:
        """Freeze a planner at random weights, and train every candidate against it."""
        model = Blueprint.of(self.nominal, "planner").build()
        flat = torch.from_numpy(model.initial_weights(self.preset.planner_seed))[None]
        tensors = {name: tensor.numpy() for name, tensor in model.named(flat).items()}
        weights = Weights(tensors, {"teams": 1, "every_step": False})
        planner = frozen_copy(workspace.folder, weights, self.nominal)
        planner.write()
        candidates = [
            replace(each, config=starting_from(each.config, planner=planner.path))
            for each in self.candidates
        ]
        runs = [Run(each, seed) for each in candidates for seed in self.preset.seed_range]
        workspace.train(runs, "train")
        return {run: finished.job for run, finished in workspace.finished.items()}

    def _procedure(self) -> list[str]:
        return [
            f"One planner, frozen at random weights from seed {self.preset.planner_seed}, faces "
            f"adversaries of every setting with seeds {span(self.preset.seed_range)}.",
            "The curves show returns in training episodes, and the probes' estimates at the start "
            f"of each outer iteration. Exact regret is for the first {len(self.regret_seeds)} "
            f"seeds, every {self.nominal.general.ckpt_frequency_steps:,} steps.",
            "The table shows fresh episodes and every seed's exact regret after training.",
            "Regret is the largest over agents, and λ is their mean.",
        ]


def _labels(run: Run) -> Row:
    family, setting = run.candidate.method, run.candidate.setting
    labels = {"method": f"{family} {setting}".strip(), "condition": NOMINAL, "seed": run.seed}
    return labels | {"family": family, "setting": setting}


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
