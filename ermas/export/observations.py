"""From the forms in which users hold observations to rows of features and masks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.adapters.spaces import MASK
from ermas_envs.commitment.settings import COMMITMENT
from ermas_envs.errors import InputError
from ermas_envs.external.faults import UnsupportedError
from ermas_envs.external.seats import Encoding, Player, Seat, role_of
from ermas_envs.protocol import Role


class Rows(NamedTuple):
    """One observation has no batch axis."""

    features: NDArray[np.float32]
    """[batch, role.features]"""
    mask: NDArray[np.bool_] | None
    """[batch, role.logits]"""


class OwnSpaces:
    """Translates for a user's own environment, with the code that did so in training."""

    def __init__(self, role: Role, spaces: Any):
        if not isinstance(spaces, tuple | list) or len(spaces) != 2:
            raise InputError("spaces: give the planner's (observation_space, action_space).")
        try:
            player = Player("the planner", *spaces)
        except UnsupportedError as error:
            raise InputError(f"spaces: {error}") from error
        given, needed = (
            ({field.name: field.shape for field in each.fields}, each.heads, each.bounds)
            for each in (role_of([player]), role)
        )
        if given != needed:
            raise InputError(
                f"spaces: they have the fields, action heads and bounds {given}, but this planner "
                f"has {needed}. Give the planner's spaces in the game that it was trained on."
            )
        self._arrays = np.zeros(role.features, np.float32), np.zeros(role.logits, np.uint8)
        self._seat = Seat(Encoding(player, role), *self._arrays)

    def translate(self, observation: Any, mask: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        """The flat features and mask."""
        try:
            self._seat.see(observation, {MASK: mask})
        except UnsupportedError as error:
            raise InputError(f"observation: {error}") from error
        return self._arrays

    def resting(self) -> Rows:
        """What the planner saw in training on the steps that it sat out."""
        self._seat.rest()
        return Rows(self._arrays[0], None)

    def action(self, flat: list[float]) -> Any:
        return self._seat.action(flat)


def read_observation(role: Role, observation: Any, mask: Any = None) -> Rows:
    """`mask` takes the place of the observation's own."""
    if isinstance(observation, Mapping):
        features = _from_fields(role, observation)
        mask = observation.get(MASK) if mask is None else mask
    elif _is_list_of_dicts(observation):
        rows = [read_observation(role, each) for each in observation]
        if any(row.features.ndim > 1 for row in rows):
            raise InputError("observation: each dict in a list must be a single observation.")
        features = np.stack([row.features for row in rows])
        if mask is None and any(row.mask is not None for row in rows):
            everything = np.ones(role.logits, np.bool_)
            mask = np.stack([everything if row.mask is None else row.mask for row in rows])
    else:
        features = _flattened("observation", observation, (role.features,))
    return Rows(features, None if mask is None else _read_mask(role, mask, features.shape[:-1]))


def _is_list_of_dicts(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return is_list and all(isinstance(each, Mapping) for each in value)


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
