"""The plots of the figures, from the rows of their CSV files."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ermas.display.intervals import estimate
from ermas.display.plots import drawing
from ermas.evaluation.plots import (
    KEY,
    PLOT_FILE,
    add_legend,
    colours_of,
    draw_comparison,
)
from ermas.evaluation.results import Row
from ermas.evaluation.tables import Lines
from ermas.figures import tables
from ermas.figures.workspace import Workspace
from ermas.trials.conditions import NOMINAL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WORST_CASE_PLOT, AUDIT_PLOT = "worst_case.png", "audit.png"
CURVE_LABELS = {
    "planner_return": "Planner's return",
    "max_regret": "Largest regret (exact)",
    "max_probe_regret": "Largest regret (probes' estimate)",
    "mean_lambda": "Mean multiplier λ",
}


def plot_comparison(rows: Sequence[Row], groups: Lines, title: str, workspace: Workspace) -> None:
    """One plot of every condition on the first table, and one of the worst cases on all tables."""
    panels, colours, lines = tables.panels(rows), colours_of(rows), tables.worst_case_lines(groups)
    name, first = next(iter(panels.items()))
    groups = groups or {"": [NOMINAL]}
    heading = workspace.titled(title, f"{name}. {KEY}")
    with drawing(workspace.folder / PLOT_FILE, heading, 14, 1.5 + 3.6 * len(groups)) as figure:
        for place, (group, conditions) in enumerate(groups.items(), start=1):
            axes = figure.add_subplot(len(groups), 1, place, title=group.capitalize())
            draw_comparison(axes, first, {each: [each] for each in conditions}, colours)
        add_legend(figure, colours)

    across, down = min(len(panels), 2), math.ceil(len(panels) / 2)
    heading, size = workspace.titled(title, KEY), (4 + 5 * across, 1.5 + 3.3 * down)
    with drawing(workspace.folder / WORST_CASE_PLOT, heading, *size) as figure:
        for place, (name, own) in enumerate(panels.items(), start=1):
            draw_comparison(
                figure.add_subplot(down, across, place, title=name), own, lines, colours
            )
        add_legend(figure, colours)


def plot_audit(audit: Sequence[Row], rows: Sequence[Row], title: str, workspace: Workspace) -> None:
    """`rows` are the test's, which give each method its colour."""
    frame = pd.DataFrame(audit)
    colours = {name: colours_of(rows)[name] for name in frame["method"].unique()}
    if "interval_low" in frame:
        key = "Each dot is a planner's return with the worst team found, and its 95% interval."
        ends = ["interval_low", "interval_high"]
    else:
        key = "Each line is a planner: its worst case lies between the bound and the witness (dot)."
        ends = ["lower_bound", "worst_case"]
    width, epsilons = 0.8 / len(colours), sorted(frame["epsilon"].unique())
    with drawing(workspace.folder / AUDIT_PLOT, workspace.titled(title, key), 10, 5) as figure:
        axes = figure.subplots()
        for (method, epsilon), own in frame.groupby(["method", "epsilon"]):
            left = epsilons.index(epsilon) - 0.4 + width * list(colours).index(method)
            xs, colour = left + np.linspace(0, width, len(own) + 2)[1:-1], f"C{colours[method]}"
            axes.vlines(xs, *own[ends].to_numpy(float).T, color=colour)
            axes.scatter(xs, own["worst_case"].to_numpy(float), s=14, color=colour)
        axes.set_xticks(range(len(epsilons)), [f"ε = {epsilon:g}" for epsilon in epsilons])
        axes.set(xlim=(-0.5, len(epsilons) - 0.5), ylabel="Planner's worst-case return")
        axes.grid(axis="y")
        add_legend(figure, colours)


def plot_curves(curves: Sequence[Row], title: str, workspace: Workspace) -> None:
    """A column for each family of adversaries, and a row for each quantity."""
    from matplotlib.ticker import EngFormatter

    frame = pd.DataFrame(curves).reindex(
        columns=["family", "setting", "seed", "steps", *CURVE_LABELS]
    )
    frame["setting"] = frame["setting"].where(frame["setting"].notna(), frame["family"])
    families = frame.groupby("family", sort=False)
    key = "Thin lines are seeds. Thick lines are means, with 95% t-intervals."
    heading, width = workspace.titled(title, key), 4 + 3.3 * len(families)
    with drawing(workspace.folder / PLOT_FILE, heading, width, 12) as figure:
        shape = len(CURVE_LABELS), len(families)
        grid = figure.subplots(*shape, sharex=True, sharey="row", squeeze=False)
        for column, (family, own) in zip(grid.T, families, strict=True):
            for axes, quantity in zip(column, CURVE_LABELS, strict=True):
                _draw_settings(axes, own, quantity)
            column[0].set_title(family)
            column[-1].legend(*column[-1].get_legend_handles_labels(), fontsize="small")
            column[-1].set_xlabel("Environment steps")
            column[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
        for axes, label in zip(grid[:, 0], CURVE_LABELS.values(), strict=True):
            axes.set_ylabel(label)
        grid[-1, 0].set_yscale("symlog", linthresh=0.1)
        grid[-1, 0].yaxis.set_major_formatter("{x:g}")
        grid[-1, 0].set_ylim(bottom=0)


def _draw_settings(axes: "Axes", rows: pd.DataFrame, quantity: str) -> None:
    axes.grid()
    if rows[quantity].isna().all():
        axes.text(0.5, 0.5, "not measured", ha="center", color="grey", transform=axes.transAxes)
    for index, (setting, own) in enumerate(rows.groupby("setting", sort=False)):
        own, colour = own.dropna(subset=quantity), f"C{index}"
        if own.empty:
            continue
        for _, line in own.groupby("seed"):
            axes.plot(line["steps"], line[quantity], color=colour, alpha=0.25, linewidth=0.5)
        values = own.groupby("steps")[quantity].agg(list)
        mean, margin = np.array([estimate(each) for each in values], float).T
        axes.plot(
            values.index, mean, ".-" if len(values) < 10 else "-", color=colour, label=setting
        )
        axes.fill_between(
            values.index, mean - margin, mean + margin, color=colour, alpha=0.12, lw=0
        )


def plot_outcomes(
    rows: Sequence[Row], audit: Sequence[Row], title: str, workspace: Workspace
) -> None:
    """Where each team ends, beside the worst that agents with so much regret can do."""
    teams = pd.DataFrame(rows).reindex(columns=["family", "max_regret", "planner_return"])
    points = pd.DataFrame(audit)[["epsilon", "lower_bound", "worst_case"]]
    epsilons, bounds, witnesses = points.to_numpy(float).T
    heading = workspace.titled(title, "Each point is one team after training.")
    with drawing(workspace.folder / AUDIT_PLOT, heading, 10, 5.5) as figure:
        axes = figure.subplots()
        for (family, own), marker in zip(teams.groupby("family", sort=False), cycle("os^Dv")):
            regrets, returns = own["max_regret"], own["planner_return"]
            axes.scatter(regrets, returns, s=18, alpha=0.7, marker=marker, label=family)
        axes.vlines(epsilons, bounds, witnesses, color="black", label="audit: [bound, witness]")
        axes.scatter(epsilons, witnesses, s=14, color="black")
        axes.set(xlabel="Largest regret (exact), or the audit's ε", ylabel="Planner's return")
        axes.grid()
        figure.legend(loc="outside right center")
