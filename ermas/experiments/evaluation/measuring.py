"""Run trials, and turn each into a row of results. A finished trial is never opened again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ermas.config import Config
from ermas.engine.interface import Floats
from ermas.exact.regret import independent_regret
from ermas.experiments.evaluation.batches import Batches
from ermas.experiments.evaluation.results import Row
from ermas.experiments.evaluation.trials import Trial
from ermas.runs.files import write_json
from ermas.training.exact_regret import check_exact_regret
from ermas.training.jobs import Job, Outcome
from ermas.training.starts import load_weights
from ermas.training.strategies import Strategies
from ermas_envs.protocol import SettingError

FIGURES_FILE = "figures.json"

strategies_of = lru_cache(maxsize=16)(Strategies)


def measure(trials: Sequence[Trial], batches: Batches, label: str) -> list[Row]:
    """A row for each trial that did not fail."""
    for copy in {trial.copy.path: trial.copy for trial in trials if trial.copy}.values():
        copy.write()
    figures = final_figures([trial.job for trial in trials], batches, label)
    return [{**trial.labels, **own} for trial, own in zip(trials, figures, strict=True) if own]


def final_figures(jobs: Sequence[Job], batches: Batches, label: str) -> list[Row | None]:
    """Each job's returns and exact regret after training, or None if it failed."""
    pending = [job for job in jobs if _recorded(job) is None]
    for job, outcome in batches.run(pending, label):
        write_json(job.path / FIGURES_FILE, _figures(job, outcome))
    return [_recorded(job) for job in jobs]


def _recorded(job: Job) -> Row | None:
    with suppress(OSError, ValueError):
        return dict(json.loads((job.path / FIGURES_FILE).read_bytes()))
    return None


def _figures(job: Job, outcome: Outcome) -> Row:
    final = {
        key.removeprefix("evaluation/"): value
        for key, value in outcome.summary.items()
        if key.startswith("evaluation/")
    }
    returns = [final.pop(f"agent_{agent}") for agent in range(job.config.env.spec().n_agents)]
    figures: dict[str, Any] = {"planner_return": final.pop("planner")}
    figures["agent_return"] = sum(returns) / len(returns)
    if has_exact_regret(job.config):
        game = strategies_of(job.config.env).game
        planner, teams = policies_of(job)
        regrets = [independent_regret(game, team, planner)[1].max() for team in teams]
        figures["max_regret"] = max(regrets)
    return figures | {"steps": outcome.summary["timesteps_total"]} | final


def policies_of(job: Job) -> tuple[Floats, Floats]:
    """A finished run's planner [states, actions] and teams [teams, agents, states, actions]."""
    strategies, run = strategies_of(job.config.env), str(job.path)
    planner = strategies.planner(load_weights(run, "planner"))
    return planner, strategies.agents(load_weights(run, "agent"))


def has_exact_regret(config: Config) -> bool:
    """Not where each team plays its own variation of the game."""
    asking = config.ermas.model_copy(update={"log_exact_regret": True})
    try:
        check_exact_regret(config.model_copy(update={"ermas": asking}))
    except SettingError:
        return False
    return config.env.for_team(1) == config.env
