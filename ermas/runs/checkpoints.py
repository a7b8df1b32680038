"""Checkpoints: their files, where they lie in a run, and which one a user's path means.

A checkpoint is three safetensors files, and a JSON record of their checksums.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ermas.config.recorded import RESOLVED_FILE
from ermas.config.trained import is_trained, trained_runs
from ermas.runs.files import strict_json
from ermas_envs.errors import InputError

FORMAT_VERSION = 1
CHECKPOINTS, STAGES = "ckpts", "stages"
PUBLISHED_NAME = re.compile(r"(agent|planner)\.tf\.weights\.global-step-([0-9]+|latest)")
RECORD_FILE = "checkpoint.json"
STATE_FILE = "state.safetensors"
WEIGHT_FILES = {"agent": "agents.safetensors", "planner": "planner.safetensors"}

Role = Literal["agent", "planner"]
Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Weights:
    """Each tensor has a leading policy axis. `description` is JSON that says how to use them."""

    tensors: Tensors
    description: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    """A run just after it logged the row of `iteration`. `state` is all that is not weights."""

    iteration: int
    timesteps: int
    episodes: int
    agents: Weights
    planner: Weights
    state: Tensors


class DamagedError(InputError):
    """A file is missing, cut short or altered. An older checkpoint may stand in for it."""


def encode_checkpoint(checkpoint: Checkpoint, keep: bool) -> dict[str, bytes]:
    """The content of each file, by name."""
    files = {
        WEIGHT_FILES["agent"]: _encode(checkpoint.agents, "agent"),
        WEIGHT_FILES["planner"]: _encode(checkpoint.planner, "planner"),
        STATE_FILE: _encode(Weights(checkpoint.state, {}), "state"),
    }
    record = {
        "format_version": FORMAT_VERSION,
        "iteration": int(checkpoint.iteration),
        "timesteps": int(checkpoint.timesteps),
        "episodes": int(checkpoint.episodes),
        "keep": bool(keep),
        "sha256": {name: sha256(content) for name, content in files.items()},
    }
    record["record_sha256"] = _record_checksum(record)
    return files | {RECORD_FILE: (strict_json(record, indent=2) + "\n").encode()}


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD_FILE
    try:
        record: dict[str, Any] = json.loads(_read(path))
        _check_version(path, record["format_version"])
        if record["record_sha256"] != _record_checksum(record):
            raise DamagedError(f"{path}: its checksum does not match")
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise DamagedError(f"{path}: it is not a checkpoint record") from None
    return record


def read_checkpoint(folder: Path) -> Checkpoint:
    record = read_record(folder)

    def part(name: str) -> Weights:
        content = _read(folder / name)
        if sha256(content) != record["sha256"][name]:
            raise DamagedError(f"{folder / name}: its checksum does not match")
        return _decode(folder / name, content)[0]

    return Checkpoint(
        iteration=record["iteration"],
        timesteps=record["timesteps"],
        episodes=record["episodes"],
        agents=part(WEIGHT_FILES["agent"]),
        planner=part(WEIGHT_FILES["planner"]),
        state=part(STATE_FILE).tensors,
    )


def read_weights(path: Path | str, role: Role | None = None) -> Weights:
    """Read one of our weight files, with or without the rest of its checkpoint."""
    weights, holds = _decode(Path(path), _read(Path(path)))
    if holds not in ([role] if role else WEIGHT_FILES):
        wanted = WEIGHT_FILES[role] if role else " or ".join(WEIGHT_FILES.values())
        raise InputError(f"{path}: holds a checkpoint's {holds} tensors. Give its {wanted}.")
    return weights


def sha256(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _encode(weights: Weights, holds: str) -> bytes:
    tensors = {name: np.asarray(array, order="C") for name, array in weights.tensors.items()}
    header = {
        "format_version": FORMAT_VERSION,
        "holds": holds,
        "order": list(tensors),
        "description": weights.description,
        "tensors_sha256": _tensor_checksum(tensors),
    }
    # safetensors writes several entries in random order, so one entry keeps the bytes repeatable.
    return save(tensors, metadata={"ermas": strict_json(header)})


def _decode(path: Path, content: bytes) -> tuple[Weights, str]:
    try:
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["ermas"])
        _check_version(path, header["format_version"])
        stored = load(content)
        tensors = {name: np.require(stored[name], requirements="W") for name in header["order"]}
        if _tensor_checksum(tensors) != header["tensors_sha256"]:
            raise DamagedError(f"{path}: its checksum does not match")
        return Weights(tensors, header["description"]), header["holds"]
    except (SafetensorError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise DamagedError(f"{path}: it is cut short, or not a weight file of ermas") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(f"{path}: the file is missing") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}.") from error


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version}, and this ermas reads up to {FORMAT_VERSION}. "
            "Use the newer ermas that wrote it."
        )


def _record_checksum(record: dict[str, Any]) -> str:
    fields = {key: value for key, value in record.items() if key != "record_sha256"}
    return sha256(json.dumps(fields, sort_keys=True).encode())


def _tensor_checksum(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for array in tensors.values():
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def step_folders(folder: Path) -> dict[int, Path]:
    """The checkpoints in `folder` by step, newest first."""
    matches = ((re.fullmatch(r"step-([0-9]+)", path.name), path) for path in folder.glob("step-*"))
    found = {int(match[1]): path for match, path in matches if match and path.is_dir()}
    return dict(sorted(found.items(), reverse=True))


def has_checkpoint(run: Path) -> bool:
    """Whether `run`, or one of its stages, has a checkpoint."""
    folders = [run / CHECKPOINTS, *run.glob(f"{STAGES}/*/{CHECKPOINTS}")]
    return any(step_folders(folder) for folder in folders)


def runs_in(source: str) -> list[str]:
    """The runs of a sweep or of trained weights, in order. Any other source stands for itself."""
    try:
        runs = (
            trained_runs(source) if is_trained(source) else sorted(Path(source).glob("points/*/"))
        )
    except (InputError, OSError):
        return [source]  # Reading its weights reports this.
    return list(map(str, runs)) or [source]


def team_weights(agents: Weights, team: int) -> Weights:
    teams = agents.description["teams"]
    tensors = {name: np.split(array, teams)[team] for name, array in agents.tensors.items()}
    return Weights(tensors, agents.description | {"teams": 1})


def first_teams(trainings: Sequence[Weights]) -> Weights:
    """The first team of each, as the teams of one run."""
    first = trainings[0]
    if any(each.description.get("model") != first.description.get("model") for each in trainings):
        raise InputError("its runs have different networks or games. Name one of them.")
    parts = [team_weights(each, 0).tensors for each in trainings]
    tensors = {name: np.concatenate([part[name] for part in parts]) for name in first.tensors}
    return Weights(tensors, first.description | {"teams": len(trainings)})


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
