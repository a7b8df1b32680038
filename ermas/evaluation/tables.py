"""The tables of a comparison, from the rows of `results.csv`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ermas.evaluation.intervals import BySeed, differences, estimate, worst_by_seed
from ermas.evaluation.results import Row, distinct, where

BASELINE = "ppo"
WORST_CASE = "worst case"

Lines = Mapping[str, Sequence[str]]
"""Each line of a table, and the conditions whose worst it shows."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    """How many columns hold names. The rest hold numbers."""

    def transposed(self, corner: str) -> "Table":
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Table(self.title, [corner, *header[1:]], rows)

    def markdown(self) -> str:
        rule = ["---"] * self.labels + ["--:"] * (len(self.header) - self.labels)
        header, *rows = ([markdown_text(c) for c in row] for row in (self.header, *self.rows))
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([markdown_text(self.title), "", *lines, ""])


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def comparison_tables(rows: Sequence[Row]) -> list[Table]:
    conditions = distinct(rows, "condition")
    each = {condition: [condition] for condition in conditions}
    lines = each | ({WORST_CASE: conditions} if len(conditions) > 1 else {})
    tables = [mean_table(rows, lines), difference_table(rows, lines), regret_table(rows)]
    return [table for table in tables if table]


def mean_table(
    rows: Sequence[Row],
    lines: Lines,
    column: str = "planner_return",
    name: str = "The planner's return",
) -> Table:
    return _table(f"{name}: mean over seeds ± 95% t-interval", _values(rows, lines, column))


def difference_table(rows: Sequence[Row], lines: Lines) -> Table | None:
    """Against `ppo`, or without it against the first method."""
    values = _values(rows, lines, "planner_return")
    if len(values) < 2:
        return None
    name = BASELINE if BASELINE in values else next(iter(values))
    baseline = values.pop(name)
    gains = {
        method: {line: differences(own[line], baseline[line]) for line in lines}
        for method, own in values.items()
    }
    return _table(f"Gain over {name}, paired by seed: mean ± 95% t-interval", gains, "+")


def regret_table(rows: Sequence[Row]) -> Table | None:
    if all(row.get("max_regret") is None for row in rows):
        return None
    lines = {condition: [condition] for condition in distinct(rows, "condition")}
    title = "The test agents' largest regret (exact): mean over seeds ± 95% t-interval"
    return _table(title, _values(rows, lines, "max_regret"))


def caveats(rows: Sequence[Row]) -> list[str]:
    """What the intervals do not cover."""
    notes = []
    for method in distinct(rows, "method"):
        own = where(rows, method=method)
        seeds, planners = len(distinct(own, "seed")), len(distinct(own, "planner"))
        if seeds == 1:
            notes.append(f"{method}: one seed gives no interval, so any difference may be chance.")
        elif planners < seeds and any(row.get("training_seed") is not None for row in own):
            notes.append(
                f"{method}: a trained planner is tested more than once, so the intervals leave "
                "out how much training varies."
            )
    return notes


def _values(rows: Sequence[Row], lines: Lines, column: str) -> dict[str, dict[str, BySeed]]:
    methods = {method: where(rows, method=method) for method in distinct(rows, "method")}
    return {
        method: {line: worst_by_seed(own, names, column) for line, names in lines.items()}
        for method, own in methods.items()
    }


def mean_text(values: BySeed, sign: str = "") -> str:
    return estimate(values.values()).text(sign) if values else "-"


def _table(title: str, values: dict[str, dict[str, BySeed]], sign: str = "") -> Table:
    lines = next(iter(values.values()))
    body = [[line, *(mean_text(own[line], sign) for own in values.values())] for line in lines]
    counts = [sorted({len(seeds) for seeds in own.values() if seeds}) for own in values.values()]
    spans = [" to ".join(map(str, dict.fromkeys(each[:1] + each[-1:]))) or "0" for each in counts]
    return Table(title, ["condition", *values], [*body, ["seeds", *spans]])
