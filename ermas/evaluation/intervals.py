"""The values by seed that intervals are taken over: worst cases and paired differences."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from ermas.evaluation.results import Results

BySeed = dict[int, float]
Lines = Mapping[str, Sequence[str]]
"""Each line of a table, and the conditions whose worst value it shows."""


def worst_cases(results: Results, lines: Lines, column: str = "planner_return") -> pd.DataFrame:
    """A column for each line: the lowest value over its conditions, by method and seed.

    A seed that lacks one of those conditions has NaN.
    """
    frame = pd.DataFrame(results).reindex(columns=["method", "seed", "condition", column])
    values = frame.astype({column: float}).groupby(["method", "seed", "condition"], sort=False)
    wide = values[column].min().unstack("condition")
    worst = {
        line: wide.reindex(columns=list(names)).min(axis=1, skipna=False)
        for line, names in lines.items()
    }
    return pd.DataFrame(worst).loc[list(frame["method"].unique())]


def worst_by_seed(
    results: Results, conditions: Collection[str], column: str = "planner_return"
) -> BySeed:
    """`worst_cases` for the rows of one method, without the seeds that lack a condition."""
    frame = pd.DataFrame(results).assign(method="")
    if frame.empty:
        return {}
    worst = worst_cases(frame, {"worst": list(conditions)}, column)["worst"]
    return dict(worst.droplevel("method").dropna().items())  # type: ignore[arg-type]


def differences(first: BySeed, second: BySeed) -> BySeed:
    """On the seeds that both have."""
    return {seed: value - second[seed] for seed, value in first.items() if seed in second}
