"""`ermas report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Directory = Annotated[
    Path, Argument(metavar="DIR", help="A run, a sweep, an evaluation, a figure or an audit.")
]
Out = Annotated[
    Path | None, Option("--out", metavar="FILE", help="The page. Default: DIR/report.html.")
]


def report(directory: Directory, out: Out = None) -> None:
    """Write one self-contained HTML page about DIR, finished or not, and print its path."""
    from ermas.reporting.command import write_report

    print(write_report(directory, out))
