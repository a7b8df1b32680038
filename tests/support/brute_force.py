"""Worst cases in rational arithmetic, from every deviation written out. No code is the audit's."""

from fractions import Fraction
from itertools import product

import numpy as np

exactly = np.vectorize(Fraction, otypes=[object])


def gain_rows(payoffs, correlated=False):
    """[deviations, profiles], for the players who have an axis. A deviation maps each advised
    action to another. In a coarse equilibrium it maps all to the same."""
    rows = []
    for agent, actions in enumerate(payoffs.shape[:-1]):
        own, constant = payoffs[..., agent], ([action] * actions for action in range(actions))
        for swap in product(range(actions), repeat=actions) if correlated else constant:
            rows.append((own.take(swap, agent) - own).ravel())
    return np.array(rows)


def cheapest_lottery(costs, gains, epsilon):
    """The textbook simplex on the dual, with Bland's rule: maximise v − ε·Σy subject to
    v ≤ c + Aᵀ·y. It is unbounded, and the result None, where ε is infeasible."""
    gains, size = gains - Fraction(epsilon), len(costs)
    rows = np.column_stack([[1] * size, -gains.T, np.eye(size, dtype=int), costs - min(costs)])
    tableau = exactly(np.vstack([rows, [-1] + [0] * (rows.shape[1] - 1)]))
    basic = list(range(1 + len(gains), 1 + len(gains) + size))
    while (column := next((k for k, v in enumerate(tableau[-1, :-1]) if v < 0), None)) is not None:
        if not (limiting := [row for row in range(size) if tableau[row, column] > 0]):
            return None
        row = min(limiting, key=lambda r: (tableau[r, -1] / tableau[r, column], basic[r]))
        pivot, basic[row] = tableau[row] / tableau[row, column], column
        tableau -= np.outer(tableau[:, column], pivot)
        tableau[row] = pivot
    return tableau[-1, -1] + min(costs)


def assert_encloses(point, truth, rounding=1e-12):
    """Only the rounding of the result itself is excused, and a millionth of an ordinary payoff."""
    if truth is None:
        assert point.worst_case is None
        return
    margin = 1e-6 + rounding * abs(truth)
    assert point.lower_bound <= truth + margin
    assert point.worst_case is None or truth - margin <= point.worst_case
    assert point.kind == "bound" or abs(point.worst_case - truth) <= 10 * margin
