"""Keep a cluster's workers supplied with batches, and start a batch again if its worker is lost."""

import itertools
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from ermas.cluster.attempt import Attempt
from ermas.cluster.calls import cancel, last_line, result, submit
from ermas.cluster.mailboxes import give_back, take_mailbox
from ermas.cluster.parcels import pack
from ermas.cluster.resources import Cluster, Needs, Waiting
from ermas.cluster.sizing import batch_needs
from ermas.cluster.tally import Tally
from ermas.cluster.worker import train_parcel
from ermas.training.jobs import Options, Outcome, RunFailedError
from ermas.training.opening import Chunk

MOST_MIRRORED_RUNS = 64
SECONDS_PER_POLL = 0.1

_numbers = itertools.count()
"""Of attempts. A mailbox is used again, so none may repeat."""

logger = logging.getLogger("ermas")


def train_on_cluster(
    cluster: Cluster, chunks: Sequence[Chunk], options: Options, alone: bool
) -> Iterator[list[Outcome]]:
    """The outcomes of each chunk, as it ends. Leaving early cancels the tasks."""
    with ExitStack() as stack:
        tally = Tally(chunks, options.progress)
        stack.enter_context(tally.progress)
        try:
            dispatcher = _Dispatcher(cluster, options, alone, tally)
            stack.callback(dispatcher.close)
            needs = batch_needs(cluster, chunks, options)
            for outcomes in dispatcher.run(deque(zip(chunks, needs, strict=True))):
                for outcome in outcomes:
                    tally.finish(outcome.path)
                yield outcomes
        except (cluster.ray.exceptions.RayError, ConnectionError) as error:
            raise RunFailedError(
                f"--ray: lost the cluster: {last_line(error)} "
                "The same command continues from the last checkpoints."
            ) from error


class _Dispatcher:
    def __init__(self, cluster: Cluster, options: Options, alone: bool, tally: Tally):
        self._cluster, self._ray, self._options = cluster, cluster.ray, options
        self._alone, self._tally = alone, tally
        self._attempts: dict[int, Attempt] = {}
        self._mailbox: Any = None

    def run(self, pending: deque[tuple[Chunk, Needs]]) -> Iterator[list[Outcome]]:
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
                waiting.go_on(next(iter(self._attempts.values())).needs)
            for number in [n for n, attempt in self._attempts.items() if attempt.task in ended]:
                yield from self._end(self._attempts.pop(number))

    def close(self) -> None:
        with ExitStack() as stack:
            for attempt in self._attempts.values():
                stack.callback(attempt.close)
            if self._mailbox is not None and self._ray.is_initialized():
                with suppress(self._ray.exceptions.RayError, ConnectionError):
                    cancel(self._ray, [attempt.task for attempt in self._attempts.values()])
                    give_back(self._ray, self._mailbox)

    def _has_room(self, chunk: Chunk, needs: Needs) -> bool:
        if not self._attempts:
            return True
        runs = len(chunk) + sum(len(attempt.chunk) for attempt in self._attempts.values())
        if self._options.use_wandb and runs > MOST_MIRRORED_RUNS:
            return False
        return len(self._attempts) < self._cluster.places(needs)

    def _start(self, attempt: Attempt) -> Iterator[list[Outcome]]:
        with ExitStack() as stack:
            stack.callback(attempt.close)
            for run in itertools.chain.from_iterable(attempt.groups):
                if run.checkpoint:
                    self._tally.count(run.directory.path, run.checkpoint.episodes)
            if attempt.groups:
                if self._mailbox is None:
                    self._mailbox = take_mailbox(self._ray)
                number, needs = next(_numbers), attempt.needs
                parcel = pack(number, attempt.groups, self._options, needs)
                # A user's modules cannot be unloaded, so their process serves no other batch.
                asked = needs.options(reusable=not parcel.imports_users_code)
                attempt.task = submit(self._ray, asked, train_parcel, parcel, self._mailbox)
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
                        self._tally.add(entry.run, entry.content)

    def _end(self, attempt: Attempt) -> Iterator[list[Outcome]]:
        attempt.close()
        exceptions = self._ray.exceptions
        try:
            outcomes = attempt.outcomes(result(self._ray, attempt.task))
        except exceptions.RayError as error:
            cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
            if isinstance(cause, exceptions.RayError):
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
        yield from self._start(Attempt(lost.chunk, lost.needs, self._options, self._alone, losses))
