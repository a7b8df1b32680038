"""No-regret dynamics that sample the worst ε-CCE of normal-form games, batched over games and ε.

Both take payoffs [games, A_0, …, A_{n−1}, n], values of ε [samples], and an objective
[games, A_0, …] to minimise, by default the total payoff.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from ermas.exact.arrays import Floats
from ermas.exact.compiled import in_threads
from ermas.exact.normal_form.deviations import Deviations
from ermas.exact.normal_form.extragradient import find_saddle_point
from ermas.exact.points import checked_epsilons
from ermas_envs.errors import InputError
from ermas_envs.normal_form.table import check_payoff_shape

MOST_ITERATIONS = 2**19
HEDGE_STEP = 0.3
MULTIPLIER_STEP = 0.1
MAX_MULTIPLIER = 100.0


class Samples(NamedTuple):
    """Time averages of play. Every array starts with [games, samples]."""

    joint: Floats
    """[…, A_0, …, A_{n−1}]"""
    value: Floats
    regrets: Floats
    """[…, n]: exact, and possibly above ε. A sample is play at *this* regret."""
    multipliers: Floats
    """[…, deviations] or […, n], in units of the objective per unit of regret."""


class _Batch:
    """The games, with payoffs and objective scaled to a range of 1."""

    def __init__(self, payoffs: ArrayLike, epsilons: ArrayLike, objective: ArrayLike | None):
        table = np.asarray(payoffs, np.float64)
        check_payoff_shape(table.shape[1:])
        costs = table.sum(axis=-1) if objective is None else np.asarray(objective, np.float64)
        if costs.shape != table.shape[:-1] or not np.isfinite(table.sum() + costs.sum()):
            raise InputError(f"give finite payoffs, and an objective of shape {table.shape[:-1]}.")
        flat = table.reshape(len(table), -1, table.shape[-1])
        self.costs = costs.reshape(len(table), 1, -1)
        self.unit = _positive(np.ptp(flat, axis=1).max(axis=1))[:, None, None]
        self.cost_unit = _positive(np.ptp(self.costs, axis=2, keepdims=True))
        self.payoffs = ((flat - flat.min(axis=1, keepdims=True)) / self.unit).reshape(table.shape)
        self.objective = (self.costs - self.costs.min(axis=2, keepdims=True)) / self.cost_unit
        wanted = np.array(checked_epsilons(np.ravel(epsilons)))
        self.epsilons = np.clip(wanted[None, :, None] / self.unit, -2, 2)
        self.deviations = Deviations(self.payoffs)

    def zeros(self, width: int) -> Floats:
        return np.zeros((*self.epsilons.shape[:2], width))

    def samples(self, total: Floats, multipliers: Floats) -> Samples:
        x = total / total.sum(axis=-1, keepdims=True)
        return Samples(
            x.reshape(*x.shape[:2], *self.deviations.shape),
            (x * self.costs).sum(axis=-1),
            self.deviations.regrets(x) * self.unit,
            multipliers * self.cost_unit / self.unit,
        )


def _positive(spread: Floats) -> Floats:
    return np.where(spread > 0, spread, 1.0)


def sample_per_deviation(
    payoffs: ArrayLike,
    epsilons: ArrayLike,
    objective: ArrayLike | None = None,
    iterations: int = MOST_ITERATIONS,
) -> Samples:
    """One multiplier for each agent and action, and a joint minimiser. Most runs settle early."""
    batch = _Batch(payoffs, epsilons, objective)
    x, y = batch.zeros(batch.costs.shape[-1]), batch.zeros(batch.deviations.rows)

    def run(at: tuple[int, ...]) -> None:
        game, epsilon = at[0], batch.epsilons[at].item()
        x[at], y[at] = find_saddle_point(
            batch.payoffs[game], batch.objective[game, 0], epsilon, iterations
        )

    in_threads(run, np.ndindex(x.shape[:2]))
    return batch.samples(x, y)


def sample_decoupled(
    payoffs: ArrayLike,
    epsilons: ArrayLike,
    objective: ArrayLike | None = None,
    iterations: int = 3000,
) -> Samples:
    """The paper's form: agent i runs Hedge on (λ_i·u_i − c)/(1 + λ_i), and λ_i climbs with the
    exact regret of the play so far."""
    batch = _Batch(payoffs, epsilons, objective)
    own, shape = batch.deviations, batch.deviations.shape
    objective_for_all = batch.objective.reshape(-1, *shape, 1)
    harm = Deviations(np.broadcast_to(objective_for_all, batch.payoffs.shape))
    logits, multipliers = batch.zeros(own.rows), batch.zeros(len(shape)) + 1
    total, summed_gains = batch.zeros(batch.costs.shape[-1]), np.zeros_like(logits)
    for iteration in range(max(iterations, 1)):
        x = batch.zeros(1) + 1
        for scores in np.split(logits, own.first_rows[1:], axis=-1):
            x = (x[..., None] * softmax(scores, axis=-1)[..., None, :]).reshape(*x.shape[:2], -1)
        gains, weight = own.gains(x), np.repeat(multipliers, shape, axis=-1)
        logits += HEDGE_STEP * (weight * gains - harm.gains(x)) / (1 + weight)
        summed_gains += gains
        regrets = np.maximum.reduceat(summed_gains, own.first_rows, axis=-1) / (iteration + 1)
        multipliers += MULTIPLIER_STEP * (regrets - batch.epsilons)
        multipliers = multipliers.clip(0, MAX_MULTIPLIER)
        total += x
    return batch.samples(total, multipliers)
