"""Run trials, and turn each into a row of results. A finished trial is never opened again.

The test agents' regret is exact where the game has tables. Elsewhere a pool of deviations gives a
lower bound. Each measurement is kept in the trial's folder.
"""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.evaluation.results import Row
from ermas.regret.exact import exact_obstacle
from ermas.regret.pool import Effort, PoolRegret, measure_regret
from ermas.runs.cache import cached, read_cached
from ermas.runs.checkpoints import Checkpoint, find_weights, read_checkpoint
from ermas.runs.directory import SUMMARY_FILE
from ermas.training.runner import JobRunner
from ermas.trials.migrations import rename_older_folders
from ermas.trials.planning import Trial
from ermas_envs.device import CPU, Device
from ermas_envs.stakes import stakes_of

EXACT_FILE, POOL_FILE = "regret.json", "regret_pool.json"
NOTABLE_SHARE = 0.01
"""A constant action that gains less than an ε of this share is not worth a warning."""


def measure(
    trials: Sequence[Trial], runner: JobRunner, regret_seeds: Collection[int], device: Device
) -> list[tuple[Trial, Row]]:
    """Each trial that did not fail, with its row. The pool of deviations runs on `device`."""
    for copy in {trial.copy for trial in trials if trial.copy}:
        copy.write()
    jobs = [trial.job for trial in trials]
    rename_older_folders(jobs)
    list(runner.run([job for job in jobs if not final_returns(job.path)], "Testing"))
    done = [(t, {**t.labels, **own}) for t in trials if (own := final_returns(t.job.path))]
    checked = [[(trial.job, row)] for trial, row in done if row["seed"] in regret_seeds]
    for ((job, row),) in runner.showing(checked, "Checking the test agents", "trials"):
        if not exact_obstacle(job.config):
            row |= cached(job.path / EXACT_FILE, partial(exact_regret, job.config, job.path))
        row |= cached(job.path / POOL_FILE, partial(_search_pool, job.config, job.path, device))
    return done


def final_returns(run: Path) -> Row:
    """A run's returns and the game's metrics after training. Empty if it has not finished."""
    if not (summary := read_cached(run / SUMMARY_FILE)):
        return {}
    final = {
        key.removeprefix("evaluation/"): value
        for key, value in summary.items()
        if key.startswith("evaluation/")
    }
    agents = [final.pop(key) for key in list(final) if key.removeprefix("agent_").isdecimal()]
    returns = {"planner_return": final.pop("planner"), "agent_return": sum(agents) / len(agents)}
    return returns | {"steps": summary["timesteps_total"]} | final


def last_checkpoint(source: Path) -> Checkpoint:
    """Of a run, or the checkpoint that `source` is."""
    return read_checkpoint(find_weights(source, "agent")[0].parent)


def exact_regret(config: Config, source: Path) -> Row:
    """The largest regret of any agent in a run or a checkpoint, in a game with tables."""
    last = last_checkpoint(source)
    regret = measure_regret([config], [Start(last.agents, last.planner)], CPU, Effort(0, 1))
    return {"max_regret": float(np.nanmax(regret.value))}


def pool_regret(config: Config, run: Path, device: Device, effort: Effort) -> PoolRegret:
    last = last_checkpoint(run)
    start = Start(last.agents, last.planner)
    return measure_regret([config], [start], device, effort, [last.state], exact=False)


def lower_bound(regret: PoolRegret) -> Row:
    """The largest regret that the pool found. Empty if its probes could not play."""
    if np.isnan(regret.value).all():
        return {}
    agent = np.nanargmax(regret.value)
    return {
        "regret_at_least": max(float(regret.value.flat[agent]), 0.0),
        "regret_standard_error": float(regret.standard_error.flat[agent]),
    }


def _search_pool(config: Config, run: Path, device: Device) -> Row:
    """Where regret is exact, no probe trains, and the pool only tries the constant actions."""
    deviations = [
        name for name, given in config.deviations.items() if getattr(given, "strength", given)
    ]
    row: Row = {"deviations": " ".join(deviations)} if deviations else {}
    if exact_obstacle(config):
        effort = Effort.for_run(config)
        row |= lower_bound(regret := pool_regret(config, run, device, effort))
    elif not deviations:
        effort = Effort(0, Effort.named("quick", config).episodes)
        regret = pool_regret(config, run, device, effort)
    return row if deviations else row | _better_constant(regret, config, effort.episodes)


def _better_constant(regret: PoolRegret, config: Config, episodes: int) -> Row:
    """The constant action that gains an agent most, if its gain is notable and beyond chance."""
    is_sure = regret.constant_gain > stdtrit(episodes - 1, 0.975) * regret.constant_error
    gains = np.where(is_sure, regret.constant_gain, 0)
    if not is_sure.any() or gains.max() <= NOTABLE_SHARE * stakes_of(config.env).epsilon_base:
        return {}
    return {"beaten_by": regret.constant.flat[gains.argmax()], "beaten_by_gain": float(gains.max())}
