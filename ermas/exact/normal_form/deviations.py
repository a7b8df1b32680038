"""The ε-CCE constraints of normal-form games, A·x ≤ ε, with one row for each agent and action.

Row (i, a) of A holds, for each strategy profile, what agent i gains there by playing a instead.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ermas.exact.arrays import Floats, distributions
from ermas_envs.errors import InputError
from ermas_envs.normal_form.table import NormalForm


class Deviations:
    """Products with A, without building it, for payoffs [games, A_0, …, A_{n−1}, n].

    A distribution x is [games, samples, profiles], with the profiles in row-major order. With
    `absolute`, a gain is the sum of its two payoffs, not their difference, which bounds rounding.
    """

    def __init__(self, payoffs: Floats, absolute: bool = False):
        self.shape: tuple[int, ...] = payoffs.shape[1:-1]
        self.first_rows = np.cumsum([0, *self.shape[:-1]])
        self.rows = sum(self.shape)
        self._sign = 1.0 if absolute else -1.0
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
            deviating = np.einsum("gpaq,gspq->gsa", own, split.sum(axis=3))
            earned = np.einsum("gpaq,gspaq->gs", own, split)
            blocks.append(deviating + self._sign * earned[..., None])
        return np.concatenate(blocks, axis=-1)

    def regrets(self, x: Floats) -> Floats:
        """[games, samples, agents]"""
        return np.maximum.reduceat(self.gains(x), self.first_rows, axis=-1)

    def priced(self, y: Floats) -> Floats:
        """Aᵀ·y: [games, samples, profiles]."""
        total = np.zeros((*y.shape[:2], math.prod(self.shape)))
        for own, prices in zip(self._own, np.split(y, self.first_rows[1:], axis=-1), strict=True):
            split = total.reshape(*y.shape[:2], *own.shape[1:])
            split += np.einsum("gpaq,gsa->gspq", own, prices)[:, :, :, None]
            split += own[:, None] * (self._sign * prices.sum(axis=-1))[..., None, None, None]
        return total

    def columns(self, profiles: NDArray[np.intp]) -> sparse.csr_array:
        """Those columns of the first game's A."""
        blocks = []
        for own in self._own:
            before, action, after = np.unravel_index(profiles, own.shape[1:])
            gains = own[0, before, :, after] - own[0, before, action, after][:, None]
            blocks.append(sparse.csr_array(gains.T))
        return sparse.vstack(blocks, format="csr")


def least_payoffs(payoffs: Floats) -> Floats:
    """Each player's payoff that is nearest to 0.

    Subtracting it changes no regret. It removes a constant that would cause rounding errors, and at
    most doubles the size of any other payoff.
    """
    flat = payoffs.reshape(-1, payoffs.shape[-1])
    return np.asarray(flat[np.abs(flat).argmin(axis=0), np.arange(flat.shape[1])])


def joint_regret(payoffs: ArrayLike, joint: ArrayLike) -> tuple[Floats, Floats]:
    """Each player's return and regret, for payoffs [A_0, …, n] and a distribution [A_0, …]."""
    table = NormalForm.from_payoffs(payoffs).payoffs
    if np.shape(joint) != table.shape[:-1]:
        raise InputError(f"the play has shape {np.shape(joint)}, not {table.shape[:-1]}.")
    x = distributions(np.ravel(joint), (table[..., 0].size,), "the joint distribution")
    deviations = Deviations(table[None] - least_payoffs(table))
    return x @ table.reshape(len(x), -1), deviations.regrets(x[None, None])[0, 0]


def strategy_regret(payoffs: ArrayLike, strategies: list[ArrayLike]) -> tuple[Floats, Floats]:
    """Each player's return and regret when all play independent mixed strategies."""
    shape = np.shape(payoffs)[:-1]
    if len(strategies) != len(shape):
        raise InputError(f"there are {len(strategies)} strategies for {len(shape)} players.")
    joint = np.ones(())
    for player, strategy in enumerate(strategies):
        mixed = distributions(strategy, (shape[player],), f"player {player + 1}'s strategy")
        joint = np.multiply.outer(joint, mixed)
    return joint_regret(payoffs, joint)
