"""What a session trains: the runs of one engine, and how they map to run directories."""

import time
from collections.abc import Sequence
from typing import Any

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.directory import RunDirectory
from ermas.training.engines import build_engine
from ermas.training.jobs import Options
from ermas.training.outer_loop import OuterLoop
from ermas.training.rows import final_evaluation, iteration_rows

Rows = list[dict[str, Any]]


class Lineup:
    """One of the engine's runs for each directory. Lists have an entry for each directory."""

    def __init__(self, configs: Sequence[Config], starts: Sequence[Start], options: Options):
        self.loop = OuterLoop(configs, build_engine(configs, starts, options))

    def iterate(self) -> tuple[Rows, list[bool]]:
        """One outer iteration: its rows, and who can go on."""
        started = time.perf_counter()
        regrets = self.loop.iterate()
        finite = self.loop.engine.finite().tolist()
        return iteration_rows(self.loop, regrets, time.perf_counter() - started), finite

    def shown(self, directory: int) -> int:
        """The engine's run whose episodes the directory shows."""
        return directory

    def final_figures(self) -> Rows:
        self.loop.curriculum.warn_if_unfinished()
        return final_evaluation(self.loop)

    def write_results(self, directory: RunDirectory) -> None:
        """Write what a finished directory holds besides its summary and pictures."""

    def save(self) -> list[Checkpoint]:
        return self.loop.save()

    def restore(self, checkpoints: Sequence[Checkpoint]) -> None:
        self.loop.restore(checkpoints)
