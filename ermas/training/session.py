"""Drive one batch of runs to its budget, with logs, checkpoints and a summary for each."""

import logging
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.methods.loading import blaming_method, method_class, target_regret
from ermas.runs.cache import read_cached
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.curves import plot_curves
from ermas.runs.directory import SUMMARY_FILE, RunDirectory
from ermas.runs.files import writing
from ermas.runs.progress import Progress
from ermas.runs.trackers import Trackers, open_trackers
from ermas.training.batching import batch_key
from ermas.training.jobs import Chunk, Job, Options, Outcome
from ermas.training.population import Population
from ermas.training.run_batch import RunBatch

SECONDS_BETWEEN_CHECKPOINTS = 30.0
CURVES_FILE = "curves.png"
DENSE_LOGS = "dense_logs"

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class OpenRun:
    """A locked run directory, and the point from which it continues."""

    directory: RunDirectory
    config: Config
    start: Start
    checkpoint: Checkpoint | None

    def trackers(self, options: Options) -> AbstractContextManager[Trackers]:
        return open_trackers(
            self.directory,
            self.config,
            wandb=options.use_wandb,
            tensorboard=options.use_tensorboard,
            group=options.group,
            axis=method_class(self.config).axis,
        )

    def finished_summary(self) -> dict[str, Any] | None:
        if self.checkpoint is None or self.checkpoint.episodes < self.config.general.episodes:
            return None
        summary = read_cached(self.directory.path / SUMMARY_FILE)
        is_current = (
            isinstance(summary, dict) and summary.get("iteration") == self.checkpoint.iteration
        )
        return summary if is_current else None


def _open(job: Job, start: Start, stack: ExitStack) -> OpenRun:
    directory = stack.enter_context(RunDirectory(job.path))
    config = directory.adopt(job.config)
    if checkpoint := directory.resume():
        start = Start(checkpoint.agents, checkpoint.planner)
    return OpenRun(directory, config, start, checkpoint)


def open_chunk(
    chunk: Chunk, stack: ExitStack, alone: bool
) -> tuple[list[Outcome], list[list[OpenRun]]]:
    """Lock the runs until `stack` closes, and take each back to its last checkpoint.

    Returns the outcomes of the finished runs, and the others in groups that can share an engine.
    """
    outcomes = []
    # A kill while a batch was being saved leaves its runs at different iterations.
    together: dict[Hashable, list[OpenRun]] = defaultdict(list)
    for job, start in chunk:
        run = _open(job, start, stack)
        if summary := run.finished_summary():
            outcomes.append(Outcome(job.path, summary))
            if alone and not job.hands_on:
                logger.info("%s is finished. Raise general.episodes to go on.", job.path)
            continue
        iteration = run.checkpoint.iteration if run.checkpoint else 0
        if iteration and alone:
            logger.info("Resuming %s after iteration %d.", job.path, iteration)
        together[iteration, batch_key(run.config, run.start)].append(run)
    return outcomes, list(together.values())


class Session:
    """The runs must share a batch key and an iteration. One that diverges drops out alone."""

    def __init__(self, runs: Sequence[OpenRun], options: Options):
        self.runs, self.options = runs, options
        kind = Population if runs[0].config.pbt else RunBatch
        self.batch = kind([run.config for run in runs], [run.start for run in runs], options)
        if checkpoints := [run.checkpoint for run in runs if run.checkpoint is not None]:
            self.batch.restore(checkpoints)
        self._errors: dict[int, str] = {}
        self._saved_at = time.monotonic()

    def run(self) -> list[Outcome]:
        first, options = self.runs[0], self.options
        count = len(self.runs)
        label = first.directory.path.name if count == 1 else f"first of {count} runs"
        with ExitStack() as stack:
            self._trackers = [stack.enter_context(run.trackers(options)) for run in self.runs]
            budget, epsilon = first.config.general.episodes, target_regret(first.config)
            with Progress(budget, epsilon, label, options.progress) as progress:
                while self._healthy and not self.batch.finished:
                    self._iterate(progress)
            final = self.batch.final_metrics() if self._healthy else []
            summaries = {index: self._finish(index, final[index]) for index in self._healthy}
        return [
            Outcome(run.directory.path, summaries.get(index, {}), self._errors.get(index))
            for index, run in enumerate(self.runs)
        ]

    @property
    def _healthy(self) -> list[int]:
        return [index for index in range(len(self.runs)) if index not in self._errors]

    def _iterate(self, progress: Progress) -> None:
        batch, before, started = self.batch, self.batch.steps, time.perf_counter()
        batch.begin_iteration()
        with blaming_method(batch.configs[0]):
            metrics = batch.method.iterate(batch.iteration)
        rows, finite = batch.end_iteration(metrics)
        batch.curriculum.observe(rows[0])
        for index in self._healthy:
            run = self.runs[index]
            if not finite[index]:
                self._errors[index] = (
                    f"{run.directory.path}: the loss stopped being finite in iteration "
                    f"{batch.iteration}. The last good checkpoint, if any, is kept. Try a smaller "
                    "lr, metascale or reward_scale in a new directory."
                )
                self._trackers[index].close(failed=True)
                continue
            run.directory.log(rows[index])
            self._trackers[index].log(rows[index])
            if self._passed(before, self._dense_log_steps(run.config)):
                self._record(index, f"step-{batch.engine.timesteps}", pictures=False)
        if self._healthy:
            progress.update(rows[self._healthy[0]])
        self._checkpoint(before, time.perf_counter() - started)

    def _passed(self, before: int, interval: int | None) -> bool:
        """Whether the last iteration reached a multiple of `interval` steps."""
        return interval is not None and before // interval < self.batch.steps // interval

    def _dense_log_steps(self, config: Config) -> int | None:
        """`dense_log_frequency` counts the episodes of one environment."""
        if not (frequency := getattr(config.env, "dense_log_frequency", None)):
            return None
        envs = config.trainer.envs * config.ermas.teams
        return int(frequency) * envs * config.env.spec().episode_length

    def _checkpoint(self, before: int, iteration_seconds: float) -> None:
        keep = [self._passed(before, run.config.general.ckpt_frequency_steps) for run in self.runs]
        waited = time.monotonic() - self._saved_at + iteration_seconds
        if any(keep) or self.batch.finished or waited >= SECONDS_BETWEEN_CHECKPOINTS:
            checkpoints = self.batch.save()
            for index in self._healthy:
                self.runs[index].directory.save(checkpoints[index], keep[index])
            self._saved_at = time.monotonic()

    def _record(self, index: int, name: str, pictures: bool) -> None:
        folder = self.runs[index].directory.path / DENSE_LOGS
        with writing(folder):
            self.batch.engine.record_episode(self.batch.shown(index), folder / name, pictures)

    def _finish(self, index: int, evaluation: dict[str, Any]) -> dict[str, Any]:
        directory, config = self.runs[index].directory, self.runs[index].config
        last: dict[str, Any] = {}
        seconds = steps = 0.0
        for last in directory.rows():
            seconds += last["perf/iteration_s"]
            steps += last["perf/iteration_s"] * last.get("perf/steps_per_s", 0)
        self.batch.write_results(directory)
        if self.options.plots:
            evaluation = evaluation | self.batch.final_checks(index)
            self._record(index, "final", pictures=True)
            title = config.metadata.name or directory.path.resolve().name
            plot_curves(directory.rows(), directory.path / CURVES_FILE, evaluation, title)
        speed = steps / seconds if seconds else None
        summary = {
            **{key: value for key, value in last.items() if not key.startswith("perf/")},
            **evaluation,
            **self.batch.position(),
            "method": config.method_name,
            "seed": config.trainer.seed,
            "device": self.options.device.name,
            "engine": self.options.engine,
            "perf/steps_per_s": speed,
            "perf/training_s": seconds,
            "perf/runs_in_batch": len(self.runs),
        }
        written = directory.write_summary(summary)
        self._trackers[index].finish(summary)
        return written
