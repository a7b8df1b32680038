"""The planner's worst case in a finite Markov game: a checked witness and a proven bound."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ermas.exact.bound import LowerBound
from ermas.exact.compiled import in_threads
from ermas.exact.induction import Recipe, build_profile
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.points import (
    REGRET_TOLERANCE,
    AuditPoint,
    checked_epsilons,
    never_rising,
    none_found,
    proven_infeasible,
)
from ermas.exact.profiles import Evaluated, JointPolicy, Profile, Witness, sparse_table
from ermas.exact.recheck import profile_regret
from ermas.exact.recipes import BUDGETS, Effort, Recipes, affordable_passes, ends_first
from ermas.exact.regret import independent_regret
from ermas.exact.security import Security, security
from ermas.exact.tables import (
    Floats,
    Tables,
    distributions,
    fix_planner,
    joint_distribution,
    reward_spreads,
)
from ermas_envs.errors import InputError
from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import GameSettings

SIZE_LIMIT = (
    "600 million for states × joint actions × steps, 10 million for states × steps and for "
    "states × joint actions, 100,000 steps and 6,561 joint actions, the planner's included"
)
SECURITY_PATIENCE = 32


def fits_exactly(game: MarkovGame | GameSettings) -> bool:
    """Whether the game has a Markov form within `SIZE_LIMIT`. For settings, nothing is built."""
    if isinstance(game, MarkovGame):
        states, joint_actions, steps = game.states, game.next_state[0].size, game.horizon
    elif (size := game.markov_size()) is not None:
        states, joint_actions, steps = *size, game.spec().episode_length
    else:
        return False
    return (
        states * joint_actions * steps <= 6e8
        and states * max(steps, joint_actions) <= 1e7
        and steps <= 100_000
        and joint_actions <= 3**8
    )


def audit_markov(
    game: MarkovGame,
    planner_policy: ArrayLike,
    epsilons: Iterable[float],
    candidates: Iterable[ArrayLike] = (),
    *,
    effort: Effort = "standard",
    threats: bool = True,
) -> list[AuditPoint[Witness]]:
    """One point for each ε, in the order given, for a planner with probabilities [S, A_p].

    `candidates` are independent policies [N, S, A], such as learned ones, that lotteries may use.
    `threats` lets witnesses punish a past move. It has no effect where noise hides the moves.
    """
    asked = checked_epsilons(epsilons)
    if not fits_exactly(game):
        raise InputError(f"the game is too large for an exact audit. The limits are {SIZE_LIMIT}.")
    if effort not in BUDGETS:
        raise InputError(f"there is no effort called {effort!r}. Choose from {', '.join(BUDGETS)}.")
    tables = fix_planner(game, planner_policy)
    pool = [_learned(tables, each, planner_policy) for each in candidates]
    threats = threats and game.slip == 0 and game.override == 0
    built, bound = _search(tables, asked, affordable_passes(tables, effort), threats)
    pool += built
    tolerance = REGRET_TOLERANCE * max(1.0, float(reward_spreads(game.rewards)[:-1].max()))
    markov = [each for each in pool if not each.profile.threats]
    least = min((epsilon for epsilon in asked if epsilon >= 0), default=None)
    if least is not None and _best_lottery(markov, least, tolerance) is None:
        markov.append(build_profile(tables, Recipe(least)))  # This one always meets its allowance.
        pool.append(markov[-1])
    lotteries = [
        {epsilon: _best_lottery(options, epsilon, tolerance) for epsilon in asked}
        for options in (pool, markov)
    ]
    used = {
        id(each): each for found in lotteries for mix in found.values() for _, each in mix or ()
    }
    rechecked = in_threads(partial(_recheck, game, planner_policy), used.values())
    verified = dict(zip(used, rechecked, strict=True))
    curve, markov_curve = (
        never_rising(_point(e, mix, verified, bound, tolerance) for e, mix in found.items())
        for found in lotteries
    )
    return [replace(curve[epsilon], without_threats=markov_curve[epsilon]) for epsilon in asked]


def _learned(tables: Tables, policies: ArrayLike, planner_policy: ArrayLike) -> Evaluated:
    game = tables.game
    shape = (game.n_agents, game.states, tables.actions)
    table = sparse_table(joint_distribution(distributions(policies, shape, "a candidate")))
    profile = Profile(JointPolicy.from_tables([table], np.zeros(game.horizon)))
    return Evaluated(profile, *independent_regret(game, policies, planner_policy))


def _search(
    tables: Tables, epsilons: list[float], passes: int, threats: bool
) -> tuple[list[Evaluated], LowerBound]:
    """Markov profiles are built while the bound is found. Profiles with threats need it first."""
    recipes, threat_passes = Recipes(tables, epsilons), passes // 3
    markov = list(dict.fromkeys(recipes.markov()))[: passes - threat_passes]
    jobs: list[Callable[[], Any]] = [partial(_bound, tables, epsilons, 3 * passes)]
    jobs += [partial(build_profile, tables, recipe) for recipe in markov]
    (securities, bound), *built = in_threads(lambda job: job(), jobs)
    if threats and (possible := [each for each in epsilons if not bound.proves_infeasible(each)]):
        chosen = list(dict.fromkeys(Recipes(tables, possible).with_threats(bound)))[:threat_passes]
        built += in_threads(lambda recipe: build_profile(tables, recipe, securities), chosen)
    return built, bound


def _bound(tables: Tables, epsilons: list[float], passes: int) -> tuple[list[Security], LowerBound]:
    agents = range(tables.game.n_agents)
    securities = [security(tables, agent, SECURITY_PATIENCE) for agent in agents]
    bound = LowerBound(tables, np.array([each.guaranteed for each in securities]))
    for epsilon in ends_first(epsilons):
        passes -= bound.tighten(epsilon, passes)
    return securities, bound


Mix = Sequence[tuple[float, Evaluated]]


def _best_lottery(options: list[Evaluated], epsilon: float, tolerance: float) -> Mix | None:
    regrets: Floats = np.array([each.regrets for each in options]).T
    regrets[np.abs(regrets - epsilon) <= tolerance / 2] = epsilon
    costs = np.array([each.returns[-1] for each in options])
    lottery = cheapest_lottery(costs, regrets, np.full(len(regrets), epsilon))
    if lottery is None:
        return None
    return [pair for pair in zip(lottery.weights.tolist(), options, strict=True) if pair[0] > 0]


def _recheck(game: MarkovGame, planner_policy: ArrayLike, built: Evaluated) -> Evaluated:
    checked = Evaluated(built.profile, *profile_regret(game, built.profile, planner_policy))
    rounding = 1e-9 * game.horizon * max(1.0, float(np.abs(game.rewards).max()))
    if not np.allclose(np.hstack(built[1:]), np.hstack(checked[1:]), rtol=0, atol=rounding):
        raise RuntimeError(f"a witness failed its recheck: {built[1:]} against {checked[1:]}")
    return checked


def _point(
    epsilon: float,
    mix: Mix | None,
    verified: dict[int, Evaluated],
    bound: LowerBound,
    tolerance: float,
) -> AuditPoint[Witness]:
    """Every figure of the witness comes from the recheck."""
    if bound.proves_infeasible(epsilon + tolerance):
        return proven_infeasible(epsilon)
    if mix is None:
        return none_found(epsilon, bound.at(epsilon))
    weights = np.array([weight for weight, _ in mix])
    profiles, returns, regrets = zip(*(verified[id(each)] for _, each in mix), strict=True)
    value, mean_regrets = float(weights @ np.array(returns)[:, -1]), weights @ np.array(regrets)
    if mean_regrets.max() > epsilon + tolerance:
        return none_found(epsilon, bound.at(epsilon))
    least = bound.at(epsilon + tolerance)
    if least > value and not math.isclose(least, value, rel_tol=1e-6, abs_tol=1e-6):
        raise RuntimeError(f"the bound {least} is above the witness {value} at ε = {epsilon}")
    return AuditPoint(epsilon, value, bound.at(epsilon), mean_regrets, Witness(weights, profiles))
