"""Where selfish agents settle when they learn by multiplicative weights, from exact values."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy.special import softmax

from ermas.exact.arrays import Floats, marginal, typical_range

SELFISH_ITERATIONS, SELFISH_STEP = 300, 1.0
BUDGET = 100_000_000
"""Payoff entries × iterations, in a normal-form game."""


def selfish_policies(
    action_values: Callable[[Floats], Floats], shape: tuple[int, ...], iterations: int
) -> Floats:
    """The joint play [S, A_0, …] that independent multiplicative-weights learners average.

    `action_values` maps joint play of that `shape` to each agent's values, [N, S, A_0, …]. The mean
    is over the second half of the iterations.
    """
    logits = [np.zeros((shape[0], actions)) for actions in shape[1:]]
    total, units = np.zeros(shape), None
    for iteration in range(iterations):
        policies = [
            softmax(own, axis=1).reshape(
                shape[0], *[1] * agent, -1, *[1] * (len(logits) - agent - 1)
            )
            for agent, own in enumerate(logits)
        ]
        joint = reduce(np.multiply, policies)
        values = action_values(joint)
        units = units or [typical_range(own) for own in values]
        for agent, own in enumerate(logits):
            others = joint.sum(axis=agent + 1, keepdims=True)
            expected = marginal(others * values[agent], 0, agent + 1)
            own += SELFISH_STEP * (expected - expected.max(axis=1, keepdims=True)) / units[agent]
        if 2 * iteration >= iterations - 1:
            total += joint
    return np.asarray(total / total[0].sum())


def selfish_play(
    payoffs: Floats, planner: int | None, strategy: Floats | None
) -> tuple[Floats, float]:
    """In a normal-form game: their joint play, and the planner's or else the total payoff there."""
    objective = payoffs.sum(axis=-1)
    if planner is not None and strategy is not None:
        payoffs = np.tensordot(strategy, payoffs, (0, planner))
        payoffs, objective = np.delete(payoffs, planner, axis=-1), payoffs[..., planner]
    values = np.moveaxis(payoffs, -1, 0)[:, None]
    iterations = min(SELFISH_ITERATIONS, max(BUDGET // payoffs.size, 10))
    joint = selfish_policies(lambda _: values, values.shape[1:], iterations)[0]
    return np.where(joint > 1e-6 * joint.max(), joint, 0.0), float((joint * objective).sum())
