"""The worst case against ε."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from ermas.auditing.findings import Point, shows_threats
from ermas.evaluation.plots import drawing
from ermas.evaluation.results import distinct, where
from ermas.exact.tables import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ACTIONS = 10


def plot_curve(curve: Sequence[Point], objective: str, name: str, path: Path) -> None:
    actions = distinct(curve, "action")
    title = f"Worst case of {objective}: {name}"[:200]
    if len(actions) > MOST_ACTIONS:
        title += f"\nThe first {MOST_ACTIONS} of {len(actions):,} actions"
    with drawing(path, title, 8, 4.8) as figure:
        axes = figure.subplots()
        for colour, action in enumerate(actions[:MOST_ACTIONS]):
            _draw(axes, where(curve, action=action), f"C{colour}", action)
        empty = [e for e in distinct(curve, "epsilon") if _is_empty(where(curve, epsilon=e))]
        if empty:
            axes.plot(
                empty,
                [0.03] * len(empty),
                "x",
                color="grey",
                label="No play found",
                transform=axes.get_xaxis_transform(),
            )
        if all(p["worst_case"] is None and p["lower_bound"] is None for p in curve):
            axes.set_yticks([])
        axes.set_xlabel("ε, the regret that each agent tolerates")
        axes.set_ylabel("Worst case")
        axes.grid()
        figure.legend(loc="outside lower center", ncols=3)


def _is_empty(points: Sequence[Point]) -> bool:
    return all(point["worst_case"] is None for point in points)


def _column(points: Sequence[Point], key: str) -> Floats:
    return np.array([point.get(key) for point in points], float)


def _draw(axes: "Axes", points: Sequence[Point], colour: str, action: str | None) -> None:
    x, worst, bound = (_column(points, key) for key in ("epsilon", "worst_case", "lower_bound"))
    if points[0]["kind"] == "estimate":
        if not _is_empty(points):
            upper = np.array([point.get("interval", [None])[-1] for point in points], float)
            label = "Worst team that passed (estimate, 95% interval)"
            axes.errorbar(x, worst, upper - worst, fmt="o-", color=colour, capsize=3, label=label)
        return
    exact = all(point["kind"] == "exact" for point in points)
    label = "Worst case (exact)" if exact else "Witness (exact return)"
    if action is not None:
        label = fill(f"Action {action}{'' if exact else ', witness'}", 28, max_lines=2)
    axes.plot(x, worst, "o-", color=colour, label=label)
    if not exact:
        label = "Lower bound (proven)" if colour == "C0" else "_"
        axes.plot(x, bound, "v--", color=colour, markerfacecolor="white", label=label)
        axes.fill_between(x, bound, worst, color=colour, alpha=0.15, linewidth=0)
    if shows_threats(points):
        calm = _column(points, "without_threats")
        axes.plot(x, calm, "s:", color="C1", markersize=4, label="Witness without threats")
