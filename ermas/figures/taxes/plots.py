"""The plots of the tax figure, from the rows of its CSV files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ermas.evaluation import plots
from ermas.evaluation.conditions import NOMINAL
from ermas.evaluation.intervals import estimate
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import WORST_CASE
from ermas.figures.audits import AUDIT_PLOT, ends
from ermas.figures.taxes.tables import NAMES, each_condition, rate_columns
from ermas.figures.taxes.testing import WELFARE
from ermas.figures.workspace import Workspace

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_figure(rows: Sequence[Row], title: str, workspace: Workspace) -> None:
    colours, lines = plots.colours_of(rows), each_condition(rows)
    if len(lines) > 1:
        lines[WORST_CASE] = list(lines)
    nominal, path = where(rows, condition=NOMINAL), workspace.folder / plots.PLOT_FILE
    with plots.drawing(path, workspace.titled(title, plots.KEY), 14, 9.5) as figure:
        panels = figure.subplot_mosaic([["welfare", "welfare"], ["rates", "trade-off"]])
        plots.draw_comparison(panels["welfare"], rows, lines, colours, WELFARE)
        panels["welfare"].set(title="With unseen taxpayers", ylabel=NAMES[WELFARE].capitalize())
        _draw_schedules(panels["rates"], nominal, rate_columns(rows), colours)
        _draw_trade_off(panels["trade-off"], nominal, colours)
        plots.add_legend(figure, colours)


def _draw_schedules(
    axes: "Axes", rows: Sequence[Row], columns: dict[str, str], colours: plots.Colours
) -> None:
    methods = distinct(rows, "method")
    for place, method in enumerate(methods):
        width = 0.6 / len(methods)
        xs = np.arange(len(columns)) + (place + 0.5) * width - 0.3
        rates = [ends(where(rows, method=method), column) for column in columns.values()]
        for x, by_seed in zip(xs, rates, strict=True):
            plots.draw_seeds(axes, x, width, by_seed, colours[method])
        means = [estimate(own.values()).mean if own else np.nan for own in rates]
        axes.plot(xs, means, color=f"C{colours[method]}", lw=1, alpha=0.6)
    axes.set_xticks(range(len(columns)), list(columns))
    axes.set(title="Tax schedules, in the nominal condition", ylim=(-0.03, 1.03))
    axes.set(xlabel="Bracket, by its lowest income", ylabel="Mean marginal rate")
    axes.grid(axis="y")


def _draw_trade_off(axes: "Axes", rows: Sequence[Row], colours: plots.Colours) -> None:
    for method in distinct(rows, "method"):
        own, colour = where(rows, method=method), f"C{colours[method]}"
        xs, ys = ([row[column] for row in own] for column in ("productivity", "equality"))
        axes.scatter(xs, ys, s=12, color=colour, alpha=0.45, lw=0)
        x, y = estimate(xs), estimate(ys)
        axes.errorbar(x.mean, y.mean, y.margin, x.margin, "o", color=colour, ms=5, elinewidth=1)
    axes.set(title="Equality against productivity, in the nominal condition")
    axes.set(xlabel="Productivity (all agents' coin)", ylabel="Equality")
    axes.grid()


def plot_audit(
    teams: Sequence[Row],
    epsilons: Sequence[float],
    colours: plots.Colours,
    title: str,
    workspace: Workspace,
) -> None:
    key = "Each dot is a team, with 95% intervals over episodes. Dotted lines mark each ε."
    colours = {name: colours[name] for name in distinct(teams, "method")}
    with plots.drawing(
        workspace.folder / AUDIT_PLOT, workspace.titled(title, key), 10, 5
    ) as figure:
        axes = figure.subplots()
        for method, index in colours.items():
            own, colour = where(teams, method=method), f"C{index}"
            x, left, right, y, low, high = (
                [row[column] for row in own]
                for column in (
                    *("max_regret", "regret_interval_low", "regret_interval_high"),
                    *("planner_return", "interval_low", "interval_high"),
                )
            )
            axes.hlines(y, left, right, color=colour, lw=0.8, alpha=0.5)
            axes.vlines(x, low, high, color=colour, lw=0.8, alpha=0.5)
            axes.scatter(x, y, s=16, color=colour)
        for epsilon in epsilons:
            axes.axvline(epsilon, color="grey", linestyle=":", lw=1)
        axes.set(xlabel="The team's largest regret, estimated", ylabel="Planner's return")
        plots.add_legend(figure, colours)
