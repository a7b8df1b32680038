"""Extragradient steps toward the saddle point of c·x + y·(A·x − ε), for one normal-form game.

x moves by multiplicative weights and y ≥ 0 by projected ascent. Where an action is only just
dominated the multipliers must grow large, so y's step grows with y and x's shrinks to match.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled
from ermas.exact.normal_form.deviations import Deviations

PRIMAL_STEP = 0.5
DUAL_STEP = 3.0
"""Divided by the largest squared norm of a column of A."""
LEAST_LOG_WEIGHT = -50.0
MAX_MULTIPLIER = 1e7
FIRST_EPOCH = 64
SETTLED_EXCESS = 1e-6
SETTLED_GAP = 1e-4


class _Problem(NamedTuple):
    payoffs: Floats
    """[agents, profiles]"""
    shape: NDArray[np.int64]
    costs: Floats
    epsilon: float
    dual_step: float


class _Point(NamedTuple):
    logits: Floats
    x: Floats
    y: Floats


def find_saddle_point(
    payoffs: Floats, costs: Floats, epsilon: float, iterations: int
) -> tuple[Floats, Floats]:
    """The means of x and y over the last of several epochs, each twice as long as the one before.

    Payoffs [A_0, …, n] and costs [profiles] lie in [0, 1]. The run stops once the means have
    settled, or prove ε infeasible.
    """
    deviations, by_agent = Deviations(payoffs[None]), payoffs.reshape(len(costs), -1).T.copy()
    dual_step = DUAL_STEP / max(_largest_column(payoffs), 1e-12)
    problem = _Problem(by_agent, np.array(deviations.shape), costs, epsilon, dual_step)
    now, trial, following = (
        _Point(np.zeros(len(costs)), np.full(len(costs), 1 / len(costs)), np.zeros(deviations.rows))
        for _ in range(3)
    )
    halvings = int(np.log2(max(iterations / FIRST_EPOCH, 1)))
    for halving in range(halvings + 1, 0, -1):
        x, y, steps = np.zeros_like(now.x), np.zeros_like(now.y), max(iterations >> halving, 1)
        _run(problem, now, trial, following, steps, x, y)
        x, y = x / x.sum(), y / steps
        excess = deviations.gains(x[None, None]).max() - epsilon
        bound = (costs + deviations.priced(y[None, None])).min() - epsilon * y.sum()
        if bound > 2 or (excess <= SETTLED_EXCESS and x @ costs - bound <= SETTLED_GAP):
            break
    return x, y


def _largest_column(payoffs: Floats) -> float:
    squares = np.zeros(payoffs.shape[:-1])
    for agent in range(squares.ndim):
        own = payoffs[..., agent]
        mean, variance = own.mean(agent, keepdims=True), own.var(agent, keepdims=True)
        squares += own.shape[agent] * (variance + (own - mean) ** 2)
    return float(squares.max())


@compiled
def _run(
    problem: _Problem,
    now: _Point,
    trial: _Point,
    following: _Point,
    steps: int,
    x: Floats,
    y: Floats,
) -> None:
    """Advance `now`, and add each trial point to x and y."""
    for _ in range(steps):
        _step(problem, now, now, trial)
        _step(problem, now, trial, following)
        for profile in range(len(x)):
            x[profile] += trial.x[profile]
            now.logits[profile], now.x[profile] = following.logits[profile], following.x[profile]
        for row in range(len(y)):
            y[row] += trial.y[row]
            now.y[row] = following.y[row]


@compiled
def _step(problem: _Problem, origin: _Point, at: _Point, to: _Point) -> None:
    """Move from `origin` along the gradients at `at`."""
    _gradients(problem, at, to.logits, to.y)
    balance, top, total = 1.0, -np.inf, 0.0
    for row in range(len(to.y)):
        balance = max(balance, 1 + origin.y[row])
    for row in range(len(to.y)):
        ascent = origin.y[row] + problem.dual_step * balance * (to.y[row] - problem.epsilon)
        to.y[row] = min(max(ascent, 0.0), MAX_MULTIPLIER)
    for profile in range(len(to.x)):
        to.logits[profile] = origin.logits[profile] - PRIMAL_STEP / balance * to.logits[profile]
        top = max(top, to.logits[profile])
    for profile in range(len(to.x)):
        to.logits[profile] = max(to.logits[profile] - top, LEAST_LOG_WEIGHT)
        to.x[profile] = np.exp(to.logits[profile])
        total += to.x[profile]
    for profile in range(len(to.x)):
        to.x[profile] /= total


@compiled
def _gradients(problem: _Problem, at: _Point, priced: Floats, gains: Floats) -> None:
    """Fill `priced` with c + Aᵀ·y and `gains` with A·x, in one sweep for each agent."""
    gains[:] = 0.0
    for profile in range(len(priced)):
        priced[profile] = problem.costs[profile]
    first_row, block = 0, len(priced)
    for agent in range(len(problem.shape)):
        own, actions = problem.payoffs[agent], problem.shape[agent]
        stride, earned, price = block // actions, 0.0, 0.0
        for action in range(actions):
            price += at.y[first_row + action]
        for start in range(0, len(priced), block):
            for first in range(start, start + stride):
                mass = deviating = 0.0
                for action in range(actions):
                    mass += at.x[first + action * stride]
                    deviating += at.y[first_row + action] * own[first + action * stride]
                for action in range(actions):
                    profile = first + action * stride
                    gains[first_row + action] += mass * own[profile]
                    earned += at.x[profile] * own[profile]
                    priced[profile] += deviating - price * own[profile]
        for action in range(actions):
            gains[first_row + action] -= earned
        first_row, block = first_row + actions, stride
