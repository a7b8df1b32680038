"""The audit of a normal-form game, from its file or from a run."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from ermas.auditing.findings import Findings, exact_point
from ermas.auditing.request import Numbers, Request, parse_numbers
from ermas.exact.normal_audit import Curve, Method, audit_normal_form
from ermas.exact.tables import Floats, distributions
from ermas.runs.files import write_atomically
from ermas_envs.errors import InputError
from ermas_envs.normal_form.files import read_game
from ermas_envs.normal_form.table import NormalForm

JOINT_FILE = "witnesses.npz"
METHOD = "linear program over joint actions"


def audit_game_file(
    path: Path, request: Request, planner: int | str | None, strategy: Numbers | None
) -> tuple[Findings, dict[str, Any]]:
    """The findings, and a description of what was audited."""
    game = read_game(path)
    table = {"title": game.title, "players": list(game.players), "shape": list(game.shape)}
    return _audit(game, request, planner, strategy), {"target": str(path), "game": table}


def _audit(
    game: NormalForm, request: Request, planner: int | str | None, strategy: Numbers | None
) -> Findings:
    """With a planner but no strategy, there is a curve for each of its actions."""
    payoffs, method = game.payoffs, cast(Method, request.method)
    epsilons = request.epsilons(float(np.ptp(payoffs.reshape(-1, len(game.players)), axis=0).max()))
    if planner is None:
        if strategy is not None:
            raise InputError("--strategy is the planner's. Say who that is with --planner.")
        return joint_findings(
            "the total payoff", {None: audit_normal_form(payoffs, epsilons, method=method)}
        )
    try:
        axis = game.player_index(planner)
    except InputError as error:
        raise InputError(f"--planner: {error}") from error

    def curve(table: Floats, mixed: Any) -> Curve:
        return audit_normal_form(table, epsilons, planner=axis, strategy=mixed, method=method)

    objective = f"the payoff of {_one_line(game.players[axis]) or f'player {axis + 1}'}"
    if strategy is None:
        names = _action_names(game, axis)
        return joint_findings(
            objective, {name: curve(payoffs.take([k], axis), [1.0]) for k, name in enumerate(names)}
        )
    mixed = _strategy(strategy, game.shape[axis])
    return joint_findings(objective, {None: curve(payoffs, mixed)}, mixed)


def joint_findings(
    objective: str, curves: Mapping[str | None, Curve], strategy: Floats | None = None
) -> Findings:
    """`curves` are by the planner's action, or under None if there is only one."""
    entries = []
    witnesses: dict[str, Any] = {}
    for number, (action, curve) in enumerate(curves.items(), start=1):
        for point in curve:
            entries.append(entry := exact_point(point, action))
            if point.witness is not None:
                entry["witness"] += "" if action is None else f",action={number}"
                witnesses[entry["witness"]] = point.witness

    def save(path: Path) -> None:
        np.savez_compressed(content := io.BytesIO(), **witnesses)
        write_atomically(path, content.getvalue())

    details = {} if strategy is None else {"strategy": strategy.tolist()}
    return Findings(METHOD, objective, entries, details=details, files={JOINT_FILE: save})


def _action_names(game: NormalForm, axis: int) -> list[str]:
    """Labels may be empty or repeated, so each name starts with the action's number."""
    labels = game.labels[axis] if game.labels else [""] * game.shape[axis]
    numbered = ((str(k), _one_line(label)) for k, label in enumerate(labels, start=1))
    return [k if label in ("", k) else f"{k} ({label})" for k, label in numbered]


def _one_line(name: str) -> str:
    """A name from a game file may hold line breaks, or codes that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in name).split())


def _strategy(given: Numbers, actions: int) -> Floats:
    mixed = parse_numbers(given, "--strategy", "0.25,0.75")
    if len(mixed) != actions:
        raise InputError(
            f"--strategy: has {len(mixed)} probabilities, but the planner has {actions} actions."
        )
    return distributions(mixed, (actions,), "--strategy")
