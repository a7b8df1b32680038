"""The worst case against ε."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ermas.auditing.findings import Point
from ermas.display.plots import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 10


def plot_curve(curve: Sequence[Point], objective: str, name: str, path: Path) -> None:
    """One colour for each planner, or for each of a planner's actions."""
    points = pd.DataFrame(curve)
    if "planner" in points:
        curves, name = list(points.groupby("planner", sort=False)), ""
    elif "action" in points:
        curves = [(f"Action {key}", own) for key, own in points.groupby("action", sort=False)]
    else:
        curves = [("", points)]
    title = f"Worst case of {objective}{name and ': '}{name}"[:200]
    if len(curves) > MOST_CURVES:
        title += f"\nThe first {MOST_CURVES} of {len(curves):,} curves"
    with drawing(path, title, 8, 5.2) as figure:
        axes = figure.subplots()
        for place, (label, own) in enumerate(curves[:MOST_CURVES]):
            _draw(axes, own, f"C{place}", fill(str(label)[-60:], 30), len(curves) == 1)
        if "upper_limit" in points:
            _draw_best_possible(axes, points)
        found = points.groupby("epsilon")["worst_case"].count()
        if empty := list(found.index[found == 0]):
            where = axes.get_xaxis_transform()
            heights = [0.03] * len(empty)
            axes.plot(empty, heights, "x", color="grey", label="No play found", transform=where)
        if points[["worst_case", "lower_bound"]].isna().all(axis=None):
            axes.set_yticks([])
        _label_axes(axes, curve)
        figure.legend(loc="outside lower center", ncols=3 if len(curves) > 1 else 2)


def _draw_best_possible(axes: "Axes", points: pd.DataFrame) -> None:
    """A loose upper limit runs off the top, so that it does not flatten the curves."""
    ends = points.groupby("epsilon")[["best_attained", "upper_limit"]].max().dropna()
    attained, limit = ends["best_attained"], ends["upper_limit"]
    axes.plot(ends.index, attained, "k_-", linewidth=1.0, label="Best worst case proven possible")
    bottom, top = axes.get_ylim()
    is_far = limit.max() > 2 * top - bottom
    label = "Upper limit for every planner" + " (off the top)" * int(is_far)
    axes.plot(ends.index, limit, "k^:", linewidth=1.0, label=label)
    axes.fill_between(ends.index, attained, limit, color="black", alpha=0.06, linewidth=0)
    if is_far:
        axes.set_ylim(bottom, top + 0.15 * (top - bottom))


def _label_axes(axes: "Axes", curve: Sequence[Point]) -> None:
    axes.set_xlabel(f"ε, the regret that each agent tolerates per {curve[0]['unit']}")
    axes.set_ylabel("Worst case")
    axes.grid()
    if scaled := next((point for point in curve if point["share"]), None):
        percent = 100 * scaled["share"] / scaled["epsilon"]
        top = axes.secondary_xaxis(
            "top", (lambda x: np.multiply(x, percent), lambda x: np.divide(x, percent))
        )
        top.set_xlabel("ε as a share (%)")


def _draw(axes: "Axes", points: pd.DataFrame, colour: str, name: str, alone: bool) -> None:
    """The legend explains the styles of lines once, in grey if there are several colours."""
    columns = ["epsilon", "worst_case", "lower_bound", "without_threats", "uniform"]
    x, worst, bound, calm, uniform = points.reindex(columns=columns).to_numpy(float).T
    kinds = set(points["kind"])
    if kinds == {"estimate"}:
        ends = points.get("interval", pd.Series(index=points.index))
        upper = np.array([end[1] if isinstance(end, list) else np.nan for end in ends])
        axes.errorbar(x, worst, upper - worst, fmt="none", color=colour, capsize=3)
        lines = [(worst, "o-", "Worst play found (estimate, 95% interval)")]
    elif "without_threats" in points:
        lines = [(calm, "o-", "Witness without threats"), (worst, "s:", "Witness with threats")]
    else:
        lines = [(worst, "o-", "Worst case (exact)" if kinds == {"exact"} else "Witness")]
    if "bound" in kinds:
        lines.append((bound, "v--", "Proven floor"))
    for order, (values, style, meaning) in enumerate(lines):
        label = meaning if alone and not name else "_" if order else name
        look = {"markerfacecolor": "white", "linewidth": 1.0} if order else {"linewidth": 2.0}
        axes.plot(x, values, style, color=colour, label=label, **look)
        if name and colour == "C0":
            axes.plot([], [], style, color="grey", label=meaning, **look)
    if not np.isnan(uniform).all():
        axes.plot(x, uniform, "D-", color="grey", label="Uniform planner, without threats")
