"""The exact audit of a planner in a game with a table of its states."""

import io
from pathlib import Path

import numpy as np

from ermas.auditing.findings import Findings, exact_point
from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated
from ermas.exact.markov_audit import SIZE_LIMIT, audit_markov, fits_exactly
from ermas.exact.witness_file import save_witnesses
from ermas.methods.exact_regret import Strategies
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas.runs.files import write_atomically

WITNESS_FILE, PLANNER_FILE = "witnesses.safetensors", "planner.npy"
PLANNER_RETURN = "the planner's return"


def is_recurrent(weights: Weights) -> bool:
    return Blueprint.from_json(weights.description["model"]).build().memory_size > 0


def grid_obstacle(subject: Seated) -> str | None:
    """Why `audit_grid` cannot serve, if it cannot."""
    game = subject.config.env
    if game.markov_size() is None:
        return "This game has no table of its states"
    if not fits_exactly(game):
        return f"This game is past the limits for exact work ({SIZE_LIMIT})"
    return None


def audit_grid(subject: Seated, request: Request) -> Findings:
    strategies = Strategies(subject.config.env)
    planner = strategies.planner(subject.planner)
    tabular = [agents for agents in subject.teams if not is_recurrent(agents)]
    teams = [team for agents in tabular for team in strategies.agents(agents)]
    epsilons = request.epsilons(strategies.game.horizon)
    points = audit_markov(strategies.game, planner, epsilons, teams, effort=request.effort)
    curve, witnesses = [exact_point(point) for point in points], {}
    for point, entry in zip(points, curve, strict=True):
        if point.witness:
            witnesses[entry["witness"]] = point.witness
        if point.witness and point.without_threats and point.without_threats.witness:
            witnesses[f"{entry['witness']} without threats"] = point.without_threats.witness

    def save_planner(path: Path) -> None:
        np.save(content := io.BytesIO(), planner)
        write_atomically(path, content.getvalue())

    files = {WITNESS_FILE: lambda path: save_witnesses(path, witnesses), PLANNER_FILE: save_planner}
    files = files if request.keep_witnesses else {}
    details = {"effort": request.effort, "learned_teams": len(teams)}
    return Findings("backward induction", PLANNER_RETURN, curve, details=details, files=files)
