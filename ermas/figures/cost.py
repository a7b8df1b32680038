"""How many steps a run takes, and rough times for `ermas reproduce --list`."""

from dataclasses import dataclass
from typing import NamedTuple

from ermas.config import Config
from ermas.config.policy import CONV_LSTM
from ermas.engine.seating import Layout

EXACT_REGRET = "regret"
SECONDS_PER_CALCULATION = {EXACT_REGRET: 0.3, "quick": 12.0, "standard": 40.0, "thorough": 120.0}
"""One exact regret, or one exact audit at each effort, in the N-matrix game on 2 cores."""
EXACT_METHOD_SECONDS = 10.0


class Speed(NamedTuple):
    """How fast a run trains on 2 cores."""

    main_steps_per_second: float
    probe_steps_per_second: float
    seconds_to_start: float


GRID_SPEED = Speed(3.5e6, 8e6, 0.08)
DENSE_SPEED = Speed(93e3, 175e3, 0.6)
CONV_LSTM_SPEED = Speed(6e3, 12e3, 5.0)


@dataclass(frozen=True)
class Work:
    """One training run of `config`, or one `calculation` in its game."""

    stage: str
    method: str
    config: Config
    calculation: str | None = None
    """A key of `SECONDS_PER_CALCULATION`."""

    @property
    def steps(self) -> int:
        return 0 if self.calculation else planner_steps(self.config)

    @property
    def seconds(self) -> float:
        if self.calculation:
            return SECONDS_PER_CALCULATION[self.calculation]
        config, speed = self.config, _speed(self.config)
        if config.method_name == "exact":
            return EXACT_METHOD_SECONDS
        seconds = speed.seconds_to_start + self.steps / speed.main_steps_per_second
        seconds += probe_steps(config) / speed.probe_steps_per_second
        if config.ermas.log_exact_regret or (
            config.ermas.use_ermas and config.ermas.regret == "exact"
        ):
            regrets = self.steps // iteration_steps(config) * config.ermas.teams
            seconds += regrets * SECONDS_PER_CALCULATION[EXACT_REGRET]
        return seconds


def _speed(config: Config) -> Speed:
    if config.agent_policy.model.architecture == CONV_LSTM:
        return CONV_LSTM_SPEED
    return DENSE_SPEED if config.env.markov_size() is None else GRID_SPEED


def iteration_steps(config: Config) -> int:
    inner = config.ermas.inner_main_iterations if config.method_name != "ppo" else 1
    return inner * config.ermas.teams * config.trainer.envs * config.trainer.steps_per_env


def planner_steps(config: Config) -> int:
    """The budget, rounded up to whole outer iterations and summed over teams."""
    if config.method_name == "exact":
        return 0
    budget = config.general.episodes * config.env.spec().episode_length
    return -(-budget // iteration_steps(config)) * iteration_steps(config)


def probe_steps(config: Config) -> int:
    rounds = Layout(config, 1).probed * config.ermas.inner_me_iterations
    return planner_steps(config) * rounds // config.ermas.inner_main_iterations


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
