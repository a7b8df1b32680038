"""The directory of a sweep: one run under `points/` for each point, and a summary of them all."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ermas.config import Loaded
from ermas.runs.directory import SUMMARY_FILE, SUMMARY_VERSION, package_versions
from ermas.runs.files import write_json
from ermas.runs.store import has_checkpoint
from ermas_envs.errors import InputError

if TYPE_CHECKING:
    from ermas.training.jobs import Outcome

POINTS = "points"


def check_layout(run_dir: Path, loaded: Loaded) -> None:
    """Refuse to mix a sweep with a single run, or to leave trained points out of their sweep."""
    advice = "Repeat the config and options that it was started with, or use a new directory."
    if loaded.is_sweep and has_checkpoint(run_dir):
        raise InputError(f"{run_dir}: holds a single run, but this is a sweep. {advice}")
    names = {point.name for point in loaded.points} if loaded.is_sweep else set()
    for path in sorted(run_dir.glob(f"{POINTS}/*")):
        if path.name not in names and has_checkpoint(path):
            keys = ", ".join(loaded.points[0].values) or "nothing"
            raise InputError(
                f"{run_dir}: holds a sweep with the point {path.name}, which this config, "
                f"sweeping {keys}, does not have. {advice}"
            )


def write_sweep_summary(
    run_dir: Path, loaded: Loaded, outcomes: Sequence["Outcome"]
) -> dict[str, Any]:
    points = [
        {"name": point.name, "values": point.values, "error": outcome.error}
        | {key: value for key, value in outcome.summary.items() if key != "versions"}
        for point, outcome in zip(loaded.points, outcomes, strict=True)
    ]
    summary = {"format_version": SUMMARY_VERSION, "points": points, "versions": package_versions()}
    write_json(run_dir / SUMMARY_FILE, summary)
    return summary
