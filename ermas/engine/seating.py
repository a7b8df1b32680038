"""A seating says which policy plays each player of each member, and whether it learns there."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ermas.engine.bank import Slots
from ermas_envs.protocol import RoleName


@dataclass(frozen=True)
class Block:
    """Policies with equally many seats, which one batched network call can serve.

    A lane is one seat in one environment.
    """

    policies: Slots
    """[policies], ascending"""
    lanes: NDArray[np.int64]
    """[policies, lanes]: indices into the role's flattened [environments, seats]"""
    learns: bool


@dataclass(frozen=True)
class Seating:
    """Both arrays are [members, players]. The last column indexes the planners' bank."""

    policy: Slots
    learns: NDArray[np.bool_]

    def blocks(self, role: RoleName, envs: int) -> list[Block]:
        columns = slice(None, -1) if role == "agent" else slice(-1, None)
        policy, learns = self.policy[:, columns], self.learns[:, columns]
        seats = policy.shape[1]
        lanes_of: dict[tuple[int, bool], list[NDArray[np.int64]]] = defaultdict(list)
        for member, seat in np.ndindex(policy.shape):
            lanes = (member * envs + np.arange(envs)) * seats + seat
            lanes_of[int(policy[member, seat]), bool(learns[member, seat])].append(lanes)
        groups: dict[tuple[int, bool], list[int]] = defaultdict(list)
        for slot, learning in sorted(lanes_of):
            groups[len(lanes_of[slot, learning]), learning].append(slot)
        if sum(learning for _, learning in groups) > 1:
            raise ValueError(f"every learning {role} policy must learn in equally many seats")
        return [
            Block(
                np.array(slots),
                np.stack([np.concatenate(lanes_of[slot, learning]) for slot in slots]),
                learning,
            )
            for (_, learning), slots in groups.items()
        ]
