"""Use every core for a user's Python environment, which no number of threads speeds up.

Several runs train side by side, in a process for each core. A single run shares out its
environments. Neither changes anything in a run.
"""

import logging
import math
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from logging.handlers import QueueHandler
from typing import Any

import loky
import numba
import torch

from ermas.config import Config
from ermas.engine.footprint import device_bytes, run_bytes
from ermas.engine.seating import Layout
from ermas.runs.metrics import METRICS_FILE, MetricsFile
from ermas.training.batching import MEMORY_SHARE, steps_in_python
from ermas.training.jobs import Job, LostWorkerError, Options, Outcome
from ermas.training.total_progress import TotalProgress
from ermas_envs import user_code
from ermas_envs.device import CPU
from ermas_envs.external.settings import CustomSettings
from ermas_envs.external.stepping import current_host, hosted_by, in_this_process
from ermas_envs.external.trials import summary_of
from ermas_envs.external.workers import Workers
from ermas_envs.threads import thread_count

LEAST_SECONDS_SAVED = 8.0
"""A worker that trains takes about half of this to start, and one that only steps a quarter."""
PROCESS_BYTES = 500 * 10**6
SECONDS_PER_POLL = 0.25

Train = Callable[[Sequence[Job], Options, bool], list[Outcome]]

logger = logging.getLogger("ermas")


def train_in_processes(
    train: Train, batches: Sequence[list[Job]], options: Options
) -> Iterator[list[Outcome]]:
    """The outcomes of each batch, as it ends. Where workers would not pay, it trains here."""
    if (count := _workers_worth_starting(batches, options)) > 1:
        with _workers(count) as (executor, messages):
            if _play_alike(executor, {_game(batch[0].config) for batch in batches}):
                yield from _spread(executor, messages, train, batches, options)
                return
        logger.warning(
            "The environment behaves differently in a new process, so its runs train one after "
            "another. To use every core, let its module and env.kwargs alone define it."
        )
    yield from (train(batch, options, False) for batch in batches)


@contextmanager
def environments_shared_out(job: Job, cores: int | None = None) -> Iterator[None]:
    """The games that are built inside this block step on several cores, if that pays.

    By default, those that Numba may use, and only if the run is long enough to start workers for.
    """
    workers = _environment_workers(job, cores)
    if workers is None:
        yield
        return
    threads = min(thread_count(), numba.config.NUMBA_NUM_THREADS)
    try:
        # Copies that do not repeat may share something, such as a module's generator.
        is_alike = workers.play_alike(_game(job.config).recipe())
        # Between kernels, Numba's other threads would spin on the workers' cores.
        numba.set_num_threads(1 if is_alike else threads)
        with hosted_by(workers.host if is_alike else in_this_process):
            yield
    except ChildProcessError as error:
        problem = f"{job.path}: {error}. The same command continues from a checkpoint."
        raise LostWorkerError(problem) from error
    finally:
        workers.close()
        numba.set_num_threads(threads)


def _environment_workers(job: Job, cores: int | None) -> Workers | None:
    config, least_seconds = job.config, 0.0 if cores else LEAST_SECONDS_SAVED / 2
    cores = min(cores or thread_count(), int(MEMORY_SHARE * device_bytes(CPU)) // PROCESS_BYTES)
    if cores < 2 or not _may_have_children() or not _can_move(config):
        return None
    seconds_per_step = _game(config).trial().seconds_per_step
    workers = Workers(cores, seconds_per_step)
    layout = Layout(config, 1)
    count = workers.processes_for(config.trainer.envs * layout.teams * (1 + layout.probed))
    steps = _steps_left(config, job.checkpoint.episodes if job.checkpoint else 0)
    saved = steps * seconds_per_step * (1 - 1 / count)
    return workers if count > 1 and saved >= least_seconds else None


def _may_have_children() -> bool:
    return current_host.get() is in_this_process and not multiprocessing.current_process().daemon


def _workers_worth_starting(batches: Sequence[list[Job]], options: Options) -> int:
    jobs = [job for batch in batches for job in batch]
    is_plain = options.engine == "native" and not options.device.is_cuda
    is_plain &= _may_have_children()
    if len(batches) < 2 or not is_plain or not all(_can_move(job.config) for job in jobs):
        return 1
    steps = [_steps_left(job.config, _latest_row(job).get("episodes_total", 0)) for job in jobs]
    needed = PROCESS_BYTES + max(run_bytes(job.config, options.device) for job in jobs)
    fitting = int(MEMORY_SHARE * device_bytes(options.device)) // needed
    if (count := min(len(steps) - steps.count(0), thread_count(), fitting)) < 2:
        return 1
    seconds = sum(steps) * _game(jobs[0].config).trial().seconds_per_step
    return count if seconds * (1 - 1 / count) >= LEAST_SECONDS_SAVED else 1


def _can_move(config: Config) -> bool:
    """A class or function that was passed in Python exists only in this process."""
    if not steps_in_python(config):
        return False
    references = [_game(config).recipe().factory.reference, *user_code.references_in(config)]
    return not any(map(user_code.was_given, references))


def _game(config: Config) -> CustomSettings:
    assert isinstance(config.env, CustomSettings)
    return config.env


def _latest_row(job: Job) -> dict[str, Any]:
    return MetricsFile(job.path / METRICS_FILE).latest()


def _steps_left(config: Config, episodes_done: int) -> int:
    """Roughly, with those of the probes."""
    episodes = max(config.general.episodes - episodes_done, 0)
    probing = config.ermas.inner_me_iterations / config.ermas.inner_main_iterations
    factor = 1 + Layout(config, 1).probed * probing
    return math.ceil(episodes * config.env.spec().episode_length * factor)


@contextmanager
def _workers(count: int) -> Iterator[tuple[Any, Any]]:
    """An executor, and the queue of its log messages. Leaving the block ends the workers.

    Unlike those of `multiprocessing`, loky's workers do not run the user's script again.
    """
    context = loky.backend.get_context("loky")
    messages, (lifeline, held_end) = context.Queue(), context.Pipe(duplex=False)
    executor = loky.ProcessPoolExecutor(
        min(count, loky.cpu_count()),
        context=context,
        initializer=_start_worker,
        initargs=(lifeline, messages, torch.get_num_threads()),
        env={"OMP_WAIT_POLICY": "PASSIVE"},  # A waiting thread must leave its core to the others.
    )
    with lifeline, held_end:
        try:
            yield executor, messages
        finally:
            executor.shutdown(kill_workers=True)


def _start_worker(lifeline: Any, messages: Any, torch_threads: int) -> None:
    def end_with_parent() -> None:
        lifeline.poll(None)  # Nothing is ever sent. The pipe closes when the parent dies.
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl-C, the parent ends its workers.
    logger.addHandler(QueueHandler(messages))
    numba.set_num_threads(1)
    torch.set_num_threads(torch_threads)  # Its sums depend on the number.


def _play_alike(executor: Any, games: set[CustomSettings]) -> bool:
    """Whether a worker builds the same environments. A program may have changed their modules."""
    for game in games:
        there, here = executor.submit(summary_of, game.recipe()), summary_of(game.recipe())
        is_repeatable = here == game.trial().summary() or here == summary_of(game.recipe())
        if there.exception() or (is_repeatable and there.result() != here):
            return False
    return True


def _spread(
    executor: Any, messages: Any, train: Train, batches: Sequence[list[Job]], options: Options
) -> Iterator[list[Outcome]]:
    progress, quiet = TotalProgress(batches, options.progress), replace(options, progress=False)
    pending: dict[Future[list[Outcome]], list[Job]] = {}
    for batch in batches:
        sent = [replace(job, where=None) for job in batch]
        pending[executor.submit(train, sent, quiet, False)] = batch
    with progress.display:
        while pending:
            ended = wait(pending, SECONDS_PER_POLL, FIRST_COMPLETED).done
            with suppress(queue.Empty):
                while record := messages.get_nowait():
                    logging.getLogger(record.name).handle(record)
            for future, batch in pending.items():
                for job in batch if options.progress and future.running() else ():
                    if row := _latest_row(job):
                        progress.add(job.path, row)
            for future in ended:
                outcomes = _outcomes(future, pending.pop(future))
                for outcome in outcomes:
                    progress.finish(outcome.path)
                yield outcomes


def _outcomes(future: Future[list[Outcome]], batch: list[Job]) -> list[Outcome]:
    try:
        return future.result()
    except BrokenExecutor:
        problem = (
            "a process that trained these runs was killed or crashed. The same command continues "
            "from the last checkpoints."
        )
        return [Outcome(job.path, error=f"{job.path}: {problem}") for job in batch]
