"""The progress of runs that train in other processes."""

from collections.abc import Sequence
from pathlib import Path

from ermas.methods.loading import target_regret
from ermas.runs.metrics import Row
from ermas.runs.progress import Progress
from ermas.training.jobs import Job


class TotalProgress:
    """One display for all the runs: their episodes together, and the metrics of one of them."""

    def __init__(self, batches: Sequence[list[Job]], shown: bool):
        jobs = [job for batch in batches for job in batch]
        self._budgets = {job.path: job.config.general.episodes for job in jobs}
        self._episodes = dict.fromkeys(self._budgets, 0)
        self._total = 0
        self._shown_run: Path | None = None
        epsilons = {target_regret(job.config) for job in jobs}
        self.display = Progress(
            sum(self._budgets.values()),
            epsilons.pop() if len(epsilons) == 1 else None,
            jobs[0].path.name if len(jobs) == 1 else f"one of {len(jobs)} runs",
            shown,
        )

    def add(self, run: Path, row: Row) -> None:
        self.count(run, row["episodes_total"])
        self._shown_run = self._shown_run or run
        metrics = row if run == self._shown_run else {}
        self.display.update({**metrics, "episodes_total": self._total})

    def finish(self, run: Path) -> None:
        self.count(run, self._budgets[run])
        self._shown_run = None if run == self._shown_run else self._shown_run

    def count(self, run: Path, episodes: int) -> None:
        episodes = min(episodes, self._budgets[run])
        self._total += episodes - self._episodes[run]
        self._episodes[run] = episodes
