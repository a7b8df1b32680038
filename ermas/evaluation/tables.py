"""The tables of a comparison, from the rows of `results.csv`. Intervals are over seeds."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ermas.display.intervals import estimate
from ermas.display.tables import Table
from ermas.evaluation.results import RESULTS_FILE, Row, distinct, read_results, where
from ermas_envs.errors import InputError

TABLES_FILE = "results.md"
RETURN, WORST_CONDITION = "planner_return", "worst condition"
INTERVALS = "mean over seeds ± 95% t-interval"

Rows = Sequence[Row]
Lines = Mapping[str, Sequence[str]]
"""Each line of a table, and the conditions whose worst value it shows."""


def read_evaluation(folder: Path) -> list[Row]:
    """The rows of an evaluation's `results.csv`, if they still give the tables written with them.

    Nothing in a CSV file itself shows that its last rows, or its last digits, are missing.
    """
    path, written = folder / RESULTS_FILE, folder / TABLES_FILE
    rows = read_results(path)
    if written.is_file():
        text = written.read_text("utf-8", errors="replace")
        text = text.replace("\n| worst case |", f"\n| {WORST_CONDITION} |")  # An earlier name
        tables = comparison_tables(rows) if rows else []
        is_whole = bool(rows) and all(t.markdown().partition("\n\n")[2] in text for t in tables)
    else:
        is_whole = path.read_bytes().endswith((b"\n", b"\r"))
    if not is_whole:
        raise InputError(
            f"{path}: was cut short or edited after the evaluation wrote it. Run the same ermas "
            "eval command again, which rewrites it from the finished trials."
        )
    return rows


def each_condition(rows: Rows) -> dict[str, list[str]]:
    return {condition: [condition] for condition in distinct(rows, "condition")}


def each_and_worst(rows: Rows) -> Lines:
    """A line for each condition, and if there are several, one for the worst of them."""
    lines = each_condition(rows)
    return lines | {WORST_CONDITION: list(lines)} if len(lines) > 1 else lines


def lowest(rows: Rows, lines: Lines, column: str = RETURN) -> pd.DataFrame:
    """A column for each line: the lowest value over its conditions, by method and seed.

    A seed that lacks one of those conditions has NaN.
    """
    frame = pd.DataFrame(rows).reindex(columns=["method", "seed", "condition", column])
    values = frame.astype({column: float}).groupby(["method", "seed", "condition"], sort=False)
    wide = values[column].min().unstack("condition")
    worst = {
        line: wide.reindex(columns=list(names)).min(axis=1, skipna=False)
        for line, names in lines.items()
    }
    return pd.DataFrame(worst).loc[distinct(rows, "method")]


def baseline_of(rows: Rows) -> str:
    """The method that the others are compared with: `ppo`, or without that the first."""
    return "ppo" if where(rows, method="ppo") else str(rows[0]["method"])


def verdict(rows: Rows) -> str:
    """Which planner did best in its worst condition, and whether its lead may be chance."""
    conditions = distinct(rows, "condition")
    values = lowest(rows, {WORST_CONDITION: conditions})[WORST_CONDITION]
    best, *others = (
        values.groupby("method").mean().sort_values(ascending=False, kind="stable").index
    )
    worst, value = " in its worst condition" * (len(conditions) > 1), mean_text(values[best])
    if not others or (gains := (values[best] - values[others[0]]).dropna()).empty:
        return f"The return of {best}{worst} is {value}."
    lead = estimate(gains.tolist())
    doubt = "" if lead.margin is not None and lead.mean > lead.margin else ", which may be chance"
    return (
        f"{best} has the highest return{worst}, {value}. Its lead over {others[0]} is "
        f"{lead.text()}{doubt}."
    )


def comparison_tables(rows: Rows) -> list[Table]:
    lines = each_and_worst(rows)
    return [mean_table(rows, lines), *gain_tables(rows, lines), *regret_tables(rows)]


def mean_table(
    rows: Rows, lines: Lines, column: str = RETURN, name: str = "The planner's return"
) -> Table:
    return _by_method(f"{name}: {INTERVALS}", lowest(rows, lines, column))


def gain_tables(rows: Rows, lines: Lines) -> list[Table]:
    """Each method's gain over the baseline. With only one method there is no such table."""
    values, baseline = lowest(rows, lines), baseline_of(rows)
    if (others := values.drop(index=baseline, level="method")).empty:
        return []
    paired = values.loc[baseline].reindex(others.index.get_level_values("seed"))
    title = f"Gain over {baseline}, paired by seed: mean ± 95% t-interval"
    return [_by_method(title, others - paired.to_numpy(), "+")]


def lead_tables(rows: Rows, lines: Lines, column: str, method: str) -> list[Table]:
    """One method's gain over each of the others, in per cent of the other's mean."""
    values = lowest(rows, lines, column)
    if not where(rows, method=method) or (others := values.drop(index=method, level=0)).empty:
        return []
    own = values.loc[method].reindex(others.index.get_level_values("seed")).to_numpy()
    gains = 100 * (own - others) / others.groupby("method").transform("mean")
    title = f"Gain of {method} over each, in per cent, paired by seed: mean ± 95% t-interval"
    return [_by_method(title, gains, "+")]


def regret_tables(rows: Rows) -> list[Table]:
    """The exact regrets and the lower bounds, where there are any."""
    tables = []
    for column, kind, prefix in [
        ("max_regret", "exact", ""),
        ("regret_at_least", "a lower bound", "at least "),
    ]:
        if (values := lowest(rows, each_condition(rows), column)).notna().any(axis=None):
            title = f"The test agents' largest regret ({kind}): {INTERVALS}"
            tables.append(_by_method(title, values, prefix=prefix))
    return tables


def column_means(
    title: str, rows: Rows, columns: Mapping[str, str], by: Sequence[str] = ("method",)
) -> Table:
    """A line for each value of `by`. `columns` has each column's heading, and one that no row fills
    is left out."""
    shown = {key: name for key, name in columns.items() if set(distinct(rows, key)) - {None}}
    body = []
    for labels in dict.fromkeys(tuple(row[key] for key in by) for row in rows):
        own = where(rows, **dict(zip(by, labels, strict=True)))
        body.append([*map(str, labels), *(mean_text(row.get(key) for row in own) for key in shown)])
    return Table(f"{title}: {INTERVALS}", [*by, *shown.values()], body, labels=len(by))


def mean_text(values: Iterable[Any], sign: str = "") -> str:
    """The mean and interval of the values that are known. Booleans are counted."""
    if not (known := [value for value in values if pd.notna(value)]):
        return "-"
    if isinstance(known[0], bool):
        return f"{sum(known)} of {len(known)}"
    return estimate(known).text(sign)


def caveats(rows: Rows) -> list[str]:
    """What the intervals do not cover, and what to know about the test agents."""
    notes = [
        f"{row['method']} is {row['constant']}, the best constant at ε = "
        f"{row['constant_epsilon']:g}: {row['constant_found']}."
        for row in rows
        if row.get("constant")
    ]
    for method in distinct(rows, "method"):
        notes += _method_caveats(method, where(rows, method=method))
    if deviating := distinct([row for row in rows if row.get("deviations")], "condition"):
        notes.append(
            f"Under {', '.join(deviating)}, returns and regret are in the game's own rewards. "
            "Regret there includes what deviating costs the agents, so it does not show how well "
            "they learned."
        )
    return list(dict.fromkeys(notes))


def _method_caveats(method: str, rows: Rows) -> Iterable[str]:
    seeds = len(distinct(rows, "seed"))
    if seeds == 1:
        yield f"{method}: one seed gives no interval, so any difference may be chance."
    elif len(distinct(rows, "planner")) < seeds and distinct(rows, "training_seed") != [None]:
        yield (
            f"{method}: a trained planner is tested more than once, so the intervals leave out how "
            "much training varies."
        )
    if beaten := [row for row in rows if row.get("beaten_by")]:
        worst = max(beaten, key=lambda row: row["beaten_by_gain"])
        yield (
            f"Warning: against {method}, a constant action beats the test agents in {len(beaten)} "
            f"of {len(where(rows, deviations=None))} trials. Under {worst['condition']}, one gains "
            f"{worst['beaten_by_gain']:,.4g} per episode by '{worst['beaten_by']}'. Agents that "
            "learn better may give the planner another return: try a larger general.episodes."
        )


def _by_method(title: str, values: pd.DataFrame, sign: str = "", prefix: str = "") -> Table:
    """`values` are as `lowest` gives them. Each method becomes a column."""
    columns = {}
    for method, own in values.groupby("method", sort=False):
        counts = sorted(set(own.count()) - {0}) or [0]
        seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
        cells = [mean_text(own[line], sign) for line in values]
        columns[str(method)] = [*(cell if cell == "-" else prefix + cell for cell in cells), seeds]
    rows = zip([*values.columns, "seeds"], *columns.values(), strict=True)
    return Table(title, ["condition", *columns], [list(row) for row in rows])
