"""Every seed as a dot, beside its method's mean and 95% interval."""

import math
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from ermas.display.intervals import estimate
from ermas.display.plots import drawing
from ermas.evaluation.results import distinct
from ermas.evaluation.tables import RETURN, Lines, Rows, each_and_worst, lowest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOT_FILE = "results.png"
KEY = "Dots are seeds. Bars are 95% t-intervals of the mean."
_MARKERS = "osD^vP"


def look(method: str, methods: Sequence[str]) -> dict[str, Any]:
    """A method's colour and marker, which its place among `methods` decides."""
    place = methods.index(method)
    return {"color": f"C{place}", "marker": _MARKERS[place // 10 % len(_MARKERS)]}


def draw_comparison(
    axes: "Axes", rows: Rows, lines: Lines, methods: Sequence[str], column: str = RETURN
) -> None:
    """One group of the methods in `rows` for each of `lines`."""
    groups = lowest(rows, lines, column).groupby("method", sort=False)
    width = 0.8 / groups.ngroups
    for place, (method, own) in enumerate(groups):
        style = look(str(method), methods)
        for group, line in enumerate(lines):
            if seeds := own[line].dropna().tolist():
                x = group + (place + 0.5) * width - 0.4
                spread = np.linspace(-0.3, 0.3, len(seeds) + 2)[1:-1] * width
                axes.scatter(x + spread, seeds, s=9, color=style["color"], alpha=0.45, lw=0)
                axes.errorbar(x, *estimate(seeds), **style, markersize=4.5, elinewidth=1.3)
    for group in range(1, len(lines), 2):
        axes.axvspan(group - 0.5, group + 0.5, color="black", alpha=0.04, lw=0)
    is_crowded = len(lines) > 7
    labels = [fill(line.replace("=", " = "), 30, max_lines=3) for line in lines]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(lines)), labels, **(slant if is_crowded else {}))
    axes.set(xlim=(-0.5, len(lines) - 0.5), ylabel="Planner's return")
    axes.grid(axis="y")


def add_legend(figure: "Figure", methods: Sequence[str], shown: Sequence[str] = ()) -> None:
    """Of the methods that are `shown`, by default all."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **look(each, methods), linestyle="") for each in shown or methods]
    labels = [fill(method, 24, max_lines=3) for method in shown or methods]
    figure.legend(handles, labels, loc="outside right center", ncols=math.ceil(len(labels) / 14))


def plot_results(rows: Rows, path: Path) -> None:
    lines, methods = list(each_and_worst(rows).items()), distinct(rows, "method")
    panels = math.ceil(len(lines) / 7)
    size = math.ceil(len(lines) / panels)
    width = min(4.5 + size * max(1.3, 0.22 * len(methods)), 30)
    title = f"Frozen planners against fresh agents\n{KEY}"
    with drawing(path, title, width, min(1.2 + 3.2 * panels, 200)) as figure:
        column = figure.subplots(panels, sharey=True, squeeze=False)[:, 0]
        for panel, axes in enumerate(column):
            draw_comparison(axes, rows, dict(lines[panel * size : (panel + 1) * size]), methods)
        add_legend(figure, methods)
