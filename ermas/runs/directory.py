"""One run's directory: its config, metrics, checkpoints and summary, and the rules of resuming."""

import json
import logging
import platform
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from ermas.config import Config, changed_keys, config_from_dict, dump_yaml, stage_configs
from ermas.config.recorded import RESOLVED_FILE
from ermas.runs.checkpoints import CHECKPOINTS, STAGES, Checkpoint, has_checkpoint
from ermas.runs.files import locked_directory, write_atomically, write_json
from ermas.runs.inputs import (
    accept_changed_inputs,
    changed_inputs,
    name_changes,
    record_inputs,
    recorded_values,
)
from ermas.runs.metrics import METRICS_FILE, MetricsFile, Row
from ermas.runs.store import CheckpointStore
from ermas_envs.errors import InputError
from ermas_envs.keys import leaves

SUMMARY_FILE = "summary.json"
SUMMARY_VERSION = 1
PACKAGES = ("ermas", "torch", "numpy", "scipy", "numba", "numba-cuda", "ray", "wandb")
BUDGET = "general.episodes"
LONGEST_VALUE = 200

logger = logging.getLogger("ermas")


class RunDirectory:
    """Reading and `check` work at any time. Writing needs `with`, which takes the lock."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._metrics = MetricsFile(self.path / METRICS_FILE)
        self._store = CheckpointStore(self.path / CHECKPOINTS)
        self._held = ExitStack()

    def __enter__(self) -> Self:
        self._held.enter_context(locked_directory(self.path))
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def check(self, config: Config, accept_changes: bool = False) -> Config:
        """Refuse a config that cannot continue this run, and give it the recorded seed if it has
        none. Writes nothing."""
        recorded = self.recorded_config(like=config)
        if recorded is None:
            return config
        if config.trainer.seed is None:
            config = config.updated({"trainer.seed": recorded.trainer.seed})
        if self._has_results() and (changes := self._forbidden_changes(recorded, config)):
            raise InputError(
                f"{self.path}: this run was started with other settings: {'; '.join(changes)}. "
                f"Only raising {BUDGET} continues a run. Undo the change (the settings in force "
                f"are in {RESOLVED_FILE}), or use a new directory."
            )
        may_not_change = self._has_results() and not accept_changes
        if may_not_change and (changed := changed_inputs(self.path, config)):
            raise InputError(
                f"{self.path}: {name_changes(changed)} since this run trained, so going on "
                "would mix two games or methods in one run. Undo the change, use a new "
                "directory, or accept it with ermas train --accept-changes (in Python, "
                "accept_changes=True)."
            )
        return config

    def accept_changes(self, config: Config) -> None:
        """Let the run and its stages go on with their input files as they are now."""
        for stage, own in stage_configs(config):
            RunDirectory(self.path / STAGES / stage).accept_changes(own)
        if self._has_results() and (
            changed := accept_changed_inputs(self.path, config, self.latest_iteration())
        ):
            logger.warning("%s goes on although %s.", self.path, name_changes(changed))

    def adopt(self, config: Config) -> Config:
        """Check `config`, settle its seed, and record it as the one in force."""
        config = self.check(config)
        if config.trainer.seed is None:
            config = config.updated({"trainer.seed": secrets.randbelow(2**31)})
        record_inputs(self.path, config, is_new=not self._has_results())
        resolved, content = self.path / RESOLVED_FILE, dump_yaml(config).encode()
        if not resolved.exists() or resolved.read_bytes() != content:
            write_atomically(resolved, content)
        return config

    def latest_iteration(self) -> int | None:
        """The iteration of the newest intact checkpoint. Writes nothing."""
        checkpoint, _ = self._store.newest()
        return checkpoint.iteration if checkpoint else None

    def resume(self) -> Checkpoint | None:
        """Go back to the newest intact checkpoint, or to the start."""
        if (self.path / SUMMARY_FILE).exists() and not has_checkpoint(self.path):
            raise InputError(
                f"{self.path}: holds a finished run without its checkpoints, so training would "
                f"overwrite its results. Restore {CHECKPOINTS}/, or use a new directory."
            )
        checkpoint = self._store.rewind()
        last = self._metrics.cut_after(checkpoint.iteration if checkpoint else None)
        if checkpoint and (last or 0) < checkpoint.iteration:
            logger.warning(
                "%s lacks the rows of iterations %d to %d. The run continues without them.",
                self._metrics.path,
                (last or 0) + 1,
                checkpoint.iteration,
            )
        return checkpoint

    def log(self, row: Row) -> None:
        self._metrics.append(row)

    def rows(self) -> Iterator[dict[str, Any]]:
        return self._metrics.rows()

    def save(self, checkpoint: Checkpoint, keep: bool = False) -> Path:
        """Write `checkpoint`. The one before it stays, and so does each one saved with `keep`."""
        self._metrics.sync()
        return self._store.save(checkpoint, keep)

    def write_summary(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        complete = {"format_version": SUMMARY_VERSION, **summary, "versions": package_versions()}
        write_json(self.path / SUMMARY_FILE, complete)
        return complete

    def _has_results(self) -> bool:
        return has_checkpoint(self.path) or (self.path / SUMMARY_FILE).exists()

    def recorded_config(self, like: Config | None = None) -> Config | None:
        """The config in force. A file that has moved gets its path in `like`, or its new place."""
        resolved = self.path / RESOLVED_FILE
        if not resolved.exists():
            if self._has_results() or next(self.rows(), None) is not None:
                raise InputError(
                    f"{self.path}: holds results but no {RESOLVED_FILE}, so their settings are "
                    "unknown. Restore that file, or use a new directory."
                )
            return None
        try:
            return config_from_dict(recorded_values(self.path, like))
        except InputError as error:
            if not self._has_results():
                return None
            raise InputError(
                f"{resolved}: cannot be read, so the settings of this run are unknown. Restore it, "
                f"or use a new directory. The cause: {' '.join(str(error).split())}"
            ) from error

    def _forbidden_changes(self, recorded: Config, config: Config) -> list[str]:
        old, new = dict(leaves(recorded.to_dict())), dict(leaves(config.to_dict()))
        is_extended = config.general.episodes > recorded.general.episodes
        return [
            f"{key} was {_shown(old.get(key))}, now {_shown(new.get(key))}"
            for key in changed_keys(recorded, config)
            if not (key == BUDGET and is_extended)
        ]


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else text[:LONGEST_VALUE] + "…"


@cache
def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
