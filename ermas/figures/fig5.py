"""Figure 5, with the adversaries' settings in fig5.yaml.

One planner, frozen at random weights, faces adversaries of every setting. The curves show returns
in training episodes, the regret that drives λ, and for the first seeds the exact regret at each
kept checkpoint. The table shows fresh episodes and every seed's exact regret after training.
Regret is the largest over agents, and λ is their mean.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from ermas.config import load_config
from ermas.config.tree import Tree
from ermas.display.intervals import estimate
from ermas.evaluation.measuring import EXACT_FILE, exact_regret, final_returns
from ermas.evaluation.results import Row
from ermas.evaluation.tables import column_means
from ermas.figures import settings
from ermas.figures.presenting import Tables, audit_table, plot
from ermas.figures.study import Study
from ermas.models.blueprint import Blueprint
from ermas.runs.cache import cached
from ermas.runs.checkpoints import CHECKPOINTS, Weights, read_record, step_folders
from ermas.runs.directory import RunDirectory
from ermas.runs.inputs import load_run_config
from ermas.runs.metrics import per_agent
from ermas.trials.conditions import NOMINAL
from ermas.trials.planning import frozen_copy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TITLE = "Figure 5: adversaries against one frozen planner in the N-matrix game"
CAVEATS = [
    "ermas and exact_regret have tables of logits, and the others the published networks. So the "
    "families differ in their learner as well as in their method."
]

MOST_POINTS = 50
CURVES = {
    "planner_return": "Planner's return",
    "max_regret": "Largest regret (exact)",
    "max_probe_regret": "Largest regret (as seen in training)",
    "mean_lambda": "Mean multiplier λ",
}


class Settings(settings.Settings, settings.Split):
    planner_seed: settings.Index = 0
    """The seed of the frozen planner's random weights."""


def run(study: Study[Settings]) -> None:
    given, rows, curves, runs = study.settings, [], [], []
    candidates = [each for own in given.candidates() for each in own]
    planner = frozen_planner(study, candidates[0].config)
    for candidate in candidates:
        family, setting = candidate.method, candidate.setting
        frozen = candidate.changed({"general.train_planner": False})
        trained = study.train(frozen, given.seed_range, planner=planner).runs
        checked = given.seed_range[: given.regret_seeds]
        episodes = 2000 * (given.seeds + 6 * len(checked))
        is_real = study.begin_other("exact regret", f"{family} {setting}", episodes, checked)
        for seed, run in trained.items() if is_real else ():
            labels = {"method": f"{family} {setting}".strip(), "condition": NOMINAL, "seed": seed}
            labels |= {"family": family, "setting": setting}
            config, path = load_run_config(Path(run)), Path(run)
            points = list(curve(path, with_regret=seed in checked))
            final = final_returns(path) | {"mean_lambda": points[-1].get("mean_lambda")}
            final |= cached(path / EXACT_FILE, partial(exact_regret, config, path))
            rows.append(labels | final)
            curves += [labels | point for point in points]
            runs.append(run)
    study.rows |= {"results": rows, "curves": curves}
    study.audit("frozen planner", given.planner_seed, next(iter(runs), None), runs, {})


def frozen_planner(study: Study[Settings], values: Tree) -> str:
    """The file of its weights."""
    given = study.settings
    if not study.begin_other("freeze", "planner", 0, given.planner_seed):
        return ""
    config = load_config(values).points[0].config
    model = Blueprint.of(config, "planner").build()
    flat = torch.from_numpy(model.initial_weights(given.planner_seed))[None]
    tensors = {name: tensor.numpy() for name, tensor in model.named(flat).items()}
    copy = frozen_copy(study.folder, Weights(tensors, {"teams": 1, "every_step": False}), config)
    copy.write()
    return str(copy.path)


def curve(run: Path, with_regret: bool) -> Iterator[Row]:
    """Evenly spaced iterations that end with the last, and those of the kept checkpoints."""
    config, rows = load_run_config(run), list(RunDirectory(run).rows())
    stride, folders = math.ceil(len(rows) / MOST_POINTS), step_folders(run / CHECKPOINTS)
    kept = {steps: path for steps, path in folders.items() if read_record(path)["keep"]}
    for index, row in enumerate(rows, 1 - len(rows)):
        steps = row["timesteps_total"]
        if index % stride and steps not in kept:
            continue
        point = {"planner_return": row.get("reward/planner"), "steps": steps}
        if regrets := per_agent(row, "regret").values():
            point["max_probe_regret"] = round(max(regrets), 4)
        if multipliers := per_agent(row, "lambda").values():
            point["mean_lambda"] = round(fmean(multipliers), 4)
        if with_regret and steps in kept:
            point |= cached(
                run / f"regret-{steps}.json", partial(exact_regret, config, kept[steps])
            )
        yield point


def present(study: Study[Settings]) -> Tables:
    plot_curves(study)
    rows, audit = study.rows["results"], study.rows["audit"]
    columns = {"planner_return": "planner's return", "max_regret": "regret (exact)"}
    headline = [column_means("After training", rows, columns | {"mean_lambda": "λ"})]
    if audit:
        plot_outcomes(study)
        headline.append(audit_table(audit))
    return Tables(headline, [])


def plot_curves(study: Study[Settings]) -> None:
    """A column for each family of adversaries, and a row for each quantity."""
    from matplotlib.ticker import EngFormatter

    frame = pd.DataFrame(study.rows["curves"])
    frame = frame.reindex(columns=["family", "setting", "seed", "steps", *CURVES])
    families = frame.fillna({"setting": "default"}).groupby("family", sort=False)
    key = "Thin lines are seeds. Thick lines are means, with 95% t-intervals."
    with plot(study, "results", key, 4 + 3.3 * len(families), 12) as figure:
        grid = figure.subplots(len(CURVES), len(families), sharex=True, sharey="row", squeeze=False)
        for column, (family, own) in zip(grid.T, families, strict=True):
            for axes, quantity in zip(column, CURVES, strict=True):
                draw_settings(axes, own, quantity)
            column[0].set_title(family)
            below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "fontsize": "small"}
            column[-1].legend(*column[0].get_legend_handles_labels(), **below)
            column[-1].set_xlabel("Environment steps")
            column[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
        for axes, label in zip(grid[:, 0], CURVES.values(), strict=True):
            axes.set_ylabel(label)
        grid[-1, 0].set_yscale("symlog", linthresh=0.1)
        grid[-1, 0].yaxis.set_major_formatter("{x:g}")
        grid[-1, 0].set_ylim(bottom=0)


def draw_settings(axes: "Axes", rows: pd.DataFrame, quantity: str) -> None:
    axes.grid()
    if (rows := rows.dropna(subset=quantity)).empty:
        axes.text(0.5, 0.5, "not measured", ha="center", color="grey", transform=axes.transAxes)
    for index, (setting, own) in enumerate(rows.groupby("setting", sort=False)):
        colour, values = f"C{index}", own.groupby("steps")[quantity].agg(list)
        for _, line in own.groupby("seed"):
            axes.plot(line["steps"], line[quantity], color=colour, alpha=0.25, linewidth=0.5)
        steps, (mean, margin) = values.index, np.array([estimate(v) for v in values], float).T
        axes.plot(steps, mean, ".-" if len(steps) < 10 else "-", color=colour, label=setting)
        axes.fill_between(steps, mean - margin, mean + margin, color=colour, alpha=0.12, lw=0)


def plot_outcomes(study: Study[Settings]) -> None:
    """Where each team ends, beside the worst that agents with so much regret can do."""
    families = pd.DataFrame(study.rows["results"]).groupby("family", sort=False)
    points = pd.DataFrame(study.rows["audit"])[["epsilon", "lower_bound", "worst_case"]]
    epsilons, bounds, witnesses = points.to_numpy(float).T
    with plot(study, "audit", "Each point is one team after training.", 10, 5.5) as figure:
        axes = figure.subplots()
        for (family, own), marker in zip(families, cycle("os^Dv")):
            regrets, returns = own["max_regret"], own["planner_return"]
            axes.scatter(regrets, returns, s=18, alpha=0.7, marker=marker, label=family)
        axes.vlines(epsilons, bounds, witnesses, color="black", label="audit: [bound, witness]")
        axes.scatter(epsilons, witnesses, s=14, color="black")
        axes.set(xlabel="Largest regret (exact), or the audit's ε", ylabel="Planner's return")
        axes.grid()
        figure.legend(loc="outside right center")
