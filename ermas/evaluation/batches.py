"""Train many small runs, batch by batch, behind one progress display."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

from ermas.runs.progress import SECONDS_BETWEEN_LINES
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.stages import train_any_batches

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
        by_path = {job.path: job for job in jobs}
        with closing(train_any_batches([*by_path.values()], self._options, alone=False)) as batches:
            for batch in self._counting(batches, len(by_path), label, "runs"):
                for outcome in batch:
                    if outcome.error:
                        self.errors.append(outcome.error)
                    else:
                        yield by_path[outcome.path], outcome

    def showing(self, batches: list[list[Item]], label: str, unit: str) -> Iterator[list[Item]]:
        """Iterate under a bar on a terminal, and with a line now and then elsewhere."""
        return self._counting(batches, sum(map(len, batches)), label, unit)

    def _counting(
        self, batches: Iterable[list[Item]], total: int, label: str, unit: str
    ) -> Iterator[list[Item]]:
        console, done, printed_at = Console(stderr=True), 0, -float("inf")
        live = self._shown and total > 0 and console.is_terminal and not console.is_dumb_terminal
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
        )

        def say_if_due() -> None:
            nonlocal printed_at
            due = time.monotonic() - printed_at >= SECONDS_BETWEEN_LINES
            if self._shown and not live and due and done < total:
                logger.info("%s: %d of %d %s done", label, done, total, unit)
                printed_at = time.monotonic()

        with bars.Progress(*columns, console=console, disable=not live) as bar:
            task = bar.add_task(label, total=total)
            say_if_due()
            for batch in batches:
                yield batch
                done += len(batch)
                bar.update(task, completed=done)
                self.after_batch()
                say_if_due()
