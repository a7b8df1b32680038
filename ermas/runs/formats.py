"""The files of one checkpoint: three safetensors files, and a JSON record of their checksums."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ermas.runs.files import strict_json
from ermas_envs.errors import InputError

FORMAT_VERSION = 1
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
