"""What the players of normal-form games gain by deviating, as products with a matrix A.

Row (i, b) of A holds, for each strategy profile, what agent i gains there by playing b instead. In
a correlated equilibrium the rows are (i, a, b), and cover only the profiles where i is advised a.
"""

import math

import numpy as np

from ermas.exact.arrays import Floats, Ints


class Deviations:
    """Products with A, without building it, for payoffs [games, A_0, …, A_{n−1}, n].

    A distribution x is [games, samples, profiles], with the profiles in row-major order. With
    `absolute`, a gain is the sum of its two payoffs, not their difference, which bounds rounding.
    """

    def __init__(self, payoffs: Floats, absolute: bool = False, correlated: bool = False):
        self.shape: tuple[int, ...] = payoffs.shape[1:-1]
        heights = [actions ** (1 + correlated) for actions in self.shape]
        self.first_rows, self.rows = np.cumsum([0, *heights[:-1]]), sum(heights)
        self._sign, self._correlated = 1.0 if absolute else -1.0, correlated
        self._own = [
            np.ascontiguousarray(payoffs[..., agent]).reshape(
                len(payoffs), math.prod(self.shape[:agent]), actions, -1
            )
            for agent, actions in enumerate(self.shape)
        ]

    def gains(self, x: Floats) -> Floats:
        """A·x: [games, samples, rows]."""
        blocks = []
        for own in self._own:
            split = x.reshape(*x.shape[:2], *own.shape[1:])
            earned = np.einsum("gpaq,gspaq->gsa", own, split)
            if not self._correlated:
                split, earned = split.sum(axis=3, keepdims=True), earned.sum(axis=2, keepdims=True)
            deviating = np.einsum("gpbq,gspaq->gsab", own, split)
            blocks.append((deviating + self._sign * earned[..., None]).reshape(*x.shape[:2], -1))
        return np.concatenate(blocks, axis=-1)

    def regrets(self, x: Floats) -> Floats:
        """[games, samples, agents], in a coarse equilibrium."""
        return np.maximum.reduceat(self.gains(x), self.first_rows, axis=-1)

    def priced(self, y: Floats) -> Floats:
        """Aᵀ·y: [games, samples, profiles]."""
        total = np.zeros((*y.shape[:2], math.prod(self.shape)))
        for own, prices in zip(self._own, np.split(y, self.first_rows[1:], axis=-1), strict=True):
            by_advice = prices.reshape(*y.shape[:2], -1, own.shape[2])
            split = total.reshape(*y.shape[:2], *own.shape[1:])
            split += np.einsum("gpbq,gsab->gspaq", own, by_advice)
            split += own[:, None] * (self._sign * by_advice.sum(axis=-1))[:, :, None, :, None]
        return total

    def columns(self, profiles: Ints) -> tuple[Ints, Floats]:
        """The rows and the values of the first game's entries in those columns, [profiles, ΣA]."""
        gains, rows = [], []
        for own, first_row in zip(self._own, self.first_rows, strict=True):
            before, action, after = np.unravel_index(profiles, own.shape[1:])
            block = own[0, before, :, after] + self._sign * own[0, before, action, after][:, None]
            block[np.arange(len(profiles)), action] = 0.0
            gains.append(block)
            advice = action * own.shape[2] * self._correlated
            rows.append(first_row + advice[:, None] + np.arange(own.shape[2]))
        return np.hstack(rows), np.hstack(gains)


def least_payoffs(payoffs: Floats) -> Floats:
    """Each player's payoff that is nearest to 0.

    Subtracting it changes no regret. It removes a constant that would cause rounding errors, and at
    most doubles the size of any other payoff.
    """
    flat = payoffs.reshape(-1, payoffs.shape[-1])
    return np.asarray(flat[np.abs(flat).argmin(axis=0), np.arange(flat.shape[1])])
