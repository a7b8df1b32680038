"""Drive one batch of runs to its budget, with logs, checkpoints and a summary for each."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.curves import plot_curves
from ermas.runs.directory import RunDirectory
from ermas.runs.files import writing
from ermas.runs.progress import Progress
from ermas.runs.trackers import open_trackers
from ermas.training.jobs import Options, Outcome
from ermas.training.lineup import Lineup
from ermas.training.population import Population

SECONDS_BETWEEN_CHECKPOINTS = 30.0
CURVES_FILE = "curves.png"
DENSE_LOGS = "dense_logs"


@dataclass(frozen=True)
class OpenRun:
    """A locked run directory, and the point from which it continues."""

    directory: RunDirectory
    config: Config
    start: Start
    checkpoint: Checkpoint | None


def target_regret(config: Config) -> float | None:
    return config.ermas.epsilon if config.ermas.use_ermas else None


class Session:
    """The runs must share a batch key and an iteration. One that diverges drops out alone."""

    def __init__(self, runs: Sequence[OpenRun], options: Options):
        self.runs, self.options = runs, options
        lineup = Population if runs[0].config.pbt else Lineup
        self.lineup = lineup([run.config for run in runs], [run.start for run in runs], options)
        self.loop = self.lineup.loop
        if checkpoints := [run.checkpoint for run in runs if run.checkpoint is not None]:
            self.lineup.restore(checkpoints)
        self._errors: dict[int, str] = {}
        self._saved_at = time.monotonic()

    def run(self) -> list[Outcome]:
        first, options = self.runs[0], self.options
        count = len(self.runs)
        label = first.directory.path.name if count == 1 else f"first of {count} runs"
        mirrors = {"wandb": options.use_wandb, "tensorboard": options.use_tensorboard}
        with ExitStack() as stack:
            self._trackers = [
                stack.enter_context(
                    open_trackers(run.directory, run.config, **mirrors, group=options.group)
                )
                for run in self.runs
            ]
            budget, epsilon = first.config.general.episodes, target_regret(first.config)
            with Progress(budget, epsilon, label, options.progress) as progress:
                while self._healthy and not self.loop.finished:
                    self._iterate(progress)
            final = self.lineup.final_figures() if self._healthy else []
            summaries = {index: self._finish(index, final[index]) for index in self._healthy}
        return [
            Outcome(run.directory.path, summaries.get(index, {}), self._errors.get(index))
            for index, run in enumerate(self.runs)
        ]

    @property
    def _healthy(self) -> list[int]:
        return [index for index in range(len(self.runs)) if index not in self._errors]

    def _iterate(self, progress: Progress) -> None:
        loop, before, started = self.loop, self.loop.timesteps, time.perf_counter()
        rows, finite = self.lineup.iterate()
        loop.curriculum.observe(rows[0])
        for index in self._healthy:
            run = self.runs[index]
            if not finite[index]:
                self._errors[index] = (
                    f"{run.directory.path}: the loss stopped being finite in iteration "
                    f"{loop.iteration}. The last good checkpoint, if any, is kept. Try a smaller "
                    "lr, metascale or reward_scale in a new directory."
                )
                self._trackers[index].close(failed=True)
                continue
            run.directory.log(rows[index])
            self._trackers[index].log(rows[index])
            if self._passed(before, self._dense_log_steps(run.config)):
                self._record(index, f"step-{loop.timesteps}", pictures=False)
        if self._healthy:
            progress.update(rows[self._healthy[0]])
        self._checkpoint(before, time.perf_counter() - started)

    def _passed(self, before: int, interval: int | None) -> bool:
        """Whether the last iteration reached a multiple of `interval` steps."""
        return interval is not None and before // interval < self.loop.timesteps // interval

    def _dense_log_steps(self, config: Config) -> int | None:
        """`dense_log_frequency` counts the episodes of one environment."""
        if not (frequency := getattr(config.env, "dense_log_frequency", None)):
            return None
        envs = config.trainer.envs * config.ermas.teams
        return int(frequency) * envs * config.env.spec().episode_length

    def _checkpoint(self, before: int, iteration_seconds: float) -> None:
        keep = [self._passed(before, run.config.general.ckpt_frequency_steps) for run in self.runs]
        waited = time.monotonic() - self._saved_at + iteration_seconds
        if any(keep) or self.loop.finished or waited >= SECONDS_BETWEEN_CHECKPOINTS:
            checkpoints = self.lineup.save()
            for index in self._healthy:
                self.runs[index].directory.save(checkpoints[index], keep[index])
            self._saved_at = time.monotonic()

    def _record(self, index: int, name: str, pictures: bool) -> None:
        folder = self.runs[index].directory.path / DENSE_LOGS
        with writing(folder):
            self.loop.engine.record_episode(self.lineup.shown(index), folder / name, pictures)

    def _finish(self, index: int, evaluation: dict[str, Any]) -> dict[str, Any]:
        directory, config = self.runs[index].directory, self.runs[index].config
        last: dict[str, Any] = {}
        seconds = steps = 0.0
        for last in directory.rows():
            seconds += last["perf/iteration_s"]
            steps += last["perf/iteration_s"] * last["perf/steps_per_s"]
        self.lineup.write_results(directory)
        if self.options.plots:
            self._record(index, "final", pictures=True)
            title = config.metadata.name or directory.path.resolve().name
            plot_curves(
                directory.rows(), directory.path / CURVES_FILE, target_regret(config), title
            )
        speed = steps / seconds if seconds else None
        summary = {
            **{key: value for key, value in last.items() if not key.startswith("perf/")},
            **evaluation,
            "iteration": self.loop.iteration,
            "timesteps_total": self.loop.timesteps,
            "episodes_total": self.loop.episodes,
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
