"""The planner's worst case in a finite Markov game: a checked witness and a proven bound."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ermas.exact.arrays import Floats, distributions, outlier_factor, typical_range
from ermas.exact.compiled import in_threads
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.markov.bound import LowerBound
from ermas.exact.markov.induction import Recipe, build_profile
from ermas.exact.markov.profiles import Evaluated, JointPolicy, Profile, Witness, sparse_table
from ermas.exact.markov.recheck import profile_regret
from ermas.exact.markov.recipes import BUDGETS, Effort, Recipes, affordable_passes, ends_first
from ermas.exact.markov.regret import independent_regret
from ermas.exact.markov.security import Security, security
from ermas.exact.markov.tables import (
    Tables,
    fix_planner,
    joint_distribution,
    rounding_share,
    without_offsets,
)
from ermas.exact.points import (
    GAP_TOLERANCE,
    AuditPoint,
    checked_epsilons,
    never_rising,
    none_found,
    proven_infeasible,
)
from ermas_envs.errors import InputError
from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import GameSettings

SIZE_LIMIT = (
    "600 million for states × joint actions × steps, 10 million for states × steps and for "
    "states × joint actions, 100,000 steps and 6,561 joint actions, the planner's included"
)
SECURITY_PATIENCE, QUICK_PATIENCE = 32, 4
REGRET_TOLERANCE = 1e-7
"""A witness's regret may pass ε by this share of the typical range of the agent's rewards."""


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
    scaled, units, offsets = in_solver_units(game)
    targets = [epsilon / float(units[0]) for epsilon in asked]
    points = _audit(scaled, planner_policy, targets, candidates, effort, threats)
    return [_in_game_units(each, e, units, offsets) for each, e in zip(points, asked, strict=True)]


def proven_floors(
    game: MarkovGame, planner_policy: ArrayLike, epsilons: Sequence[float]
) -> list[float]:
    """The lower bounds of an audit, without the search for witnesses."""
    scaled, units, offsets = in_solver_units(game)
    tables = fix_planner(scaled, planner_policy)
    targets = [epsilon / float(units[0]) for epsilon in epsilons]
    bound = _bound(tables, targets, 3 * affordable_passes(tables, "quick"), QUICK_PATIENCE)[1]
    return [float(bound.at(target) * units[-1] + offsets[-1]) for target in targets]


def worst_of_all_play(game: MarkovGame, planner_policy: ArrayLike) -> float:
    """The planner's exact worst case over all joint play, at any regret."""
    scaled, units, offsets = in_solver_units(game)
    bound = LowerBound(fix_planner(scaled, planner_policy), np.zeros(game.n_agents))
    return float(bound.at(0.0) * units[-1] + offsets[-1])


def in_solver_units(game: MarkovGame) -> tuple[MarkovGame, Floats, Floats]:
    """The game with rewards near 1, which suit the solvers' tolerances, and each player's unit and
    offset. Dividing by powers of two rounds nothing."""
    centred, offsets = without_offsets(game)
    ranges = np.array([typical_range(own) for own in centred.rewards.T])
    ranges[:-1] = ranges[:-1].min()  # The agents share one ε.
    units = 2.0 ** (8 * np.trunc(np.log2(ranges) / 8))
    return replace(centred, rewards=centred.rewards / units), units, offsets


def _in_game_units(
    point: AuditPoint[Witness], epsilon: float, units: Floats, offsets: Floats
) -> AuditPoint[Witness]:
    def restored(value: float) -> float:
        return float(value * units[-1] + offsets[-1])

    calm = point.without_threats and _in_game_units(point.without_threats, epsilon, units, offsets)
    if (bound := point.lower_bound) is None:
        point = proven_infeasible(epsilon)
    elif point.worst_case is None or point.regrets is None:
        point = none_found(epsilon, restored(bound))
    else:
        ends = restored(point.worst_case), restored(bound)
        tolerance = float(point.tolerance * units[-1])
        point = AuditPoint(
            epsilon, *ends, point.regrets * units[:-1], point.witness, tolerance=tolerance
        )
    return replace(point, without_threats=calm)


def _audit(
    game: MarkovGame,
    planner_policy: ArrayLike,
    asked: list[float],
    candidates: Iterable[ArrayLike],
    effort: Effort,
    threats: bool,
) -> list[AuditPoint[Witness]]:
    tables = fix_planner(game, planner_policy)
    pool = [_learned(tables, each, planner_policy) for each in candidates]
    threats = threats and game.slip == 0 and game.override == 0
    built, bound = _search(tables, asked, affordable_passes(tables, effort), threats)
    pool += built
    tolerance = _Tolerance(game)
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


def _bound(
    tables: Tables, epsilons: list[float], passes: int, patience: int = SECURITY_PATIENCE
) -> tuple[list[Security], LowerBound]:
    agents = range(tables.game.n_agents)
    securities = [security(tables, agent, patience) for agent in agents]
    bound = LowerBound(tables, np.array([each.guaranteed for each in securities]))
    for epsilon in ends_first(epsilons):
        passes -= bound.tighten(epsilon, passes)
    return securities, bound


Mix = Sequence[tuple[float, Evaluated]]


class _Tolerance:
    """What counts as a regret within ε. It depends on no outlier among the rewards."""

    def __init__(self, game: MarkovGame):
        ranges = np.array([typical_range(own) for own in game.rewards.T])
        self.regret: Floats = REGRET_TOLERANCE * ranges[:-1]
        self.slack: Floats = self.regret / outlier_factor(game.rewards[:, -1], ranges[-1])
        """Less is excused where a little more regret could buy an outlier of the planner's."""
        self.gap = float(GAP_TOLERANCE * game.horizon * ranges[-1])
        self._most = game.horizon * np.maximum(game.rewards[:, :-1].max(axis=0), 0)
        self._rounding = rounding_share(game)

    def accepts(self, mix: Mix, epsilon: float) -> bool:
        """A penalty causes rounding errors only in play that incurs it, and so shows in returns."""
        regrets = sum(weight * each.regrets for weight, each in mix)
        sizes = sum(w * (np.abs(each.returns[:-1]) + np.abs(each.regrets)) for w, each in mix)
        errors = self._rounding * (sizes + self._most)
        is_sure = regrets + errors <= epsilon + self.regret
        return bool(np.all(is_sure & (regrets <= epsilon + self.slack)))


def _best_lottery(options: list[Evaluated], epsilon: float, tolerance: _Tolerance) -> Mix | None:
    """If an outlier misleads the solver, the worst single profile within ε stands in."""
    regrets: Floats = np.array([each.regrets for each in options])
    regrets[np.abs(regrets - epsilon) <= tolerance.slack / 2] = epsilon
    costs = np.array([each.returns[-1] for each in options])
    mixes: list[Mix] = [[(1.0, options[index])] for index in np.argsort(costs, kind="stable")]
    if lottery := cheapest_lottery(costs, regrets.T, np.full(regrets.shape[1], epsilon)):
        weighted = zip(lottery.weights.tolist(), options, strict=True)
        mixes.insert(0, [pair for pair in weighted if pair[0] > 0])
    return next((mix for mix in mixes if tolerance.accepts(mix, epsilon)), None)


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
    tolerance: _Tolerance,
) -> AuditPoint[Witness]:
    """Every figure of the witness comes from the recheck."""
    loosest = epsilon + float(tolerance.regret.max())
    if bound.proves_infeasible(loosest):
        return proven_infeasible(epsilon)
    mix = [(weight, verified[id(each)]) for weight, each in mix or ()]
    if not mix or not tolerance.accepts(mix, epsilon):
        return none_found(epsilon, bound.at(epsilon))
    weights = np.array([weight for weight, _ in mix])
    profiles, returns, regrets = zip(*(each for _, each in mix), strict=True)
    value = float(weights @ np.array(returns)[:, -1])
    if (least := bound.at(loosest)) > value + 10 * tolerance.gap:
        raise RuntimeError(f"the bound {least} is above the witness {value} at ε = {epsilon}")
    witness, mean_regrets = Witness(weights, profiles), weights @ np.array(regrets)
    return AuditPoint(
        epsilon, value, bound.at(epsilon), mean_regrets, witness, tolerance=tolerance.gap
    )
