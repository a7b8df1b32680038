"""The tables of a mechanism with several agents.

A *cell* is one agent's type and action, numbered type × actions + action. A *profile* holds a cell
for each agent. Identical agents are counted instead of listed: their profiles are sorted, and they
share one *role*. Otherwise each agent has its own role.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ermas_envs.mechanism.definition import Mechanism, Parameters, agree
from ermas_envs.mechanism.population import Floats, Ints

TIE = 1e-12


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
    """In units of typical differences, which keep a linear program's tolerances meaningful."""

    profiles: Profiles
    objective: Floats
    """[profiles]"""
    utility: Floats
    """[roles, others, types, actions], less that of the best action."""
    utility_unit: float
    objective_unit: float
    objective_offset: float

    def in_own_units(self, value: float) -> float:
        return self.objective_offset + self.objective_unit * value

    def deviating(self, multipliers: Floats) -> Floats:
        """[roles, others, types]: each action's utility times its multiplier, added up."""
        return np.asarray(np.einsum("rmta,rta->rmt", self.utility, multipliers))

    def penalised(self, multipliers: Floats) -> Floats:
        """For each profile, the objective plus each deviation's gain times its multiplier.

        `multipliers` [roles, types, actions] are per unit of a type's probability.
        """
        deviating = self.deviating(multipliers)[..., None]
        playing = self.utility * multipliers.sum(axis=-1)[:, None, :, None]
        return self.objective + self.profiles.gathered(deviating - playing)


def tabulate(
    mechanism: Mechanism, parameters: Parameters, profiles: Profiles, sign: float = 1.0
) -> Tables:
    """A `sign` of −1 turns the worst case into the best."""
    utilities, objective = _outcomes(mechanism, parameters, profiles.cells)
    shape = (profiles.roles, -1, profiles.types, profiles.actions)
    utility = utilities[profiles.joined, profiles.seat].reshape(shape)
    best = utility.max(axis=-1, keepdims=True)
    utility -= best
    utility[utility >= -TIE * (np.abs(best) + np.abs(best).mean())] = 0.0
    offset = float(np.median(sign * objective[:: len(objective) // 10_000 + 1]))
    objective = sign * objective - offset
    units = _typical(utility), _typical(objective, TIE * abs(offset))
    return Tables(profiles, objective / units[1], utility / units[0], *units, offset)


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


def _typical(values: Floats, negligible: float = 0.0) -> float:
    """A median, which a large penalty on a few actions does not move."""
    sizes = np.abs(values[np.abs(values) > negligible])
    return float(np.median(sizes[:: len(sizes) // 10_000 + 1])) if len(sizes) else 1.0
