"""The plot of the tax figure, from the rows of `results.csv`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ermas.display.intervals import estimate
from ermas.display.plots import drawing
from ermas.evaluation.plots import (
    KEY,
    PLOT_FILE,
    Colours,
    add_legend,
    colours_of,
    draw_comparison,
    draw_seeds,
)
from ermas.evaluation.results import Row
from ermas.figures import tables
from ermas.figures.economy.tables import SHARE, WELFARE, rate_columns, with_shares
from ermas.figures.workspace import Workspace
from ermas.trials.conditions import NOMINAL

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_taxes(rows: Sequence[Row], title: str, workspace: Workspace) -> None:
    colours, lines = colours_of(rows), tables.each_condition(rows)
    shares, lowest = with_shares(rows), {"lowest": list(lines)}
    nominal = pd.DataFrame(rows).query(f"condition == {NOMINAL!r}")
    with drawing(workspace.folder / PLOT_FILE, workspace.titled(title, KEY), 14, 12.5) as figure:
        panels = figure.subplot_mosaic([["welfare"] * 2, ["share"] * 2, ["rates", "trade-off"]])
        draw_comparison(panels["welfare"], rows, lines, colours, WELFARE)
        panels["welfare"].set(title="With unseen taxpayers", ylabel="Equality × productivity")
        draw_comparison(panels["share"], shares, {**lines, **lowest}, colours, SHARE)
        panels["share"].set(title="As a share of the best policy's welfare", ylabel="Per cent")
        _draw_tax_rates(panels["rates"], nominal, rate_columns(rows), colours)
        _draw_trade_off(panels["trade-off"], nominal, colours)
        add_legend(figure, colours)


def _draw_tax_rates(
    axes: "Axes", rows: pd.DataFrame, columns: dict[str, str], colours: Colours
) -> None:
    methods = rows.groupby("method", sort=False)
    for place, (method, own) in enumerate(methods):
        width, colour = 0.6 / len(methods), colours[str(method)]
        xs = np.arange(len(columns)) + (place + 0.5) * width - 0.3
        for x, column in zip(xs, columns.values(), strict=True):
            draw_seeds(axes, x, width, tables.by_seed(own, column), colour)
        axes.plot(xs, own[list(columns.values())].mean(), color=f"C{colour}", lw=1, alpha=0.6)
    axes.set_xticks(range(len(columns)), list(columns))
    axes.set(title="Tax schedules, in the nominal condition", ylim=(-0.03, 1.03))
    axes.set(xlabel="Bracket, by its lowest income", ylabel="Mean marginal rate")
    axes.grid(axis="y")


def _draw_trade_off(axes: "Axes", rows: pd.DataFrame, colours: Colours) -> None:
    for method, own in rows.groupby("method", sort=False):
        colour = f"C{colours[str(method)]}"
        axes.scatter(own["productivity"], own["equality"], s=12, color=colour, alpha=0.45, lw=0)
        x, y = estimate(list(own["productivity"])), estimate(list(own["equality"]))
        axes.errorbar(x.mean, y.mean, y.margin, x.margin, "o", color=colour, ms=5, elinewidth=1)
    axes.set(title="Equality against productivity, in the nominal condition")
    axes.set(xlabel="Productivity (all agents' coin)", ylabel="Equality")
    axes.grid()
