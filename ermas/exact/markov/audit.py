"""The planner's worst case in a finite Markov game: a checked witness and a proven bound."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ermas.exact.arrays import Floats, distributions, outlier_factor, typical_range
from ermas.exact.compiled import in_threads
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.markov.bound import LowerBound, least_return
from ermas.exact.markov.induction import Recipe, build_profile
from ermas.exact.markov.lookahead import occupancy
from ermas.exact.markov.profiles import JointPolicy, Profile, Witness
from ermas.exact.markov.recheck import Recheck
from ermas.exact.markov.recipes import BUDGETS, Effort, Recipes
from ermas.exact.markov.regret import independent_regret
from ermas.exact.markov.security import Security
from ermas.exact.markov.tables import (
    Scaled,
    fix_planner,
    joint_distribution,
    rounding_errors,
    rounding_share,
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
    audit = _Audit(game, planner_policy, asked, effort)
    # Markov profiles are built while the bound is found. Profiles with threats need it first.
    jobs: list[Callable[[], Any]] = [audit.bound]
    jobs += [partial(audit.built, recipe) for recipe in audit.recipes.markov()]
    bound, *markov = in_threads(lambda job: job(), jobs)
    markov = pool = audit.completed(markov + audit.learned(candidates, markov))
    if threats and game.slip == 0 and game.override == 0:
        build = partial(audit.built, threats=bound.securities)
        pool = markov + in_threads(build, audit.recipes.with_threats(bound))
    curve, calm = (
        never_rising(audit.point(epsilon, options, bound) for epsilon in asked)
        for options in (pool, markov)
    )
    return [replace(curve[epsilon], without_threats=calm[epsilon]) for epsilon in asked]


def worst_without_threats(
    game: MarkovGame, planner_policy: ArrayLike, epsilons: Sequence[float], effort: Effort
) -> list[float | None]:
    """The values of an audit's witnesses without threats, without the search for bounds."""
    audit = _Audit(game, planner_policy, epsilons, effort)
    options = audit.completed(in_threads(audit.built, audit.recipes.markov()))
    return [audit.lottery(epsilon, options).worst_case for epsilon in epsilons]


def proven_floors(
    game: MarkovGame, planner_policy: ArrayLike, epsilons: Sequence[float]
) -> list[float]:
    """The lower bounds of a quick audit, without the search for witnesses."""
    audit = _Audit(game, planner_policy, epsilons, "quick")
    bound, scaled = audit.bound(), audit.scaled
    return [scaled.restored(bound.at(target)) for target in scaled.epsilons(epsilons)]


def worst_of_all_play(game: MarkovGame, planner_policy: ArrayLike) -> float:
    """The planner's exact worst case over all joint play, at any regret."""
    scaled = Scaled(game)
    tables = fix_planner(scaled.game, planner_policy)
    least = least_return(tables, scaled.game.rewards[:, -1])[0]
    return scaled.restored(least - rounding_errors(scaled.game)[-1])


class _Checked(NamedTuple):
    """A profile with its exact returns [N + 1], planner last, and regrets [N], when scaled."""

    profile: Profile
    returns: Floats
    regrets: Floats


class _Audit:
    """The steps of an audit. It works in the scaled game, and its points are in the game's units.

    What counts as a regret within ε depends on no outlier among the rewards.
    """

    def __init__(
        self, game: MarkovGame, planner: ArrayLike, epsilons: Sequence[float], effort: Effort
    ):
        self.scaled, self._planner, self._epsilons = Scaled(game), planner, epsilons
        self._game = game = self.scaled.game
        self._tables, self._recheck = fix_planner(game, planner), Recheck(game, planner)
        self.recipes = Recipes(self._tables, self.scaled.epsilons(epsilons), effort)
        ranges = np.array([typical_range(own) for own in game.rewards.T])
        self._excused: Floats = REGRET_TOLERANCE * ranges[:-1]
        self._slack: Floats = self._excused / outlier_factor(game.rewards[:, -1], ranges[-1])
        """Less is excused where a little more regret could buy an outlier of the planner's."""
        self._gap = float(GAP_TOLERANCE * game.horizon * ranges[-1] * self.scaled.units[-1])

    def bound(self) -> LowerBound:
        bound, passes = LowerBound(self._tables, self.recipes.patience), 3 * self.recipes.passes
        for epsilon in self.recipes.epsilons:
            passes -= bound.tighten(epsilon, passes)
        return bound

    def built(self, recipe: Recipe, threats: Sequence[Security] = ()) -> _Checked:
        profile = build_profile(self._tables, self._recheck, recipe, threats)
        return _Checked(profile, *self._recheck.of_profile(profile))

    def learned(self, candidates: Iterable[ArrayLike], others: list[_Checked]) -> list[_Checked]:
        """Their regret is never below 0, so they are of use only if they do more harm than what
        the `others` do without regret."""
        game, to_beat = self._game, self.lottery(0.0, others).worst_case
        shape = (game.n_agents, game.states, self._tables.actions)

        def checked(policies: ArrayLike) -> _Checked | None:
            joint = joint_distribution(distributions(policies, shape, "a candidate"))
            policy = JointPolicy.stationary(joint, game.horizon)
            value = occupancy(self._tables, policy, tolerance=1e-3)[1] @ game.rewards[:, -1]
            error = 1e-3 * np.abs(game.rewards[:, -1]).max()
            if to_beat is not None and self.scaled.restored(value - error) >= to_beat:
                return None
            return _Checked(Profile(policy), *independent_regret(game, policies, self._planner))

        return [each for each in in_threads(checked, candidates) if each]

    def completed(self, options: list[_Checked]) -> list[_Checked]:
        """If none of them serves the least ε ≥ 0, add a profile that always meets its allowance."""
        least = min((epsilon for epsilon in self._epsilons if epsilon >= 0), default=None)
        if least is None or self.lottery(least, options).witness:
            return options
        return [*options, self.built(Recipe(self.scaled.epsilons([least])[0]))]

    def lottery(self, epsilon: float, options: list[_Checked]) -> AuditPoint[Witness]:
        """If an outlier misleads the solver, the worst single profile within ε stands in."""
        profiles, *figures = zip(*options, strict=True)
        (returns, regrets), (target,) = map(np.array, figures), self.scaled.epsilons([epsilon])
        level = np.where(np.abs(regrets - target) <= self._slack / 2, target, regrets)
        lottery = cheapest_lottery(returns[:, -1], level.T, np.full(regrets.shape[1], target))
        singles = np.eye(len(options))[np.argsort(returns[:, -1], kind="stable")]
        # A penalty causes rounding errors only in play that incurs it, and so shows in returns.
        most = self._game.horizon * np.maximum(self._game.rewards[:, :-1].max(axis=0), 0)
        errors = rounding_share(self._game) * (np.abs(returns[:, :-1]) + np.abs(regrets) + most)
        for weights in [lottery.weights, *singles] if lottery else singles:
            is_sure = weights @ (regrets + errors) <= target + self._excused
            if np.all(is_sure & (weights @ regrets <= target + self._slack)):
                drawn = np.flatnonzero(weights)
                return AuditPoint(
                    epsilon,
                    self.scaled.restored(weights @ returns[:, -1]),
                    regrets=weights @ regrets * self.scaled.units[:-1],
                    witness=Witness(weights[drawn], tuple(profiles[k] for k in drawn)),
                    tolerance=self._gap,
                )
        return AuditPoint(epsilon)

    def point(
        self, epsilon: float, options: list[_Checked], bound: LowerBound
    ) -> AuditPoint[Witness]:
        (target,), point = self.scaled.epsilons([epsilon]), self.lottery(epsilon, options)
        loosest, floor = target + float(self._excused.max()), self.scaled.restored(bound.at(target))
        if bound.proves_infeasible(loosest):
            return proven_infeasible(epsilon)
        if point.worst_case is None:
            return none_found(epsilon, floor)
        if self.scaled.restored(bound.at(loosest)) > point.worst_case + 10 * self._gap:
            raise RuntimeError(f"the bound {floor} is above the witness at ε = {epsilon}")
        return replace(point, lower_bound=floor)
