"""Is this the same game as the one that a run trained on?

It is if the files that the config reads have the same content, wherever they have moved, and if the
game behaves as it did. The second shows what no file does, such as an edit of a database.
"""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ermas.config import Config, load_config, stage_configs
from ermas.config.migrations import state_layout
from ermas.config.overrides import Overrides
from ermas.config.reading import read_file
from ermas.config.recorded import (
    INPUTS_FILE,
    INPUTS_VERSION,
    RESOLVED_FILE,
    Entry,
    RecordedInputs,
    file_named,
    present_path,
)
from ermas.runs.checkpoints import find_weights, runs_in
from ermas.runs.files import write_json
from ermas_envs.errors import InputError
from ermas_envs.external.settings import CustomSettings
from ermas_envs.keys import leaves, with_texts
from ermas_envs.protocol import RoleName
from ermas_envs.user_code import is_reference

HASH_SEEDS = ("1", "2", "3")


class Change(NamedTuple):
    name: str
    """The file's, among the inputs."""
    path: Path | None
    """None if it is the game's behaviour that has changed."""

    def __str__(self) -> str:
        if self.path is None:
            return "the game's map, or what it does in a seeded trial, has changed"
        return f"{self.path} {'has changed' if self.path.exists() else 'is gone'}"


def input_digests(config: Config) -> dict[str, str]:
    """The SHA-256 of each file and user's module that a run reads, weights aside, by its name."""
    return {name: _digest(path) or "" for name, path in _input_files(config).items()}


def content_key(config: Config) -> dict[str, Any]:
    """What a cache should hash: the config's values, with each file's digest in place of its path.

    For a game that its settings alone define, this is `config.to_dict()`.
    """
    digests = {
        value: digest + _name_in(value)
        for key, value in _paths_in(config).items()
        if (digest := _digest_behind(key, value))
    }
    values = with_texts(config.to_dict(), lambda text: digests.get(text, text))
    inputs = input_digests(config)
    if behaviour := config.env.behaviour():
        inputs["behaviour"] = " ".join(f"{number:.6g}" for number in behaviour)
    return dict(values) | ({"inputs": inputs} if inputs else {})


def load_run_config(run: Path, overrides: Overrides = ()) -> Config:
    """The config that `run` trained with, and its files where they are now.

    A relative path in `overrides` resolves as it does for `train`.
    """
    return load_config(run / RESOLVED_FILE, overrides=overrides, strict=False).points[0].config


def changed_inputs(run: Path, config: Config | None = None) -> list[Change]:
    """What is no longer as it was when `run` trained. `config` says where its files lie now."""
    recorded = RecordedInputs.of(run)
    # The first version of `inputs.json` named a file by its key.
    places: dict[str, Any] = {**_paths_in(config), **_input_files(config)} if config else {}
    changes = []
    for name, entry in recorded.files.items():
        path = Path(places.get(name) or present_path(run, entry))
        is_unused = config is not None and name not in places and not path.exists()
        if "sha256" in entry and not is_unused and _digest(path) != entry["sha256"]:
            changes.append(Change(name, path))
    if recorded.behaviour and not changes:
        with suppress(InputError):  # The run's game cannot be built here, so is not the one played.
            game = (config or load_run_config(run)).env
            is_other = _differ(recorded.behaviour, game.behaviour())
            if is_other and (not isinstance(game, CustomSettings) or _repeats_in_processes(game)):
                changes.append(Change("behaviour", None))
    return changes


def _differ(old: list[float], new: list[float]) -> bool:
    """Another processor may round differently."""
    return bool(new) and (len(old) != len(new) or not np.allclose(old, new, rtol=1e-6, atol=0))


@lru_cache(maxsize=8)
def _repeats_in_processes(game: CustomSettings) -> bool:
    """A game that loops over a set of names plays differently in each process, without any edit."""
    import loky

    with ExitStack() as stack:
        pools = [loky.ProcessPoolExecutor(1, env={"PYTHONHASHSEED": seed}) for seed in HASH_SEEDS]
        trials = [stack.enter_context(pool).submit(game.behaviour) for pool in pools]
    # A class of a notebook cannot be built there.
    return len({tuple(trial.result()) for trial in trials if not trial.exception()}) <= 1


def changed_inputs_notice(run: Path) -> str | None:
    """A warning for commands that use a run's planner in the game as it is now."""
    if not (changed := changed_inputs(run)):
        return None
    return (
        f"{name_changes(changed)} since {run} trained, so these results are for the game as it is "
        "now, and not the one that its planner learned in."
    )


def name_changes(changes: Iterable[Change]) -> str:
    return ", ".join(dict.fromkeys(map(str, changes)))


def record_inputs(run: Path, config: Config, is_new: bool) -> None:
    """Note the place and content of what `config` reads. A checksum outlives its file."""
    stored = RecordedInputs.of(run)
    earlier = RecordedInputs() if is_new else stored
    paths = {key: earlier.paths.get(key, {}) | new for key, new in _entries(run, config).items()}
    files = {
        name: _entry(run, str(path), _digest(path)) for name, path in _input_files(config).items()
    }
    # A file that was read on import is not seen again by a program that imported the module itself.
    places = {entry["path"] for entry in files.values()}
    for name, entry in earlier.files.items():
        path = present_path(run, entry)
        if name not in files and path not in places and Path(path).is_file():
            files[name] = _entry(run, path, _digest(Path(path)))
    recorded = RecordedInputs(paths, files, earlier.accepted, config.env.behaviour())
    if recorded != stored:
        _write(run, recorded)


def accept_changed_inputs(run: Path, config: Config, iteration: int | None) -> list[Change]:
    """Let `run` go on with its game as it is now, and note that. Returns what has changed."""
    recorded = RecordedInputs.of(run)
    if changes := changed_inputs(run, config):
        for name, path in changes:
            recorded.files |= {name: _entry(run, str(path), _digest(path))} if path else {}
            recorded.accepted.append({"file": path and str(path), "iteration": iteration})
        recorded.behaviour = config.env.behaviour()
        _write(run, recorded)
    return changes


def recorded_values(run: Path, like: Config | None = None) -> dict[str, Any]:
    """The values in `resolved.yaml`, with each path brought up to date. No code of the user's runs.

    A path of `like` stands in if it has the recorded place relative to `run`, or the same content.
    """
    values = read_file(run / RESOLVED_FILE)
    if not values:
        raise InputError("it holds no settings.")
    earlier = RecordedInputs.of(run).paths
    places = {entry.get("path", ""): present_path(run, entry) for entry in earlier.values()}
    for key, entry in (_entries(run, like) if like else {}).items():
        old = earlier.get(key, {})
        is_same_name = _name_in(old.get("path", "")) == _name_in(entry["path"])
        if is_same_name and entry.items() & old.items():
            places[old["path"]] = entry["path"]
    moved = {old: new for old, new in places.items() if old != new}
    values = dict(with_texts(values, lambda text: moved.get(text, text)))
    state_layout(values, Path)
    return values


def _name_in(value: str) -> str:
    """The `:name` of a user's `module:name`. Nothing for a plain path."""
    return f":{value.rpartition(':')[2]}" if is_reference(value) else ""


def _input_files(config: Config) -> dict[str, Path]:
    files = config.input_files()
    for stage, own in stage_configs(config):
        new = {name: path for name, path in own.input_files().items() if path != files.get(name)}
        files = files | {f"stages.{stage}.{name}": path for name, path in new.items()}
    return files


def _paths_in(config: Config) -> dict[str, str]:
    return {
        key: value
        for key, value in leaves(config.to_dict())
        if isinstance(value, str) and Path(value).is_absolute() and not key.startswith("metadata.")
    }


def _entries(run: Path, config: Config) -> dict[str, Entry]:
    paths = _paths_in(config)
    return {key: _entry(run, value, _digest_behind(key, value)) for key, value in paths.items()}


def _entry(run: Path, value: str, digest: str | None) -> Entry:
    entry = {"path": value}
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        entry["relative_path"] = os.path.relpath(os.path.realpath(value), os.path.realpath(run))
    return entry | ({"sha256": digest} if digest else {})


def _digest_behind(key: str, value: str) -> str | None:
    if "restore_tf_weights" in key:
        with suppress(InputError):
            role: RoleName = "planner" if key.endswith("planner") else "agent"
            return "".join(_digest(find_weights(run, role)[0]) or "" for run in runs_in(value))
    return _digest(file_named(value))


def _digest(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file_digest(file, "sha256").hexdigest()
    return None


def _write(run: Path, recorded: RecordedInputs) -> None:
    write_json(run / INPUTS_FILE, {"format_version": INPUTS_VERSION, **asdict(recorded)})
