"""A worker who needs nobody: it fetches what it lacks, walks to a site and builds, while that pays.

Trained agents count on trade, and so earn little among others who have stopped work. This does not.
"""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.economy.keys import EconomyKeys
from ermas_envs.economy.roles import INCENTIVES, MOVES, agent_heads
from ermas_envs.protocol import Script

THRESHOLDS = (0.4, 0.8)
"""Of the third incentive, ln(a house's utility / its labour), which leaves out the walking."""
SITE = 2
"""The routes lead to stone, wood and a site."""


def scripts_of(settings: EconomyKeys) -> dict[str, Script]:
    sees_enough = settings.observations == "compact" and settings.observe_incentives
    if settings.multi_action_mode_agents or not (
        sees_enough and settings.build and settings.gather
    ):
        return {}
    heads = agent_heads(settings)
    first = dict(zip(heads, accumulate(heads.values(), initial=1), strict=False))
    work = partial(work_alone, build=first["Build"], first_move=first["Gather"])
    return {f"work alone above {each:g}": partial(work, threshold=each) for each in THRESHOLDS}


def work_alone(
    seen: Mapping[str, NDArray[Any]], threshold: float, build: int, first_move: int
) -> NDArray[np.int64]:
    """It sets out only while its incentive is above `threshold`, and finishes what it has begun."""
    holds, can_build = seen["self"][:, 4:6] > 0, seen["self"][:, 6] > 0
    routes = seen["routes"].reshape(-1, SITE + 1, MOVES + 1)
    nearest_lacking = np.where(holds, -1, routes[:, :SITE, MOVES]).argmax(axis=1)
    moves = routes[np.arange(len(routes)), np.where(holds.all(axis=1), SITE, nearest_lacking), :-1]
    works = (seen[INCENTIVES][:, 2] > threshold) | holds.all(axis=1)
    walks = np.where(moves.any(axis=1), first_move + moves.argmax(axis=1), 0)
    return np.asarray(works * np.where(can_build, build, walks))
