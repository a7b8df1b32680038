"""Exact regret during training, beside or in place of the probes' estimate."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ermas.config import Config
from ermas.engine.interface import Engine, Floats
from ermas.exact.regret import independent_regret
from ermas.models.blueprint import Blueprint
from ermas.training.strategies import Strategies
from ermas_envs.protocol import ROLES, SettingError

MAX_TRANSITIONS = 20_000_000
"""States × joint actions."""

_strategies = lru_cache(maxsize=64)(Strategies)


def wants_exact_regret(config: Config) -> bool:
    drives = config.ermas.use_ermas and config.ermas.regret == "exact"
    return drives or config.ermas.log_exact_regret


def check_exact_regret(config: Config) -> None:
    if not wants_exact_regret(config):
        return
    size = config.env.markov_size()
    if size is None:
        problem = "this game has no table of its states"
    elif size[0] * size[1] > MAX_TRANSITIONS:
        problem = f"states × joint actions is {size[0] * size[1]:,}, over {MAX_TRANSITIONS:,}"
    elif any(Blueprint.of(config, role).build().memory_size for role in ROLES):
        problem = "a recurrent policy is no function of the state"
    else:
        return
    key = "log_exact_regret" if config.ermas.log_exact_regret else "regret"
    raise SettingError(("ermas", key), f"regret cannot be exact: {problem}. Use the probes.")


class ExactRegret:
    def __init__(self, configs: Sequence[Config], engine: Engine):
        self._runs, self._engine = len(configs), engine
        self._seats = configs[0].env.spec().n_agents

    def measure(self) -> Floats:
        """[runs, teams, agents], for the current policies. Absent agents get NaN."""
        present = np.array([self._of_run(run) for run in range(self._runs)])
        absent = (0, self._seats - present.shape[-1])
        return np.pad(present, [(0, 0), (0, 0), absent], constant_values=np.nan)

    def _of_run(self, run: int) -> list[Floats]:
        games = [_strategies(settings) for settings in self._engine.team_settings(run)]
        planner = games[0].planner(self._engine.weights(run, "planner"))
        teams = games[0].agents(self._engine.weights(run, "agent"))
        if not (np.isfinite(planner).all() and np.isfinite(teams).all()):
            return list(np.full(teams.shape[:2], np.nan))  # This run has diverged.
        return [
            independent_regret(strategies.game, team, planner)[1]
            for strategies, team in zip(games, teams, strict=True)
        ]
