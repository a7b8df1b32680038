"""The exact `worst_case` in a run's metrics, for a method that estimates it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ermas.config import Config
from ermas.engine.interface import Engine
from ermas.worst_cases.standing import running_worst_case

SECONDS_PER_RUN, FEWEST_POINTS, MOST_POINTS = 2.0, 3, 60
"""The points are spaced so that they take about this long, going by the game's size."""


class WorstCaseLog:
    def __init__(self, configs: Sequence[Config], engine: Engine[Any]):
        self._engine, self._budget = engine, configs[0].general.episodes
        self._solvers = [running_worst_case(config) for config in configs]

    def is_proven(self, run: int) -> bool:
        return self._solvers[run] is not None

    def add(self, rows: Sequence[dict[str, Any]], episodes_before: int, finite: list[bool]) -> None:
        """Where the game can be solved, the method's figure becomes `estimated_worst_case`."""
        for run, (row, solver) in enumerate(zip(rows, self._solvers, strict=True)):
            if solver is None or "worst_case" not in row:
                continue
            row["estimated_worst_case"] = row.pop("worst_case")
            points = int(np.clip(SECONDS_PER_RUN / solver.seconds, FEWEST_POINTS, MOST_POINTS))
            before, now = (
                points * n // self._budget for n in (episodes_before, row["episodes_total"])
            )
            if finite[run] and (now > before or not episodes_before):
                row["worst_case"] = solver(self._engine.weights(run, "planner"))
