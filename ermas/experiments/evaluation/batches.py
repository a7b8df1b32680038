"""Train many small runs, batch by batch, behind one progress display."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

from ermas.engine.interface import Start
from ermas.runs.progress import SECONDS_BETWEEN_LINES
from ermas.training.batching import batch_key, batch_size
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.stages import run_any_jobs
from ermas_envs.errors import InputError

Item = TypeVar("Item")

logger = logging.getLogger("ermas")


class Batches:
    """A run that fails is noted in `errors`, and stops no other."""

    def __init__(self, options: Options, after_batch: Callable[[], None] = lambda: None):
        self._options = replace(options, progress=False, plots=False)
        self._shown, self.after_batch = options.progress, after_batch
        self.errors: list[str] = []

    def run(self, jobs: Sequence[Job], label: str) -> Iterator[tuple[Job, Outcome]]:
        """Each job that succeeds, as soon as its batch has."""
        for batch in self.showing(self._split(jobs), label, "runs"):
            for job, outcome in zip(batch, self._train(batch), strict=True):
                if outcome.error:
                    self.errors.append(outcome.error)
                else:
                    yield job, outcome

    def showing(self, batches: list[list[Item]], label: str, unit: str) -> Iterator[list[Item]]:
        """Iterate under a bar on a terminal, and with a line now and then elsewhere."""
        console, total, done = Console(stderr=True), sum(map(len, batches)), 0
        live = self._shown and total > 0 and console.is_terminal and not console.is_dumb_terminal
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
        )
        with bars.Progress(*columns, console=console, disable=not live) as bar:
            task, printed_at = bar.add_task(label, total=total), -float("inf")
            for batch in batches:
                due = time.monotonic() - printed_at >= SECONDS_BETWEEN_LINES
                if self._shown and not live and due:
                    logger.info("%s: %d of %d %s done", label, done, total, unit)
                    printed_at = time.monotonic()
                yield batch
                done += len(batch)
                bar.update(task, completed=done)
                self.after_batch()

    def _split(self, jobs: Sequence[Job]) -> list[list[Job]]:
        groups: dict[Hashable, list[Job]] = defaultdict(list)
        for job in {job.path: job for job in jobs}.values():
            groups[batch_key(job.config, Start())].append(job)
        batches = []
        for group in groups.values():
            size = batch_size(group[0].config, self._options.device)
            batches += [group[first : first + size] for first in range(0, len(group), size)]
        return batches

    def _train(self, batch: list[Job]) -> list[Outcome]:
        try:
            return run_any_jobs(batch, self._options)
        except InputError:
            raise
        except Exception as error:  # A job that is run alone raises instead of reporting.
            logger.exception("%s failed.", batch[0].path)
            return [Outcome(job.path, error=f"{job.path}: {error!r}") for job in batch]
