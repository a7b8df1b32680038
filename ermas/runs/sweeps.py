"""The directory of a sweep: one run under `points/` for each point, and a summary of them all."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from ermas.config import Config, Loaded, Point
from ermas.config.recorded import RESOLVED_FILE
from ermas.runs.checkpoints import has_checkpoint
from ermas.runs.directory import (
    BUDGET,
    SUMMARY_FILE,
    SUMMARY_VERSION,
    RunDirectory,
    package_versions,
)
from ermas.runs.files import write_json
from ermas_envs.errors import InputError
from ermas_envs.keys import leaves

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


def as_continuation(run_dir: Path, loaded: Loaded) -> Loaded:
    """The points, with the folders and the derived defaults of the runs that are already there."""
    resolved = sorted(
        run_dir.glob(f"{POINTS}/*/{RESOLVED_FILE}" if loaded.is_sweep else RESOLVED_FILE)
    )
    folders = [path.parent for path in resolved]
    derived = {key for point in loaded.points for key in point.derived}
    recorded = {}
    for folder in folders if loaded.is_sweep or derived else ():
        with suppress(InputError):  # Checking that run reports it.
            if has_checkpoint(folder) or loaded.is_sweep:
                like = None if loaded.is_sweep else loaded.points[0].config
                recorded[folder.name] = RunDirectory(folder).recorded_config(like)
    configs = {name: config for name, config in recorded.items() if config}
    if not loaded.is_sweep:
        points = [_keeping(loaded.points[0], config) for config in configs.values()]
        return replace(loaded, points=points or loaded.points)
    # A new seed takes the defaults of the seeds before it.
    ignored = {*derived, "trainer.seed"}
    siblings = {_identity(config, ignored): config for config in configs.values()}
    points = [_keeping(p, siblings.get(_identity(p.config, ignored))) for p in loaded.points]
    return _with_existing_names(replace(loaded, points=points), folders, configs)


def _keeping(point: Point, recorded: Config | None) -> Point:
    if recorded is None:
        return point
    old, new = (dict(leaves(each.to_dict(), point.derived)) for each in (recorded, point.config))
    kept = {key: old[key] for key in point.derived if key in old and old[key] != new.get(key)}
    return replace(point, config=point.config.updated(kept)) if kept else point


def _with_existing_names(
    loaded: Loaded, folders: Sequence[Path], configs: Mapping[str, Config]
) -> Loaded:
    """Give each point the folder that already holds it, so that a sweep can grow.

    More seeds or values change the points' numbers and labels, but no folder is ever renamed.
    """
    holding = defaultdict(list)
    for folder, config in configs.items():
        holding[_identity(config)].append(folder)
    own = (holding[_identity(point.config)] for point in loaded.points)
    names = [candidates.pop(0) if candidates else None for candidates in own]
    if not any(names):
        return loaded
    unclaimed = {folder.name for folder in folders} - set(names)
    used = {folder.name.partition("-")[0] for folder in folders}
    numbers = (f"{number:03d}" for number in count() if f"{number:03d}" not in used)
    points = []
    for point, name in zip(loaded.points, names, strict=True):
        if name is None and point.name not in unclaimed:
            name = "".join([next(numbers), *point.name.partition("-")[1:]])
        points.append(replace(point, name=name or point.name))
    return replace(loaded, points=points)


def _identity(config: Config, ignored: Collection[str] = ()) -> str:
    """What tells one point from another, whatever its budget and the folders of its files."""
    values = {
        k: v for k, v in leaves(config.to_dict(), ignored) if k != BUDGET and k not in ignored
    }
    for key, value in values.items():
        if isinstance(value, str) and Path(value).is_absolute():
            values[key] = Path(value).name
    return json.dumps(values, sort_keys=True)


class Outcome(Protocol):
    """What became of a point."""

    @property
    def summary(self) -> dict[str, Any]: ...

    @property
    def error(self) -> str | None: ...


def write_sweep_summary(
    run_dir: Path, loaded: Loaded, outcomes: Sequence[Outcome]
) -> dict[str, Any]:
    points = [
        {"name": point.name, "values": point.values, "error": outcome.error}
        | {key: value for key, value in outcome.summary.items() if key != "versions"}
        for point, outcome in zip(loaded.points, outcomes, strict=True)
    ]
    summary = {"format_version": SUMMARY_VERSION, "points": points, "versions": package_versions()}
    write_json(run_dir / SUMMARY_FILE, summary)
    return summary
