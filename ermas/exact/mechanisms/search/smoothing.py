"""One agent's worst case, softened so that it has a gradient.

Each function takes utilities u and values v, [actions, types], and the types' weights. It returns
the mean of v under its play, and the derivatives of that mean by each entry of u and of v. As the
temperature τ falls to 0, the mean becomes the exact one.
"""

from typing import NamedTuple

import numpy as np

from ermas_envs.mechanism.population import Floats


class Smoothed(NamedTuple):
    mean: float
    by_utility: Floats
    by_value: Floats


def rational(utility: Floats, value: Floats, weights: Floats, temperature: float) -> Smoothed:
    """E[Σ_a softmax(u/τ)_a·v_a]"""
    chances = _softmax(utility / temperature)[0]
    means = (chances * value).sum(axis=0)
    chances *= weights
    return Smoothed(float(weights @ means), chances * (value - means) / temperature, chances)


def average_regret(
    utility: Floats,
    value: Floats,
    weights: Floats,
    temperature: float,
    epsilon: float,
    multiplier: float,
) -> tuple[Smoothed, float]:
    """λ·(E[max_b u_b − max_a (u_a − v_a/λ)] − ε), with both maxima softened, and the regret.

    The worst case is the maximum of this over λ, where the regret equals ε.
    """
    best, best_level = _softmax(utility / temperature)
    worst, worst_level = _softmax((utility - value / multiplier) / temperature)
    gap = temperature * float(weights @ (best_level - worst_level))
    worst *= weights
    regret = gap - float(np.vdot(worst, value)) / multiplier
    by_utility = multiplier * (best * weights - worst)
    return Smoothed(multiplier * (gap - epsilon), by_utility, worst), regret


def regret_of_each_type(
    utility: Floats, value: Floats, weights: Floats, width: float, epsilon: float
) -> Smoothed:
    """E[min of v_a over the actions with regret_a ≤ e], averaged over e within `width` of ε."""
    reachable = int((utility >= utility.max(axis=0) - epsilon - width).sum(axis=0).max())
    order = np.argsort(np.negative(utility.T, order="C"))[:, :reachable].T
    cells = np.ascontiguousarray(order) * len(weights) + np.arange(len(weights))
    regret, value = utility.take(cells[0]) - utility.take(cells), value.take(cells)
    lowest = np.minimum.accumulate(value)
    is_allowed = np.clip((epsilon + width - regret) / (2 * width), 0, 1)
    is_last_allowed = -np.diff(is_allowed, axis=0, append=0.0) * weights
    harm = -np.diff(lowest, axis=0, prepend=lowest[:1])
    by_regret = harm * (np.abs(regret - epsilon) < width) * (weights / (2 * width))
    by_regret[0] -= by_regret.sum(axis=0)
    places = np.maximum.accumulate((value == lowest) * np.arange(len(value))[:, None])
    played = np.take_along_axis(cells, places, 0)
    by_utility, by_value = (
        np.bincount(own.ravel(), terms.ravel(), utility.size).astype(float).reshape(utility.shape)
        for own, terms in [(cells, -by_regret), (played, is_last_allowed)]
    )
    return Smoothed(float(np.vdot(is_last_allowed, lowest)), by_utility, by_value)


def _softmax(scores: Floats) -> tuple[Floats, Floats]:
    """The probabilities of the actions, and ln Σ exp(scores). It overwrites `scores`."""
    top = scores.max(axis=0)
    scores -= top
    # Exponentials that would be denormal numbers take many times longer.
    np.exp(np.maximum(scores, -60.0, out=scores), out=scores)
    total = scores.sum(axis=0)
    scores /= total
    return scores, top + np.log(total)
