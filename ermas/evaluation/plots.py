"""Every seed as a dot, beside its method's mean and 95% interval."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ermas.display.intervals import estimate
from ermas.display.plots import drawing
from ermas.evaluation.intervals import BySeed, Lines, worst_cases
from ermas.evaluation.results import Results
from ermas.evaluation.tables import condition_lines

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOT_FILE = "results.png"
KEY = "Dots are seeds. Bars are 95% t-intervals of the mean."
_MARKERS = "osD^vP"

Colours = Mapping[str, int]
"""Each method's place in the palette."""


def colours_of(results: Results) -> Colours:
    return {method: place for place, method in enumerate(pd.DataFrame(results)["method"].unique())}


def draw_seeds(
    axes: "Axes", x: float, width: float, values: BySeed | Collection[float], colour: int
) -> None:
    known = pd.Series(values, dtype=float).dropna().tolist()
    if not known:
        return
    spread = np.linspace(-0.3, 0.3, len(known) + 2)[1:-1] * width
    axes.scatter(x + spread, known, s=9, color=f"C{colour}", alpha=0.45, lw=0)
    mean, margin = estimate(known)
    axes.errorbar(x, mean, margin, **look(colour), markersize=4.5, elinewidth=1.3)


def draw_comparison(
    axes: "Axes",
    results: Results,
    lines: Lines,
    colours: Colours,
    column: str = "planner_return",
) -> None:
    """One group of methods for each of `lines`."""
    methods = worst_cases(results, lines, column).groupby("method", sort=False)
    width = 0.8 / methods.ngroups
    for place, (method, own) in enumerate(methods):
        offset = (place + 0.5) * width - 0.4
        for x, line in enumerate(lines):
            draw_seeds(axes, x + offset, width, own[line], colours[str(method)])
    for x in range(1, len(lines), 2):
        axes.axvspan(x - 0.5, x + 0.5, color="black", alpha=0.04, lw=0)
    is_crowded = len(lines) > 6
    labels = [
        fill(line.replace("=", " = "), 30 if is_crowded else 22, max_lines=3) for line in lines
    ]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(lines)), labels, **(slant if is_crowded else {}))
    axes.set_xlim(-0.5, len(lines) - 0.5)
    axes.set_ylabel("Planner's return")
    axes.grid(axis="y")


def add_legend(figure: "Figure", colours: Colours) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **look(colour), linestyle="") for colour in colours.values()]
    labels = [fill(method, 24, max_lines=3) for method in colours]
    columns = math.ceil(len(labels) / 14)
    figure.legend(handles, labels, loc="outside right center", ncols=columns)


def look(colour: int) -> dict[str, Any]:
    return {"color": f"C{colour}", "marker": _MARKERS[colour // 10 % len(_MARKERS)]}


def plot_results(results: Results, path: Path) -> None:
    lines, colours = list(condition_lines(results).items()), colours_of(results)
    panels = math.ceil(len(lines) / 7)
    size = math.ceil(len(lines) / panels)
    width = min(4.5 + size * max(1.3, 0.22 * len(colours)), 30)
    title = f"Frozen planners against fresh agents\n{KEY}"
    with drawing(path, title, width, min(1.2 + 3.2 * panels, 200)) as figure:
        column = figure.subplots(panels, sharey=True, squeeze=False)[:, 0]
        for panel, axes in enumerate(column):
            draw_comparison(axes, results, dict(lines[panel * size : (panel + 1) * size]), colours)
        add_legend(figure, colours)
