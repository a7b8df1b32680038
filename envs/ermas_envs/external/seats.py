"""Between one player's Gymnasium spaces and its role's flat, padded arrays."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ermas_envs.adapters.spaces import MASK
from ermas_envs.external.faults import UnsupportedError
from ermas_envs.protocol import Field, Role

WHOLE = "observation"
RESERVED = ("", "index")
"""No name, and the name of the field that a policy adds when it sees its agent's index."""


class Leaf(NamedTuple):
    """A part of an observation that is one array. Discrete values become one-hot vectors."""

    path: tuple[Hashable, ...]
    space: Any
    field: Field
    ranges: tuple[range, ...] = ()
    """The choices of each discrete value."""


class Player:
    """One player's spaces, checked."""

    def __init__(self, name: Hashable, observation_space: Any, action_space: Any):
        self.name, self.action_space = name, action_space
        self.leaves = list(self._leaves(observation_space, ()))
        if not isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete):
            raise UnsupportedError(
                f"the action space of {name} is {_kind(action_space)}, which is not supported. "
                "Use Gymnasium's Discrete or MultiDiscrete."
            )
        self.heads: list[int] = _choices(action_space).tolist()

    def _leaves(self, space: Any, path: tuple[Hashable, ...]) -> Iterator[Leaf]:
        name = ".".join(map(str, path))
        name = f"{WHOLE}.{name}".rstrip(".") if name in RESERVED else name
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            for key, part in parts:
                if path or key != MASK:
                    yield from self._leaves(part, (*path, key))
        elif isinstance(space, spaces.Box | spaces.MultiBinary):
            yield Leaf(path, space, Field(name, tuple(map(int, space.shape)) or (1,)))
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            starts = np.ravel(space.start)
            ranges = tuple(map(range, starts, starts + _choices(space)))
            yield Leaf(path, space, Field(name, (sum(map(len, ranges)),)), ranges)
        else:
            raise UnsupportedError(
                f"the space of {self.name}'s {name} is {_kind(space)}, which is not supported. Use "
                "Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, nested in Dict or Tuple."
            )


def _kind(space: Any) -> str:
    package = type(space).__module__.partition(".")[0]
    return type(space).__name__ if package != "gym" else f"gym's {type(space).__name__}"


def _choices(space: Any) -> NDArray[np.int64]:
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)


def role_of(players: Sequence[Player]) -> Role:
    """Room for each of these players: every field and action head, at its largest."""
    fields: dict[str, Field] = {}
    for field in (leaf.field for player in players for leaf in player.leaves):
        other = fields.setdefault(field.name, field)
        if other != field:
            fields[field.name] = Field(field.name, (max(field.size, other.size),))
    heads = zip_longest(*(player.heads for player in players), fillvalue=1)
    seen = tuple(field for field in fields.values() if field.size) or (Field(WHOLE, (1,)),)
    return Role(seen, tuple(map(max, heads)), masked=True)


class Seat:
    """Writes a player's observations into `features` and `mask`, and reads its actions."""

    def __init__(self, player: Player, role: Role, features: NDArray[Any], mask: NDArray[Any]):
        self.name, self._player, self._features, self._mask = player.name, player, features, mask
        slices = role.slices()
        self._parts = [
            (leaf, features[slices[leaf.field.name]][: leaf.field.size])
            for leaf in player.leaves
            if leaf.field.size
        ]
        self._firsts = np.array([0, *accumulate(role.heads[:-1])])
        own = zip(self._firsts, player.heads, strict=False)
        self._own = np.concatenate([first + np.arange(size) for first, size in own])
        """Where its own actions lie among the role's."""
        self._resting = np.zeros_like(mask)
        self._resting[self._firsts] = 1
        self._free = self._resting.copy()
        self._free[self._own] = 1

    def rest(self) -> None:
        self._features[:] = 0
        self._mask[:] = self._resting

    def see(self, observation: Any, info: Mapping[str, Any]) -> None:
        for leaf, target in self._parts:
            try:
                _encode(leaf, observation, target)
            except (LookupError, TypeError, ValueError) as error:
                raise UnsupportedError(
                    f"{self.name}'s {leaf.field.name} does not fit its space, {leaf.space}: "
                    f"{'it is missing' if isinstance(error, KeyError) else error}."
                ) from error
        allowed = observation.get(MASK) if isinstance(observation, dict) else None
        allowed = info.get(MASK) if allowed is None else allowed
        if allowed is None:
            self._mask[:] = self._free
        else:
            self._allow(allowed)

    def action(self, choices: list[int]) -> Any:
        space = self._player.action_space
        if isinstance(space, spaces.Discrete):
            return choices[0] + int(space.start)
        own = np.array(choices[: len(self._player.heads)], space.dtype)
        return own.reshape(space.shape) + space.start

    def _allow(self, allowed: Any) -> None:
        """A head that allows nothing takes its first action, as in Gymnasium's `sample`."""
        flat = _flattened(allowed)
        if flat.size != self._own.size or flat.dtype.kind not in "biuf" or not (flat >= 0).all():
            raise UnsupportedError(
                f"the {MASK} of {self.name} must hold a 0 or 1 for each of its {self._own.size} "
                f"actions, but is {np.array2string(flat, threshold=8, max_line_width=999)}."
            )
        self._mask[:] = 0
        self._mask[self._own] = flat != 0
        self._mask[self._firsts] |= np.maximum.reduceat(self._mask, self._firsts) == 0


def _flattened(mask: Any) -> NDArray[Any]:
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)


def _encode(leaf: Leaf, observation: Any, target: NDArray[Any]) -> None:
    value = observation
    for key in leaf.path:
        value = value[key]
    values = np.asarray(value).ravel()
    if values.size != (len(leaf.ranges) or target.size):
        raise ValueError(f"it has {values.size} values")
    if not leaf.ranges:
        target[:] = values
        return
    target[:], first = 0, 0
    for choice, choices in zip(values.tolist(), leaf.ranges, strict=True):
        if choice not in choices:
            raise ValueError(f"it holds {choice!r}")
        target[first + choices.index(choice)] = 1
        first += len(choices)
