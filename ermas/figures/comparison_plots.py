"""The plots of a figure that compares methods, from the rows of its CSV files."""

import math
from collections.abc import Sequence

import numpy as np

from ermas.evaluation import plots
from ermas.evaluation.conditions import NOMINAL
from ermas.evaluation.results import Row, distinct, where
from ermas.figures.audits import AUDIT_PLOT
from ermas.figures.comparison_tables import panels_of, worst_case_lines
from ermas.figures.preset import ComparisonPreset
from ermas.figures.selection import group_conditions
from ermas.figures.workspace import Workspace

WORST_CASE_PLOT = "worst_case.png"


def plot_comparison(rows: Sequence[Row], preset: ComparisonPreset, workspace: Workspace) -> None:
    _plot_conditions(rows, preset, workspace)
    _plot_worst_cases(rows, preset, workspace)


def _plot_conditions(rows: Sequence[Row], preset: ComparisonPreset, workspace: Workspace) -> None:
    """Every condition of the first table, with a panel for each group."""
    name, own = next(iter(panels_of(rows).items()))
    groups = group_conditions(distinct(own, "condition"), preset.worst_cases) or {"": [NOMINAL]}
    title, colours = workspace.titled(preset.title, f"{name}. {plots.KEY}"), plots.colours_of(rows)
    path = workspace.folder / plots.PLOT_FILE
    with plots.drawing(path, title, 14, 1.5 + 3.6 * len(groups)) as figure:
        column = figure.subplots(len(groups), squeeze=False)[:, 0]
        for axes, (group, conditions) in zip(column, groups.items(), strict=True):
            plots.draw_comparison(axes, own, {each: [each] for each in conditions}, colours)
            axes.set_title(group.capitalize())
        plots.add_legend(figure, colours)


def _plot_worst_cases(rows: Sequence[Row], preset: ComparisonPreset, workspace: Workspace) -> None:
    panels, colours = panels_of(rows), plots.colours_of(rows)
    lines, columns = worst_case_lines(rows, preset.worst_cases), min(len(panels), 2)
    count = math.ceil(len(panels) / columns)
    title, path = workspace.titled(preset.title, plots.KEY), workspace.folder / WORST_CASE_PLOT
    with plots.drawing(path, title, 4 + 5 * columns, 1.5 + 3.3 * count) as figure:
        for place, (name, own) in enumerate(panels.items()):
            axes = figure.add_subplot(count, columns, place + 1)
            plots.draw_comparison(axes, own, lines, colours)
            axes.set_title(name)
        plots.add_legend(figure, colours)


def plot_audit(
    audit: Sequence[Row], rows: Sequence[Row], preset: ComparisonPreset, workspace: Workspace
) -> None:
    methods, epsilons = distinct(audit, "method"), distinct(audit, "epsilon")
    colours = {name: index for name, index in plots.colours_of(rows).items() if name in methods}
    key = "Each line is one planner: its worst case lies between the bound and the witness (dot)."
    title, width = workspace.titled(preset.title, key), 0.8 / len(methods)
    with plots.drawing(workspace.folder / AUDIT_PLOT, title, 10, 5) as figure:
        axes = figure.subplots()
        for place, method in enumerate(methods):
            for x, epsilon in enumerate(epsilons):
                own, colour = where(audit, method=method, epsilon=epsilon), f"C{colours[method]}"
                xs = x - 0.4 + width * (place + np.linspace(0, 1, len(own) + 2)[1:-1])
                ranges = np.array([[row["lower_bound"], row["worst_case"]] for row in own], float)
                axes.vlines(xs, *ranges.T, color=colour)
                axes.scatter(xs, ranges[:, 1], s=14, color=colour)
        axes.set_xticks(range(len(epsilons)), [f"ε = {epsilon:g}" for epsilon in epsilons])
        axes.set_ylabel("Planner's worst-case return")
        axes.grid(axis="y")
        plots.add_legend(figure, colours)
