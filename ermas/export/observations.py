"""From the forms in which users hold observations to rows of features and masks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.adapters.spaces import MASK
from ermas_envs.commitment.settings import COMMITMENT
from ermas_envs.errors import InputError
from ermas_envs.external.seats import Player, Seat, role_of
from ermas_envs.protocol import Role


class Rows(NamedTuple):
    features: NDArray[np.float32]
    """[rows, role.features]"""
    mask: NDArray[np.bool_] | None
    """[rows, role.logits]"""
    is_batch: bool
    """If not, the one row was given without a batch axis."""


def own_seat(role: Role, spaces: Any) -> Seat:
    """What translates for a user's own environment, as it did in training."""
    if not isinstance(spaces, tuple | list) or len(spaces) != 2:
        raise InputError("spaces: give the planner's (observation_space, action_space).")
    player = Player("the planner", *spaces)
    given, needed = (
        ({field.name: field.shape for field in each.fields}, each.heads, each.bounds)
        for each in (role_of([player]), role)
    )
    if given != needed:
        raise InputError(
            f"spaces: they have the fields, action heads and bounds {given}, but this planner "
            f"has {needed}. Give the planner's spaces in the game that it was trained on."
        )
    return Seat(player, role)


def read_own_observation(seat: Seat, observation: Any, mask: Any) -> Rows:
    features, allowed = np.zeros(seat.role.features, np.float32), seat.free_mask.copy()
    seat.see(observation, mask, features, allowed)
    return read_observation(seat.role, features, allowed)


def read_observation(role: Role, observation: Any, mask: Any = None) -> Rows:
    """`mask` takes the place of the observation's own."""
    if isinstance(observation, Mapping):
        features = _from_fields(role, observation)
        mask = observation.get(MASK) if mask is None else mask
    elif (
        isinstance(observation, list | tuple)
        and observation
        and isinstance(observation[0], Mapping)
    ):
        rows = [read_observation(role, each) for each in observation]
        if any(row.is_batch for row in rows):
            raise InputError("observation: each dict in a list must be a single observation.")
        features = np.vstack([row.features for row in rows])
        if mask is None and any(row.mask is not None for row in rows):
            mask = np.vstack([np.ones(role.logits) if r.mask is None else r.mask for r in rows])
    else:
        features = _flattened("observation", observation, (role.features,))
    allowed = None if mask is None else np.atleast_2d(_read_mask(role, mask, features.shape[:-1]))
    return Rows(np.atleast_2d(features), allowed, is_batch=features.ndim > 1)


def _from_fields(role: Role, observation: Mapping[str, Any]) -> NDArray[np.float32]:
    if missing := [field.name for field in role.fields if field.name not in observation]:
        if missing == [COMMITMENT]:
            raise InputError(
                f"observation: lacks {COMMITMENT!r}, which these agents saw in training. Build "
                "the game with ermas_envs.parallel_env(env_section, planner_commits=True)."
            )
        raise InputError(
            f"observation: lacks {missing[0]!r}, and has {list(observation)}. Give the player's "
            "own observation, such as observations['p'], in the game that it was trained on."
        )
    parts = [
        _flattened(f"observation[{field.name!r}]", observation[field.name], field.shape)
        for field in role.fields
    ]
    if len({part.shape[:-1] for part in parts}) > 1:
        raise InputError("observation: its fields differ in batch size. Give each the same.")
    return np.concatenate(parts, axis=-1)


def _flattened(name: str, values: Any, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """[*shape] → [size], or [batch, *shape] → [batch, size]."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name}: is not an array of numbers ({error}).") from error
    if shape not in (array.shape, array.shape[1:]):
        raise InputError(
            f"{name}: has shape {array.shape}, but this policy takes {shape}, or a batch of "
            "those. Use the game that it was trained on."
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name}: holds values that are not finite.")
    return array.reshape(*array.shape[: array.ndim - len(shape)], int(np.prod(shape)))


def _read_mask(role: Role, mask: Any, batch: tuple[int, ...]) -> NDArray[np.bool_]:
    """The heads end to end, or a tuple with an array for each."""
    is_split = isinstance(mask, tuple) or (isinstance(mask, list) and not batch)
    if is_split and len(mask) == len(role.heads) and np.ndim(mask[0]):
        pairs = zip(mask, role.heads, strict=True)
        parts = [_flattened(MASK, part, (size,)) for part, size in pairs]
    else:
        parts = [_flattened(MASK, mask, (role.logits,))]
    if any(part.shape[:-1] not in (batch, ()) for part in parts):
        raise InputError(f"{MASK}: its batch size differs from the observation's. Give the same.")
    joined = np.concatenate([np.broadcast_to(p, (*batch, p.shape[-1])) for p in parts], axis=-1)
    if not np.isin(joined, (0, 1)).all():
        raise InputError(f"{MASK}: must hold 1 where an action is allowed, and 0 elsewhere.")
    return joined.astype(np.bool_)
