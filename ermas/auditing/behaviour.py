"""What the players do, as the `behaviour` entry of `audit.json` stores it. See docs/audit.md."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import softmax

from ermas.exact.tables import Floats, typical_range

Behaviour = dict[str, Any]

MOST_LISTED = 24
"""Of more actions or profiles than this, only the most frequent are listed."""
SELFISH_ITERATIONS, SELFISH_STEP = 300, 1.0
SELFISH_LEARNERS = "selfish agents that learn by multiplicative weights"


def action_frequencies(
    player: str, frequencies: Floats, labels: Sequence[str] | None = None
) -> dict[str, Any]:
    """Without labels, actions are numbered from 0."""
    listed = np.sort(np.argsort(-frequencies, kind="stable")[:MOST_LISTED]).tolist()
    return {
        "player": player,
        "labels": [labels[action] if labels else str(action) for action in listed],
        "frequencies": frequencies[listed].round(6).tolist(),
    }


def marginal(joint: Floats, *axes: int) -> Floats:
    return np.asarray(joint.sum(axis=tuple(set(range(joint.ndim)).difference(axes))))


def joint_behaviour(
    joint: Floats, players: Sequence[str], labels: Sequence[Sequence[str]]
) -> Behaviour:
    """Of a distribution over the agents' joint actions in a normal-form game."""
    support = np.flatnonzero(joint)
    likeliest = support[np.argsort(-joint.flat[support], kind="stable")[:MOST_LISTED]]
    profiles = [
        {
            "probability": float(joint[profile]),
            "actions": [own[action] for own, action in zip(labels, profile, strict=True)],
        }
        for profile in zip(*np.unravel_index(likeliest, joint.shape), strict=True)
    ]
    return {
        "actions": [
            action_frequencies(player, marginal(joint, axis), labels[axis])
            for axis, player in enumerate(players)
        ],
        "support": {"players": list(players), "size": len(support), "profiles": profiles},
    }


def visit_maps(visits: Floats) -> list[dict[str, Any]]:
    """From the share of steps in each cell of a grid, a map for each two neighbouring axes."""
    cells = visits if visits.ndim > 1 else visits[:, None]
    return [
        {"axes": list(axes), "shares": marginal(cells, *axes).round(6).tolist()}
        for axes in pairwise(range(cells.ndim))
    ]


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
