"""What `design` and `audit` ask about a mechanism at given parameters, and the limits of size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from ermas.exact.mechanisms import one_agent, profiles
from ermas.exact.mechanisms.as_normal_form import solve_tiny
from ermas.exact.mechanisms.columns import JointPolicies
from ermas.exact.mechanisms.relaxation import lower_bound
from ermas.exact.mechanisms.witness import (
    Distribution,
    Witness,
    joint_distribution,
    marginals,
    replay,
)
from ermas.exact.points import GAP_TOLERANCE, AuditPoint, none_found
from ermas.exact.program import Effort, Mix, Program
from ermas.exact.regrets import TOLERANCE, check_deviations
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Mechanism, Parameters
from ermas_envs.mechanism.population import Floats, Ints

MAX_CELLS = 25_000_000
"""Types × actions, with one agent."""
MAX_ENTRIES = 12_000_000
"""With several: the profiles of all agents but one, × types × actions × roles × agents."""
MAX_STEPS = 1_500_000
"""And the profiles of 0, 1, … agents − 1 agents, × agents."""
SEARCHING, PROVING = Effort(rounds=100, gap=1e-5, work=3e6), Effort(rounds=300, work=2e7)
STARTS = {SEARCHING: 48, PROVING: 1000}
"""Of the best responses, in each round."""


@dataclass(frozen=True, eq=False)
class WorstCase(AuditPoint[Witness]):
    type_regrets: Floats | None = None
    """[roles, types]"""


class Solver(ABC):
    method: str
    cost: float
    """About how many seconds `estimate` takes. It comes from the sizes, so budgets repeat."""
    counted = False
    """Whether identical agents are counted instead of listed."""
    notes: Sequence[str] = ()

    def __init__(self, mechanism: Mechanism):
        self.mechanism, self._weights = mechanism, mechanism.population.weights
        self._each_type = mechanism.regret == "each_type"

    @abstractmethod
    def estimate(self, parameters: Parameters, epsilon: float) -> float:
        """The value of the worst play that a short search finds."""

    @abstractmethod
    def prove(self, parameters: Parameters, epsilons: Sequence[float]) -> list[WorstCase]:
        """A rechecked witness and a floor for each ε. They must be in rising order."""

    @abstractmethod
    def _best_case(self, parameters: Parameters, effort: Effort) -> tuple[float, Witness | None]:
        """At ε = 0."""

    def nominal(self, parameters: Parameters) -> float:
        """The objective under nominal play, or under the nearest play that a short search finds."""
        if not self.mechanism.intended:
            return self._best_case(parameters, SEARCHING)[0]
        types, actions, chances = self._intended(parameters)
        return float(chances @ self.mechanism.play(parameters, types, actions)[1])

    def nominal_play(self, parameters: Parameters, proving: bool) -> Distribution | None:
        """Intended play, or else the best play at ε = 0, if a search finds any."""
        if self.mechanism.intended:
            return self._intended(parameters)
        witness = self._best_case(parameters, PROVING if proving else SEARCHING)[1]
        return witness.distribution(self.mechanism) if witness else None

    def _intended(self, parameters: Parameters) -> Distribution:
        types, chances = self._joint_types
        return types, self.mechanism.intended_actions(parameters, types), chances

    @cached_property
    def _joint_types(self) -> tuple[Ints, Floats]:
        idle = np.zeros((self.mechanism.agents, len(self._weights)), np.int64)
        return joint_distribution(self.mechanism, idle, 1, self.counted)

    def _rechecked(
        self,
        parameters: Parameters,
        epsilon: float,
        witness: Witness | None,
        bound: float,
        tolerances: tuple[float, float],
    ) -> WorstCase:
        """The figures come from the outcome function again, which guards against a faulty table.

        `tolerances` are those of the regret and of the objective.
        """
        if witness is not None:
            value, by_type = replay(self.mechanism, parameters, witness)
            means = (by_type * marginals(self.mechanism)[: len(by_type)]).sum(axis=1)
            regrets = by_type.max(axis=1) if self._each_type else means
            if regrets.max() <= epsilon * (1 + 1e-9) + tolerances[0]:
                point = WorstCase(epsilon, value, min(bound, value), regrets, witness)
                return replace(point, tolerance=tolerances[1], type_regrets=by_type)
        return WorstCase(epsilon, lower_bound=bound, reason=none_found(epsilon, bound).reason)


def solver_for(mechanism: Mechanism) -> Solver:
    """Refuses a mechanism that is too large, before any table is made."""
    return OneAgent(mechanism) if mechanism.agents == 1 else SeveralAgents(mechanism)


class OneAgent(Solver):
    method = "one multiplier"

    def __init__(self, mechanism: Mechanism):
        super().__init__(mechanism)
        cells = len(self._weights) * len(mechanism.actions)
        if cells > MAX_CELLS:
            raise _too_large(mechanism, f"types × actions may be at most {MAX_CELLS:,}")
        self.cost = 3e-4 + cells * (2.2e-8 if self._each_type else 4.5e-8)

    def estimate(self, parameters: Parameters, epsilon: float) -> float:
        tables = one_agent.tabulate(self.mechanism, parameters)
        return one_agent.solve(tables, self._weights, epsilon, self._each_type)[1]

    def prove(self, parameters: Parameters, epsilons: Sequence[float]) -> list[WorstCase]:
        tables, points = one_agent.tabulate(self.mechanism, parameters), []
        for epsilon in epsilons:
            witness, _, bound = one_agent.solve(tables, self._weights, epsilon, self._each_type)
            played = np.take_along_axis(tables.objective, witness.policies[0].T, 1)
            size = float(self._weights @ np.abs(played[:, 0])) + abs(bound)
            tolerances = 4 * float(tables.rounding.max()), GAP_TOLERANCE * size + 1e-14
            points.append(self._rechecked(parameters, epsilon, witness, bound, tolerances))
        return points

    def _best_case(self, parameters: Parameters, effort: Effort) -> tuple[float, Witness | None]:
        tables = one_agent.tabulate(self.mechanism, parameters)
        np.negative(tables.objective, out=tables.objective)
        witness, value, _ = one_agent.solve(tables, self._weights, 0.0, self._each_type)
        return 0.0 - value, witness


class SeveralAgents(Solver):
    method = "column generation and a relaxation"

    def __init__(self, mechanism: Mechanism):
        super().__init__(mechanism)
        agents, self._cells = mechanism.agents, len(self._weights) * len(mechanism.actions)
        self.counted = mechanism.seems_symmetric()
        self._check_size(self.counted)
        entries, steps = _size(self._cells, agents, self.counted)
        self.cost = 0.03 + entries / agents / 3e6 + steps / (3e5 if len(self._weights) > 1 else 1e7)
        if mechanism.concept == "correlated":  # Its program takes many more rounds.
            self.cost *= len(mechanism.actions)
        self._can_check_all = self._cells**agents * agents <= MAX_ENTRIES and agents < 24
        if self.counted and not self._can_check_all:
            self.notes = [
                "The agents were taken to be identical, as they were in thousands of random "
                "trials. There are too many profiles to check all, so the proofs assume it."
            ]

    def _check_size(self, counted: bool) -> None:
        agents = self.mechanism.agents
        if self._cells > (most := most_cells(agents, counted)):
            kind = "identical agents" if counted else "agents who differ"
            limit = f"with {agents} {kind}, types × actions may be at most {most:,}"
            raise _too_large(self.mechanism, limit)
        actions = [len(self.mechanism.actions)] * len(self._weights) * (1 if counted else agents)
        check_deviations(actions, self.mechanism.concept == "correlated")

    def _new_profiles(self, counted: bool) -> profiles.Profiles:
        self._check_size(counted)
        actions, agents = len(self.mechanism.actions), self.mechanism.agents
        return profiles.Profiles(self._weights, actions, agents, counted)

    @cached_property
    def _profiles(self) -> profiles.Profiles:
        return self._new_profiles(self.counted)

    def estimate(self, parameters: Parameters, epsilon: float) -> float:
        tables = profiles.tabulate(self.mechanism, parameters, self._profiles)
        return _search(tables, epsilon, SEARCHING)[0]

    def prove(self, parameters: Parameters, epsilons: Sequence[float]) -> list[WorstCase]:
        numbering = self._profiles
        checks = self.counted and self._can_check_all
        if checks and not profiles.is_symmetric(self.mechanism, parameters):
            numbering = self._new_profiles(counted=False)
        tables = profiles.tabulate(self.mechanism, parameters, numbering)
        points, start = [], None
        for epsilon in epsilons:
            program = Program(JointPolicies(tables, STARTS[PROVING]), epsilon, PROVING, start)
            start = program.witness.plays if program.witness else start
            point = self._point(parameters, epsilon, tables, program)
            if point.kind != "exact" and (tiny := solve_tiny(self.mechanism, parameters, epsilon)):
                point = self._from_fractions(parameters, point, *tiny)
            points.append(point)
        floor = -math.inf  # A floor also holds for every smaller ε.
        for index, point in reversed(list(enumerate(points))):
            floor = max(floor, point.lower_bound or 0.0)
            ceiling = math.inf if point.worst_case is None else point.worst_case
            points[index] = replace(point, lower_bound=min(floor, ceiling))
        return points

    def _point(
        self, parameters: Parameters, epsilon: float, tables: profiles.Tables, program: Program
    ) -> WorstCase:
        bound, mix = max(program.floor, tables.objective.min()), program.witness
        if not program.is_exact and (start := mix or program.last):
            bound = max(bound, lower_bound(tables, epsilon, program, start))
        tolerances = 0.0, 0.0
        if mix is not None:
            sizes = tables.regrets.total(mix.gains.sizes[tables.regrets.best(mix.gains.means)])
            tolerances = 2 * (TOLERANCE * sizes.max() + tables.rounding), mix.tolerance
        witness, bound = _witness(tables, mix), float(tables.offset + bound)
        return self._rechecked(parameters, epsilon, witness, bound, tolerances)

    def _from_fractions(
        self, parameters: Parameters, point: WorstCase, exact: AuditPoint[Any], witness: Witness
    ) -> WorstCase:
        """A worse witness in floating point stands, as it rests on ties that fractions miss."""
        assert exact.worst_case is not None
        if point.worst_case is not None and point.worst_case < exact.worst_case - point.tolerance:
            return point
        by_type = replay(self.mechanism, parameters, witness)[1]
        found = WorstCase(
            exact.epsilon, exact.worst_case, exact.lower_bound, exact.regrets, witness
        )
        return replace(found, tolerance=exact.tolerance, type_regrets=by_type)

    def _best_case(self, parameters: Parameters, effort: Effort) -> tuple[float, Witness | None]:
        tables = profiles.tabulate(self.mechanism, parameters, self._profiles, sign=-1.0)
        value, witness = _search(tables, 0.0, effort)
        return 0.0 - value, witness


def _search(
    tables: profiles.Tables, epsilon: float, effort: Effort
) -> tuple[float, Witness | None]:
    """The worst witness found and its value, or else the value of the nearest play."""
    program = Program(JointPolicies(tables, STARTS[effort]), epsilon, effort)
    mix = program.witness or program.last
    value = tables.objective.min() if mix is None else mix.cost
    return float(tables.offset + value), _witness(tables, program.witness)


def _witness(tables: profiles.Tables, mix: Mix | None) -> Witness | None:
    return None if mix is None else Witness(mix.weights, mix.plays, tables.profiles.counted)


def _size(cells: int, agents: int, counted: bool) -> tuple[int, int]:
    """What `MAX_ENTRIES` and `MAX_STEPS` limit."""
    levels = [profiles.count_profiles(cells, k, counted) for k in range(agents)]
    return levels[-1] * cells * (1 if counted else agents) * agents, sum(levels) * agents


def most_cells(agents: int, counted: bool) -> int:
    """The largest types × actions that several agents may have."""
    for cells in count(2):
        entries, steps = _size(cells, agents, counted)
        if entries > MAX_ENTRIES or steps > MAX_STEPS:
            break
    return cells - 1


def _too_large(mechanism: Mechanism, limit: str) -> InputError:
    return InputError(
        f"The mechanism has {len(mechanism.population):,} distinct types and "
        f"{len(mechanism.actions):,} actions, but {limit}. Round the types, or use fewer actions. "
        "Or learn the parameters, which needs no tables: ermas train takes the same env section."
    )
