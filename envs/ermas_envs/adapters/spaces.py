"""Between a role's flat arrays and Gymnasium's spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.protocol import Field, Role

MASK = "action_mask"


def action_space(role: Role) -> spaces.Space[Any]:
    if len(role.heads) == 1:
        return spaces.Discrete(role.heads[0])
    return spaces.MultiDiscrete(list(role.heads))


def observation_space(role: Role) -> spaces.Dict:
    entries: dict[str, spaces.Space[Any]] = {field.name: _box(field) for field in role.fields}
    if role.masked:
        masks = [spaces.Box(0, 1, (choices,), np.int8) for choices in role.heads]
        entries[MASK] = masks[0] if len(masks) == 1 else spaces.Tuple(masks)
    return spaces.Dict(entries)


def _box(field: Field) -> spaces.Box:
    dtype = np.dtype(field.dtype)
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    return spaces.Box(low, high, field.shape, dtype.type)


def by_field(role: Role, features: NDArray[Any], mask: NDArray[Any] | None) -> dict[str, Any]:
    """A copy of one player's observation. The mask is what its action space's `sample` takes."""
    observation: dict[str, Any] = {}
    start = 0
    for field in role.fields:
        values = features[start : start + field.size]
        observation[field.name] = values.reshape(field.shape).astype(field.dtype)
        start += field.size
    if mask is not None:
        masks = np.split(mask.astype(np.int8), np.cumsum(role.heads)[:-1])
        observation[MASK] = masks[0] if len(masks) == 1 else tuple(masks)
    return observation


def checked_action(role: Role, player: str, action: object) -> list[int]:
    """One integer for each head. Kernels do not check bounds, so nothing else may reach them."""
    try:
        choices = np.asarray(action).ravel().tolist()
    except (TypeError, ValueError):
        choices = []
    if len(choices) == len(role.heads) and all(
        type(choice) is int and 0 <= choice < size
        for choice, size in zip(choices, role.heads, strict=True)
    ):
        return list(choices)
    wanted = f"{len(role.heads)} integers, from 0 and below {list(role.heads)}"
    if len(role.heads) == 1:
        wanted = f"an integer from 0 to {role.heads[0] - 1}"
    raise InputError(f"the action of player {player!r} is {action!r}. Give {wanted}.")
