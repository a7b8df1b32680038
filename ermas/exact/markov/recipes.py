"""Which profiles an audit builds, most useful first, and how many it can afford."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ermas.exact.markov.bound import LowerBound
from ermas.exact.markov.induction import Recipe
from ermas.exact.markov.tables import Tables, reward_spreads

Effort = Literal["quick", "standard", "thorough"]

BUDGETS: dict[Effort, tuple[float, int, int]] = {
    "quick": (1.0e9, 3, 6),
    "standard": (5.0e9, 4, 32),
    "thorough": (1.2e10, 6, 96),
}
"""Table entries to visit, and the fewest and most passes. A clock would make results vary."""
STEP_OVERHEAD = 35_000


def affordable_passes(tables: Tables, effort: Effort) -> int:
    states, outcomes, joint_actions = tables.successor.shape
    per_step = states * joint_actions * (outcomes + tables.game.n_agents * tables.actions)
    budget, fewest, most = BUDGETS[effort]
    return min(max(int(budget / (tables.game.horizon * (per_step + STEP_OVERHEAD))), fewest), most)


def ends_first(epsilons: list[float]) -> list[float]:
    """The least, the greatest, then midpoints: lotteries fill in whatever a budget leaves out."""
    values = sorted(set(epsilons))
    order, spans = [0, len(values) - 1], [(0, len(values) - 1)]
    for low, high in spans:
        if high - low > 1:
            order.append((low + high) // 2)
            spans += [(low, order[-1]), (order[-1], high)]
    return [values[index] for index in dict.fromkeys(order)]


class Recipes:
    def __init__(self, tables: Tables, epsilons: list[float]):
        game = tables.game
        spreads = reward_spreads(game.rewards)
        self._margin = 0.5 * float(spreads[:-1].max())  # About what steering misses by.
        self._reserve = self._margin * (2 + 0.04 * game.horizon)
        self._rates = spreads[-1] / spreads[:-1]
        self._unlimited = game.horizon * float(np.ptp(game.rewards[:, :-1], axis=0).max())
        self._epsilons = ends_first(np.clip(epsilons, -self._unlimited, self._unlimited).tolist())

    def markov(self) -> Iterator[Recipe]:
        least = self._epsilons[0]
        steered = [Recipe(epsilon - self._margin, True) for epsilon in self._epsilons]
        if max(self._epsilons) == self._unlimited:
            yield Recipe(self._unlimited)
        yield from steered[:2]
        yield Recipe(least - self._reserve, True)  # Lets a lottery cancel what steering overshoots.
        yield from steered[2:]
        yield Recipe(self._unlimited)
        yield from (Recipe(epsilon) for epsilon in self._epsilons)
        for share in (-0.2, 0.2, -0.5):
            yield from (
                Recipe(each.allowance, True, tuple(share * self._rates)) for each in steered
            )

    def with_threats(self, bound: LowerBound) -> Iterator[Recipe]:
        """The bound's μ tells which agents must be kept above their security value."""
        for share in (0.9, 1.0, 0.7, 0.0):
            for epsilon in self._epsilons:
                favour = tuple(share * bound.multipliers(epsilon))
                yield Recipe(epsilon, False, favour)
                if any(favour):
                    yield Recipe(epsilon - self._margin, True, favour)
                if any(favour) and epsilon == self._epsilons[0]:
                    yield Recipe(epsilon - self._reserve, True, favour)
