"""The tables of a mechanism with several agents.

A *cell* is one agent's type and action, numbered type × actions + action. A *profile* holds a cell
for each agent. Identical agents are counted instead of listed: their profiles are sorted, and they
share one *role*. Otherwise each agent has its own role.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ermas.exact.compiled import compiled
from ermas.exact.mechanisms.witness import likelihood, marginals, rounding
from ermas.exact.regrets import ROUNDING, Regrets
from ermas_envs.mechanism.definition import Mechanism, Parameters, agree
from ermas_envs.mechanism.population import Floats, Ints


def count_profiles(cells: int, agents: int, counted: bool) -> int:
    return math.comb(cells + agents - 1, agents) if counted else int(cells**agents)


class Profiles:
    """Numbers the profiles of all agents, and those of all but one, which are called *others*."""

    def __init__(self, weights: Floats, actions: int, agents: int, counted: bool):
        self.weights, self.actions, self.agents, self.counted = weights, actions, agents, counted
        self.types, self.roles = len(weights), 1 if counted else agents
        cells = np.arange(self.types * actions)
        levels, steps = [np.zeros((1, 0), np.int64)], []
        for _ in range(agents):
            rows = levels[-1]
            longer = np.column_stack([rows.repeat(len(cells), axis=0), np.tile(cells, len(rows))])
            if counted:
                longer.sort(axis=1)
            numbers = self._numbers(longer)
            steps.append(numbers.reshape(len(rows), len(cells)))
            levels = [rows, np.empty((numbers.max() + 1, longer.shape[1]), np.int64)]
            levels[-1][numbers] = longer
        others, self.cells = levels
        """[profiles, agents]"""
        self.extend = np.concatenate(steps[:-1])
        """From a profile of k agents and one more cell to the number of that profile."""
        self.starts = np.cumsum([0, *map(len, steps)])
        """Where the rows of `extend` for k agents begin."""
        if counted:
            self.joined = steps[-1][None]
            """[roles, others, cells]: the profile that they make together."""
            self.seat = (others[:, None] < cells[:, None]).sum(axis=-1)[None]
            """The cell's place in that profile."""
            self.share = ((others[:, None] == cells[:, None]).sum(axis=-1)[None] + 1) / agents
            """The share of the role's agents who have that cell there."""
        else:
            listed = np.arange(len(self.cells)).reshape([len(cells)] * agents)
            by_agent = [np.moveaxis(listed, agent, -1) for agent in range(agents)]
            self.joined = np.stack(by_agent).reshape(agents, -1, len(cells))
            self.seat = np.arange(agents)[:, None, None]
            self.share = np.ones((1, 1, 1))

    def _numbers(self, rows: Ints, base: int = 0) -> Ints:
        """Digits in `base`, or for sorted rows their rank in the combinatorial number system."""
        base, length = base or self.types * self.actions, rows.shape[1]
        if not self.counted:
            return np.asarray(rows @ base ** np.arange(length)[::-1])
        ranks = np.array([[math.comb(v + k, k + 1) for v in range(base)] for k in range(length)])
        return np.asarray(ranks[np.arange(length), rows].sum(axis=1))

    @cached_property
    def joint_types(self) -> tuple[Ints, Floats]:
        """The number of each profile's joint type, and each joint type's probability."""
        types = self.cells // self.actions
        numbers = self._numbers(types, self.types)
        rows = types[np.unique(numbers, return_index=True)[1]]
        chances = self.weights[rows].prod(axis=1)
        run = np.ones(len(rows))
        for seat in range(1, self.agents if self.counted else 0):  # The multinomial coefficient
            run = np.where(rows[:, seat] == rows[:, seat - 1], run + 1, 1)
            chances *= (seat + 1) / run
        return numbers, chances

    def gathered(self, terms: Floats) -> Floats:
        """For each profile, the sum over roles of the mean of its agents' `terms`."""
        weighted = (terms.reshape(self.joined.shape) * self.share).ravel()
        return np.asarray(np.bincount(self.joined.ravel(), weighted, len(self.cells)), np.float64)


@dataclass(frozen=True, eq=False)
class Tables:
    """The solvers draw types independently. Where they are correlated, each entry is multiplied by
    how much likelier its joint type really is, which gives every mean its true value."""

    profiles: Profiles
    objective: Floats
    """[profiles], without `offset`."""
    offset: float
    objective_range: float
    utility: Floats
    """[roles, others, types, actions], less that of the best action."""
    rounding: float
    """The largest difference in utility that was taken for a tie."""
    regrets: Regrets
    """Its deviations are [roles, types, advice, actions]. A coarse equilibrium has one advice."""
    shares: Floats
    """[roles, types]: how much a type's gain counts in its regret."""

    def per_type(self, multipliers: Floats) -> Floats:
        """The program's multipliers as [roles, types, advice, actions], per unit of probability."""
        roles, _, types, actions = self.utility.shape
        factors = (self.shares / self.profiles.weights)[..., None, None]
        return np.asarray(multipliers.reshape(roles, types, -1, actions) * factors)

    def deviating(self, multipliers: Floats) -> Floats:
        """[roles, others, types, advice]: each action's utility times its multiplier, added up."""
        by_type = self.utility.swapaxes(1, 2) @ self.per_type(multipliers).swapaxes(2, 3)
        return np.asarray(by_type.swapaxes(1, 2))

    def penalised(self, multipliers: Floats) -> Floats:
        """For each profile, the objective plus gains·multipliers, less any error of rounding."""
        totals = (1 - ROUNDING) * self.per_type(multipliers).sum(axis=-1)
        cost, profiles = self._least_objective.copy(), self.profiles
        share = np.broadcast_to(profiles.share, profiles.joined.shape)
        _add_gains(cost, profiles.joined, share, self.utility, self.deviating(multipliers), totals)
        return cost

    @cached_property
    def _least_objective(self) -> Floats:
        return self.objective - ROUNDING * np.abs(self.objective)


@compiled
def _add_gains(
    cost: Floats, joined: Ints, share: Floats, utility: Floats, deviating: Floats, totals: Floats
) -> None:
    """`Profiles.gathered` for the gains, without the arrays that a search has no time for."""
    roles, others, types, actions = utility.shape
    is_advised = totals.shape[-1] > 1
    for role in range(roles):
        for row in range(others):
            for own in range(types):
                for action in range(actions):
                    cell, advice = own * actions + action, action * is_advised
                    gain = (1 + ROUNDING) * deviating[role, row, own, advice]
                    gain -= totals[role, own, advice] * utility[role, row, own, action]
                    cost[joined[role, row, cell]] += share[role, row, cell] * gain


def tabulate(
    mechanism: Mechanism, parameters: Parameters, profiles: Profiles, sign: float = 1.0
) -> Tables:
    """A `sign` of −1 turns the worst case into the best."""
    utilities, objective = _outcomes(mechanism, parameters, profiles.cells)
    shape = (profiles.roles, -1, profiles.types, profiles.actions)
    utility = utilities[profiles.joined, profiles.seat].reshape(shape)
    best = utility.max(axis=-1, keepdims=True)
    ties = np.stack([rounding(own) for own in best])
    utility -= best
    utility[utility >= -ties] = 0.0
    offset = sign * float(objective[np.abs(objective).argmin()])
    objective = sign * objective - offset
    objective_range = _ordinary(objective, min(1e-12 * np.abs(objective).max(), 1e-9))
    ranges = np.array([_ordinary(own) for own in utility])
    if mechanism.joint is not None:
        factors = likelihood(mechanism, profiles.cells // profiles.actions)
        objective, utility = objective * factors, utility * factors[profiles.joined].reshape(shape)

    owners, shares = np.indices((profiles.roles, profiles.types))[0], profiles.weights
    if mechanism.regret == "each_type":
        own = marginals(mechanism)[: profiles.roles]
        owners, ranges = np.arange(owners.size), ranges.repeat(profiles.types)
        shares = np.divide(shares, own, out=np.zeros_like(own), where=own > 0)
    actions, correlated = np.full(owners.size, profiles.actions), mechanism.concept == "correlated"
    regrets = Regrets(actions, owners.ravel(), ranges, correlated)
    shares = np.broadcast_to(shares, (profiles.roles, profiles.types))
    return Tables(
        profiles, objective, offset, objective_range, utility, ties.max(), regrets, shares
    )


def is_symmetric(mechanism: Mechanism, parameters: Parameters) -> bool:
    """Checks every profile. One swap and one rotation generate all orders of the agents."""
    agents, cells = mechanism.agents, len(mechanism.population) * len(mechanism.actions)
    shape = [cells] * agents
    utilities, objective = _outcomes(mechanism, parameters, np.indices(shape).reshape(agents, -1).T)
    utilities, objective = utilities.reshape(*shape, agents), objective.reshape(shape)
    return all(
        agree(objective, objective.transpose(order))
        and agree(utilities, utilities.transpose(*order, agents)[..., order])
        for order in {(1, 0, *range(2, agents)), (*range(1, agents), 0)}
    )


def _outcomes(mechanism: Mechanism, parameters: Parameters, cells: Ints) -> tuple[Floats, Floats]:
    types, actions = np.divmod(cells, len(mechanism.actions))
    return mechanism.play(parameters, types, mechanism.actions[actions])


def _ordinary(values: Floats, negligible: float = 0.0) -> float:
    """A first guess of an ordinary size, which only a penalty on most entries can inflate."""
    sizes = np.abs(values[np.abs(values) > negligible])
    sample = sizes[:: len(sizes) // 10_000 + 1]
    return float(np.quantile(sample, 0.25, method="lower")) if len(sizes) else 1.0
