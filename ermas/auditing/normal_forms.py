"""The exact audit of a normal-form game: of one round from its file, or of a run's episodes."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ermas.auditing import behaviour
from ermas.auditing.findings import PLANNER_RETURN, Findings, exact_point, with_shares
from ermas.auditing.folder import save_arrays
from ermas.auditing.headroom import add_limits
from ermas.auditing.request import Numbers, Request, parse_strategy
from ermas.exact.arrays import Floats, distributions
from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form.limit import best_normal_form, fits_search
from ermas.exact.normal_form.solver import Method
from ermas.exact.selfish import selfish_play
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Concept
from ermas_envs.normal_form.files import Layout, read_game
from ermas_envs.normal_form.table import NormalForm
from ermas_envs.stakes import Stakes

if TYPE_CHECKING:  # A game file is audited without loading torch.
    from ermas.auditing.subjects import Seated
    from ermas.worst_cases.solvers import Solver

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
    return with_shares(findings, base), {"target": str(path), "game": table}


def audit_repeated(
    solver: "Solver", seated: "Seated", epsilons: list[float], request: Request
) -> Findings:
    """A planner who plays the same mixed strategy in every round."""
    rounds, game = solver.game.episode_length, solver.game.seated_game()
    strategy = solver.strategy(seated.planner)[0]
    findings = _audit(game, epsilons, request.method, len(game.players) - 1, strategy, rounds)
    note = f"ε and returns are sums over {rounds:,} rounds, for agents that remember no past round."
    return replace(findings, objective=PLANNER_RETURN, background=[note], unit="episode")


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

    details: dict[str, Any] = {}
    plays: list[tuple[str | None, Floats, Any]] = [(None, game.payoffs, strategy)]
    nominal: behaviour.Behaviour | None = None
    worst: list[behaviour.Behaviour] = []
    curve, witnesses, methods = [], {}, set()
    if planner is not None and strategy is None:
        plays = [(a, game.payoffs.take([k], planner), [1.0]) for k, a in enumerate(labels[planner])]
    else:
        joint, value = selfish_play(game.payoffs, planner, strategy)
        nominal = {"name": behaviour.SELFISH_LEARNERS, "planner_return": rounds * value}
        nominal |= behaviour.joint_behaviour(joint, *agents)
    solve = partial(audit_normal_form, planner=planner, rounds=rounds, concept=concept)
    for number, (action, payoffs, mixed) in enumerate(plays):
        whose = {} if action is None else {"action": action}
        for point in solve(payoffs, epsilons, strategy=mixed, method=cast(Method, method)):
            curve.append(entry := exact_point(point) | whose)
            methods.add(point.method)
            if point.witness is not None:
                entry["witness"] += f",action={number}" * len(whose)
                witnesses[entry["witness"]] = point.witness
                known = {"epsilon": point.epsilon, "planner_return": point.worst_case} | whose
                played = behaviour.joint_behaviour(point.witness, *agents)
                worst.append(known | {"name": "the witness"} | played)
    if planner is not None and strategy is not None:
        details["strategy"] = strategy.tolist()
        own = behaviour.action_frequencies(names[planner], strategy, labels[planner])
        for each in filter(None, [nominal, *worst]):
            each["actions"] = [*each["actions"], own]
    details["behaviour"], notes = {"nominal": nominal, "worst_case": worst}, []
    if concept == "correlated":  # The limits of other planners are proven for coarse play only.
        details["concept"], notes = concept, [CORRELATED]
    elif planner is not None and fits_search(seated := game.planner_last(planner)):
        add_limits(curve, {e: best_normal_form(seated, e, rounds) for e in epsilons if e >= 0})
    elif planner is not None:
        notes = [NO_LIMIT]
    objective = "the total payoff" if planner is None else f"the payoff of {names[planner]}"
    files, used = {JOINT_FILE: partial(save_arrays, witnesses)}, " and ".join(sorted(methods))
    return Findings(used, objective, curve, notes, unit="round", details=details, files=files)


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
