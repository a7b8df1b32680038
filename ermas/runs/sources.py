"""From what a user names as a source of weights to the one file that holds them."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ermas.config.recorded import RESOLVED_FILE as RESOLVED_FILE
from ermas.config.trained import is_trained, trained_runs
from ermas.runs.formats import RECORD_FILE, WEIGHT_FILES, DamagedError, Role, read_weights
from ermas.runs.store import CHECKPOINTS, STAGES, has_checkpoint, step_folders
from ermas_envs.errors import InputError

PUBLISHED_NAME = re.compile(r"(agent|planner)\.tf\.weights\.global-step-([0-9]+|latest)")


def find_weights(source: str | Path, role: Role) -> tuple[Path, list[str]]:
    """The file that `source` means, ours (`.safetensors`) or a published pickle, and warnings."""
    path = trained_runs(str(source))[0] if is_trained(source) else Path(source)
    try:
        return _find(path.expanduser() if str(path).startswith("~/") else path, role)
    except OSError as error:
        raise InputError(f"{source}: cannot read: {error.strerror}.") from error


def _find(path: Path, role: Role) -> tuple[Path, list[str]]:
    if path.is_file():
        if path.name == RECORD_FILE:
            return _search(path.parent, role, None)
        if path.suffix == ".safetensors":
            read_weights(path, role)
        # In the N-matrix game both roles have the same shapes, so nothing else would notice.
        if (name := PUBLISHED_NAME.fullmatch(path.name)) and name[1] != role:
            held = "agents'" if name[1] == "agent" else "a planner's"
            raise InputError(f"{path}: holds {held} weights. Give the {role}.tf.weights file.")
        return path, []
    if path.is_dir() or path.name == CHECKPOINTS:
        return _search(path, role, None)
    name = PUBLISHED_NAME.fullmatch(path.name)
    if name is None:
        raise InputError(
            f"{path}: no such file or directory. Give a run directory, a checkpoint or a weight "
            f"file for the {role}."
        )
    if name[1] != role:
        raise InputError(f"{path}: names {name[1]} weights, where {role} weights are needed.")
    return _search(path.parent, role, None if name[2] == "latest" else int(name[2]))


def _search(folder: Path, role: Role, step: int | None) -> tuple[Path, list[str]]:
    if (folder / WEIGHT_FILES[role]).is_file():
        found = re.fullmatch(r"step-([0-9]+)", folder.resolve().name)
        return _choose({int(found[1]) if found else -1: folder}, role, step)
    # A run with stages, or a sweep, has no `ckpts` of its own.
    run = folder.parent if folder.name == CHECKPOINTS and not folder.exists() else folder
    places = [folder, run / CHECKPOINTS, *(stage / CHECKPOINTS for stage in _stages(run)[::-1])]
    for place in places:
        if ours := step_folders(place):
            return _choose(ours, role, step)
        if published := _published_files(place, role):
            return _choose_published(published, step), []
    if points := sorted(path for path in run.glob("points/*") if path.is_dir()):
        examples = ", ".join(str(point) for point in points[:3])
        raise InputError(f"{run}: is a sweep of {len(points)} runs. Name one, such as {examples}.")
    if not run.is_dir():
        raise InputError(f"{run}: no such directory. Give the run that has the {role} weights.")
    raise InputError(f"{folder}: has no checkpoint with {role} weights. Train there first.")


def _choose(folders: dict[int, Path], role: Role, step: int | None) -> tuple[Path, list[str]]:
    """Our intact weights at `step`, or else the latest."""
    damage: list[str] = []
    for found in sorted(folders, key=lambda other: (other != step, -other)):
        path = folders[found] / WEIGHT_FILES[role]
        try:
            read_weights(path, role)
        except DamagedError as error:
            damage.append(str(error))
            continue
        warnings = [f"{problem}. Using {path} instead." for problem in damage]
        if step is not None and step not in folders:
            warnings.append(f"No checkpoint is at step {step}. Using the latest, {path}.")
        return path, warnings
    raise InputError(f"{damage[0]}, and no other checkpoint there is intact. Restore a copy.")


def _published_files(folder: Path, role: Role) -> dict[int, Path]:
    names = ((PUBLISHED_NAME.fullmatch(path.name), path) for path in folder.glob(f"{role}.tf.*"))
    return {int(name[2]): path for name, path in names if name and name[2] != "latest"}


def _choose_published(files: dict[int, Path], step: int | None) -> Path:
    latest = files[max(files)]
    if step is not None and step not in files:
        raise InputError(
            f"{latest.parent}: has no weights at step {step}. The latest is {latest.name}. "
            "Name that file, or end the path with global-step-latest."
        )
    return latest if step is None else files[step]


def _stages(run: Path) -> list[Path]:
    """The stages of `run` that have a checkpoint, in the order in which they train."""
    stages = {path.name: path for path in run.glob(f"{STAGES}/*") if has_checkpoint(path)}
    if len(stages) <= 1:
        return list(stages.values())
    try:
        names = _stage_names(YAML(typ="safe").load(run / RESOLVED_FILE))
    except (OSError, YAMLError):
        names = []
    ordered = [stages[name] for name in names if name in stages]
    if not ordered:
        raise InputError(
            f"{run / RESOLVED_FILE}: does not give the order of the stages. "
            f"Name one, such as {max(stages.values())}."
        )
    return ordered


def _stage_names(config: Any) -> list[str]:
    stages = config.get(STAGES) if isinstance(config, dict) else None
    if not isinstance(stages, list):
        return []
    return [str(stage.get("name")) for stage in stages if isinstance(stage, dict)]
