"""A normal-form game as the linear program sees it: its plays are the strategy profiles.

It is held twice: in floating point, with a bound on every rounding error, and as fractions that are
computed on demand. No tolerance depends on a constant in the payoffs or on an outlier among them.
"""

import math
from fractions import Fraction
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike

from ermas.exact.arrays import Floats, Ints, distributions, typical_range
from ermas.exact.normal_form.deviations import Deviations, least_payoffs
from ermas.exact.points import AuditPoint, none_found, proven_infeasible
from ermas.exact.program import Columns, Multipliers, floor
from ermas.exact.regrets import (
    ROUNDING,
    TOLERANCE,
    Gains,
    Regrets,
    check_deviations,
    gap_tolerance,
    recheck,
)
from ermas_envs.errors import InputError


def as_fraction(number: float) -> Fraction:
    """The number that was probably meant: 0.1 is 1/10, and 0.1 + 0.2 is 3/10.

    This matters at ε = 0, where rounding alone would forbid one of two equally good actions. A
    fraction counts only if it is too simple to lie so close by chance.
    """
    stored, step = Fraction(number), math.ulp(number)
    simple = stored.limit_denominator(max(1, int(0.03 / math.sqrt(step))))
    return simple if abs(simple - stored) <= 2 * step else stored


class Problem:
    """The arguments are those of `audit_normal_form`. Only `point` sums over the rounds."""

    finds_cheapest = True

    def __init__(
        self,
        payoffs: Floats,
        planner: int | None = None,
        strategy: ArrayLike | None = None,
        rounds: int = 1,
        correlated: bool = False,
    ):
        payoffs, chances, counted = _by_planners_action(payoffs, planner, strategy)
        self.shape: tuple[int, ...] = payoffs.shape[1:-1]
        self.rounds, self.correlated, agents = rounds, correlated, len(self.shape)
        check_deviations(self.shape, correlated)
        self._table = payoffs.reshape(len(payoffs), -1, payoffs.shape[-1])
        self._counted, self._strategy = counted, _exact_strategy(chances)
        self._payoff = cache(self._expected_payoff)

        offsets = least_payoffs(payoffs)
        centred, mixed = payoffs - offsets, chances / chances.sum()
        ranges = np.array([typical_range(centred[..., k]) for k in range(payoffs.shape[-1])])
        expected, sizes = np.tensordot(mixed, centred, 1), np.tensordot(mixed, np.abs(centred), 1)
        for agent in range(agents if len(mixed) > 1 else 0):
            expected[..., agent] = _merge_ties(expected[..., agent], 1e-14 * ranges[agent])
        self.payoffs: Floats = expected[..., :agents]
        self.regrets = Regrets(self.shape, range(agents), ranges[:agents], correlated)
        self._gains = Deviations(self.payoffs[None], correlated=correlated)
        self._sizes = Deviations(sizes[None, ..., :agents], absolute=True, correlated=correlated)
        self.gain_errors = ROUNDING * np.abs(offsets[:agents]) + TOLERANCE * ranges[:agents]
        """How far each agent's gains may lie from the fractions', the rounding of sums aside."""

        self.costs: Floats = expected[..., counted].sum(axis=-1).ravel()
        """Without `cost_offset`."""
        self.cost_offset = math.fsum(offsets[counted])
        self.cost_error = ROUNDING * float(np.abs(offsets[counted]).sum())
        self.cost_range = float(ranges[counted].sum())
        self._least_costs = self.costs - ROUNDING * sizes[..., counted].sum(axis=-1).ravel()

    def columns(self, plays: Ints) -> Columns:
        return Columns(
            *self._gains.columns(plays), self._sizes.columns(plays)[1], self.costs[plays]
        )

    def priced(self, multipliers: Floats, in_use: Ints | None = None) -> tuple[Ints, Floats]:
        return np.arange(len(self.costs)), self._least_costs + self.priced_gains(multipliers)

    def priced_gains(self, multipliers: Floats) -> Floats:
        """Each profile's gains·multipliers, less any error of rounding."""
        y = multipliers[None, None]
        return np.ravel(self._gains.priced(y) - ROUNDING * self._sizes.priced(y))

    def joint(self, plays: Ints, weights: Floats) -> Floats:
        """The probability of every profile."""
        return np.asarray(np.bincount(plays, weights, len(self.costs)), np.float64)

    def gains(self, joint: Floats) -> Gains:
        return Gains(*(each.gains(joint[None, None])[0, 0] for each in (self._gains, self._sizes)))

    def is_witness(self, joint: Floats, epsilon: float) -> bool:
        return recheck(self.regrets, self.gains(joint), epsilon, joint, self.costs, self.cost_range)

    def pure_start(self, epsilon: float) -> Ints:
        """The worst pure ε-equilibrium, or else the profile with the least regret."""
        limit = max(epsilon / self.rounds, self._pure_regrets.min())
        return np.array([np.where(self._pure_regrets <= limit, self.costs, np.inf).argmin()])

    @cached_property
    def _pure_regrets(self) -> Floats:
        regrets = np.zeros(self.shape)
        for agent in range(len(self.shape)):
            own = self.payoffs[..., agent]
            np.maximum(regrets, own.max(axis=agent, keepdims=True) - own, out=regrets)
        return regrets.ravel()

    def point(
        self,
        epsilon: float,
        witness: Floats | None,
        bound: float,
        multipliers: list[Multipliers],
        method: str,
    ) -> AuditPoint[Floats]:
        """Without a witness, `multipliers` may prove that gains pass ε in every profile."""
        rounds, target = self.rounds, epsilon / self.rounds
        bound = rounds * (bound + self.cost_offset)
        if witness is not None:
            return AuditPoint(
                epsilon,
                rounds * (float(witness @ self.costs) + self.cost_offset),
                bound,
                rounds * self.regrets.of(self.gains(witness).means),
                witness.reshape(self.shape),
                tolerance=rounds * gap_tolerance(witness, self.costs, self.cost_range),
                method=method,
            )
        proofs = (floor(self.priced_gains(y.deviations), y, target) > 0 for y in multipliers)
        if target < 0 and any(proofs):
            return proven_infeasible(epsilon, method)
        return none_found(epsilon, bound, method)

    def exact_cost(self, column: int) -> Fraction:
        return sum((self._payoff(column, player) for player in self._counted), Fraction())

    def exact_gain(self, row: int, column: int) -> Fraction:
        agent = int(self.regrets.owner[self.regrets.decision[row]])
        actions, stride = self.shape[agent], math.prod(self.shape[agent + 1 :])
        advice, action = divmod(row - int(self._gains.first_rows[agent]), actions)
        played = column // stride % actions
        if self.correlated and played != advice:
            return Fraction()
        changed = column + (action - played) * stride
        return self._payoff(changed, agent) - self._payoff(column, agent)

    def _expected_payoff(self, column: int, player: int) -> Fraction:
        payoffs = self._table[:, column, player].tolist()
        return sum((p * as_fraction(payoffs[k]) for k, p in self._strategy.items()), Fraction())


def _by_planners_action(
    payoffs: Floats, planner: int | None, strategy: ArrayLike | None
) -> tuple[Floats, Floats, list[int]]:
    """Payoffs [the planner's actions, A_0, …, A_{N−1}, players] with the agents first, the chances
    of those actions, and the players whose payoffs add up to the cost."""
    players = list(range(payoffs.shape[-1]))
    if planner is None and strategy is None:
        return payoffs[None], np.ones(1), players
    if planner is None or strategy is None:
        raise InputError("give both the planner and its strategy, or neither.")
    if len(players) < 2:
        raise InputError("a game with a planner needs at least one more player.")
    if not -len(players) <= planner < len(players):
        raise InputError(f"the planner's axis is {planner}, but there are {len(players)} players.")
    axis = players[planner]
    played = distributions(strategy, (payoffs.shape[axis],), "the planner's strategy") > 0
    players.append(players.pop(axis))
    table = np.moveaxis(payoffs, axis, 0)[played][..., players]
    return table, np.asarray(strategy, np.float64)[played], [len(players) - 1]


def _exact_strategy(strategy: Floats) -> dict[int, Fraction]:
    weights = {action: as_fraction(p) for action, p in enumerate(strategy.tolist()) if p > 0}
    total = sum(weights.values())
    return {action: weight / total for action, weight in weights.items()}


def _merge_ties(values: Floats, rounding: float) -> Floats:
    """Make payoffs equal that differ only by the rounding of a mean over the planner's actions."""
    levels = np.unique(values)
    levels = levels[np.diff(levels, prepend=-np.inf) > rounding]
    return np.asarray(levels[np.searchsorted(levels, values, side="right") - 1])
