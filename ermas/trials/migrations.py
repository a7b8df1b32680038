"""Recognise a finished run under another folder name, so that it is not repeated.

A name ends in a digest of the run's config, which changes when a version adds a setting.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ermas.config import Config, changed_keys, config_from_dict
from ermas.config.recorded import RecordedInputs, present_path
from ermas.config.schema import CONSTANT
from ermas.runs.cache import read_cached
from ermas.runs.checkpoints import find_weights, read_weights, sha256
from ermas.runs.directory import SUMMARY_FILE
from ermas.runs.files import writing
from ermas.runs.inputs import changed_inputs, input_digests, recorded_values
from ermas.training.jobs import Job
from ermas.training.starts import RESTORE_KEYS
from ermas_envs.errors import InputError
from ermas_envs.protocol import RoleName

_ALSO_READ_BY_PPO = ("ermas.team", "ermas.max_checked_agents")


def rename_older_folders(jobs: Collection[Job]) -> None:
    taken = {job.path for job in jobs}
    for job in (job for job in jobs if not job.path.exists()):
        stem, _, digest = job.path.name.rpartition("-")
        namesakes = set(job.path.parent.glob(f"{stem}-{'?' * len(digest)}")) - taken
        if older := finished_run(job.config, namesakes):
            with writing(older):
                older.rename(job.path)


def finished_run(config: Config, folders: Iterable[Path]) -> Path | None:
    """The one of `folders` that holds a finished run of `config`, if any does."""
    for folder in sorted(folders):
        summary = read_cached(folder / SUMMARY_FILE) or {}
        with suppress(InputError, OSError):
            if summary.get("seed") == config.trainer.seed and _holds(folder, config):
                return folder
    return None


def _holds(folder: Path, config: Config) -> bool:
    """Whether it trained as `config` says, and recorded the present content of every file."""
    recorded = RecordedInputs.of(folder)
    digests = {each.get("sha256") for each in [*recorded.paths.values(), *recorded.files.values()]}
    if not digests.issuperset(input_digests(config).values()) or changed_inputs(folder, config):
        return False
    stored = config_from_dict(recorded_values(folder, like=config))
    if any(_matters(key, config) for key in changed_keys(stored, config)):
        return False
    return all(_starts_alike(folder, stored, config, role) for role in RESTORE_KEYS)


def _matters(key: str, config: Config) -> bool:
    """A default that a run does not read may have changed. Weights count by their content."""
    if key.startswith("planner_policy.") and not key.startswith("planner_policy.model."):
        return config.general.train_planner
    if key.startswith("ermas.") and not key.startswith(_ALSO_READ_BY_PPO):
        return config.method_name != "ppo"
    return key.removeprefix("general.") not in RESTORE_KEYS.values()


def _starts_alike(folder: Path, stored: Config, config: Config, role: RoleName) -> bool:
    then, now = (getattr(each.general, RESTORE_KEYS[role]) for each in (stored, config))
    if then is None or now is None or now.startswith(CONSTANT):
        return bool(then == now)
    entry = RecordedInputs.of(folder).paths.get(f"general.{RESTORE_KEYS[role]}", {})
    file = find_weights(now, role)[0]
    if entry.get("sha256") == sha256(file.read_bytes()):
        return True
    # A frozen copy of the same arrays has other bytes when the description of networks grows.
    older = Path(present_path(folder, entry))
    if not older.is_file() or entry.get("sha256") != sha256(older.read_bytes()):
        return False
    old, new = read_weights(older), read_weights(file)
    is_alike = old.description["every_step"] == new.description["every_step"]
    is_alike &= old.tensors.keys() == new.tensors.keys()
    return is_alike and all(np.array_equal(old.tensors[k], new.tensors[k]) for k in old.tensors)
