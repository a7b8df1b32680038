"""What a run has recorded about the files that it reads, and where those files are now."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ermas.config.reading import read_file
from ermas_envs import user_code
from ermas_envs.errors import InputError
from ermas_envs.keys import leaves

RESOLVED_FILE, INPUTS_FILE = "resolved.yaml", "inputs.json"
INPUTS_VERSION = 3

Entry = dict[str, str]
"""One file's `path`, its `relative_path` from the run and, if it could be read, its `sha256`."""


@dataclass
class RecordedInputs:
    """The content of a run's `inputs.json`."""

    paths: dict[str, Entry] = field(default_factory=dict)
    """What each absolute path in the config names, by dotted key."""
    files: dict[str, Entry] = field(default_factory=dict)
    """The config's `input_files`, by their names."""
    accepted: list[dict[str, Any]] = field(default_factory=list)
    """Each change that the user accepted: the `file`, and the `iteration` after which it came."""
    behaviour: list[float] = field(default_factory=list)
    """The game's, if it has one that repeats. Version 3 added it."""

    @classmethod
    def of(cls, run: Path) -> "RecordedInputs":
        """Empty if the file is missing or damaged."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((run / INPUTS_FILE).read_bytes())
            if "format_version" not in stored:
                return cls._of_first_version(run, stored)
            paths, files = ({k: dict(v) for k, v in stored[p].items()} for p in ("paths", "files"))
            return cls(paths, files, list(stored["accepted"]), list(stored.get("behaviour", ())))
        return cls()

    @classmethod
    def _of_first_version(cls, run: Path, stored: dict[str, Entry]) -> "RecordedInputs":
        """It held only the config's paths, and left their absolute form to `resolved.yaml`."""
        values = {}
        with suppress(InputError):
            values = dict(leaves(read_file(run / RESOLVED_FILE)))
        paths = {key: entry | {"path": str(values.get(key, ""))} for key, entry in stored.items()}
        return cls(paths, {key: paths[key] for key in paths if key.endswith("_file")})


def present_path(run: Path, entry: Entry) -> str:
    """Where a recorded file is now: in the same place relative to the run, or else where it was."""
    if "relative_path" in entry:
        moved = os.path.normpath(run.resolve() / entry["relative_path"])
        is_elsewhere = moved != os.path.realpath(entry.get("path", ""))
        if is_elsewhere and os.path.exists(file_named(moved)):  # noqa: PTH110
            return moved
    return entry.get("path", "")


def file_named(value: str) -> Path:
    """The file behind a config's value, which is a path or a user's `module:name`."""
    return (user_code.is_reference(value) and user_code.file_of(value)) or Path(value)


def recorded_paths(folder: Path) -> dict[str, Path]:
    """Each path that the run or sweep in `folder` has recorded, and where that is now."""
    found = {}
    for run in [folder, *sorted(folder.glob("points/*"))]:
        recorded = RecordedInputs.of(run)
        for entry in [*recorded.paths.values(), *recorded.files.values()]:
            if entry.get("path"):
                found[entry["path"]] = Path(present_path(run, entry))
    return found
