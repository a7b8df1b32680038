"""The progress of all the runs on a cluster."""

from collections.abc import Sequence
from pathlib import Path

from ermas.runs.metrics import Row
from ermas.runs.progress import Progress
from ermas.training.opening import Chunk
from ermas.training.session import target_regret


class Tally:
    """One display for all the runs: their episodes together, and the figures of one of them."""

    def __init__(self, chunks: Sequence[Chunk], shown: bool):
        jobs = [job for chunk in chunks for job, _ in chunk]
        self._budgets = {job.path: job.config.general.episodes for job in jobs}
        self._episodes = dict.fromkeys(self._budgets, 0)
        self._total = 0
        self._leader: Path | None = None
        epsilons = {target_regret(job.config) for job in jobs}
        self.progress = Progress(
            sum(self._budgets.values()),
            epsilons.pop() if len(epsilons) == 1 else None,
            jobs[0].path.name if len(jobs) == 1 else f"one of {len(jobs)} runs",
            shown,
        )

    def add(self, run: Path, row: Row) -> None:
        self.count(run, row["episodes_total"])
        self._leader = self._leader or run
        figures = row if run == self._leader else {}
        self.progress.update({**figures, "episodes_total": self._total})

    def finish(self, run: Path) -> None:
        self.count(run, self._budgets[run])
        self._leader = None if run == self._leader else self._leader

    def count(self, run: Path, episodes: int) -> None:
        episodes = min(episodes, self._budgets[run])
        self._total += episodes - self._episodes[run]
        self._episodes[run] = episodes
