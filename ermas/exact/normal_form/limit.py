"""How much there is to win in a normal-form game: a worst case that no planner's strategy beats.

The agents' incentives depend on the strategy, so the worst case is neither concave nor continuous
in it. Branch and bound splits the simplex of strategies into cells, and proves a limit in each.
"""

import heapq
from itertools import combinations, combinations_with_replacement

import numpy as np
from scipy.optimize import linprog, nnls

from ermas.exact.arrays import Floats, typical_range
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.normal_form.deviations import Deviations, least_payoffs
from ermas.exact.normal_form.problem import Problem
from ermas.exact.normal_form.solver import solve
from ermas.exact.regrets import ROUNDING, TOLERANCE

MOST_ENTRIES = 500_000
"""The planner's actions cubed × profiles × deviations: the size of one cell's program."""
MOST_SPLITS = 60
PRECISION = 1e-5
"""The search ends when its two ends are within this share of the planner's typical range."""


def fits_search(payoffs: Floats) -> bool:
    *agents, planner, _ = payoffs.shape
    return bool(agents) and planner**3 * np.prod(agents, dtype=float) * sum(agents) <= MOST_ENTRIES


def best_normal_form(payoffs: Floats, epsilon: float, rounds: int = 1) -> tuple[float, float]:
    """A worst case at ε ≥ 0 that some strategy is proven to attain, and one that none can exceed.

    `payoffs` is [A_0, …, A_{N−1}, A_p, N + 1], and ε and the results are sums over `rounds`.
    """
    search = _Search(payoffs, epsilon / rounds)
    limit, planner = rounds * search.limit(), payoffs.ndim - 2
    point = solve(Problem(payoffs, planner, search.best, rounds), [epsilon])
    attained = point[0].lower_bound
    assert attained is not None  # For ε ≥ 0 some play is feasible.
    return attained, max(limit, attained)


def safest_strategy(payoffs: Floats, epsilon: float) -> Floats:
    """The planner's strategy with the best worst case that the search finds, for one round."""
    search = _Search(payoffs, epsilon)
    search.limit()
    return search.best


def _is_mixture(columns: Floats, target: Floats) -> bool:
    """The residual is computed here, since the one that `nnls` reports can be wrong."""
    weights = nnls(columns, target)[0].clip(0)
    return bool(np.linalg.norm(columns @ weights - target) <= TOLERANCE / 1000)


class _Search:
    """A cell is given by its corners: strategies [corners, A_p]."""

    def __init__(self, payoffs: Floats, epsilon: float):
        by_action = np.moveaxis(payoffs, -2, 0)
        offsets = least_payoffs(by_action)
        centred = by_action - offsets
        ranges = np.array([typical_range(own) for own in np.moveaxis(centred, -1, 0)])
        scaled = centred / ranges
        self._offset, self._unit = float(offsets[-1]), float(ranges[-1])
        self._costs = scaled[..., -1].reshape(len(scaled), -1)
        profiles = np.arange(self._costs.shape[1])
        self._gains = np.array(
            [Deviations(own[None, ..., :-1]).columns(profiles)[1].T for own in scaled]
        )
        """[A_p, deviations, profiles]"""
        self._terms = np.hstack([self._costs, self._gains.reshape(len(scaled), -1)])
        self._limits = np.repeat(epsilon / ranges[:-1], scaled.shape[1:-1])
        self.best, self._best_value = np.full(len(scaled), 1 / len(scaled)), -np.inf

    def limit(self) -> float:
        whole = self._extreme_actions()
        for strategy in (self.best, *np.eye(len(self._costs))):
            self._try(strategy)
        cells = [(-self._cell_limit(whole), 0, whole)]
        for split in range(MOST_SPLITS if len(whole) > 1 else 0):
            if -cells[0][0] <= self._best_value + PRECISION:
                break
            parent, _, corners = heapq.heappop(cells)
            longest = self._longest_edge(corners)
            self._try(middle := corners[list(longest)].mean(axis=0))
            for side, corner in enumerate(longest, start=1):
                half = corners.copy()
                half[corner] = middle
                heapq.heappush(
                    cells, (max(parent, -self._cell_limit(half)), 2 * split + side, half)
                )
        return self._offset - self._unit * cells[0][0]

    def _extreme_actions(self) -> Floats:
        """The pure strategies, except any that a mixture of others equals, as a middling toll."""
        actions = len(self._terms)
        columns, kept = np.vstack([self._terms.T, np.ones(actions)]), list(range(actions))
        for action in range(actions):
            others = [other for other in kept if other != action]
            if others and _is_mixture(columns[:, others], columns[:, action]):
                kept = others
        return np.eye(actions)[kept]

    def _longest_edge(self, corners: Floats) -> tuple[int, int]:
        """By how much the payoffs differ, so that no split is spent on what changes nothing."""
        terms = corners @ self._terms
        edges = combinations(range(len(corners)), 2)
        return max(edges, key=lambda edge: np.linalg.norm(terms[edge[0]] - terms[edge[1]]))

    def _try(self, strategy: Floats) -> None:
        costs, gains = strategy @ self._costs, np.tensordot(strategy, self._gains, 1)
        lottery = cheapest_lottery(costs, gains, self._limits)
        if lottery and (value := costs @ lottery.weights) > self._best_value:
            self.best, self._best_value = strategy, value

    def _cell_limit(self, corners: Floats) -> float:
        costs, gains = corners @ self._costs, np.tensordot(corners, self._gains, 1)
        witnessed = self._by_witnesses(costs, gains)
        return self._by_multipliers(costs, gains) if witnessed is None else witnessed

    def _by_witnesses(self, costs: Floats, gains: Floats) -> float | None:
        """Give each corner k a joint play x_k, and the strategy Σ w_k·corner_k the play Σ w_k·x_k.

        Its gains and cost are then means of (A_k·x_l + A_l·x_k)/2 and (c_k·x_l + c_l·x_k)/2 over
        pairs of corners. So if every pair is within ε, the largest cost of a pair is a limit.
        """
        corners, profiles = costs.shape
        pairs = list(combinations_with_replacement(range(corners), 2))
        terms = np.concatenate([gains, costs[:, None]], axis=1)
        rows = np.zeros((len(pairs), terms.shape[1], corners, profiles))
        for row, (first, second) in zip(rows, pairs, strict=True):
            row[:, first] += terms[second] / 2
            row[:, second] += terms[first] / 2
        # The last variable is the largest cost.
        is_cost = np.tile(np.arange(terms.shape[1]) == len(self._limits), len(pairs))
        solution = linprog(
            np.append(np.zeros(costs.size), 1.0),
            np.column_stack([rows.reshape(len(is_cost), -1), -1.0 * is_cost]),
            np.tile(np.append(self._limits, 0.0), len(pairs)),
            np.column_stack([np.repeat(np.eye(corners), profiles, axis=1), np.zeros(corners)]),
            np.ones(corners),
            [*[(0, None)] * costs.size, (None, None)],
        )
        if not solution.success:
            return None
        plays = np.maximum(solution.x[:-1], 0).reshape(corners, profiles)
        plays /= plays.sum(axis=1, keepdims=True)
        totals = np.tensordot(rows, plays, 2) + ROUNDING * np.tensordot(np.abs(rows), plays, 2)
        is_within = np.all(totals[:, :-1] <= self._limits + TOLERANCE)
        return float(totals[:, -1].max()) if is_within else None

    def _by_multipliers(self, costs: Floats, gains: Floats) -> float:
        """Where the equilibria jump inside a cell: even its best one pays at most the largest entry
        of c − y·(A − ε), for any y ≥ 0."""
        columns = np.hstack(list(gains))
        lottery = cheapest_lottery(-costs.ravel(), columns, self._limits)
        y = lottery.multipliers if lottery else np.zeros(len(columns))
        errors = ROUNDING * (np.abs(costs).ravel() + y @ np.abs(columns))
        return float((costs.ravel() - y @ columns + errors).max() + y @ self._limits)
