"""Run trials, and turn each into a row of results. A finished trial is never opened again."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from ermas.config import Config
from ermas.engine.interface import Floats
from ermas.evaluation.results import Row
from ermas.evaluation.trials import FIGURES_FILE as FIGURES_FILE
from ermas.evaluation.trials import Trial, write_copies
from ermas.exact.regret import independent_regret
from ermas.methods.exact_regret import Strategies, exact_obstacle
from ermas.runs.cache import cached, read_cached
from ermas.runs.files import write_json
from ermas.training.jobs import Job, Outcome
from ermas.training.runner import Batches
from ermas.training.starts import load_weights

REGRET_FILE = "regret.json"

strategies_of = lru_cache(maxsize=16)(Strategies)


def measure(trials: Sequence[Trial], batches: Batches, label: str) -> list[Row]:
    """A row for each trial that did not fail."""
    write_copies(trials)
    figures = final_figures([trial.job for trial in trials], batches, label)
    asked = [trial.job for trial in trials if trial.with_regret]
    regrets = exact_regrets(asked, batches, label)
    return [
        {**trial.labels, **own, **regrets.get(trial.job.path, {})}
        for trial, own in zip(trials, figures, strict=True)
        if own
    ]


def final_figures(jobs: Sequence[Job], batches: Batches, label: str) -> list[Row | None]:
    """Each job's returns after training, or None if it failed."""
    pending = [job for job in jobs if read_cached(job.path / FIGURES_FILE) is None]
    for job, outcome in batches.run(pending, label):
        write_json(job.path / FIGURES_FILE, _figures(job, outcome))
    return [read_cached(job.path / FIGURES_FILE) for job in jobs]


def exact_regrets(jobs: Sequence[Job], batches: Batches, label: str) -> dict[Path, Row]:
    """The final `max_regret` of each finished job whose game allows, by the job's path."""
    jobs = [j for j in jobs if (j.path / FIGURES_FILE).exists() and has_exact_regret(j.config)]
    pending = [[job] for job in jobs if not (job.path / REGRET_FILE).exists()]
    for (job,) in batches.showing(pending, label, "exact regrets"):
        regret_at(job, job.path, job.path / REGRET_FILE)
    return {job.path: regret_at(job, job.path, job.path / REGRET_FILE) for job in jobs}


def regret_at(job: Job, source: Path, record: Path) -> Row:
    """The largest over teams and agents in a run or checkpoint. It is kept in `record`."""

    def compute() -> Row:
        game, (planner, teams) = strategies_of(job.config.env).game, policies_of(job, source)
        regrets = [independent_regret(game, team, planner)[1].max() for team in teams]
        return {"max_regret": float(max(regrets))}

    return cached(record, compute)


def _figures(job: Job, outcome: Outcome) -> Row:
    final = {
        key.removeprefix("evaluation/"): value
        for key, value in outcome.summary.items()
        if key.startswith("evaluation/")
    }
    returns = [final.pop(f"agent_{agent}") for agent in range(job.config.env.agents_present())]
    figures: dict[str, Any] = {"planner_return": final.pop("planner")}
    figures["agent_return"] = sum(returns) / len(returns)
    return figures | {"steps": outcome.summary["timesteps_total"]} | final


def policies_of(job: Job, source: Path | None = None) -> tuple[Floats, Floats]:
    """A finished run's planner [states, actions] and teams [teams, agents, states, actions]."""
    strategies, run = strategies_of(job.config.env), str(source or job.path)
    planner = strategies.planner(load_weights(run, "planner"))
    return planner, strategies.agents(load_weights(run, "agent"))


def has_exact_regret(config: Config) -> bool:
    """Not where each team plays its own variation of the game."""
    has_table = config.env.markov_size() is not None and not exact_obstacle(config)
    return has_table and config.env.for_team(1) == config.env
