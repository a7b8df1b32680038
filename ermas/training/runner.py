"""Train any number of runs: check them all, then train those that fit together in batches."""

import logging
import math
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ermas.engine.interface import Start
from ermas.runs.directory import RunDirectory
from ermas.runs.store import has_checkpoint
from ermas.runs.trackers import require_tensorboard
from ermas.training.batching import batch_key, batch_size, check_memory
from ermas.training.engines import check_engine
from ermas.training.exact_regret import check_exact_regret
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.opening import Chunk, open_chunk
from ermas.training.session import Session
from ermas.training.starts import load_start
from ermas_envs.errors import InputError
from ermas_envs.protocol import SettingError

MAX_WANDB_RUNS = 8

Outcomes = Generator[list[Outcome], None, None]

logger = logging.getLogger("ermas")


@contextmanager
def blaming(job: Job) -> Iterator[None]:
    """Give a `SettingError` its place in the job's config."""
    try:
        yield
    except SettingError as error:
        key = ".".join(map(str, error.key))
        raise InputError(f"{job.where(key) if job.where else job.path}: {key}: {error}") from error


def check_job(job: Job, options: Options) -> Start:
    """Refuse a job that cannot run, and load the weights that it starts from. Writes nothing."""
    if job.path in job.checked:
        return job.checked[job.path]
    if options.use_tensorboard:
        require_tensorboard()
    RunDirectory(job.path).check(job.config)
    with blaming(job):
        check_engine(job.config, options, job.path)
        check_memory(job.config, options.device)
        check_exact_regret(job.config)
        return Start() if has_checkpoint(job.path) else load_start(job.config)


def run_jobs(jobs: Sequence[Job], options: Options) -> list[Outcome]:
    """Train or resume each job. Finished ones are skipped, and a failure stops no other batch."""
    return in_order(jobs, train_batches(jobs, options, alone=len(jobs) == 1))


def in_order(jobs: Sequence[Job], batches: Iterable[list[Outcome]]) -> list[Outcome]:
    outcomes = {outcome.path: outcome for batch in batches for outcome in batch}
    return [outcomes[job.path] for job in jobs]


def train_batches(jobs: Sequence[Job], options: Options, alone: bool) -> Outcomes:
    """The outcomes of each batch, as it ends.

    A run that is `alone` is all that the user asked for: it says that it resumes, and it raises.
    """
    chunks = _chunks(jobs, options)
    if options.cluster and chunks:
        yield from options.cluster.train(chunks, options, alone)
    else:
        yield from (_run_chunk(chunk, options, alone) for chunk in chunks)


def _chunks(jobs: Sequence[Job], options: Options) -> list[Chunk]:
    groups: dict[Hashable, Chunk] = defaultdict(list)
    for job in jobs:
        start = check_job(job, options)
        groups[batch_key(job.config, start)].append((job, start))
    most, chunks = _most_runs(len(jobs), options), []
    for group in groups.values():
        size = min(batch_size(group[0][0].config, options.device, options.engine), most)
        chunks += [group[first : first + size] for first in range(0, len(group), size)]
    return chunks


def _most_runs(runs: int, options: Options) -> int:
    """In one batch. On a cluster, few enough to give every worker some."""
    if options.cluster:
        runs = math.ceil(runs / max(options.cluster.workers(options), 1))
    return min(runs, MAX_WANDB_RUNS) if options.use_wandb else runs


def _run_chunk(chunk: Chunk, options: Options, alone: bool) -> list[Outcome]:
    with ExitStack() as stack:
        outcomes, groups = open_chunk(chunk, stack, alone)
        for runs in groups:
            try:
                outcomes += Session(runs, options).run()
            except Exception as error:
                if alone or isinstance(error, InputError):
                    raise
                logger.exception("A batch of %d runs failed.", len(runs))
                paths = [run.directory.path for run in runs]
                outcomes += [Outcome(path, error=f"{path}: {error!r}") for path in paths]
    return outcomes
