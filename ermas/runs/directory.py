"""One run's directory: its config, metrics, checkpoints and summary, and the rules of resuming."""

import logging
import platform
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ermas.runs.files import locked_directory, write_atomically, write_json
from ermas.runs.formats import Checkpoint
from ermas.runs.inputs import forget_inputs, leaves, record_inputs, same_inputs
from ermas.runs.metrics import METRICS_FILE, MetricsFile, Row
from ermas.runs.sources import RESOLVED_FILE
from ermas.runs.store import CHECKPOINTS, CheckpointStore, has_checkpoint
from ermas_envs.errors import InputError

if TYPE_CHECKING:
    from ermas.config import Config

SUMMARY_FILE = "summary.json"
SUMMARY_VERSION = 1
PACKAGES = ("ermas", "torch", "numpy", "scipy", "numba", "numba-cuda", "ray", "wandb")
BUDGET = "general.episodes"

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

    def check(self, config: "Config") -> "Config":
        """Refuse a config that cannot continue this run, and give it the recorded seed if it has
        none. Writes nothing."""
        recorded = self._recorded_config()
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
        return config

    def adopt(self, config: "Config") -> "Config":
        """Check `config`, settle its seed, and record it as the one in force."""
        from ermas.config import dump_yaml

        config = self.check(config)
        if config.trainer.seed is None:
            config = config.updated({"trainer.seed": secrets.randbelow(2**31)})
        if not self._has_results():
            forget_inputs(self.path)
        record_inputs(self.path, config.to_dict())
        resolved, content = self.path / RESOLVED_FILE, dump_yaml(config).encode()
        if not resolved.exists() or resolved.read_bytes() != content:
            write_atomically(resolved, content)
        return config

    def latest_iteration(self) -> int | None:
        """The iteration of the newest intact checkpoint. Writes nothing."""
        checkpoint, _ = self._store.newest()
        return checkpoint.iteration if checkpoint else None

    def resume(self, at_most: int | None = None) -> Checkpoint | None:
        """Go back to the newest intact checkpoint of an iteration ≤ `at_most`, or to the start."""
        if (self.path / SUMMARY_FILE).exists() and not has_checkpoint(self.path):
            raise InputError(
                f"{self.path}: holds a finished run without its checkpoints, so training would "
                f"overwrite its results. Restore {CHECKPOINTS}/, or use a new directory."
            )
        checkpoint = self._store.rewind(at_most)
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

    def _recorded_config(self) -> "Config | None":
        from ermas.config import load_config

        resolved = self.path / RESOLVED_FILE
        if not resolved.exists():
            if self._has_results() or next(self.rows(), None) is not None:
                raise InputError(
                    f"{self.path}: holds results but no {RESOLVED_FILE}, so their settings are "
                    "unknown. Restore that file, or use a new directory."
                )
            return None
        try:
            return load_config(resolved).points[0].config
        except InputError:
            if self._has_results():
                raise
            return None

    def _forbidden_changes(self, recorded: "Config", config: "Config") -> list[str]:
        from ermas.config import changed_keys

        old, new = dict(leaves(recorded.to_dict())), dict(leaves(config.to_dict()))
        allowed = same_inputs(self.path, config.to_dict())
        allowed |= {key for key in old.keys() & new.keys() if old[key] == new[key]}
        if new[BUDGET] > old[BUDGET]:
            allowed.add(BUDGET)
        changes = []
        for key in changed_keys(recorded, config):
            inside = {leaf for leaf in old | new if f"{leaf}.".startswith(f"{key}.")}
            if not inside or not inside <= allowed:
                has_values = key in old and key in new
                changes.append(f"{key} was {old[key]!r}, now {new[key]!r}" if has_values else key)
        return changes


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
