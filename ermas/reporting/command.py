"""`ermas report`: tell what a directory holds, and write its page."""

from os import PathLike
from pathlib import Path

from ermas.auditing.folder import RECORD_FILE
from ermas.config.recorded import RESOLVED_FILE
from ermas.designing.record import DESIGN_FILE
from ermas.evaluation.results import RESULTS_FILE
from ermas.reporting import comparisons
from ermas.reporting.audits import audit_page
from ermas.reporting.designs import design_page
from ermas.reporting.page import Page, render
from ermas.reporting.runs import run_page
from ermas.reporting.sweeps import sweep_page
from ermas.runs.files import write_atomically
from ermas.runs.sweeps import POINTS
from ermas_envs.errors import InputError

REPORT_FILE = "report.html"


def write_report(directory: str | PathLike[str], out: str | PathLike[str] | None = None) -> Path:
    """Returns the page's path: `out`, or by default `report.html` in `directory`. Takes no lock."""
    folder = Path(directory).expanduser()
    path = folder if out is None else Path(out).expanduser()
    try:
        page = _page(folder, folder.resolve().name)
        path = path / REPORT_FILE if path.is_dir() else path
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot read: {error.strerror}.") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder}: its results are not as ermas wrote them ({error!r}). Restore them, or run "
            "the command that made them again."
        ) from error
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out}: give a name that ends in .html, or an existing directory.")
    write_atomically(path, render(page).encode(errors="replace"))
    return path


def _page(folder: Path, title: str) -> Page:
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a directory. Give a directory of results.")
    if comparisons.is_figure(folder):
        return comparisons.figure_page(folder, title)
    for marker, maker in [
        (POINTS, sweep_page),
        (RESOLVED_FILE, run_page),
        (comparisons.BENCH_FILE, comparisons.evaluation_page),
        (RESULTS_FILE, comparisons.evaluation_page),
        (DESIGN_FILE, design_page),
        (RECORD_FILE, audit_page),
    ]:
        if (folder / marker).exists():
            return maker(folder, title)
    if figures := sorted(path for path in folder.iterdir() if comparisons.is_figure(path)):
        return comparisons.figures_page(figures, title)
    raise InputError(
        f"{folder}: holds no run, sweep, evaluation, figure or audit. Give the directory that "
        "train, eval, reproduce, audit or design wrote."
    )
