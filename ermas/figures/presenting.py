"""The plots and tables that several figures have."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ermas.display.plots import drawing
from ermas.display.tables import Table
from ermas.evaluation import tables
from ermas.evaluation.plots import KEY, add_legend, draw_comparison, look
from ermas.evaluation.results import Row, distinct, where
from ermas.figures.study import Study
from ermas.trials.conditions import NOMINAL

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Tables(NamedTuple):
    headline: list[Table]
    """Printed, and first in `method.md`."""
    details: list[Table]


def plot(
    study: Study[Any], name: str, key: str, width: float, height: float
) -> AbstractContextManager["Figure"]:
    """A figure that is saved as `name`.png and .pdf. `key` says how to read it."""
    return drawing(study.folder / f"{name}.png", f"{study.heading}\n{key}", width, height)


def present_comparison(study: Study[Any]) -> Tables:
    """Every condition on the first payoff table, the worst cases on all, and the audit."""
    rows, panels = study.rows["results"], dict[str, list[Row]]()
    for row in rows:
        agents = "Agents" if row["table"] is None else f"Table {row['table']}, agents"
        policies = "one shared policy" if row["test_agents"] == "shared" else "separate policies"
        panels.setdefault(f"{agents} with {policies}", []).append(row)
    methods, groups = distinct(rows, "method"), study.worst_cases(rows)
    worst = {NOMINAL: [NOMINAL]} | {f"worst: {group}": own for group, own in groups.items()}

    (title, first), groups = next(iter(panels.items())), groups or {"": [NOMINAL]}
    with plot(study, "results", f"{title}. {KEY}", 14, 1.5 + 3.6 * len(groups)) as figure:
        for place, (group, conditions) in enumerate(groups.items(), start=1):
            axes = figure.add_subplot(len(groups), 1, place, title=group.capitalize())
            draw_comparison(axes, first, {each: [each] for each in conditions}, methods)
        add_legend(figure, methods)
    across, down = min(len(panels), 2), math.ceil(len(panels) / 2)
    with plot(study, "worst_case", KEY, 4 + 5 * across, 1.5 + 3.3 * down) as figure:
        for place, (title, own) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(down, across, place, title=title)
            draw_comparison(axes, own, worst, methods)
        add_legend(figure, methods)

    headline, details = [], []
    for title, own in panels.items():
        for table in [tables.mean_table(own, worst), *tables.gain_tables(own, worst)]:
            headline.append(replace(table.transposed("method"), title=f"{title}. {table.title}"))
        for table in [
            tables.mean_table(own, tables.each_condition(own)),
            *tables.regret_tables(own),
        ]:
            details.append(replace(table, title=f"{title}. {table.title}"))
    return Tables(headline + present_audit(study), details)


def present_audit(study: Study[Any]) -> list[Table]:
    """A line for each audited planner and ε. Without an audit there is no plot and no table."""
    if not (rows := study.rows["audit"]):
        return []
    key = "Each line is a planner: its worst case lies between the bound and the witness (dot)."
    ends = ["lower_bound", "worst_case"]
    if "interval_low" in rows[0]:
        key = "Each dot is a planner's return with the worst team found, and its 95% interval."
        ends = ["interval_low", "interval_high"]
    methods, audited = distinct(study.rows["results"], "method"), distinct(rows, "method")
    width, epsilons = 0.8 / len(audited), sorted(distinct(rows, "epsilon"))
    with plot(study, "audit", key, 10, 5) as figure:
        axes = figure.subplots()
        for method, epsilon in {(row["method"], row["epsilon"]): None for row in rows}:
            own, style = where(rows, method=method, epsilon=epsilon), look(method, methods)
            left = epsilons.index(epsilon) - 0.4 + width * audited.index(method)
            xs = left + np.linspace(0, width, len(own) + 2)[1:-1]
            values = [[row[column] for row in own] for column in ["worst_case", *ends]]
            worst, low, high = np.array(values, float)
            axes.vlines(xs, low, high, color=style["color"])
            axes.scatter(xs, worst, s=14, **style)
        axes.set_xticks(range(len(epsilons)), [f"ε = {epsilon:g}" for epsilon in epsilons])
        axes.set(xlim=(-0.5, len(epsilons) - 0.5), ylabel="Planner's worst-case return")
        axes.grid(axis="y")
        add_legend(figure, methods, audited)
    return [audit_table(rows)]


def audit_table(rows: tables.Rows) -> Table:
    """A planner is proven better than another when its bound lies above the other's witness."""
    baseline, compared = tables.baseline_of(rows), []
    for row in sorted(rows, key=lambda row: row["epsilon"]):
        row = row | {"ε": f"{row['epsilon']:g}", "found": row["worst_case"] is not None}
        for other in where(rows, method=baseline, seed=row["seed"], epsilon=row["epsilon"]):
            if row["method"] == baseline or None in (row["worst_case"], other["worst_case"]):
                continue
            if row["lower_bound"] is None:
                row["gain"] = row["worst_case"] - other["worst_case"]
            else:
                row["is_better"] = row["lower_bound"] > other["worst_case"]
        compared.append(row)
    columns = {"lower_bound": "proven bound", "worst_case": "lowest return found"}
    columns |= {"without_threats": "without threats", "found": "planners with such agents"}
    columns |= {"gain": f"gain over {baseline}", "is_better": f"proven better than {baseline}"}
    title = "Audit: the planner's return with the worst agents within ε"
    return tables.column_means(title, compared, columns, ["ε", "method"])
