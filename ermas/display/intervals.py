"""Means over seeds with 95% t-intervals."""

import math
import statistics
from collections.abc import Collection
from typing import NamedTuple

from scipy.special import stdtrit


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
