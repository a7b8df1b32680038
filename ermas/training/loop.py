"""The training loop: take a batch of runs to its budget, with logs, checkpoints and summaries."""

import logging
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ermas.config import Config
from ermas.methods.loading import method_class, target_regret
from ermas.runs.cache import read_cached
from ermas.runs.curves import CURVES_FILE, plot_curves
from ermas.runs.directory import SUMMARY_FILE, RunDirectory
from ermas.runs.files import writing
from ermas.runs.progress import Progress
from ermas.runs.trackers import Trackers, open_trackers
from ermas.training.batching import batch_key
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.population import Population
from ermas.training.run_batch import RunBatch

SECONDS_BETWEEN_CHECKPOINTS = 30.0
DENSE_LOGS = "dense_logs"

logger = logging.getLogger("ermas")


def open_jobs(
    jobs: Sequence[Job], options: Options, stack: ExitStack, alone: bool
) -> tuple[list[Outcome], list[list[Job]]]:
    """Lock the runs until `stack` closes, and take each back to its last checkpoint.

    Returns the outcomes of the finished runs, and the others in batches that can share an engine.
    A finished run still goes to a mirror that lacks it.
    """
    outcomes = []
    # A kill while a batch was being saved leaves its runs at different iterations.
    together: dict[Hashable, list[Job]] = defaultdict(list)
    for given in jobs:
        directory = stack.enter_context(RunDirectory(given.path))
        job = replace(given, config=directory.adopt(given.config), checkpoint=directory.resume())
        if summary := _finished_summary(job):
            outcomes.append(Outcome(job.path, summary))
            if alone and not job.hands_on:
                logger.info("%s is finished. Raise general.episodes to go on.", job.path)
            with trackers_of(job.path, job.config, options, summary["iteration"]) as trackers:
                trackers.finish(summary)
            continue
        iteration = job.checkpoint.iteration if job.checkpoint else 0
        if iteration and alone:
            logger.info("Resuming %s after iteration %d.", job.path, iteration)
        together[iteration, batch_key(job.config, job.start)].append(job)
    return outcomes, list(together.values())


def _finished_summary(job: Job) -> dict[str, Any] | None:
    if job.checkpoint is None or job.checkpoint.episodes < job.config.general.episodes:
        return None
    summary = read_cached(job.path / SUMMARY_FILE)
    is_current = isinstance(summary, dict) and summary.get("iteration") == job.checkpoint.iteration
    return summary if is_current else None


def trackers_of(
    path: Path, config: Config, options: Options, last: int | None = None
) -> AbstractContextManager[Trackers]:
    mirrors = {"wandb": options.use_wandb, "tensorboard": options.use_tensorboard}
    return open_trackers(
        path, config, **mirrors, group=options.group, axis=method_class(config).axis, last=last
    )


def train_batch(
    jobs: Sequence[Job], options: Options, directories: Sequence[RunDirectory] = ()
) -> list[Outcome]:
    """Train one of the batches of `open_jobs`. A run that diverges drops out alone.

    `directories` take what the runs write, if their own do not.
    """
    configs = [job.config for job in jobs]
    directories = directories or [RunDirectory(job.path) for job in jobs]
    kind = Population if configs[0].pbt else RunBatch
    batch = kind(configs, [job.start for job in jobs], options)
    if checkpoints := [job.checkpoint for job in jobs if job.checkpoint]:
        batch.restore(checkpoints)
    label = jobs[0].path.name if len(jobs) == 1 else f"first of {len(jobs)} runs"
    progress = Progress(
        configs[0].general.episodes, target_regret(configs[0]), label, options.progress
    )
    outcomes, saved_at = {}, time.monotonic()
    with ExitStack() as stack:
        healthy = {
            run: stack.enter_context(trackers_of(directory.path, configs[run], options))
            for run, directory in enumerate(directories)
        }
        stack.enter_context(progress)
        while healthy and not batch.finished:
            before, started = batch.steps, time.monotonic()
            rows, finite = batch.iterate()
            batch.curriculum.observe(rows[0])
            for run in [run for run in healthy if not finite[run]]:
                healthy.pop(run).close(failed=True)
                outcomes[run] = _diverged(jobs[run], batch.iteration)
            for run, trackers in healthy.items():
                directories[run].log(rows[run])
                trackers.log(rows[run])
                if _passed(before, batch.steps, _dense_log_steps(configs[run])):
                    _record(batch, run, directories[run], f"step-{batch.engine.timesteps}")
            progress.update(rows[min(healthy)] if healthy else {})
            keep = [_passed(before, batch.steps, c.general.ckpt_frequency_steps) for c in configs]
            next_end = 2 * time.monotonic() - started
            if any(keep) or batch.finished or next_end - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                checkpoints, saved_at = batch.save(), time.monotonic()
                for run in healthy:
                    directories[run].save(checkpoints[run], keep[run])
        progress.close()
        final = batch.final_metrics() if healthy else []
        for run, trackers in healthy.items():
            summary = _summary(batch, run, directories[run], final[run])
            summary["perf/runs_in_batch"] = len(jobs)
            outcomes[run] = Outcome(jobs[run].path, directories[run].write_summary(summary))
            trackers.finish(summary)
    return [outcomes[run] for run in range(len(jobs))]


def _diverged(job: Job, iteration: int) -> Outcome:
    error = (
        f"{job.path}: the loss stopped being finite in iteration {iteration}. The last good "
        "checkpoint, if any, is kept. Try a smaller lr, metascale or reward_scale in a new "
        "directory."
    )
    return Outcome(job.path, error=error)


def _passed(before: int, now: int, interval: int | None) -> bool:
    """Whether an iteration reached a multiple of `interval` steps."""
    return interval is not None and before // interval < now // interval


def _dense_log_steps(config: Config) -> int | None:
    """`dense_log_frequency` counts the episodes of one environment."""
    if not (frequency := getattr(config.env, "dense_log_frequency", None)):
        return None
    envs = config.trainer.envs * config.ermas.teams
    return int(frequency) * envs * config.env.spec().episode_length


def _record(batch: RunBatch, run: int, directory: RunDirectory, name: str) -> None:
    with writing(folder := directory.path / DENSE_LOGS):
        batch.engine.record_episode(batch.shown(run), folder / name, pictures=name == "final")


def _summary(
    batch: RunBatch, run: int, directory: RunDirectory, final: dict[str, Any]
) -> dict[str, Any]:
    """That of a finished run, whose pictures are written on the way."""
    config, options, last = batch.configs[run], batch.options, dict[str, Any]()
    seconds = steps = 0.0
    for last in directory.rows():
        seconds += last["perf/iteration_s"]
        steps += last["perf/iteration_s"] * last.get("perf/steps_per_s", 0)
    batch.write_results(directory)
    if options.plots:
        final = final | batch.final_checks(run)
        _record(batch, run, directory, "final")
        title = config.metadata.name or directory.path.resolve().name
        plot_curves(directory.rows(), directory.path / CURVES_FILE, final, title)
    return {
        **{key: value for key, value in last.items() if not key.startswith("perf/")},
        **final,
        **batch.position(),
        "method": config.method_name,
        "seed": config.trainer.seed,
        "device": options.device.name,
        "engine": options.engine,
        "perf/steps_per_s": steps / seconds if seconds else None,
        "perf/training_s": seconds,
    }
