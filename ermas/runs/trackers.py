"""Mirrors of a run's metrics. The run directory is the record, so no mirror can end a run."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from ermas.config import Config
from ermas.runs.directory import RunDirectory
from ermas.runs.metrics import METRICS_FILE, Row
from ermas_envs.errors import InputError

logger = logging.getLogger("ermas")


class Mirror(Protocol):
    is_new: bool
    """Whether this is the first time that the run is mirrored here."""

    def log(self, row: Row) -> None: ...

    def summarise(self, summary: Row) -> None: ...

    def close(self, failed: bool) -> None: ...


class Trackers:
    """Passes each row to every mirror. A mirror that fails is dropped, with one warning."""

    def __init__(self) -> None:
        self._mirrors: dict[str, Mirror] = {}

    def add(self, name: str, start: Callable[[], Mirror], earlier_rows: Iterator[Row]) -> None:
        with self._tolerating(name):
            mirror = self._mirrors[name] = start()
            for row in earlier_rows if mirror.is_new else ():
                mirror.log(row)

    def log(self, row: Row) -> None:
        for name, mirror in list(self._mirrors.items()):
            with self._tolerating(name):
                mirror.log(row)

    def finish(self, summary: Row) -> None:
        for name, mirror in list(self._mirrors.items()):
            with self._tolerating(name):
                mirror.summarise(summary)
        self.close(failed=False)

    def close(self, failed: bool) -> None:
        for name in list(self._mirrors):
            with self._tolerating(name):
                self._mirrors.pop(name).close(failed)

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


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("--use-tensorboard needs TensorBoard. Run: pip install tensorboard")


@contextmanager
def open_trackers(
    directory: RunDirectory | Path,
    config: Config,
    *,
    wandb: bool,
    tensorboard: bool,
    group: str | None = None,
) -> Iterator[Trackers]:
    """Call it after `resume`: a mirror that is new to the run first gets the rows so far."""
    run = directory if isinstance(directory, RunDirectory) else RunDirectory(directory)

    def start_tensorboard() -> Mirror:
        from ermas.runs.tensorboard_mirror import TensorBoardMirror

        return TensorBoardMirror(run.path)

    def start_wandb() -> Mirror:
        from ermas.runs.wandb_mirror import WandbMirror

        return WandbMirror(run.path, config, group)

    trackers, failed = Trackers(), True
    try:
        if tensorboard:
            require_tensorboard()
            trackers.add("TensorBoard", start_tensorboard, run.rows())
        if wandb:
            trackers.add("W&B", start_wandb, run.rows())
        yield trackers
        failed = False
    finally:
        trackers.close(failed)
