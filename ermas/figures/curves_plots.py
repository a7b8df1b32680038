"""The plots of adversaries against one frozen planner, from the rows of the CSV files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ermas.evaluation import plots
from ermas.evaluation.intervals import estimate
from ermas.evaluation.results import Row, distinct, where
from ermas.figures.audits import AUDIT_PLOT
from ermas.figures.workspace import Workspace

if TYPE_CHECKING:
    from matplotlib.axes import Axes

QUANTITIES = {
    "planner_return": "Planner's return",
    "max_regret": "Largest regret (exact)",
    "max_probe_regret": "Largest regret (probes' estimate)",
    "mean_lambda": "Mean multiplier λ",
}
_FAMILY_MARKERS = "os^Dv"


def plot_curves(curves: Sequence[Row], title: str, workspace: Workspace) -> None:
    from matplotlib.ticker import EngFormatter

    families = distinct(curves, "family")
    key = "Thin lines are seeds. Thick lines are means, with 95% t-intervals."
    title, path = workspace.titled(title, key), workspace.folder / plots.PLOT_FILE
    with plots.drawing(path, title, 4 + 3.3 * len(families), 12) as figure:
        shape = len(QUANTITIES), len(families)
        grid = figure.subplots(*shape, sharex=True, sharey="row", squeeze=False)
        for column, family in zip(grid.T, families, strict=True):
            own = where(curves, family=family)
            for axes, quantity in zip(column, QUANTITIES, strict=True):
                _draw_settings(axes, own, quantity)
            column[0].set_title(family)
            column[-1].legend(*column[-1].get_legend_handles_labels(), fontsize="small")
            column[-1].set_xlabel("Environment steps")
            column[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
        for axes, name in zip(grid[:, 0], QUANTITIES.values(), strict=True):
            axes.set_ylabel(name)
        grid[-1, 0].set_yscale("symlog", linthresh=0.1)
        grid[-1, 0].yaxis.set_major_formatter("{x:g}")
        grid[-1, 0].set_ylim(bottom=0)


def _draw_settings(axes: "Axes", rows: Sequence[Row], quantity: str) -> None:
    axes.grid()
    if all(row.get(quantity) is None for row in rows):
        axes.text(0.5, 0.5, "not measured", ha="center", color="grey", transform=axes.transAxes)
    for colour, setting in enumerate(distinct(rows, "setting")):
        own = [row for row in where(rows, setting=setting) if row.get(quantity) is not None]
        if not own:
            continue
        for seed in distinct(own, "seed"):
            line = [(row["steps"], row[quantity]) for row in where(own, seed=seed)]
            axes.plot(*zip(*line, strict=True), color=f"C{colour}", alpha=0.25, linewidth=0.5)
        steps = sorted(distinct(own, "steps"))
        estimates = [estimate([row[quantity] for row in where(own, steps=s)]) for s in steps]
        mean, margin = np.array(estimates, float).T
        axes.plot(
            steps,
            mean,
            ".-" if len(steps) < 10 else "-",
            color=f"C{colour}",
            label=setting or own[0]["family"],
        )
        axes.fill_between(steps, mean - margin, mean + margin, color=f"C{colour}", alpha=0.12, lw=0)


def plot_outcomes(
    rows: Sequence[Row], audit: Sequence[Row], title: str, workspace: Workspace
) -> None:
    """Where each team ends, beside the worst that agents with so much regret can do."""
    if not audit:
        return
    title = workspace.titled(title, "Each point is one team after training.")
    with plots.drawing(workspace.folder / AUDIT_PLOT, title, 10, 5.5) as figure:
        axes = figure.subplots()
        for index, family in enumerate(distinct(rows, "family")):
            points = [
                (r.get("max_regret"), r["planner_return"]) for r in where(rows, family=family)
            ]
            marker = _FAMILY_MARKERS[index % len(_FAMILY_MARKERS)]
            regrets, returns = np.array(points, float).T
            axes.scatter(regrets, returns, s=18, alpha=0.7, marker=marker, label=family)
        epsilons, bounds, witnesses = np.array(
            [[row["epsilon"], row["lower_bound"], row["worst_case"]] for row in audit], float
        ).T
        axes.vlines(epsilons, bounds, witnesses, color="black", label="audit: [bound, witness]")
        axes.scatter(epsilons, witnesses, s=14, color="black")
        axes.set(xlabel="Largest regret (exact), or the audit's ε", ylabel="Planner's return")
        axes.grid()
        figure.legend(loc="outside right center")
