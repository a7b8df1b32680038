"""The plot that a run ends with: the worst case, returns, regret, multipliers and speed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

from ermas.runs.files import save_figure
from ermas.runs.metrics import SWEEP_AXIS, Row, axis_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVES_FILE = "curves.png"
MOST_POINTS = 1000
MOST_LEGEND_ENTRIES = 8

LOWER_BOUND = "Regret: at least this much"
"""`regret` is the gain of the best deviation found, so it cannot show that agents are within ε."""
EXACT_REGRET = "Regret: exact"

WORST_CASE = "Worst case of the planner's return"

STYLES = {
    "worst_case": ("this planner", "black"),
    "estimated_worst_case": ("this planner, by its teams", "black"),
    "teams/selfish_planner_reward": ("with selfish teams", "C2"),
    "teams/worst_planner_reward": ("with the worst team", "C3"),
}

STANDING_STYLES = {
    "best_possible": ("best possible", "C2"),
    "best_constant": ("best constant", "C0"),
    "uniform": ("uniform planner", "C3"),
}

# Each panel's title, and the start of the keys that it draws.
PANELS = {
    WORST_CASE: ("worst_case", "estimated_worst_case"),
    "Planner's return": ("reward/planner", "teams/"),
    "Planner's return against the hostile opponent": ("hostile/planner",),
    "Agents' returns": ("reward/agent_",),
    LOWER_BOUND: ("regret/agent_",),
    EXACT_REGRET: ("exact_regret/agent_",),
    "Multiplier λ": ("lambda/agent_",),
    "Multiplier μ": ("mu/agent_",),
    "Steps per second": ("perf/steps_per_s",),
}

Level = tuple[float, str, str]
"""A value, its label and its colour."""


class Series:
    """A curve in bounded memory: each point is the mean of up to `width` consecutive values."""

    def __init__(self) -> None:
        self._width = 1
        self._sums: list[list[float]] = []

    def add(self, step: float, value: float) -> None:
        if not self._sums or self._sums[-1][2] == self._width:
            if len(self._sums) == MOST_POINTS:
                pairs = zip(self._sums[::2], self._sums[1::2], strict=True)
                self._sums = [[a + b for a, b in zip(*pair, strict=True)] for pair in pairs]
                self._width *= 2
            self._sums.append([0.0, 0.0, 0.0])
        last = self._sums[-1]
        last[:] = last[0] + step, last[1] + value, last[2] + 1

    def points(self) -> tuple[list[float], list[float]]:
        return (
            [steps / count for steps, _, count in self._sums],
            [values / count for _, values, count in self._sums],
        )


def is_copy_of_exact_regret(row: Row, key: str) -> bool:
    """Where the exact regret is all that a run measures, it is logged under both names."""
    return key.startswith("regret/") and row.get(f"exact_{key}") == row[key]


def collect_series(rows: Iterable[Row]) -> dict[str, Series]:
    """Each key is thinned alone, so an agent that is probed in few rows keeps its curve."""
    starts = tuple(start for starts in PANELS.values() for start in starts)
    series: dict[str, Series] = defaultdict(Series)
    for row in rows:
        for key, value in row.items():
            if is_copy_of_exact_regret(row, key):
                continue
            if key.startswith(starts) and value is not None and math.isfinite(value):
                series[key].add(row[axis_of(row)], value)
    return dict(series)


def plot_curves(rows: Iterable[Row], path: Path, summary: Mapping[str, Any], title: str) -> None:
    """Write a PNG and a PDF with a panel for each quantity that `rows` have.

    ε and the other planners' worst cases come from the run's `summary`, if it has them.
    """
    from matplotlib.figure import Figure

    first = list(islice(rest := iter(rows), 1))
    series = collect_series(chain(first, rest))
    panels = {
        name: curves
        for name, starts in PANELS.items()
        if (curves := {key: curve for key, curve in series.items() if key.startswith(starts)})
    } or {"No iterations yet": {}}
    # The margins are fixed, since an automatic layout would take as long as the drawing.
    heading = fill(title, 80, max_lines=3)
    top = 0.75 + 0.2 * heading.count("\n")
    figure = Figure(figsize=(9, height := top + 0.3 + 1.9 * len(panels)))
    figure.subplots_adjust(0.08, 0.55 / height, 0.76, 1 - top / height, hspace=0.28)
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (name, curves) in zip(column, panels.items(), strict=True):
        _draw_panel(axes, name, curves, levels_of(name, summary))
    column[-1].set_xlabel("Sweeps" if first and SWEEP_AXIS in first[0] else "Environment steps")
    figure.suptitle(heading, y=1 - 0.12 / height, parse_math=False, usetex=False)
    save_figure(figure, Path(path))


def levels_of(panel: str, summary: Mapping[str, Any]) -> list[Level]:
    """The horizontal lines that a panel's curves are to be compared with."""
    if panel in (LOWER_BOUND, EXACT_REGRET) and (epsilon := summary.get("epsilon")) is not None:
        return [(epsilon, f"ε = {epsilon:g}", "black")]
    others = dict(summary.get("standing", {})) if panel == WORST_CASE else {}
    if others and others["best_constant"]["value"] < others["uniform"]["value"]:
        del others["best_constant"]  # It can be so far below that it would flatten the curve.
    return [
        (others[key]["value"], *style) for key, style in STANDING_STYLES.items() if key in others
    ]


def _draw_panel(axes: "Axes", name: str, curves: dict[str, Series], levels: list[Level]) -> None:
    from matplotlib.ticker import EngFormatter

    if name == WORST_CASE and "estimated_worst_case" not in curves:
        name, curves = f"{name}: an estimate", {"estimated_worst_case": curves["worst_case"]}
    elif name == WORST_CASE and "worst_case" in curves:  # Early estimates are far off the scale.
        curves = {"worst_case": curves["worst_case"]}
    for key in sorted(curves, key=lambda key: (len(key), key)):
        agent = key.partition("/agent_")[2]
        steps, values = curves[key].points()
        labelled = agent and len(curves) <= MOST_LEGEND_ENTRIES
        label = f"agent {agent}" if labelled else None
        if key == "reward/planner" and len(curves) > 1:
            label = "mean over teams"
        label, color = STYLES.get(key, (label, f"C{agent}" if agent.isdecimal() else "black"))
        axes.plot(
            steps,
            values,
            color=color,
            linewidth=1.2,
            marker="." if len(steps) < 30 else "",
            label=label,
        )
    for value, label, color in levels:
        axes.axhline(value, color=color, linestyle="--", linewidth=1, label=label)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    if name == "Steps per second":
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_title(name, loc="left", fontsize="medium", y=1)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
