"""Line charts as coordinates, which the template draws in SVG in the reader's colours."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ermas.runs.curves import Series

LEFT, RIGHT, TOP, BOTTOM = 48, 348, 8, 172
"""The plot's edges in a view of 360 by 196."""
MOST_LINES, MOST_POINTS = 8, 150


class Line(NamedTuple):
    colour: int
    points: str
    """For a `polyline`."""


class Mark(NamedTuple):
    position: float
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    legend: list[tuple[int, str]]
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    level: Mark | None
    """A dashed horizontal line."""
    dividers: list[Mark]


class _Axis:
    def __init__(self, values: Sequence[float], start: int, end: int, margin: float):
        low, high = min(values), max(values)
        flat = high - low <= 1e-6 * max(abs(low), abs(high), 1e-9)
        room = (0.1 * abs(high) or 1.0) if flat else margin * (high - low)
        self._range, self._edges = (low - room, high + room), (start, end)

    def __call__(self, value: float) -> float:
        return round(float(np.interp(value, self._range, self._edges)), 1)

    def ticks(self) -> list[Mark]:
        from matplotlib.ticker import MaxNLocator

        low, high = self._range
        values = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
        return [Mark(self(value), _short(value)) for value in values if low <= value <= high]


def _short(value: float) -> str:
    for size, suffix in [(1e9, "G"), (1e6, "M"), (1e3, "k")]:
        if size <= abs(value) < 1e12:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0.0:.4g}"


def _thinned(series: Series) -> list[tuple[float, float]]:
    """Means of consecutive points. A lone point is doubled, so that it is drawn as a dot."""
    points = np.column_stack(series.points())
    groups = np.array_split(points, min(len(points), MOST_POINTS))
    means = [tuple(group.mean(axis=0).tolist()) for group in groups]
    return means * (2 if len(means) == 1 else 1)


def line_chart(
    title: str,
    groups: Mapping[str, Sequence[Series]],
    level: tuple[float, str] | None = None,
    dividers: Sequence[tuple[float, str]] = (),
) -> Chart:
    """Each of the first `MOST_LINES` groups gets a colour. No series may be empty."""
    names = list(groups)[:MOST_LINES]
    if len(groups) > len(names):
        title += f" (the first {len(names)} of {len(groups):,})"
    curves = [(colour, _thinned(s)) for colour, name in enumerate(names) for s in groups[name]]
    steps, values = zip(*(point for _, points in curves for point in points), strict=True)
    x = _Axis([0, *steps], LEFT, RIGHT, 0)
    y = _Axis([*values, *(level[:1] if level else ())], BOTTOM, TOP, 0.06)
    return Chart(
        title,
        [Line(c, " ".join(f"{x(s)},{y(v)}" for s, v in points)) for c, points in curves],
        [(colour, name) for colour, name in enumerate(names) if name],
        x.ticks(),
        y.ticks(),
        Mark(y(level[0]), level[1]) if level else None,
        [Mark(x(step), label) for step, label in dividers],
    )


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
