"""The job runner: check any number of runs, and train those that fit together in batches."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TypeVar

from ermas.config import Config, stage_configs
from ermas.engine.deviating import check_deviations
from ermas.engine.interface import Start
from ermas.methods.loading import check_method, method_class
from ermas.runs.checkpoints import has_checkpoint
from ermas.runs.directory import RunDirectory
from ermas.runs.progress import counting
from ermas.runs.trackers import require_tensorboard
from ermas.training.batching import batch_key, batch_size, check_memory
from ermas.training.engines import check_engine
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.loop import open_jobs, train_batch
from ermas.training.processes import environments_shared_out, train_in_processes
from ermas.training.stages import stage_jobs, train_stages
from ermas.training.starts import RESTORE_KEYS, load_start
from ermas_envs.errors import InputError
from ermas_envs.protocol import SettingError

MAX_WANDB_RUNS = 8

Outcomes = Generator[list[Outcome], None, None]
Item = TypeVar("Item")

logger = logging.getLogger("ermas")


def check_job(job: Job, options: Options) -> Job:
    """Refuse a job that cannot run. Writes nothing.

    The job that it returns carries the starting weights, so that they are not loaded again.
    """
    if not job.config.stages:
        return replace(job, starts={job.path: _checked_start(job, options)})
    stages = stage_jobs(replace(job, config=RunDirectory(job.path).check(job.config)))
    with _blaming(job):
        check_engine(job.config, options, job.path)
    own, checked = {str(stage.path.absolute()) for stage in stages}, {}
    for stage in stages:
        if not has_checkpoint(stage.path):
            # The weights that an earlier stage hands on do not exist yet.
            handed = [k for k in RESTORE_KEYS.values() if getattr(stage.config.general, k) in own]
            config = stage.config.updated({f"general.{key}": None for key in handed})
            start = _checked_start(replace(stage, config=config), options)
            if not handed:
                checked[stage.path] = start
    return replace(job, starts=checked)


def run_jobs(jobs: Sequence[Job], options: Options) -> list[Outcome]:
    """Train or resume each job. Finished ones are skipped, and a failure stops no other batch."""
    batches = _train(jobs, options, alone=len(jobs) == 1)
    outcomes = {outcome.path: outcome for batch in batches for outcome in batch}
    _warn_of_poor_results([(job, outcomes[job.path]) for job in jobs])
    return [outcomes[job.path] for job in jobs]


def _warn_of_poor_results(runs: Sequence[tuple[Job, Outcome]]) -> None:
    concerns = Counter(
        concern
        for job, outcome in runs
        for concern in method_class(last_config(job.config)).concerns(outcome.summary)
    )
    for concern, count in concerns.items():
        where = "At the end" if len(runs) == 1 else f"In {count} of {len(runs)} runs"
        logger.warning("%s, %s", where, concern)


def last_config(config: Config) -> Config:
    """That of its last stage, if it has stages."""
    return stage_configs(config)[-1][1] if config.stages else config


class JobRunner:
    """`run_jobs` for commands with many small runs: no pictures, and one progress display for all.

    A run that fails is noted in `errors`.
    """

    def __init__(self, options: Options):
        self._options, self._shown = replace(options, progress=False, plots=False), options.progress
        self.errors: list[str] = []

    def run(self, jobs: Sequence[Job], label: str) -> Iterator[tuple[Job, Outcome]]:
        """Each job that succeeds, as soon as its batch has."""
        by_path = {job.path: job for job in jobs}
        with closing(_train([*by_path.values()], self._options, alone=False)) as batches:
            for batch in counting(batches, len(by_path), label, "runs", self._shown):
                for outcome in batch:
                    if outcome.error:
                        self.errors.append(outcome.error)
                    else:
                        yield by_path[outcome.path], outcome

    def showing(self, batches: list[list[Item]], label: str, unit: str) -> Iterator[list[Item]]:
        """Iterate over other work, under the same kind of display."""
        return counting(batches, sum(map(len, batches)), label, unit, self._shown)


def _train(jobs: Sequence[Job], options: Options, alone: bool) -> Outcomes:
    """The outcomes of each batch, as it ends. A batch of an early stage may end no job.

    A run that is `alone` is all that the user asked for. It says when it resumes, and its failure
    is raised instead of returned.
    """
    batches = _batches([job for job in jobs if not job.config.stages], options)
    if options.cluster and batches:
        yield from options.cluster.train(batches, options, alone)
    elif alone:
        yield from (_train_here(batch, options, alone) for batch in batches)
    else:
        yield from train_in_processes(_train_here, batches, options)
    if staged := [job for job in jobs if job.config.stages]:
        options = replace(options, group=options.group or staged[0].path.resolve().name)
        yield from train_stages(lambda due: _train(due, options, alone), staged, options, alone)


@contextmanager
def _blaming(job: Job) -> Iterator[None]:
    """Give a `SettingError` its place in the job's config."""
    try:
        yield
    except SettingError as error:
        key = ".".join(map(str, error.key))
        raise InputError(f"{job.where(key) if job.where else job.path}: {key}: {error}") from error


def _checked_start(job: Job, options: Options) -> Start:
    if job.path in job.starts:
        return job.starts[job.path]
    if options.use_tensorboard:
        require_tensorboard()
    RunDirectory(job.path).check(job.config)
    with _blaming(job):
        check_engine(job.config, options, job.path)
        check_deviations(job.config)
        check_memory(job.config, options.device)
        check_method(job.config)
        if has_checkpoint(job.path):
            return Start()
        try:
            job.config.env.check_learnable()
        except SettingError as error:
            raise SettingError(("env", *error.key), str(error)) from error
        return load_start(job.config)


def _batches(jobs: Sequence[Job], options: Options) -> list[list[Job]]:
    """The jobs, checked, in groups that fit in one engine together."""
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        start = _checked_start(job, options)
        groups[batch_key(job.config, start)].append(replace(job, starts={job.path: start}))
    most, batches = _most_runs(len(jobs), options), []
    for group in groups.values():
        size = min(batch_size(group[0].config, options.device, options.engine), most)
        batches += [group[first : first + size] for first in range(0, len(group), size)]
    return batches


def _most_runs(runs: int, options: Options) -> int:
    """In one batch. On a cluster, few enough to give every worker some."""
    if options.cluster:
        runs = math.ceil(runs / max(options.cluster.workers(options), 1))
    return min(runs, MAX_WANDB_RUNS) if options.use_wandb else runs


def _train_here(jobs: Sequence[Job], options: Options, alone: bool) -> list[Outcome]:
    with ExitStack() as stack:
        outcomes, batches = open_jobs(jobs, options, stack, alone)
        for batch in batches:
            try:
                with environments_shared_out(batch[0]):
                    outcomes += train_batch(batch, options)
            except Exception as error:
                if alone or isinstance(error, InputError):
                    raise
                logger.exception("A batch of %d runs failed.", len(batch))
                outcomes += [Outcome(job.path, error=f"{job.path}: {error!r}") for job in batch]
    return outcomes
