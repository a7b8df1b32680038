"""Run trials, and turn each into a row of results. A finished trial is never opened again."""

from collections.abc import Sequence
from typing import Any

from ermas.config import Config
from ermas.evaluation.regret import exact_regrets, pool_regrets
from ermas.evaluation.results import Row
from ermas.regret.exact import exact_obstacle
from ermas.regret.exact import strategies_of as strategies_of
from ermas.runs.cache import read_cached
from ermas.runs.files import write_json
from ermas.training.jobs import Job, Outcome
from ermas.training.runner import Batches
from ermas.trials.migrations import rename_older_folders
from ermas.trials.planning import FIGURES_FILE as FIGURES_FILE
from ermas.trials.planning import Trial, write_copies
from ermas_envs.device import Device


def measure(
    trials: Sequence[Trial], batches: Batches, label: str, pool_device: Device | None = None
) -> list[Row]:
    """A row for each trial that did not fail.

    With `pool_device`, the pool of deviations also checks each trial's agents, on that device.
    """
    write_copies(trials)
    figures = final_figures([trial.job for trial in trials], batches, label)
    done = [(trial, own) for trial, own in zip(trials, figures, strict=True) if own]
    asked = [trial.job for trial, _ in done if trial.with_regret]
    exact = exact_regrets(asked, batches, label)
    pool = pool_regrets(asked, batches, pool_device) if pool_device else {}
    return [
        {**trial.labels, **own, **exact.get(trial.job.path, {}), **pool.get(trial.job.path, {})}
        for trial, own in done
    ]


def final_figures(jobs: Sequence[Job], batches: Batches, label: str) -> list[Row | None]:
    """Each job's returns after training, or None if it failed."""
    rename_older_folders(jobs)
    pending = [job for job in jobs if read_cached(job.path / FIGURES_FILE) is None]
    for job, outcome in batches.run(pending, label):
        write_json(job.path / FIGURES_FILE, _figures(job, outcome))
    return [read_cached(job.path / FIGURES_FILE) for job in jobs]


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


def has_exact_regret(config: Config) -> bool:
    """Not where each team plays its own variation of the game."""
    has_table = config.env.markov_size() is not None and not exact_obstacle(config)
    return has_table and config.env.for_team(1) == config.env
