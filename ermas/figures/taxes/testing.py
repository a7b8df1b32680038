"""Test trained policies against unseen agents, and make the rows of `results.csv`."""

import math
from collections.abc import Mapping, Sequence

from ermas.config import Config
from ermas.evaluation.conditions import Condition
from ermas.evaluation.measuring import final_figures
from ermas.evaluation.results import Row
from ermas.evaluation.trials import Trial, plan_trial, write_copies
from ermas.figures.taxes.settling import check_measured
from ermas.figures.taxes.stages import Trained
from ermas.figures.workspace import Workspace
from ermas.planners import StoredPlanner
from ermas.training.command import RunFailedError

WELFARE, RATE, TRAINING = "equality_x_productivity", "tax_rate/", "training/"
_PREFIXES = {
    "PeriodicTax/avg_bracket_rate/": RATE,
    "PeriodicTax/bracket_occupancy/": "bracket_share/",
}
_COLUMNS = {
    "agent_return": "agent_return",
    "steps": "steps",
    "Build/total_builds": "houses",
    "Trade/n_trades": "trades",
    "PeriodicTax/avg_effective_tax_rate": "effective_tax_rate",
    "schedule/tax_cap": "tax_cap",
    "schedule/labor_weight": "labor_weight",
}


def take_tests(
    runs: Sequence[Trained],
    conditions: Sequence[Condition],
    bench: Config,
    unseen: Mapping[int, Trained],
    workspace: Workspace,
    step: str,
) -> tuple[list[Row], list[Trial]]:
    """A row and its trial for each that did not fail. `unseen` holds each seed's test agents."""
    planned = [
        (run, trial)
        for run in runs
        if run.order.seed in unseen
        for trial in _trials(run, conditions, bench, unseen[run.order.seed], workspace)
    ]
    write_copies([trial for _, trial in planned])
    label, errors = f"{workspace.figure} {step}", workspace.batches.errors
    figures = final_figures([trial.job for _, trial in planned], workspace.batches, label)
    rows, trials = [], []
    for (run, trial), own in zip(planned, figures, strict=True):
        if own:
            check_measured({**trial.labels, **own}, trial.job.config)
            rows.append(_row(run, trial, own))
            trials.append(trial)
    if not rows:
        raise RunFailedError(f"{label}: no run is left. The first failure: {errors[0]}")
    return rows, trials


def _trials(
    run: Trained,
    conditions: Sequence[Condition],
    bench: Config,
    agents: Trained,
    workspace: Workspace,
) -> list[Trial]:
    order, planner = run.order, StoredPlanner(run.job.path, run.job.config)
    labels: Row = {"setting": order.candidate.setting, "oracle": int(order.condition is not None)}
    labels["test_agents_seed"] = agents.order.seed
    seated = workspace.folder, bench, order.candidate.method, planner
    return [
        plan_trial(*seated, condition, order.seed, agents=agents.job.path, **labels)
        for condition in ([order.condition] if order.condition else conditions)
    ]


def _welfare(figures: Row, config: Config) -> Row:
    """The game's objective uses mean coin, and productivity is the sum."""
    product = figures["social_welfare/coin_eq_times_productivity"] * config.env.spec().n_agents
    row = {"planner_return": figures["planner_return"], WELFARE: product}
    return row | {name: figures[f"social/{name}"] for name in ("equality", "productivity")}


def _row(run: Trained, trial: Trial, figures: Row) -> Row:
    row = _welfare(figures, trial.job.config) | dict(trial.labels)
    row["planner_steps"] = sum(each.figures["steps"] for each in run.lineage[1:])
    row |= {column: figures.get(key) for key, column in _COLUMNS.items()}
    for old, new in _PREFIXES.items():
        row |= {new + key.removeprefix(old): v for key, v in figures.items() if key.startswith(old)}
    row |= {TRAINING + key: value for key, value in _welfare(run.figures, run.job.config).items()}
    row["planner_entropy"] = entropy = run.summary.get("learner/planner/entropy")
    heads = run.job.config.env.spec().planner.heads
    return row | {"uniform_entropy": None if entropy is None else sum(map(math.log, heads))}
