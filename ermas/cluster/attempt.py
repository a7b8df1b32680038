"""The driver's side of one task: it holds the batch's locks and mirrors, and does its writing."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ermas.cluster.resources import Needs
from ermas.cluster.worker import Entry
from ermas.runs.files import write_atomically
from ermas.runs.trackers import Trackers, open_trackers
from ermas.training.jobs import Options, Outcome
from ermas.training.opening import Chunk, open_chunk


class Attempt:
    """Creating one takes each run back to its last checkpoint. `close` releases the runs."""

    def __init__(self, chunk: Chunk, needs: Needs, options: Options, alone: bool, losses: int = 0):
        self.chunk, self.needs, self._options = chunk, needs, options
        self.losses = losses
        """The workers lost since the last new checkpoint."""
        self.task: Any = None
        self.has_started = False
        self._trackers: dict[Path, Trackers] = {}
        with ExitStack() as stack:
            finished, self.groups = open_chunk(chunk, stack, alone)
            self._stack = stack.pop_all()
        self._runs = {run.directory.path: run for group in self.groups for run in group}
        self._summaries = {outcome.path: outcome.summary for outcome in finished}

    @property
    def name(self) -> str:
        first, *others = self._runs
        return f"{first} and {len(others)} more" if others else str(first)

    def write(self, entry: Entry) -> None:
        directory, trackers = self._runs[entry.run].directory, self._trackers_of(entry.run)
        if entry.kind == "row":
            directory.log(entry.content)
            trackers.log(entry.content)
        elif entry.kind == "file":
            name, content = entry.content
            write_atomically(directory.path / name, content)
        elif entry.kind == "checkpoint":
            directory.save(*entry.content)
            self.losses = 0
        else:
            self._summaries[entry.run] = directory.write_summary(entry.content)
            trackers.finish(entry.content)

    def outcomes(self, errors: dict[Path, str], otherwise: str = "") -> list[Outcome]:
        """A run without a summary failed: for its reason in `errors`, or else for `otherwise`."""
        return [
            Outcome(job.path, self._summaries[job.path])
            if job.path in self._summaries
            else Outcome(job.path, error=errors.get(job.path, f"{job.path}: {otherwise}"))
            for job, _ in self.chunk
        ]

    def close(self) -> None:
        with self._stack:
            for trackers in self._trackers.values():
                trackers.close(failed=True)  # Those of finished runs have closed already.

    def _trackers_of(self, path: Path) -> Trackers:
        if path not in self._trackers:
            run, options = self._runs[path], self._options
            mirrors = {"wandb": options.use_wandb, "tensorboard": options.use_tensorboard}
            opened = open_trackers(run.directory, run.config, **mirrors, group=options.group)
            self._trackers[path] = self._stack.enter_context(opened)
        return self._trackers[path]
