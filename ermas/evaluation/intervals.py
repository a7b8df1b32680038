"""Means over seeds with 95% t-intervals, paired differences and worst cases."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import pandas as pd
from scipy.special import stdtrit

from ermas.evaluation.results import Results

BySeed = dict[int, float]
Lines = Mapping[str, Sequence[str]]
"""Each line of a table, and the conditions whose worst value it shows."""


class Estimate(NamedTuple):
    mean: float
    margin: float | None
    """Half the width of the 95% interval. None for one seed."""

    def text(self, sign: str = "") -> str:
        """To the interval's second significant digit."""
        if self.margin is None:
            return f"{self.mean:{sign},.{_decimals(self.mean, 4)}f} (n=1)"
        only_rounding = self.margin <= 1e-9 * abs(self.mean)
        places = _decimals(self.mean, 4) if only_rounding else _decimals(self.margin, 2)
        return f"{self.mean:{sign},.{places}f} ± {self.margin:,.{places}f}"


def _decimals(value: float, digits: int) -> int:
    return min(max(digits - 1 - math.floor(math.log10(abs(value))), 0), 8) if value else 0


def estimate(values: Collection[float]) -> Estimate:
    mean, count = statistics.fmean(values), len(values)
    if count == 1:
        return Estimate(mean, None)
    quantile = float(stdtrit(count - 1, 0.975))
    return Estimate(mean, quantile * statistics.stdev(values) / math.sqrt(count))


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
