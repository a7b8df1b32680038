"""The exact audit of a normal-form game: of one round from its file, or of a run's episodes."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ermas.auditing import behaviour
from ermas.auditing.findings import PLANNER_RETURN, Findings, exact_point, with_shares
from ermas.auditing.headroom import add_limits, normal_form_ends
from ermas.auditing.request import Numbers, Request, parse_strategy
from ermas.exact.arrays import Floats, distributions
from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form.limit import fits_search
from ermas.exact.normal_form.solver import Curve, Method
from ermas.exact.selfish import selfish_play
from ermas.runs.files import write_atomically
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Concept
from ermas_envs.normal_form.files import Layout, read_game
from ermas_envs.normal_form.settings import NormalFormSettings
from ermas_envs.normal_form.table import NormalForm
from ermas_envs.stakes import Stakes

JOINT_FILE = "witnesses.npz"
CORRELATED = "Correlated equilibrium: a deviation may depend on the action that it replaces."
NO_LIMIT = "This game is too large to search for the best worst case that a planner could have."


def audit_game_file(
    path: Path,
    request: Request,
    planner: int | str | None,
    strategy: Numbers | None,
    layout: Layout | None,
    concept: Concept,
) -> tuple[Findings, dict[str, Any]]:
    """The findings, and a description of what was audited."""
    game = read_game(path, layout, "--layout {}")
    try:
        axis = None if planner is None else game.player_index(planner)
    except InputError as error:
        raise InputError(f"--planner: {error}") from error
    if axis is None and strategy is not None:
        raise InputError("--strategy is the planner's. Say who that is with --planner.")
    mixed = None if axis is None or strategy is None else _strategy(strategy, game.shape[axis])
    # A base needs a planner in the last place. Without one, a copy of the last player stands in.
    agents = [player for player in range(len(game.players)) if player != axis] or [0]
    base = Stakes.of_rewards(game.payoffs[..., [*agents, -1]], [1]).epsilon_base
    findings = _audit(game, request.epsilons(base), request.method, axis, mixed, concept=concept)
    table = {"title": game.title, "players": list(game.players), "shape": list(game.shape)}
    return with_shares(findings, base, "round"), {"target": str(path), "game": table}


def audit_repeated(
    settings: NormalFormSettings, strategy: Floats, epsilons: list[float], method: str
) -> Findings:
    """A planner who plays `strategy` in every round."""
    rounds, game = settings.episode_length, settings.seated_game()
    findings = _audit(game, epsilons, method, len(game.players) - 1, strategy, rounds)
    note = f"ε and returns are sums over {rounds:,} rounds, for agents that remember no past round."
    return replace(findings, objective=PLANNER_RETURN, notes=[note, *findings.notes])


def _audit(
    game: NormalForm,
    epsilons: list[float],
    method: str,
    planner: int | None,
    strategy: Floats | None,
    rounds: int = 1,
    concept: Concept = "coarse",
) -> Findings:
    """With a planner but no strategy, there is a curve for each of its actions."""
    axes = range(len(game.players))
    names = [_one_line(game.players[axis]) or f"player {axis + 1}" for axis in axes]
    labels = [_action_names(game, axis) for axis in axes]
    agents = [names[a] for a in axes if a != planner], [labels[a] for a in axes if a != planner]

    def solve(payoffs: Floats, mixed: Any) -> Curve:
        options = {"planner": planner, "strategy": mixed, "rounds": rounds, "concept": concept}
        return audit_normal_form(payoffs, epsilons, method=cast(Method, method), **options)

    curves: dict[str | None, Curve]
    details: dict[str, Any] = {}
    nominal: behaviour.Behaviour | None = None
    planners_actions = []
    if planner is not None and strategy is None:
        actions = enumerate(labels[planner])
        curves = {name: solve(game.payoffs.take([k], planner), [1.0]) for k, name in actions}
    else:
        curves = {None: solve(game.payoffs, strategy)}
        joint, value = selfish_play(game.payoffs, planner, strategy)
        nominal = {"name": behaviour.SELFISH_LEARNERS, "planner_return": rounds * value}
        nominal |= behaviour.joint_behaviour(joint, *agents)
    if planner is not None and strategy is not None:
        details["strategy"] = strategy.tolist()
        planners_actions = [behaviour.action_frequencies(names[planner], strategy, labels[planner])]
    worst: list[behaviour.Behaviour] = [
        {"epsilon": point.epsilon, "name": "the witness", "planner_return": point.worst_case}
        | ({} if action is None else {"action": action})
        | behaviour.joint_behaviour(point.witness, *agents)
        for action, curve in curves.items()
        for point in curve
        if point.witness is not None
    ]
    for each in filter(None, [nominal, *worst]):
        each["actions"] = each["actions"] + planners_actions
    details["behaviour"] = {"nominal": nominal, "worst_case": worst}
    objective = "the total payoff" if planner is None else f"the payoff of {names[planner]}"
    findings = _findings(objective, curves, details)
    if concept == "correlated":  # The limits of other planners are proven for coarse play only.
        return replace(findings, notes=[CORRELATED], details=details | {"concept": concept})
    if planner is None:
        return findings
    seated = game.planner_last(planner)
    add_limits(findings.curve, normal_form_ends(seated, epsilons, rounds))
    return findings if fits_search(seated) else replace(findings, notes=[NO_LIMIT])


def _findings(
    objective: str, curves: Mapping[str | None, Curve], details: dict[str, Any]
) -> Findings:
    """`curves` are by the planner's action, or under None if there is only one."""
    entries = []
    witnesses: dict[str, Any] = {}
    for number, (action, curve) in enumerate(curves.items()):
        for point in curve:
            entries.append(entry := exact_point(point, action))
            if point.witness is not None:
                entry["witness"] += "" if action is None else f",action={number}"
                witnesses[entry["witness"]] = point.witness

    def save(path: Path) -> None:
        np.savez_compressed(content := io.BytesIO(), **witnesses)
        write_atomically(path, content.getvalue())

    method = " and ".join(sorted({point.method for curve in curves.values() for point in curve}))
    return Findings(method, objective, entries, details=details, files={JOINT_FILE: save})


def _action_names(game: NormalForm, axis: int) -> list[str]:
    """Labels may be empty or repeated, so each name starts with the K of `constant:K`."""
    labels = game.labels[axis] if game.labels else [""] * game.shape[axis]
    numbered = ((str(k), _one_line(label)) for k, label in enumerate(labels))
    return [k if label in ("", k) else f"{k} ({label})" for k, label in numbered]


def _one_line(name: str) -> str:
    """A name from a game file may hold line breaks, or codes that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in name).split())


def _strategy(given: Numbers, actions: int) -> Floats:
    mixed = parse_strategy(given)
    if len(mixed) != actions:
        raise InputError(
            f"--strategy: has {len(mixed)} probabilities, but the planner has {actions} actions."
        )
    return distributions(mixed, (actions,), "--strategy")
