"""Check trained teams on new episodes, with exact regret or else with fresh, longer probes."""

import json
import math
from contextlib import suppress
from typing import Any

import numpy as np

from ermas.auditing.adversaries import Budget
from ermas.auditing.request import SEEDS
from ermas.config import Config
from ermas.engine.interface import Floats, Start
from ermas.engine.native import NativeEngine
from ermas.engine.states import below, join
from ermas.evaluation.intervals import Estimate, estimate
from ermas.evaluation.measuring import has_exact_regret, policies_of, strategies_of
from ermas.exact.regret import independent_regret
from ermas.methods.regret import probed_agents
from ermas.runs.files import write_json
from ermas.runs.store import CHECKPOINTS, CheckpointStore
from ermas.training.jobs import Job
from ermas_envs.device import Device

Check = dict[str, Any]
"""A team's `planner_return` and `max_regret`, with their `interval` and `regret_interval`."""


def checking_config(config: Config, budget: Budget) -> Config:
    """All teams are checked with one seed, so that chance affects them alike."""
    iterations = budget.probe_factor * config.ermas.inner_me_iterations
    return config.updated(
        {
            "ermas.use_ermas": True,
            "ermas.use_me_weight_sync": True,
            "ermas.inner_me_iterations": max(iterations, budget.least_probe_iterations),
            "trainer.evaluation_num_episodes": budget.check_episodes,
            "trainer.seed": (config.trainer.seed or 0) + SEEDS,
        }
    )


def check_teams(job: Job, budget: Budget, device: Device) -> list[Check]:
    """One for each team of a finished job, or none if a probe diverged. Done once, then read."""
    config = checking_config(job.config, budget)
    path = job.path / f"check-{config.ermas.inner_me_iterations}x{budget.check_episodes}.json"
    with suppress(OSError, ValueError, TypeError):
        return list(json.loads(path.read_bytes()))
    engine = _engine(job, config, device)
    if has_exact_regret(job.config):
        checks = _solve(engine, job)
    else:
        (checks,) = probe_teams(engine, config.ermas.inner_me_iterations)
    write_json(path, checks)
    return checks


def _engine(job: Job, config: Config, device: Device) -> NativeEngine:
    checkpoint, _ = CheckpointStore(job.path / CHECKPOINTS).newest()
    assert checkpoint is not None
    engine = NativeEngine([config], [Start(checkpoint.agents, checkpoint.planner)], device)
    # What outlives episodes, such as the Saez formula's samples, is as training left it.
    engine.main.load_state(below("main", join([checkpoint.state])))
    return engine


def _solve(engine: NativeEngine, job: Job) -> list[Check]:
    """A probe may miss a deviation, so none is trusted where regret can be exact."""
    game, (planner, teams) = strategies_of(job.config.env).game, policies_of(job)
    regrets = [max(0.0, float(independent_regret(game, own, planner)[1].max())) for own in teams]
    returns = engine.evaluate([], 0).returns[0, :, 0, :, -1]
    return [
        _return_figures(own)
        | {"max_regret": regret, "regret_interval": [regret, regret], "regret_kind": "exact"}
        for own, regret in zip(returns, regrets, strict=True)
    ]


def probe_teams(engine: NativeEngine, iterations: int) -> list[list[Check]]:
    """For each of the engine's runs a check of each team, or none if a probe diverged."""
    layout = engine.layout
    gains: dict[int, Floats] = {}
    finite = np.ones(layout.runs, bool)
    for turn in range(math.ceil(layout.present / layout.probing)):
        agents = probed_agents(turn, layout.present, layout.probing)
        engine.probe(agents, iterations)
        returns = engine.evaluate(agents, turn).returns
        for member, agent in enumerate(agents, start=1):
            gains[agent] = returns[:, :, member, :, agent] - returns[:, :, 0, :, agent]
        finite &= engine.finite() & np.isfinite(returns).reshape(layout.runs, -1).all(axis=1)
        if not finite.any():
            break
    return [
        [
            summarise(returns[run, team, 0, :, -1], [each[run, team] for each in gains.values()])
            for team in range(layout.teams if finite[run] else 0)
        ]
        for run in range(layout.runs)
    ]


def summarise(planner_returns: Floats, gains: list[Floats]) -> Check:
    """From each episode's return, and each agent's gain from its probe in that episode.

    An agent can always keep its policy, so no regret is below 0. Each end of the regret's interval
    is the largest over agents.
    """
    regrets = [estimate(each.tolist()) for each in gains]
    lows, highs = zip(*map(_interval, regrets), strict=True)
    return _return_figures(planner_returns) | {
        "max_regret": max(0.0, *(each.mean for each in regrets)),
        "regret_interval": [max(0.0, *lows), max(0.0, *highs)],
        "regret_kind": "estimate",
    }


def _return_figures(planner_returns: Floats) -> Check:
    value = estimate(planner_returns.tolist())
    return {"planner_return": value.mean, "interval": _interval(value)}


def _interval(value: Estimate) -> list[float]:
    margin = value.margin or 0.0
    return [value.mean - margin, value.mean + margin]
