"""Probabilities and scales of payoffs, for every kind of game."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ermas_envs.errors import InputError

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]

NEGLIGIBLE = 1e-30
"""Smaller probabilities count as 0. No sum feels them, and their products are slow denormals."""


def distributions(values: ArrayLike, shape: tuple[int, ...], name: str) -> Floats:
    """`values` in float64, checked to be probabilities along the last axis and renormalised."""
    table = np.array(values, np.float64)
    if table.shape != shape:
        raise InputError(f"{name} has shape {table.shape}, but this game needs {shape}.")
    totals = table.sum(axis=-1, keepdims=True)
    if not (np.all(table >= 0) and np.all(np.abs(totals - 1) <= 1e-3)):
        raise InputError(f"{name} must hold probabilities: 0 or more, and summing to 1.")
    table[table < NEGLIGIBLE] = 0
    return np.asarray(table / totals)


def marginal(joint: Floats, *axes: int) -> Floats:
    return np.asarray(joint.sum(axis=tuple(set(range(joint.ndim)).difference(axes))))


def typical_range(values: Floats) -> float:
    """The range of `values` as it would be without outliers, and 1 if all are equal.

    It is the median gap between neighbouring values, times the number of gaps. Gaps that are only
    rounding errors do not count.
    """
    levels = np.unique(values)
    gaps = np.diff(levels)
    gaps = gaps[gaps > 2 * np.spacing(np.abs(levels[1:]))]
    return float(np.quantile(gaps, 0.5, method="lower")) * len(gaps) if len(gaps) else 1.0


def outlier_factor(values: Floats, typical: float) -> float:
    """1 for ordinary `values`, and otherwise how much outliers widen their `typical` range."""
    return max(1.0, float(np.ptp(values)) / (100 * typical))
