"""The search for the best constant action in a game that cannot be solved exactly."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from ermas_envs.protocol import Role

Action = tuple[float, ...]
"""The discrete choices, and then the continuous values."""

MOST_TRIED = {"quick": 12, "standard": 20, "thorough": 60}
LEVELS = 65
"""A continuous action is tried at so many evenly spaced values, at most."""
FIRST_LOOK = 9


def search_constants(
    role: Role, worst_case: Callable[[Action], float], effort: str
) -> dict[Action, float]:
    """The worst case of each action that was tried. Of few actions, all are.

    Otherwise the search first raises all the planner's actions together, from their lowest value to
    their highest. From the best of these it moves one at a time, in steps that it halves.
    """
    levels = [list(map(float, range(choices))) for choices in role.heads]
    levels += [[float(f"{x:.6g}") for x in np.linspace(*ends, LEVELS)] for ends in role.bounds]
    for own, ends in zip(levels[len(role.heads) :], role.bounds, strict=True):
        own[:] = np.clip(own, *ends).tolist()
    if math.prod(map(len, levels)) <= MOST_TRIED[effort]:
        return {action: worst_case(action) for action in product(*levels)}
    tried: dict[Action, float] = {}

    def value(places: tuple[int, ...]) -> float:
        action = tuple(own[place] for own, place in zip(levels, places, strict=True))
        if action not in tried and len(tried) < MOST_TRIED[effort]:
            tried[action] = worst_case(action)
        return tried.get(action, -math.inf)

    tops = np.array([len(own) - 1 for own in levels])
    diagonal = np.rint(np.linspace(0, tops, FIRST_LOOK)).astype(int)
    best, step = max(map(tuple, diagonal), key=value), math.ceil(tops.max() / (2 * FIRST_LOOK - 2))
    while step:
        moves = [sign * step * axis for axis in np.eye(len(tops), dtype=int) for sign in (-1, 1)]
        found = max([best, *(tuple(np.clip(best + move, 0, tops)) for move in moves)], key=value)
        best, step = found, step // 2 if found == best else step
    return tried
