"""Runs of the exact method, which spend their budget on sweeps and sample no steps."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ermas.methods import Metrics
from ermas.methods.exact import Exact, episodes_per_sweep
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.metrics import SWEEP_AXIS
from ermas.training.run_batch import Rows, RunBatch


class ExactBatch(RunBatch):
    """A checkpoint's step is its number of sweeps."""

    method: Exact

    @property
    def episodes(self) -> int:
        """The part of `general.episodes` that is used up."""
        return self.method.sweeps * episodes_per_sweep(self.configs[0])

    @property
    def steps(self) -> int:
        return self.method.sweeps

    def begin_iteration(self) -> None:
        self._started_at = time.perf_counter()

    def end_iteration(self, metrics: Metrics) -> tuple[Rows, list[bool]]:
        self.iteration += 1
        seconds = {"perf/iteration_s": time.perf_counter() - self._started_at}
        rows: Rows = [self.position() | seconds for _ in self.configs]
        for name, values in metrics.items():
            if name in ("reward", "hostile"):  # The tables leave out the agents who are absent.
                layout = self.engine.layout
                values = np.insert(
                    values, np.full(layout.agents - layout.present, -1), np.nan, axis=2
                )
            self._add(rows, name, values)
        return rows, self.engine.finite().tolist()

    def position(self) -> dict[str, Any]:
        return super().position() | {SWEEP_AXIS: self.method.sweeps}

    def final_metrics(self) -> Rows:
        rows = super().final_metrics()
        for run, row in enumerate(rows):
            row.pop("planner_is_nearly_uniform", None)  # It is read from PPO's statistics.
            row["guarantee"] = self.method.guarantee(run)
        return rows

    def restore(self, checkpoints: Sequence[Checkpoint]) -> None:
        super().restore([replace(each, timesteps=0) for each in checkpoints])
