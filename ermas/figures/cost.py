"""What a figure is going to run, and roughly how long that takes on 2 cores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ermas.config import Config, load_config
from ermas.config.policy import CONV_LSTM
from ermas.config.tree import Tree, leaves
from ermas.display.tables import Table
from ermas.engine.seating import Layout
from ermas.figures.settings import Candidate
from ermas_envs.errors import InputError

GRID_SPEED, DENSE_SPEED, CONV_LSTM_SPEED = 3.5e6, 93e3, 6e3
"""Steps a second. Probes are twice as fast."""
SECONDS_TO_START = 0.2
AUDIT_EPISODES = {"quick": 30_000, "standard": 150_000, "thorough": 600_000}
"""An audit, or a run of the exact method, takes about as long as so many episodes of training."""


@dataclass(frozen=True)
class Work:
    """So many runs of one config."""

    step: str
    method: str
    values: Tree
    runs: int = 1
    against: Sequence[str] = ()
    tested: Candidate | None = None
    details: Any = None
    """Whatever else decides its result."""
    episodes: int | None = None
    """If it is not the config's own training: the episodes of training that would take as long."""

    @cached_property
    def config(self) -> Config:
        try:
            return load_config(self.values, strict=False).points[0].config
        except InputError as error:
            raise InputError(f"{self.method} ({self.step}): {error}") from error

    def all_that_is_read(self) -> list[Any]:
        """A schedule replaces the value beside it, and plain PPO has no ε."""
        values = dict(leaves(self.values))
        unread = {key for key in values if values.get(f"{key}_schedule")}
        unread |= {"ermas.epsilon"} if values.get("method", "ppo") == "ppo" else set()
        read = {key: value for key, value in values.items() if key not in unread}
        planner = self.tested and self.tested.planner
        return [self.step, self.method, read, self.runs, self.against, planner, self.details]


def training_steps(config: Config) -> int:
    """The budget, rounded up to whole outer iterations and summed over teams."""
    if config.method_name == "exact":
        return 0
    inner = config.ermas.inner_main_iterations if config.method_name != "ppo" else 1
    iteration = inner * config.ermas.teams * config.trainer.envs * config.trainer.steps_per_env
    return -(-config.general.episodes * config.env.spec().episode_length // iteration) * iteration


def work_table(title: str, work: Sequence[Work]) -> Table:
    frame = pd.DataFrame(map(_cost, work), columns=["step", "method", *range(4)])
    sums = frame.groupby(["step", "method"], sort=False).sum()
    steps = sums.index.unique("step")
    lines = [(step, *line) for step in steps for line in sums.loc[step].itertuples()]
    body = [
        [step, method, *(f"{count:,.0f}" for count in counts), duration(seconds)]
        for step, method, *counts, seconds in [*lines, ("total", "", *sums.sum())]
    ]
    header = ["step", "method", "runs", "steps, summed over teams", "probes' extra steps", "time"]
    return Table(f"{title}. Times are rough estimates for 2 cores.", header, body, labels=2)


def _cost(work: Work) -> tuple[str, str, int, int, int, float]:
    config = work.config
    speed = DENSE_SPEED if config.env.markov_size() is None else GRID_SPEED
    speed = CONV_LSTM_SPEED if config.agent_policy.model.architecture == CONV_LSTM else speed
    steps = training_steps(config) if work.episodes is None else 0
    rounds = Layout(config, 1).probed * config.ermas.inner_me_iterations
    probing = steps * rounds // config.ermas.inner_main_iterations
    episodes = AUDIT_EPISODES["quick"] if work.episodes is None else work.episodes
    like = steps + probing / 2 or episodes * config.env.spec().episode_length
    runs, seconds = work.runs, max(work.runs, 1) * (SECONDS_TO_START + like / speed)
    return work.step, work.method, runs, runs * steps, runs * probing, seconds


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
