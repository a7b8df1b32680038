"""Recognising the files that a config names, after the run or the files have moved.

A resolved config holds absolute paths. A path still names the same input if it lies in the same
place relative to the run directory, or if it has the same content.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ermas.config.tree import leaves
from ermas.runs.files import write_json
from ermas.runs.formats import sha256
from ermas.runs.sources import find_weights
from ermas_envs.errors import InputError

INPUTS_FILE = "inputs.json"


def record_inputs(run: Path, values: dict[str, Any]) -> None:
    """Note what each path among a config's `values` names. A checksum outlives its file."""
    earlier = _recorded(run)
    inputs = {key: earlier.get(key, {}) | marks for key, marks in _inputs(run, values).items()}
    if inputs != earlier:
        write_json(run / INPUTS_FILE, inputs)


def forget_inputs(run: Path) -> None:
    if (run / INPUTS_FILE).exists():
        write_json(run / INPUTS_FILE, {})


def same_inputs(run: Path, values: dict[str, Any]) -> set[str]:
    """The keys among `values` whose path names what it named when it was recorded."""
    earlier = _recorded(run)
    return {
        key
        for key, marks in _inputs(run, values).items()
        if marks.items() & earlier.get(key, {}).items()
    }


def _inputs(run: Path, values: dict[str, Any]) -> dict[str, dict[str, str]]:
    return {
        key: _marks(run, key, Path(value))
        for key, value in leaves(values)
        if isinstance(value, str) and Path(value).is_absolute() and not key.startswith("metadata.")
    }


def _marks(run: Path, key: str, path: Path) -> dict[str, str]:
    marks = {}
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        marks["relative_path"] = os.path.relpath(os.path.realpath(path), os.path.realpath(run))
    with suppress(InputError, OSError):
        if "restore_tf_weights" in key:
            path = find_weights(path, "planner" if key.endswith("planner") else "agent")[0]
        if path.is_file():
            marks["sha256"] = sha256(path.read_bytes())
    return marks


def _recorded(run: Path) -> dict[str, dict[str, str]]:
    with suppress(OSError, ValueError):
        recorded = json.loads((run / INPUTS_FILE).read_bytes())
        if isinstance(recorded, dict):
            return recorded
    return {}
