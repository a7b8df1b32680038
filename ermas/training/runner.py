"""Train any number of runs: check them all, then train those that fit together in batches."""

import json
import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ermas.engine.interface import Start
from ermas.runs.directory import SUMMARY_FILE, RunDirectory
from ermas.runs.store import has_checkpoint
from ermas.runs.trackers import require_tensorboard
from ermas.training.batching import batch_key, batch_size, check_memory
from ermas.training.exact_regret import check_exact_regret
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.session import OpenRun, Session
from ermas.training.starts import load_start
from ermas_envs.errors import InputError
from ermas_envs.protocol import SettingError

MAX_WANDB_RUNS = 8

logger = logging.getLogger("ermas")


def check_job(job: Job, options: Options) -> Start:
    """Refuse a job that cannot run, and load the weights that it starts from. Writes nothing."""
    if options.use_tensorboard:
        require_tensorboard()
    RunDirectory(job.path).check(job.config)
    try:
        check_memory(job.config, options.device)
        check_exact_regret(job.config)
        return Start() if has_checkpoint(job.path) else load_start(job.config)
    except SettingError as error:
        key = ".".join(map(str, error.key))
        raise InputError(f"{job.where(key) if job.where else job.path}: {key}: {error}") from error


def run_jobs(jobs: Sequence[Job], options: Options) -> list[Outcome]:
    """Train or resume each job. Finished ones are skipped, and a failure stops no other batch."""
    starts = [check_job(job, options) for job in jobs]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, (job, start) in enumerate(zip(jobs, starts, strict=True)):
        groups[batch_key(job.config, start)].append(index)
    outcomes: dict[Path, Outcome] = {}
    for group in groups.values():
        size = batch_size(jobs[group[0]].config, options.device)
        size = min(size, MAX_WANDB_RUNS) if options.use_wandb else size
        for first in range(0, len(group), size):
            chunk = [(jobs[index], starts[index]) for index in group[first : first + size]]
            outcomes |= {o.path: o for o in _run_chunk(chunk, options, alone=len(jobs) == 1)}
    return [outcomes[job.path] for job in jobs]


def finished_summary(run: OpenRun) -> dict[str, Any] | None:
    if run.checkpoint is None or run.checkpoint.episodes < run.config.general.episodes:
        return None
    with suppress(OSError, ValueError):
        summary = json.loads((run.directory.path / SUMMARY_FILE).read_bytes())
        if isinstance(summary, dict) and summary.get("iteration") == run.checkpoint.iteration:
            return summary
    return None


def _open(job: Job, start: Start, stack: ExitStack) -> OpenRun:
    directory = stack.enter_context(RunDirectory(job.path))
    config = directory.adopt(job.config)
    if checkpoint := directory.resume():
        start = Start(checkpoint.agents, checkpoint.planner)
    return OpenRun(directory, config, start, checkpoint)


def _run_chunk(chunk: list[tuple[Job, Start]], options: Options, alone: bool) -> list[Outcome]:
    outcomes = []
    with ExitStack() as stack:
        # A kill while a batch was being saved leaves its runs at different iterations.
        together: dict[Hashable, list[OpenRun]] = defaultdict(list)
        for job, start in chunk:
            run = _open(job, start, stack)
            if summary := finished_summary(run):
                outcomes.append(Outcome(job.path, summary))
                if alone and not job.hands_on:
                    logger.info("%s is finished. Raise general.episodes to go on.", job.path)
                continue
            iteration = run.checkpoint.iteration if run.checkpoint else 0
            if iteration and alone:
                logger.info("Resuming %s after iteration %d.", job.path, iteration)
            together[iteration, batch_key(run.config, run.start)].append(run)
        for runs in together.values():
            try:
                outcomes += Session(runs, options).run()
            except Exception as error:
                if alone or isinstance(error, InputError):
                    raise
                logger.exception("A batch of %d runs failed.", len(runs))
                paths = [run.directory.path for run in runs]
                outcomes += [Outcome(path, error=f"{path}: {error!r}") for path in paths]
    return outcomes
