"""The rows of `metrics.jsonl`, and the final figures of `summary.json`."""

import math
from typing import Any

import numpy as np

from ermas.engine.interface import Floats
from ermas.engine.layout import Layout
from ermas.training.outer_loop import OuterLoop, Regrets

FINAL_EVALUATION = -1


def _add(rows: list[dict[str, Any]], prefix: str, values: Floats, players: bool = False) -> None:
    """Add the means over teams of [runs, teams, agents], or of all `players`. NaN is left out."""
    names = [f"{prefix}/agent_{agent}" for agent in range(values.shape[-1] - players)]
    names += [f"{prefix}/planner"] * players
    for row, means in zip(rows, values.mean(axis=1).tolist(), strict=True):
        row.update(pair for pair in zip(names, means, strict=True) if not math.isnan(pair[1]))


def _of_present(values: Floats, layout: Layout) -> Floats:
    """A copy of […, agents or players] with NaN for the agents who are absent."""
    values = values.copy()
    values[..., layout.present : layout.agents] = np.nan
    return values


def iteration_rows(loop: OuterLoop, regrets: Regrets, seconds: float) -> list[dict[str, Any]]:
    """One row for each run."""
    counts = {
        "iteration": loop.iteration,
        "timesteps_total": loop.timesteps,
        "episodes_total": loop.episodes,
    }
    rows: list[dict[str, Any]] = [counts | loop.curriculum.figures() for _ in loop.configs]
    returns, teams = _of_present(loop.engine.returns(), loop.layout), loop.layout.teams
    _add(rows, "reward", returns, players=True)
    if regrets.probe is not None and regrets.standard_error is not None:
        _add(rows, "regret", regrets.probe)
        pooled = np.sqrt((regrets.standard_error**2).sum(axis=1, keepdims=True)) / teams
        _add(rows, "regret_se", pooled)
    if regrets.exact is not None:
        _add(rows, "exact_regret", regrets.exact)
    if loop.settings.use_ermas:
        _add(rows, "lambda", _of_present(loop.multipliers, loop.layout))
    for run, (row, figures) in enumerate(zip(rows, loop.engine.diagnostics(), strict=True)):
        if teams > 1:
            row["teams/worst_planner_reward"] = float(returns[run, :, -1].min())
        row.update(figures)
        row["perf/steps_per_s"] = loop.steps_per_iteration / seconds
        row["perf/iteration_s"] = seconds
    return rows


def final_evaluation(loop: OuterLoop) -> list[dict[str, Any]]:
    """For each run, returns and the game's figures over fresh episodes of the final policies."""
    evaluation = loop.engine.evaluate([], FINAL_EVALUATION)
    returns = _of_present(evaluation.returns[:, :, 0].mean(axis=1), loop.layout)
    rows: list[dict[str, Any]] = [
        {f"evaluation/{key}": value for key, value in metrics.items()}
        for metrics in evaluation.metrics
    ]
    _add(rows, "evaluation", returns, players=True)
    if (episodes := returns.shape[1]) > 1:
        error = returns.std(axis=1, ddof=1, keepdims=True) / math.sqrt(episodes)
        _add(rows, "evaluation_se", error, players=True)
    return rows
