"""What every kind of figure offers, and rough costs for `--list`."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ermas.config import Config
from ermas.engine.layout import Layout
from ermas.evaluation.tables import Table
from ermas.figures.workspace import Workspace
from ermas.training.exact_regret import wants_exact_regret

SECONDS_PER_CALCULATION = {"regret": 0.3, "quick": 12.0, "standard": 40.0, "thorough": 120.0}
"""One exact regret, or one audit at each effort. All are for the N-matrix game on 2 cores."""


class Pace(NamedTuple):
    """How fast a game trains on 2 cores."""

    main_steps_per_second: float
    probe_steps_per_second: float
    seconds_per_run: float


GRID_PACE = Pace(3.5e6, 8e6, 0.08)


@dataclass(frozen=True)
class Work:
    """`count` runs like `config`, or that many of a `calculation`."""

    stage: str
    method: str
    count: int
    config: Config
    calculation: str | None = None
    pace: Pace = GRID_PACE

    @property
    def steps(self) -> int:
        return 0 if self.calculation else planner_steps(self.config)

    @property
    def seconds(self) -> float:
        if self.calculation:
            return self.count * SECONDS_PER_CALCULATION[self.calculation]
        config, pace = self.config, self.pace
        each = pace.seconds_per_run + self.steps / pace.main_steps_per_second
        each += probe_steps(config) / pace.probe_steps_per_second
        if wants_exact_regret(config):
            passes = self.steps // iteration_steps(config) * config.ermas.teams
            each += passes * SECONDS_PER_CALCULATION["regret"]
        return self.count * each


@dataclass(frozen=True)
class Findings:
    headline: list[Table]
    """Printed, and first in `method.md`."""
    details: list[Table]
    procedure: list[str]
    """Sentences that say how the figure was made."""


class Figure(Protocol):
    def work(self) -> list[Work]:
        """All the runs. Until a winner is known, its method's first candidate stands in."""

    def make(self, workspace: Workspace) -> Findings:
        """Run what is not finished, and write the CSV files and the plots."""


def iteration_steps(config: Config) -> int:
    inner = config.ermas.inner_main_iterations if config.ermas.use_ermas else 1
    return inner * config.ermas.teams * config.trainer.envs * config.trainer.steps_per_env


def planner_steps(config: Config) -> int:
    """The budget, rounded up to whole outer iterations and summed over teams."""
    steps, unit = (
        config.general.episodes * config.env.spec().episode_length,
        iteration_steps(config),
    )
    return -(-steps // unit) * unit


def probe_steps(config: Config) -> int:
    rounds = Layout(config, 1).probed * config.ermas.inner_me_iterations
    return planner_steps(config) * rounds // config.ermas.inner_main_iterations
