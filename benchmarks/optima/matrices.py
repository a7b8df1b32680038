"""Games of two agents and a planner who all move at once. Payoffs are [A, B, planner, players]."""

from typing import Any

import numpy as np
from scipy.optimize import linprog


def random_game(seed: int) -> Any:
    return np.random.default_rng(seed).random((3, 3, 3, 3))


def cartel() -> Any:
    """Two firms compete or collude. A regulator ignores them, monitors them or raids them."""
    first, second, effort = np.indices((2, 2, 3))
    penalty = np.array([0.0, 0.45, 1.2])[effort]
    firms = [
        own * (np.where(other, 0.6, 0.1) - penalty) + 0.15 * other
        for own, other in [(first, second), (second, first)]
    ]
    welfare = 1 - 0.2 * (first + second) - 0.5 * first * second - np.array([0, 0.2, 0.45])[effort]
    return np.stack([*firms, welfare], axis=-1)


def worst_case(payoffs: Any, strategy: Any, epsilon: float) -> float:
    """In one round: the planner's least payoff over the agents' ε-coarse correlated equilibria."""
    first, second, planner = np.einsum("abpn,p->nab", payoffs, strategy)
    gains = [row[None] - first for row in first] + [row[:, None] - second for row in second.T]
    rows, total = np.reshape(gains, (len(gains), -1)), np.ones((1, planner.size))
    return float(linprog(planner.ravel(), rows, np.full(len(rows), epsilon), total, [1]).fun)
