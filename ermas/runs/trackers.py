"""Mirrors of a run's metrics. The run directory is the record, so no mirror can end a run."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from ermas.config import Config
from ermas.runs.cache import read_cached
from ermas.runs.directory import RunDirectory
from ermas.runs.files import write_json
from ermas.runs.metrics import METRICS_FILE, STEP_AXIS, Row
from ermas_envs.errors import InputError

DELIVERED_FILE = "mirrored.json"

logger = logging.getLogger("ermas")


class Mirror(Protocol):
    is_new: bool
    """Whether the mirror has none of this run yet."""

    def log(self, row: Row) -> None: ...

    def summarise(self, summary: Row) -> None: ...

    def close(self, failed: bool) -> None: ...


class Trackers:
    """Passes each row to every mirror. A mirror that fails is dropped, with one warning.

    W&B buffers rows, and a kill loses them. So rows count as delivered only once their mirror has
    closed, and the next start sends all the others again.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._mirrors: dict[str, Mirror] = {}
        self._delivered = _read_delivered(run.path / DELIVERED_FILE)
        self._sent: dict[str, int] = {}

    def add(self, name: str, start: Callable[[], Mirror]) -> None:
        with self._tolerating(name):
            mirror = self._mirrors[name] = start()
            if mirror.is_new and name in self._delivered:
                self._record_delivery(name, 0)
            self._sent[name] = delivered = self._delivered.get(name, 0)
            for row in self._run.rows():
                if row["iteration"] > delivered:
                    self._send(name, row)

    def log(self, row: Row) -> None:
        for name in list(self._mirrors):
            with self._tolerating(name):
                self._send(name, row)

    def finish(self, summary: Row) -> None:
        for name, mirror in list(self._mirrors.items()):
            with self._tolerating(name):
                mirror.summarise(summary)
        self.close(failed=False)

    def close(self, failed: bool) -> None:
        for name in list(self._mirrors):
            with self._tolerating(name):
                self._mirrors.pop(name).close(failed)
                self._record_delivery(name, self._sent[name])

    def _send(self, name: str, row: Row) -> None:
        self._mirrors[name].log(row)
        self._sent[name] = row["iteration"]

    def _record_delivery(self, name: str, iteration: int) -> None:
        self._delivered[name] = iteration
        write_json(self._run.path / DELIVERED_FILE, {"format_version": 1, **self._delivered})

    @contextmanager
    def _tolerating(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            logger.warning("%s logging failed: %s. %s is not affected.", name, error, METRICS_FILE)
            if mirror := self._mirrors.pop(name, None):
                try:
                    mirror.close(failed=True)
                except Exception:
                    logger.debug("%s did not close either.", name, exc_info=True)


def _read_delivered(path: Path) -> dict[str, int]:
    """The last iteration that each mirror is known to have. Without the file, none."""
    stored = read_cached(path)
    if not isinstance(stored, dict) or stored.pop("format_version", None) != 1:
        return {}
    return {name: iteration for name, iteration in stored.items() if isinstance(iteration, int)}


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("--use-tensorboard needs TensorBoard. Run: pip install tensorboard")


@contextmanager
def open_trackers(
    path: Path,
    config: Config,
    *,
    wandb: bool,
    tensorboard: bool,
    group: str | None = None,
    axis: str = STEP_AXIS,
    last: int | None = None,
) -> Iterator[Trackers]:
    """Call it after `resume`: each mirror first gets the earlier rows that it lacks.

    `last` is the last iteration of a run that has ended. A mirror that has it is left alone.
    """
    run, delivered = RunDirectory(path), _read_delivered(path / DELIVERED_FILE)
    complete = {name for name, iteration in delivered.items() if iteration == last}

    def start_tensorboard() -> Mirror:
        from ermas.runs.tensorboard_mirror import TensorBoardMirror

        return TensorBoardMirror(run.path)

    def start_wandb() -> Mirror:
        from ermas.runs.wandb_mirror import WandbMirror

        return WandbMirror(run.path, config, group, axis)

    trackers, failed = Trackers(run), True
    try:
        if tensorboard and "TensorBoard" not in complete:
            require_tensorboard()
            trackers.add("TensorBoard", start_tensorboard)
        if wandb and "W&B" not in complete:
            trackers.add("W&B", start_wandb)
        yield trackers
        failed = False
    finally:
        trackers.close(failed)
