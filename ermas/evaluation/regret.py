"""How far the agents of a finished run are from their best response.

Regret is exact where the game has tables. Elsewhere a pool of deviations gives a lower bound.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.evaluation.results import Row
from ermas.regret.exact import exact_obstacle
from ermas.regret.pool import Effort, PoolRegret, measure_regret
from ermas.runs.cache import cached
from ermas.runs.checkpoints import find_weights, read_checkpoint
from ermas.training.jobs import Job
from ermas.training.runner import Batches
from ermas.training.starts import load_weights
from ermas_envs.device import CPU, Device
from ermas_envs.stakes import stakes_of

EXACT_FILE, POOL_FILE = "regret.json", "regret_pool.json"
NOTABLE_SHARE = 0.01
"""A constant action that gains less than an ε of this share is not worth a warning."""


def exact_regrets(jobs: Sequence[Job], batches: Batches, label: str) -> dict[Path, Row]:
    """The final `max_regret` of each finished job whose game allows, by the job's path."""
    jobs = [job for job in jobs if not exact_obstacle(job.config)]
    pending = [[job] for job in jobs if not (job.path / EXACT_FILE).exists()]
    for (job,) in batches.showing(pending, label, "exact regrets"):
        regret_at(job, job.path, job.path / EXACT_FILE)
    return {job.path: regret_at(job, job.path, job.path / EXACT_FILE) for job in jobs}


def regret_at(job: Job, source: Path, record: Path) -> Row:
    """The largest exact regret of any agent in a run or checkpoint. It is kept in `record`."""

    def compute() -> Row:
        start = Start(load_weights(str(source), "agent"), load_weights(str(source), "planner"))
        regret = measure_regret([job.config], [start], CPU, Effort(0, 1))
        return {"max_regret": float(np.nanmax(regret.value))}

    return cached(record, compute)


def pool_regrets(jobs: Sequence[Job], batches: Batches, device: Device) -> dict[Path, Row]:
    """What the pool of deviations finds for each finished job, by the job's path."""

    def row_of(job: Job) -> Row:
        return cached(job.path / POOL_FILE, lambda: _search_pool(job, device))

    pending = [[job] for job in jobs if not (job.path / POOL_FILE).exists()]
    for (job,) in batches.showing(pending, "Checking the test agents", "trials"):
        row_of(job)
    return {job.path: row_of(job) for job in jobs}


def _search_pool(job: Job, device: Device) -> Row:
    """Where regret is exact, no probe trains, and the pool only tries the constant actions."""
    config, is_exact = job.config, not exact_obstacle(job.config)
    deviations = [
        name for name, given in config.deviations.items() if getattr(given, "strength", given)
    ]
    row: Row = {"deviations": " ".join(deviations)} if deviations else {}
    if is_exact and deviations:
        return row
    effort = (
        Effort(0, Effort.named("quick", config).episodes) if is_exact else Effort.for_run(config)
    )
    last = read_checkpoint(find_weights(job.path, "agent")[0].parent)
    start = Start(last.agents, last.planner)
    regret = measure_regret([config], [start], device, effort, [last.state], exact=False)
    if np.isnan(regret.value).all():  # These agents have no network, so they cannot deviate.
        return row
    if not is_exact:
        agent = np.nanargmax(regret.value)
        row["regret_at_least"] = max(float(regret.value.flat[agent]), 0.0)
        row["regret_standard_error"] = float(regret.standard_error.flat[agent])
    return row if deviations else row | _better_constant(regret, config, effort.episodes)


def _better_constant(regret: PoolRegret, config: Config, episodes: int) -> Row:
    """The constant action that gains an agent most, if its gain is notable and beyond chance."""
    gains = regret.constant_gain
    is_sure = gains > stdtrit(episodes - 1, 0.975) * regret.constant_error
    if not is_sure.any():
        return {}
    agent = np.where(is_sure, gains, 0).argmax()
    if gains.flat[agent] <= NOTABLE_SHARE * stakes_of(config.env).epsilon_base:
        return {}
    return {"beaten_by": regret.constant.flat[agent], "beaten_by_gain": float(gains.flat[agent])}
