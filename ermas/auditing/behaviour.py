"""What the players do, as the `behaviour` entry of `audit.json` stores it. See docs/audit.md."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ermas.exact.arrays import Floats, marginal

Behaviour = dict[str, Any]

MOST_LISTED = 24
"""Of more actions or profiles than this, only the most frequent are listed."""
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


def mixed_behaviour(lottery: Sequence[tuple[float, Behaviour]]) -> Behaviour:
    """The mean of what teams do, each team with its weight."""
    entries = defaultdict(list)
    for weight, played in lottery:
        for entry in played["actions"]:
            entries[entry["player"], entry["action"]].append((weight, entry))
    first = lottery[0][1]
    known = [key for key in first["metrics"] if all(key in each["metrics"] for _, each in lottery)]
    visits = []
    for k, own in enumerate(first["visits"]):
        shares = sum(w * np.array(each["visits"][k]["shares"]) for w, each in lottery)
        visits.append(own | {"shares": np.round(shares, 6).tolist()})
    return {
        "agents_return": sum(w * each["agents_return"] for w, each in lottery),
        "metrics": {key: sum(w * each["metrics"][key] for w, each in lottery) for key in known},
        "actions": [_mixed_frequencies(own) for own in entries.values()],
        "visits": visits,
    }


def _mixed_frequencies(entries: Sequence[tuple[float, dict[str, Any]]]) -> dict[str, Any]:
    """Of one action of one player, over the teams in which that player gets to act."""
    first, total = entries[0][1], sum(weight for weight, _ in entries)
    shares: dict[str, float] = defaultdict(float)
    for weight, entry in entries:
        for label, frequency in zip(entry["labels"], entry["frequencies"], strict=True):
            shares[label] += weight * frequency / total
    mixed = first | action_frequencies(first["player"], np.array([*shares.values()]), [*shares])
    if "mean" in first:
        mixed["mean"] = sum(weight * entry["mean"] for weight, entry in entries) / total
    return mixed
