"""The style that all plots share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

from ermas.runs.files import save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.titlelocation": "left",
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def drawing(path: Path, title: str, width: float, height: float) -> Iterator["Figure"]:
    """A figure whose text is never read as mathematics, saved as PNG and PDF on leaving."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        figure.suptitle("\n".join(fill(line, int(10 * width)) for line in title.splitlines()))
        yield figure
        save_figure(figure, path)
