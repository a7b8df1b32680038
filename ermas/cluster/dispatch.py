"""Keep a cluster's workers supplied with batches, and start a batch again if its worker is lost.

The driver, this process, holds the runs' locks and does all the writing. Workers send it their
rows, files and checkpoints through a queue, the mailbox.
"""

import itertools
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ermas.cluster.calls import cancel, last_line, on_this_node, result, submit
from ermas.cluster.payload import pack
from ermas.cluster.resources import ClusterNodes, Needs, Waiting, batch_needs
from ermas.cluster.worker import Entry, train_payload
from ermas.runs.directory import RunDirectory
from ermas.runs.files import write_atomically
from ermas.runs.trackers import Trackers
from ermas.training.jobs import Job, LostWorkerError, Options, Outcome, RunFailedError
from ermas.training.loop import open_jobs, trackers_of
from ermas.training.total_progress import TotalProgress

MOST_MIRRORED_RUNS = 64
SECONDS_PER_POLL = 0.1
MAILBOX_SIZE = 64
"""Workers wait while this many messages are unread, which bounds the memory that they take."""

_attempt_numbers = itertools.count()
"""A mailbox serves several commands, so no two attempts of a process may share a number."""
_idle_mailboxes: dict[tuple[str, str], Any] = {}

logger = logging.getLogger("ermas")


class Cluster(ClusterNodes):
    """The `Executor` that trains on a Ray cluster."""

    def workers(self, options: Options) -> int:
        return self.places(self.least_needs(options.device.is_cuda))

    def train(
        self, batches: Sequence[list[Job]], options: Options, alone: bool
    ) -> Iterator[list[Outcome]]:
        """The outcomes of each batch, as it ends. Leaving early cancels the tasks."""
        with ExitStack() as stack:
            progress = TotalProgress(batches, options.progress)
            stack.enter_context(progress.display)
            try:
                dispatcher = _Dispatcher(self, options, alone, progress)
                stack.callback(dispatcher.close)
                needs = batch_needs(self, batches, options)
                for outcomes in dispatcher.run(deque(zip(batches, needs, strict=True))):
                    for outcome in outcomes:
                        progress.finish(outcome.path)
                    yield outcomes
            except (self.ray.exceptions.RayError, ConnectionError) as error:
                raise RunFailedError(
                    f"--ray: lost the cluster: {last_line(error)} "
                    "The same command continues from the last checkpoints."
                ) from error


class Attempt:
    """The driver's side of one task: the batch's locks, mirrors and run directories.

    Creating one takes each run back to its last checkpoint. `close` releases the runs.
    """

    def __init__(
        self, jobs: list[Job], needs: Needs, options: Options, alone: bool, losses: int = 0
    ):
        self.jobs, self.needs, self._options = jobs, needs, options
        self.losses = losses
        """The workers lost since the last new checkpoint."""
        self.task: Any = None
        self.has_started = False
        self._trackers: dict[Path, Trackers] = {}
        with ExitStack() as stack:
            finished, self.groups = open_jobs(jobs, options, stack, alone)
            self._stack = stack.pop_all()
        self._runs = {run.path: run for group in self.groups for run in group}
        self._summaries = {outcome.path: outcome.summary for outcome in finished}

    @property
    def name(self) -> str:
        first, *others = self._runs
        return f"{first} and {len(others)} more" if others else str(first)

    def write(self, entry: Entry) -> None:
        directory, trackers = RunDirectory(entry.run), self._trackers_of(entry.run)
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
            # The mirrors close first: once the summary exists, nothing opens the run again.
            trackers.finish(entry.content)
            self._summaries[entry.run] = directory.write_summary(entry.content)

    def outcomes(self, errors: dict[Path, str], otherwise: str = "") -> list[Outcome]:
        """A run without a summary failed: for its reason in `errors`, or else for `otherwise`."""
        return [
            Outcome(job.path, self._summaries[job.path])
            if job.path in self._summaries
            else Outcome(job.path, error=errors.get(job.path, f"{job.path}: {otherwise}"))
            for job in self.jobs
        ]

    def close(self) -> None:
        with self._stack:
            for trackers in self._trackers.values():
                trackers.close(failed=True)  # Those of finished runs have closed already.

    def _trackers_of(self, path: Path) -> Trackers:
        if path not in self._trackers:
            opened = trackers_of(path, self._runs[path].config, self._options)
            self._trackers[path] = self._stack.enter_context(opened)
        return self._trackers[path]


class _Dispatcher:
    def __init__(self, cluster: Cluster, options: Options, alone: bool, progress: TotalProgress):
        self._cluster, self._ray, self._options = cluster, cluster.ray, options
        self._alone, self._progress = alone, progress
        self._attempts: dict[int, Attempt] = {}
        self._mailbox: Any = None

    def run(self, pending: deque[tuple[list[Job], Needs]]) -> Iterator[list[Outcome]]:
        waiting = Waiting(self._cluster)
        while pending or self._attempts:
            while pending and self._has_room(*pending[0]):
                yield from self._start(Attempt(*pending.popleft(), self._options, self._alone))
            if not (tasks := [attempt.task for attempt in self._attempts.values()]):
                continue
            # A task sends everything before it ends, so this order loses no message.
            ended, _ = self._ray.wait(tasks, timeout=SECONDS_PER_POLL)
            self._read_mail()
            if ended or any(attempt.has_started for attempt in self._attempts.values()):
                waiting.reset()
            else:
                waiting.check(next(iter(self._attempts.values())).needs)
            for number in [n for n, attempt in self._attempts.items() if attempt.task in ended]:
                yield from self._end(self._attempts.pop(number))

    def close(self) -> None:
        with ExitStack() as stack:
            for attempt in self._attempts.values():
                stack.callback(attempt.close)
            if self._mailbox is not None and self._ray.is_initialized():
                with suppress(self._ray.exceptions.RayError, ConnectionError):
                    cancel(self._ray, [attempt.task for attempt in self._attempts.values()])
                    release_mailbox(self._ray, self._mailbox)

    def _has_room(self, jobs: list[Job], needs: Needs) -> bool:
        if not self._attempts:
            return True
        runs = len(jobs) + sum(len(attempt.jobs) for attempt in self._attempts.values())
        if self._options.use_wandb and runs > MOST_MIRRORED_RUNS:
            return False
        return len(self._attempts) < self._cluster.places(needs)

    def _start(self, attempt: Attempt) -> Iterator[list[Outcome]]:
        with ExitStack() as stack:
            stack.callback(attempt.close)
            for run in itertools.chain.from_iterable(attempt.groups):
                if run.checkpoint:
                    self._progress.count(run.path, run.checkpoint.episodes)
            if attempt.groups:
                if self._mailbox is None:
                    self._mailbox = take_mailbox(self._ray)
                number, needs = next(_attempt_numbers), attempt.needs
                payload = pack(
                    number, attempt.groups, self._options, needs, self._cluster.is_private
                )
                # A user's modules cannot be unloaded, so their process serves no other batch.
                asked = needs.options(reusable=not payload.imports_users_code)
                attempt.task = submit(self._ray, asked, train_payload, payload, self._mailbox)
                self._attempts[number] = attempt
                stack.pop_all()
                return
        yield attempt.outcomes({})

    def _read_mail(self) -> None:
        unread = self._mailbox.size()
        for number, entries in self._mailbox.get_nowait_batch(unread) if unread else ():
            # A worker that was given up for lost may still have a message on its way.
            if attempt := self._attempts.get(number):
                attempt.has_started = True
                for entry in entries:
                    attempt.write(entry)
                    if entry.kind == "row":
                        self._progress.add(entry.run, entry.content)

    def _end(self, attempt: Attempt) -> Iterator[list[Outcome]]:
        attempt.close()
        exceptions = self._ray.exceptions
        try:
            outcomes = attempt.outcomes(result(self._ray, attempt.task))
        except exceptions.RayError as error:
            cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
            if isinstance(cause, (exceptions.RayError, LostWorkerError)):
                yield from self._retry(attempt, type(cause).__name__)
                return
            logger.error("%s failed on its worker.\n%s", attempt.name, error.traceback_str)
            outcomes = attempt.outcomes({}, repr(cause))
        yield outcomes

    def _retry(self, lost: Attempt, cause: str) -> Iterator[list[Outcome]]:
        losses, retries = lost.losses + 1, self._cluster.settings.retries
        if losses > retries:
            yield lost.outcomes(
                {},
                f"lost its worker ({cause}), and --ray-retries {retries} is used up. See Ray's "
                "logs on the node. The same command continues from the last checkpoint.",
            )
            return
        logger.warning(
            "%s lost its worker (%s). Continuing from the last checkpoint: retry %d of %d.",
            *(lost.name, cause, losses, retries),
        )
        yield from self._start(Attempt(lost.jobs, lost.needs, self._options, self._alone, losses))


def take_mailbox(ray: Any) -> Any:
    """A queue on the driver's node, so that it outlives the workers.

    One is kept for the connection's life, because a new queue would take over a worker that has
    spent seconds on loading torch and the kernels. A `runtime_env` would prevent that too, but Ray
    cannot start one from a Python whose path has a space.
    """
    from ray.util.queue import Queue

    if (connection := _connection(ray)) in _idle_mailboxes:
        return _idle_mailboxes.pop(connection)
    return Queue(MAILBOX_SIZE, on_this_node(ray))


def release_mailbox(ray: Any, mailbox: Any) -> None:
    """Keep it for the next command. Emptying it raises Ray's error if it has died."""
    mailbox.get_nowait_batch(mailbox.size())
    _idle_mailboxes[_connection(ray)] = mailbox


def _connection(ray: Any) -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()
