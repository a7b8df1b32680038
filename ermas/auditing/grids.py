"""The exact audit of a planner in a game with a table of its states."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ermas.auditing import behaviour
from ermas.auditing.behaviour import Behaviour
from ermas.auditing.findings import PLANNER_RETURN, Findings, exact_point
from ermas.auditing.folder import save_arrays
from ermas.auditing.headroom import Headroom, add_limits, grid_ends, grid_max_min
from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated
from ermas.exact.arrays import Floats, marginal
from ermas.exact.compiled import in_threads
from ermas.exact.markov.audit import audit_markov, worst_of_all_play, worst_without_threats
from ermas.exact.markov.limit import ignores_planner
from ermas.exact.markov.lookahead import occupancy
from ermas.exact.markov.profiles import Profile, Witness
from ermas.exact.markov.tables import Tables, fix_planner
from ermas.exact.markov.witness_file import save_witnesses
from ermas.exact.selfish import selfish_policy
from ermas.regret.exact import strategies_of
from ermas.worst_cases.solvers import MarkovSolver, model_of
from ermas_envs.protocol import GameSettings

WITNESS_FILE, PLANNER_FILE = "witnesses.safetensors", "planner.npy"
LOOSE_LIMIT = (
    "In this game a planner can reward or punish the agents, so the upper end of "
    "'best possible' is loose. Its lower end is the best worst case at any regret."
)


def audit_grid(
    solver: MarkovSolver, seated: Seated, epsilons: list[float], request: Request
) -> Findings:
    """Under commitment the teams and the uniform planner are left out, as the tables omit it."""
    settings, strategies, effort = solver.game, strategies_of(solver.game), request.effort
    game, planner = strategies.game, solver.strategy(seated.planner)
    tables, uniform = fix_planner(game, planner), np.full_like(planner, 1 / planner.shape[1])
    tabular = [each for each in seated.teams if not (model_of(each).memory_size or solver.commits)]
    teams = [team for agents in tabular for team in strategies.agents(agents)]
    jobs: list[Callable[[], Any]] = [
        partial(audit_markov, game, planner, epsilons, teams, effort=effort),
        partial(grid_ends, settings, tuple(epsilons), effort),
        partial(selfish_policy, tables),
        partial(worst_of_all_play, game, planner),
        partial(worst_of_all_play, game, uniform),
    ]
    points, ends, selfish, *at_any_regret = in_threads(lambda job: job(), jobs)
    curve, witnesses, worst = [exact_point(point) for point in points], {}, []
    add_limits(curve, ends)
    played = partial(_played, settings, tables, planner)
    for point, entry in zip(points, curve, strict=True):
        if calm := point.without_threats.witness:
            witnesses[f"{entry['witness']} without threats"] = calm
        if point.witness:
            witnesses[entry["witness"]] = point.witness
            name = "the witness without threats" if calm else "the witness"
            worst.append({"epsilon": point.epsilon, "name": name} | played(calm or point.witness))
    is_uniform = np.allclose(planner, uniform, rtol=1e-12, atol=0)
    if request.with_uniform and not is_uniform and not solver.commits:
        beside = worst_without_threats(game, uniform, epsilons, effort)
        for entry, value, floor in zip(
            curve, beside, solver.floors(uniform, epsilons), strict=True
        ):
            entry |= {"uniform": value, "uniform_floor": floor}

    nominal = played(Witness(np.ones(1), (Profile(selfish),)))
    limits = dict(zip(("planner", "uniform"), at_any_regret, strict=True))
    limits["upper_limit"] = grid_max_min(settings).limit
    details = {
        "effort": effort,
        "learned_teams": len(teams),
        "behaviour": {
            "nominal": {"name": behaviour.SELFISH_LEARNERS} | nominal,
            "worst_case": worst,
        },
        "at_any_regret": limits,
    }
    return Findings(
        "backward induction",
        PLANNER_RETURN,
        curve,
        background=[_headroom_note(**limits)] + [LOOSE_LIMIT] * (not ignores_planner(game)),
        details=details,
        files={
            WITNESS_FILE: partial(save_witnesses, witnesses=witnesses),
            PLANNER_FILE: partial(save_arrays, planner),
        },
    )


def _headroom_note(planner: float, uniform: float, upper_limit: float) -> str:
    note = (
        f"Against agents with any regret, no planner's worst case is above {upper_limit:.7g}. "
        f"This planner's is {planner:.7g}, and the uniform planner's is {uniform:.7g}"
    )
    if upper_limit - uniform <= 1e-9 * max(abs(upper_limit), abs(uniform)):
        return f"{note}."
    share = Headroom(uniform, upper_limit).share(planner)
    return f"{note}: it has {share + 1e-12:.1%} of what can be won over that."


def _played(settings: GameSettings, tables: Tables, planner: Floats, play: Witness) -> Behaviour:
    """The exact frequencies of states and actions."""
    game, passes = tables.game, [occupancy(tables, each.policy) for each in play.profiles]
    chosen, reached = (np.tensordot(play.weights, each, 1) for each in zip(*passes, strict=True))
    chosen = chosen.reshape(game.next_state.shape[:-1]) / game.horizon
    frequencies = {f"agent {i}": marginal(chosen, i + 1) for i in range(game.n_agents)}
    frequencies["planner"] = marginal(chosen, 0) @ planner
    described = {
        "planner_return": float(reached @ game.rewards[:, -1]),
        "actions": [behaviour.action_frequencies(*each) for each in frequencies.items()],
    }
    if shape := tuple(settings.legend().grid.values()):
        cells = np.bincount(game.seen[:, 0], reached / game.horizon, int(np.prod(shape)))
        described["visits"] = behaviour.visit_maps(cells.astype(float).reshape(shape))
    return described
