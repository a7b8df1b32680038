"""A design under every scenario and constraint: quick estimates for a search, and proofs.

Each constraint has its own worst case, which is found like the objective's, in a copy of the
mechanism that has the figure as its objective. A constraint's *slack* is how far that worst case
stays inside the limit. Nominal values are means over the scenarios.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ermas.exact.mechanisms import one_agent
from ermas.exact.mechanisms.solvers import WorstCase, solver_for
from ermas.exact.mechanisms.witness import Distribution, mean_actions
from ermas_envs.mechanism.definition import Mechanism, Parameters
from ermas_envs.mechanism.parameters import Constraint
from ermas_envs.mechanism.population import Floats

MOST_DRAWS, DRAWN_CELLS = 250_000, 10_000_000
"""A distribution is assessed on so many types, or on fewer that make so many types × actions."""
STANDARD_ERRORS = 4.0
"""The slack that a design keeps on drawn types, so that its constraints also hold on others."""


@dataclass(frozen=True, eq=False)
class Design:
    point: Floats
    nominal: float
    nominal_figures: dict[str, float]
    is_nominally_feasible: bool
    cases: list[WorstCase]
    """For each ε, the worst case in the scenario where it is lowest."""
    nominal_actions: list[Floats]
    """For each ε, the mean actions [roles, types] of nominal play in that scenario."""
    details: list[dict[str, Any]]
    """For each ε, what a row of results says about scenarios, figures and constraints."""


def assessed_types(mechanism: Mechanism, generator: np.random.Generator) -> Mechanism:
    """The mechanism itself, or with a distribution, the same on newly drawn types."""
    if mechanism.distribution is None:
        return mechanism
    return mechanism.drawn(generator, min(MOST_DRAWS, DRAWN_CELLS // len(mechanism.actions) + 1))


class Assessor:
    def __init__(self, mechanism: Mechanism):
        self.mechanism, self.solver = mechanism, solver_for(mechanism)
        constraints = mechanism.constraints
        self._solvers = [solver_for(mechanism.measuring(c.figure, c.sign)) for c in constraints]
        self.rows = [0, *(1 + mechanism.figures.index(each.figure) for each in constraints)]
        self.signs = np.array([1.0, *(each.sign for each in constraints)])
        self.limits = self.signs * [0.0, *(each.limit for each in constraints)]
        """These three turn the outcome's values into the objective and the slacks."""
        share = 0.5 if mechanism.agents == 1 else 1.0  # One table serves all of one agent's values.
        self.cost = self.solver.cost * len(mechanism.scenarios) * (1 + share * len(constraints))

    def estimate(self, point: Floats, epsilon: float | None) -> Floats:
        """The objective, then each slack: in the worst case, or for None under nominal play."""
        if epsilon is None:
            values, has_figures = [], bool(self.mechanism.constraints)
            for each in self._in_scenarios(point):
                play = self.solver.nominal_play(each, proving=False) if has_figures else None
                values.append(self._nominal(each, play))
            return np.asarray(self.signs * np.mean(values, axis=0)[self.rows] - self.limits)
        worst = [self._worst(each, epsilon) for each in self._in_scenarios(point)]
        return np.asarray(np.min(worst, axis=0) - self.limits)

    def guarantee(self, point: Floats, epsilon: float | None) -> Floats:
        """`estimate`, with slacks that a proof will confirm."""
        values, scenarios = self.estimate(point, epsilon), self._in_scenarios(point)
        if self.mechanism.distribution:
            for place in range(1, len(values)):
                parameters, case = self._lowest(place, scenarios, [epsilon or 0.0])[0]
                values[place] -= STANDARD_ERRORS * self._standard_error(place, parameters, case)
        elif self.mechanism.agents > 1 and epsilon is not None:
            for place in range(1, len(values)):
                floor = _proven(self._lowest(place, scenarios, [epsilon])[0][1])
                values[place] = floor - self.limits[place]
        return values

    def prove(self, point: Floats, epsilons: Sequence[float]) -> Design:
        mechanism, scenarios = self.mechanism, self._in_scenarios(point)
        plays = [self.solver.nominal_play(each, proving=True) for each in scenarios]
        nominal, *figures = np.mean(list(map(self._nominal, scenarios, plays)), axis=0).tolist()
        nominal_figures = dict(zip(mechanism.figures, figures, strict=True))
        by_value = [self._lowest(place, scenarios, epsilons) for place in range(len(self.rows))]
        details = []
        for (parameters, case), *constrained in zip(*by_value, strict=True):
            scenario = {name: parameters[name] for name in mechanism.scenarios[0]}
            entries: dict[str, Any] = {"scenario": scenario} if scenario else {}
            if mechanism.distribution:
                entries["worst_case_se"] = self._standard_error(0, parameters, case)
            for name, worst in self._figures_under(parameters, case).items():
                entries |= {f"{name}_nominal": nominal_figures[name], f"{name}_worst": worst}
            details.append(entries | self._verdict([case for _, case in constrained]))
        played = dict(zip(map(id, scenarios), plays, strict=True))
        actions = [
            mean_actions(mechanism, played[id(p)], self.solver.counted) for p, _ in by_value[0]
        ]
        cases = [case for _, case in by_value[0]]
        is_feasible = all(
            sign * (nominal_figures[name] - limit) >= -1e-9 * (1 + abs(limit))
            for name, sign, limit in mechanism.constraints
        )
        return Design(point, nominal, nominal_figures, is_feasible, cases, actions, details)

    def _in_scenarios(self, point: Floats) -> list[Parameters]:
        parameters = self.mechanism.space.named(point)
        return [parameters | scenario for scenario in self.mechanism.scenarios]

    def _nominal(self, parameters: Parameters, play: Distribution | None) -> Floats:
        """The objective and every figure. Without nominal `play`, the figures are unknown."""
        mechanism = self.mechanism
        if play:
            return mechanism.play_all(parameters, play[0], play[1])[1] @ play[2]
        return np.array([self.solver.nominal(parameters), *[np.nan] * len(mechanism.figures)])

    def _worst(self, parameters: Parameters, epsilon: float) -> list[float]:
        mechanism = self.mechanism
        if mechanism.agents > 1:
            return [each.estimate(parameters, epsilon) for each in (self.solver, *self._solvers)]
        weights, each_type = mechanism.population.weights, mechanism.regret == "each_type"
        tables = one_agent.tabulate_each(mechanism, parameters, self.rows, self.signs)
        return [one_agent.solve(each, weights, epsilon, each_type)[1] for each in tables]

    def _lowest(
        self, place: int, scenarios: list[Parameters], epsilons: Sequence[float]
    ) -> list[tuple[Parameters, WorstCase]]:
        """For each ε, the scenario with the lowest witness, and the lowest floor of any."""
        solver = [self.solver, *self._solvers][place]
        first, *others = scenarios
        lowest = [(first, case) for case in solver.prove(first, epsilons)]
        for parameters in others:
            for index, case in enumerate(solver.prove(parameters, epsilons)):
                pair = lowest[index], (parameters, case)
                floor = min(each.lower_bound or 0.0 for _, each in pair)
                binding, worst = min(pair, key=lambda each: _witnessed(each[1]))
                lowest[index] = binding, replace(worst, lower_bound=floor)
        return lowest

    def _figures_under(self, parameters: Parameters, case: WorstCase) -> dict[str, float | None]:
        mechanism = self.mechanism
        if case.witness is None or not mechanism.figures:
            return dict.fromkeys(mechanism.figures)
        types, actions, chance = case.witness.distribution(mechanism)
        means = mechanism.play_all(parameters, types, actions)[1][1:] @ chance
        return dict(zip(mechanism.figures, means.tolist(), strict=True))

    def _verdict(self, cases: Sequence[WorstCase]) -> dict[str, Any]:
        """A figure that is limited on both sides shows the side with less slack."""

        def slack(pair: tuple[Constraint, WorstCase]) -> float:
            return _proven(pair[1]) + pair[1].tolerance - pair[0].sign * pair[0].limit

        pairs = sorted(zip(self.mechanism.constraints, cases, strict=True), key=slack, reverse=True)
        entries: dict[str, Any] = {}
        for (name, sign, _), case in pairs:
            entries[f"{name}_worst"] = case.worst_case and sign * case.worst_case
            entries[f"{name}_bound"] = sign * _proven(case) + 0.0
        return entries | ({"feasible": bool(slack(pairs[-1]) >= 0)} if pairs else {})

    def _standard_error(self, place: int, parameters: Parameters, case: WorstCase) -> float:
        assert case.witness is not None and case.type_regrets is not None
        mechanism = [self.solver, *self._solvers][place].mechanism
        return one_agent.standard_error(mechanism, parameters, case.witness, case.type_regrets[0])


def _witnessed(case: WorstCase) -> float:
    return np.inf if case.worst_case is None else case.worst_case


def _proven(case: WorstCase) -> float:
    """An exact worst case, or else its floor."""
    return _witnessed(case) if case.kind == "exact" else case.lower_bound or 0.0
