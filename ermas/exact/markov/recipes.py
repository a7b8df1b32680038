"""Which profiles an audit builds, most useful first, and how many it can afford."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ermas.exact.markov.bound import LowerBound
from ermas.exact.markov.induction import Recipe
from ermas.exact.markov.tables import Tables, reward_spreads

Effort = Literal["quick", "standard", "thorough"]


class Budget(NamedTuple):
    """Work is counted in table entries, since a clock would make results vary."""

    work: float
    fewest_passes: int
    most_passes: int
    work_of_profile: float
    """Beyond it, a profile keeps each step's play for several steps."""
    patience: int
    """Of the search for security values."""


BUDGETS: dict[Effort, Budget] = {
    "quick": Budget(1.0e9, 3, 6, 5e7, 4),
    "standard": Budget(5.0e9, 4, 32, math.inf, 32),
    "thorough": Budget(1.2e10, 6, 96, math.inf, 32),
}
STEP_OVERHEAD = 35_000
FEWEST_SOLVED_STEPS = 60


class Recipes:
    """A third of the passes go to profiles with threats."""

    def __init__(self, tables: Tables, epsilons: list[float], effort: Effort):
        game, budget = tables.game, BUDGETS[effort]
        per_entry = tables.chance.shape[1] + game.n_agents * tables.actions
        per_step = game.states * tables.joint_actions * per_entry + STEP_OVERHEAD
        passes = int(budget.work / (game.horizon * per_step))
        self.passes = min(max(passes, budget.fewest_passes), budget.most_passes)
        self.patience = budget.patience
        solved_steps = max(budget.work_of_profile / per_step, FEWEST_SOLVED_STEPS)
        self._stride = max(math.ceil(game.horizon / solved_steps), 1)
        spreads = reward_spreads(game.rewards)
        miss = 0.5 * float(spreads[:-1].max())  # About what steering misses by, in each step.
        self._margin = miss * self._stride
        self._reserve = self._margin + miss * (1 + 0.04 * game.horizon)
        self._rates = spreads[-1] / spreads[:-1]
        self._unlimited = game.horizon * float(np.ptp(game.rewards[:, :-1], axis=0).max())
        self.epsilons = _ends_first(epsilons)

    def markov(self) -> list[Recipe]:
        return self._first(self._markov(), self.passes - self.passes // 3)

    def with_threats(self, bound: LowerBound) -> list[Recipe]:
        return self._first(self._with_threats(bound), self.passes // 3)

    def _first(self, recipes: Iterator[Recipe], count: int) -> list[Recipe]:
        return [replace(each, stride=self._stride) for each in dict.fromkeys(recipes)][:count]

    def _allowances(self, epsilons: list[float]) -> list[float]:
        return _ends_first(np.clip(epsilons, -self._unlimited, self._unlimited).tolist())

    def _markov(self) -> Iterator[Recipe]:
        epsilons = self._allowances(self.epsilons)
        steered = [Recipe(epsilon - self._margin, True) for epsilon in epsilons]
        if max(epsilons) == self._unlimited:
            yield Recipe(self._unlimited)
        yield from steered[:2]
        yield Recipe(epsilons[0] - self._reserve, True)  # Lets a lottery cancel an overshoot.
        yield from steered[2:]
        yield Recipe(self._unlimited)
        yield from (Recipe(epsilon) for epsilon in epsilons)
        for share in (-0.2, 0.2, -0.5):
            yield from (replace(each, favour=tuple(share * self._rates)) for each in steered)

    def _with_threats(self, bound: LowerBound) -> Iterator[Recipe]:
        """The bound's μ tells which agents must be kept above their security value."""
        possible = [each for each in self.epsilons if not bound.proves_infeasible(each)]
        epsilons = self._allowances(possible) if possible else []
        for share in (0.9, 1.0, 0.7, 0.0):
            for epsilon in epsilons:
                favour = tuple(share * bound.multipliers(epsilon))
                yield Recipe(epsilon, False, favour)
                if any(favour):
                    yield Recipe(epsilon - self._margin, True, favour)
                if any(favour) and epsilon == epsilons[0]:
                    yield Recipe(epsilon - self._reserve, True, favour)


def _ends_first(epsilons: list[float]) -> list[float]:
    """The least, the greatest, then midpoints: lotteries fill in whatever a budget leaves out."""
    values = sorted(set(epsilons))
    order, spans = [0, len(values) - 1], [(0, len(values) - 1)]
    for low, high in spans:
        if high - low > 1:
            order.append((low + high) // 2)
            spans += [(low, order[-1]), (order[-1], high)]
    return [values[index] for index in dict.fromkeys(order)]
