"""A report's small plots. They are transparent, so that they suit a light page and a dark one."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ermas.exact.arrays import Floats
from ermas.runs.curves import Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LINES, MOST_POINTS = 8, 150
_GREY = "#7c8696"
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ermas",  # Otherwise the picture's identifiers are random.
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    **dict.fromkeys(["text.color", "axes.edgecolor", "xtick.color", "ytick.color"], _GREY),
    "axes.labelcolor": _GREY,
}


@dataclass(frozen=True)
class Chart:
    title: str
    uri: str
    legend: Sequence[str] = ()
    """The name of each colour. The page shows them, since it can wrap a long one."""


@contextmanager
def _axes(width: float, height: float) -> Iterator["Axes"]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield Figure(figsize=(width, height)).add_axes((0.16, 0.15, 0.8, 0.78))


def _uri(axes: "Axes") -> str:
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def line_chart(
    title: str,
    groups: Mapping[str, Sequence[Series]],
    level: tuple[float, str] | None = None,
    dividers: Sequence[tuple[float, str]] = (),
) -> Chart:
    """Each of the first `MOST_LINES` groups gets a colour. No series may be empty.

    `level` is a dashed horizontal line with its label, and `dividers` are vertical ones.
    """
    from matplotlib.ticker import EngFormatter, MaxNLocator

    names = list(groups)[:MOST_LINES]
    if len(groups) > len(names):
        title += f" (the first {len(names)} of {len(groups):,})"
    dashed: dict[str, Any] = {"color": _GREY, "linestyle": "--", "linewidth": 0.8}
    with _axes(3.6, 2.1) as axes:
        for colour, name in enumerate(names):
            for number, series in enumerate(groups[name]):
                points = _thinned(series)
                style = f"C{colour}{'.-' if len(points) < 3 else '-'}"
                axes.plot(*points.T, style, linewidth=1.2, gid=f"series-{colour}-{number}")
        if level:
            axes.axhline(level[0], **dashed)
            axes.text(1, *level, transform=axes.get_yaxis_transform(), ha="right", va="bottom")
        for place, (step, label) in enumerate(dividers, 1):
            axes.axvline(step, **dashed)
            axes.text(step, 1 - 0.09 * place, f" {label}", transform=axes.get_xaxis_transform())
        axes.set_xlim(left=0)
        axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.ticklabel_format(axis="y", scilimits=(-3, 5))
        axes.grid(axis="y")
        return Chart(title, _uri(axes), names if any(names) else ())


def heatmap(title: str, shares: Floats, ticks: Sequence[str], down: str, across: str) -> Chart:
    """A square of cells, each with its share in per cent."""
    with _axes(2.6, 2.6) as axes:
        cells = range(len(ticks))
        axes.pcolormesh(cells, cells, shares, cmap="Blues", vmin=0, vmax=1.8 * shares.max())
        axes.invert_yaxis()
        for row, column in np.argwhere(shares >= 0.005):
            label = f"{100 * shares[row, column]:.0f}"
            axes.text(column, row, label, ha="center", va="center", color="black")
        axes.set_xticks(cells, ticks)
        axes.set_yticks(cells, ticks)
        axes.set(xlabel=across, ylabel=down)
        return Chart(title, _uri(axes))


def _thinned(series: Series) -> Floats:
    """[points, 2]: means of consecutive steps and values."""
    points = np.column_stack(series.points())
    groups = np.array_split(points, min(len(points), MOST_POINTS))
    return np.array([group.mean(axis=0) for group in groups])


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
