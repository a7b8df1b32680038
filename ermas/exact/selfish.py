"""Where selfish agents settle when they learn by multiplicative weights, from exact values."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy.special import softmax

from ermas.exact.arrays import Floats, marginal, typical_range
from ermas.exact.markov.profiles import JointPolicy
from ermas.exact.markov.tables import Tables

ITERATIONS, STEP, DISCOUNT = 300, 1.0, 0.95
BUDGET = 100_000_000
"""Payoff entries × iterations, in a normal-form game."""


def selfish_play(
    payoffs: Floats, planner: int | None, strategy: Floats | None
) -> tuple[Floats, float]:
    """In a normal-form game: their joint play, and the planner's or else the total payoff there."""
    objective = payoffs.sum(axis=-1)
    if planner is not None and strategy is not None:
        payoffs = np.tensordot(strategy, payoffs, (0, planner))
        payoffs, objective = np.delete(payoffs, planner, axis=-1), payoffs[..., planner]
    values = np.moveaxis(payoffs, -1, 0)[..., None]
    joint = _learned(lambda _: values, values.shape[1:], BUDGET // payoffs.size)[..., 0]
    return np.where(joint > 1e-6 * joint.max(), joint, 0.0), float((joint * objective).sum())


def selfish_policy(tables: Tables) -> JointPolicy:
    """In a Markov game. Each iteration takes one more sweep of discounted policy evaluation."""
    game, states = tables.game, tables.game.states
    moves = tables.moves(
        np.arange(tables.joint_actions, dtype=np.uint32)[:, None], np.ones((states, 1))
    )
    shape, values = (*game.next_state.shape[1:-1], states), np.zeros((game.n_agents, states))

    def action_values(joint: Floats) -> Floats:
        worth = np.array([moves @ own for own in game.rewards.T[:-1] + DISCOUNT * values])
        values[:] = np.einsum("njs,js->ns", worth.reshape(len(worth), -1, states), _flat(joint))
        return worth.reshape(-1, *shape)

    joint = _learned(action_values, shape, 3 * BUDGET // tables.successor.size)
    return JointPolicy.stationary(_flat(joint).T.copy(), game.horizon)


def _flat(joint: Floats) -> Floats:
    return joint.reshape(-1, joint.shape[-1])


def _learned(
    action_values: Callable[[Floats], Floats], shape: tuple[int, ...], affordable: int
) -> Floats:
    """The joint play [A_0, …, S] of independent learners, over the second half of their learning.

    `action_values` maps joint play of that `shape` to each agent's values, [N, A_0, …, S].
    """
    *actions, states = shape
    agents, iterations = range(len(actions)), min(ITERATIONS, max(affordable, 10))
    logits = [np.zeros([actions[k] if k == i else 1 for k in agents] + [states]) for i in agents]
    total, units = np.zeros(shape), None
    for iteration in range(iterations):
        joint = reduce(np.multiply, (softmax(own, agent) for agent, own in enumerate(logits)))
        values = action_values(joint)
        units = units or [typical_range(own) for own in values]
        for agent, own in enumerate(logits):
            others = joint.sum(axis=agent, keepdims=True)
            expected = marginal(others * values[agent], agent, len(actions))
            own += (STEP * (expected - expected.max(axis=0)) / units[agent]).reshape(own.shape)
        if 2 * iteration >= iterations - 1:
            total += joint
    return np.asarray(total / total[..., 0].sum())
