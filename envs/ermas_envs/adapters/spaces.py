"""Between a role's flat arrays and Gymnasium's spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.protocol import Field, Role

MASK = "action_mask"


class MixedActions(spaces.Tuple):
    """(discrete, continuous). Its `sample` takes the observation's mask, which is the first's."""

    def sample(self, mask: Any = None, probability: Any = None) -> tuple[Any, ...]:
        return super().sample(None if mask is None else (mask, None), probability)


def action_space(role: Role) -> spaces.Space[Any]:
    parts: list[spaces.Space[Any]] = []
    if len(role.heads) == 1:
        parts.append(spaces.Discrete(role.heads[0]))
    elif role.heads:
        parts.append(spaces.MultiDiscrete(list(role.heads)))
    if role.bounds:
        low, high = np.array(role.bounds, np.float32).T
        parts.append(spaces.Box(low, high))
    return parts[0] if len(parts) == 1 else MixedActions(parts)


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
    """A copy of an observation, or of several. The mask is what a space's `sample` takes."""
    observation: dict[str, Any] = {}
    for field, place in zip(role.fields, role.slices().values(), strict=True):
        values = features[..., place].reshape((*features.shape[:-1], *field.shape))
        observation[field.name] = values.astype(field.dtype)
    if mask is not None:
        masks = np.split(mask.astype(np.int8), np.cumsum(role.heads)[:-1], axis=-1)
        observation[MASK] = masks[0] if len(masks) == 1 else tuple(masks)
    return observation


def flat_action(role: Role, player: str, actions: Mapping[str, Any]) -> list[float]:
    """The player's action, or a stand-in. Kernels check no bounds, so no other may reach them."""
    if player not in actions:
        return [0] * len(role.heads) + [low for low, _ in role.bounds]
    action = actions[player]
    try:
        is_mixed = role.heads and role.bounds
        parts = action if is_mixed else ((), action) if role.bounds else (action, ())
        choices, values = (np.asarray(part).ravel().tolist() for part in parts)
        is_valid = all(
            type(choice) is int and 0 <= choice < size
            for choice, size in zip(choices, role.heads, strict=True)
        ) and all(
            type(value) in (int, float) and np.float32(low) <= np.float32(value) <= np.float32(high)
            for value, (low, high) in zip(values, role.bounds, strict=True)
        )
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InputError(f"the action of player {player!r} is {action!r}. Give {_wanted(role)}.")
    return [*choices, *values]


def _wanted(role: Role) -> str:
    discrete = f"{len(role.heads)} integers, from 0 and below {list(role.heads)}"
    if len(role.heads) == 1:
        discrete = f"an integer from 0 to {role.heads[0] - 1}"
    ranges = ", ".join(f"from {low:g} to {high:g}" for low, high in role.bounds)
    continuous = f"an array of numbers {ranges}"
    if role.heads and role.bounds:
        return f"a pair: {discrete}, and {continuous}"
    return continuous if role.bounds else discrete
