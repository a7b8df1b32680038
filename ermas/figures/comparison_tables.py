"""The tables of a figure that compares methods, from the rows of `results.csv`."""

from collections.abc import Sequence
from dataclasses import replace

from ermas.evaluation.conditions import NOMINAL
from ermas.evaluation.results import Row, distinct
from ermas.evaluation.tables import (
    Lines,
    Table,
    difference_table,
    mean_table,
    regret_table,
)
from ermas.figures.selection import Groups, group_conditions


def panels_of(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each payoff table and kind of test agents, by a title."""
    kinds = distinct(rows, "test_agents")
    panels: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: kinds.index(row["test_agents"])):
        policies = "one shared policy" if row["test_agents"] == "shared" else "separate policies"
        panels.setdefault(f"Table {row['table']}, agents with {policies}", []).append(row)
    return panels


def worst_case_lines(rows: Sequence[Row], groups: Groups) -> Lines:
    found = group_conditions(distinct(rows, "condition"), groups)
    return {NOMINAL: [NOMINAL]} | {f"worst: {group}": names for group, names in found.items()}


def headline_tables(rows: Sequence[Row], groups: Groups) -> list[Table]:
    """For each panel, a line per method with its worst cases, then their gains."""
    lines = worst_case_lines(rows, groups)
    return [
        _titled(title, table.transposed("method"))
        for title, own in panels_of(rows).items()
        for table in (mean_table(own, lines), difference_table(own, lines))
        if table
    ]


def detail_tables(rows: Sequence[Row]) -> list[Table]:
    lines = {condition: [condition] for condition in distinct(rows, "condition")}
    return [
        _titled(title, table)
        for title, own in panels_of(rows).items()
        for table in (mean_table(own, lines), regret_table(own))
        if table
    ]


def _titled(title: str, table: Table) -> Table:
    return replace(table, title=f"{title}. {table.title}")
