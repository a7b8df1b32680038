"""A figure's directory: it trains runs there, and remembers which figure it holds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ermas.evaluation.measuring import final_figures
from ermas.evaluation.results import RESULTS_FILE, Row
from ermas.figures.plan import Run
from ermas.runs.cache import read_cached
from ermas.runs.directory import SUMMARY_FILE
from ermas.runs.files import write_json
from ermas.runs.results import check_folder
from ermas.training.jobs import Job, Options, RunFailedError
from ermas.training.runner import Batches
from ermas.trials.planning import (
    fingerprint,
    safe_name,
    starting_from,
    varied,
)
from ermas_envs.errors import InputError

RECORD_FILE, FORMAT_VERSION = ".figure.json", 1
TRAINING_FOLDER = "training"
QUICK_WARNING = "Quick budget: this only shows that the pipeline works. Do not quote it."


@dataclass(frozen=True)
class Finished:
    job: Job
    metrics: Row
    """Means over its final evaluation episodes."""

    @property
    def summary(self) -> Row:
        return dict(read_cached(self.job.path / SUMMARY_FILE))


class Workspace:
    """Creating one writes nothing. `command` is the command line that makes the figure."""

    def __init__(self, folder: Path, figure: str, budget: str, options: Options, command: str):
        self.folder, self.figure, self.budget = folder, figure, budget
        self.options, self.command = options, command
        self.batches = Batches(options, self.save)
        self.finished: dict[Run, Finished] = {}
        """The runs that `train` has completed, or has found complete."""
        self._tried: set[Run] = set()
        check_folder(folder, "reproduce")
        record = read_cached(folder / RECORD_FILE)
        record = record if isinstance(record, dict) else {}
        if record and (record.get("figure"), record.get("budget")) != (figure, budget):
            raise InputError(
                f"{folder}: holds {record.get('figure')} at the {record.get('budget')} budget. "
                "Choose another directory, so that its results are kept."
            )
        if not record and (folder / RESULTS_FILE).exists():
            raise InputError(f"{folder}: holds other results. Choose a new directory.")
        self._earlier_seconds: float = record.get("seconds", 0.0)
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        """Summed over resumes. A kill loses only the time of the batch that it interrupts."""
        self._started = self._started or time.monotonic()
        return self._earlier_seconds + time.monotonic() - self._started

    def save(self) -> None:
        record = {"figure": self.figure, "budget": self.budget, "seconds": self.seconds}
        write_json(self.folder / RECORD_FILE, {"format_version": FORMAT_VERSION, **record})

    def titled(self, *lines: str) -> str:
        return "\n".join([*lines, *([QUICK_WARNING] if self.budget == "quick" else [])])

    def train(self, runs: Sequence[Run], step: str) -> None:
        """Train the runs together. Skip any that was tried before, or whose parent has failed."""
        new = [run for run in runs if run not in self._tried]
        ready = [run for run in new if run.parent is None or run.parent in self.finished]
        self._tried.update(new)
        jobs = [self._job(run) for run in ready]
        results = final_figures(jobs, self.batches, f"{self.figure} {step}")
        if jobs and not any(results):
            raise self.failure(step)
        for run, job, metrics in zip(ready, jobs, results, strict=True):
            if metrics:
                self.finished[run] = Finished(job, metrics)

    def failure(self, step: str) -> RunFailedError:
        first = self.batches.errors[0]
        return RunFailedError(f"{self.figure} {step}: every run failed. The first: {first}")

    def _job(self, run: Run) -> Job:
        """The folder is named by all that the run reads, so a change repeats only those runs."""
        config, method = run.config, run.candidate.method
        if run.parent:
            parent = self.finished[run.parent].job
            planner = parent.path if parent.config.general.train_planner else None
            config = starting_from(config, agents=parent.path, planner=planner)
        config = varied(config, run.seed, method, None)
        folder = self.folder.absolute() / TRAINING_FOLDER / safe_name(method)
        stem = f"{safe_name(run.candidate.setting or method)}-seed={run.seed}"
        return Job(config, folder / f"{stem}-{fingerprint(config)}")
