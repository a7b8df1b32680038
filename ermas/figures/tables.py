"""The tables of the figures, from the rows of their CSV files."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from ermas.display.tables import Table
from ermas.evaluation.intervals import BySeed, differences
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import (
    BASELINE,
    Lines,
    difference_table,
    mean_table,
    mean_text,
    regret_table,
)
from ermas.figures.cost import Work, duration, planner_steps, probe_steps
from ermas.figures.plan import SHARED, Candidate, Winners
from ermas.trials.conditions import NOMINAL

Scores = dict[tuple[str, str], float]
"""Validation scores, by method and setting."""


def by_seed(rows: pd.DataFrame, column: str) -> BySeed:
    """The column's values, without those that are missing."""
    if column not in rows:
        return {}
    present = rows.dropna(subset=column)
    return dict(zip(present["seed"], present[column], strict=True))


def panels(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each kind of test agents and payoff table, by a title."""
    found = {}
    for sharing in distinct(rows, "test_agents"):
        policies = "one shared policy" if sharing == SHARED else "separate policies"
        for table in distinct(own := where(rows, test_agents=sharing), "table"):
            agents = "Agents" if table is None else f"Table {table}, agents"
            found[f"{agents} with {policies}"] = where(own, table=table)
    return found


def each_condition(rows: Sequence[Row]) -> Lines:
    return {condition: [condition] for condition in distinct(rows, "condition")}


def worst_case_lines(groups: Lines) -> Lines:
    return {NOMINAL: [NOMINAL]} | {f"worst: {group}": names for group, names in groups.items()}


def comparison_tables(rows: Sequence[Row], groups: Lines) -> tuple[list[Table], list[Table]]:
    """For each panel, the worst cases as the headline, and every condition as the details."""
    worst, headline, details = worst_case_lines(groups), [], []
    for title, own in panels(rows).items():
        for table in filter(None, [mean_table(own, worst), difference_table(own, worst)]):
            headline.append(replace(table.transposed("method"), title=f"{title}. {table.title}"))
        regrets = [regret_table(own), regret_table(own, is_exact=False)]
        for table in filter(None, [mean_table(own, each_condition(rows)), *regrets]):
            details.append(replace(table, title=f"{title}. {table.title}"))
    return headline, details


def count_positive(values: BySeed) -> str:
    return f"{sum(value > 0 for value in values.values())} of {len(values)}"


def column_means(title: str, rows: Sequence[Row], columns: Mapping[str, str]) -> Table:
    """A line for each method. `columns` gives the CSV column under each heading."""
    methods = pd.DataFrame(rows).groupby("method", sort=False) if rows else ()
    body = [
        [str(method), *(mean_text(by_seed(own, column)) for column in columns.values())]
        for method, own in methods
    ]
    return Table(f"{title}: mean over seeds ± 95% t-interval", ["method", *columns], body)


def audit_table(audit: Sequence[Row]) -> Table:
    """A planner is proven better than another when its bound lies above the other's witness."""
    frame = pd.DataFrame(audit)
    is_estimate = (frame["kind"] == "estimate").any()
    body = []
    for epsilon, at_epsilon in frame.groupby("epsilon"):
        baseline = by_seed(at_epsilon[at_epsilon["method"] == BASELINE], "worst_case")
        for method, own in at_epsilon.groupby("method", sort=False):
            bounds, worst = by_seed(own, "lower_bound"), by_seed(own, "worst_case")
            if is_estimate:
                cells = [mean_text(worst), f"{len(worst)} of {len(own)}"]
                compared = mean_text(differences(worst, baseline), "+")
            else:
                cells = [*map(mean_text, [bounds, worst, by_seed(own, "without_threats")])]
                cells.append(str(len(own)))
                compared = count_positive(differences(bounds, baseline))
            compared = compared if baseline and method != BASELINE else ""
            body.append([str(method), f"{epsilon:g}", *cells, compared])
    if is_estimate:
        title = "Estimated audit: the planner's return with the worst team found within ε"
        header = ["worst return found", "planners with a team", f"gain over {BASELINE}"]
    else:
        title = "Audit: each planner's worst case is proven to lie in [bound, witness]"
        header = ["bound", "witness", "witness without threats", "planners"]
        header.append(f"proven better than {BASELINE}")
    header, *body = [["method", "ε", *header], *body]
    if not any(line[-1] for line in body):
        header, body = header[:-1], [line[:-1] for line in body]
    return Table(f"{title}. Mean ± 95%", header, body)


def validation_table(scores: Scores, winners: Winners) -> Table:
    body = [
        [
            method,
            setting or "default",
            "chosen" if setting == winners[method].setting else "",
            f"{score:,.1f}" if math.isfinite(score) else "failed",
        ]
        for (method, setting), score in scores.items()
    ]
    title = "Validation: each candidate's mean worst case"
    return Table(title, ["method", "setting", "", "score"], body, labels=3)


def cost_table(candidates: Iterable[Candidate]) -> Table:
    body = [
        [
            each.method,
            each.setting or "-",
            str(each.config.ermas.teams),
            f"{planner_steps(each.config):,}",
            f"{probe_steps(each.config):,}",
        ]
        for each in candidates
    ]
    header = ["method", "setting", "teams", "steps, summed over teams", "probes' extra steps"]
    return Table("Settings, and the cost of one run", header, body, labels=2)


def work_table(title: str, work: Sequence[Work]) -> Table:
    def line(stage: object, method: object, own: pd.DataFrame) -> list[str]:
        counts = [f"{own[column].sum():,}" for column in ("runs", "steps")]
        return [str(stage), str(method), *counts, duration(own["seconds"].sum())]

    frame = pd.DataFrame(
        [(w.stage, w.method, n, n * w.steps, n * w.seconds) for w, n in Counter(work).items()],
        columns=["stage", "method", "runs", "steps", "seconds"],
    )
    body = [
        line(stage, method, own)
        for stage, in_stage in frame.groupby("stage", sort=False)
        for method, own in in_stage.groupby("method", sort=False)
    ]
    header = ["stage", "method", "runs", "steps, probes aside", "time"]
    title = f"{title}. Times are rough estimates for 2 cores."
    return Table(title, header, [*body, line("total", "", frame)], labels=2)
