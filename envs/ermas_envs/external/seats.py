"""Between one player's Gymnasium spaces and its role's flat, padded arrays."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ermas_envs.adapters.spaces import MASK
from ermas_envs.external.actions import Actions, shared_bounds
from ermas_envs.external.dialects import mask_of
from ermas_envs.external.faults import UnsupportedError, space_name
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
        self.name, self.observation_space = name, observation_space
        self.leaves = list(self._leaves(observation_space, ()))
        self.actions = Actions(name, action_space)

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
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            starts = np.ravel(space.start).astype(np.int64)
            ranges = tuple(map(range, starts, starts + np.ravel(sizes).astype(np.int64)))
            yield Leaf(path, space, Field(name, (sum(map(len, ranges)),)), ranges)
        elif isinstance(space, spaces.Text):
            ranges = (range(len(space.character_set) + 1),) * space.max_length
            yield Leaf(path, space, Field(name, (sum(map(len, ranges)),)), ranges)
        else:
            raise UnsupportedError(
                f"the space of {self.name}'s {name} is {space_name(space)}, which is not "
                "supported. Use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary or Text, "
                "nested in Dict or Tuple. Pad a list to its greatest length."
            )


def role_of(players: Sequence[Player]) -> Role:
    """Room for each of these players: every field and action, at its largest."""
    fields: dict[str, Field] = {}
    for field in (leaf.field for player in players for leaf in player.leaves):
        other = fields.setdefault(field.name, field)
        if other != field:
            fields[field.name] = Field(field.name, (max(field.size, other.size),))
    heads = tuple(map(max, zip_longest(*(each.actions.heads for each in players), fillvalue=1)))
    bounds = shared_bounds([player.actions for player in players])
    seen = tuple(field for field in fields.values() if field.size) or (Field(WHOLE, (1,)),)
    heads = heads if heads or bounds else (1,)
    return Role(seen, heads, masked=bool(heads), bounds=bounds)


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
        self._firsts = np.array([0, *accumulate(role.heads)][:-1], np.intp)
        own = zip(self._firsts, player.actions.heads, strict=False)
        self._own = np.array([first + k for first, size in own for k in range(size)], np.intp)
        """Where its own discrete actions lie among the role's."""
        self._bounds = list(zip(role.bounds, player.actions.bounds, strict=False))
        """The role's bounds and its own, for each of its continuous actions."""
        self._resting = np.zeros_like(mask)
        self._resting[self._firsts] = 1
        self._free = self._resting.copy()
        self._free[self._own] = 1

    def rest(self) -> None:
        self._features[:] = 0
        self._mask[:] = self._resting

    def see(self, observation: Any, info: Mapping[str, Any]) -> None:
        allowed = mask_of(observation, info)
        if isinstance(observation, dict):
            observation = _without_envelope(observation, self._player.observation_space)
        for leaf, target in self._parts:
            try:
                _encode(leaf, observation, target)
            except (LookupError, TypeError, ValueError) as error:
                raise UnsupportedError(
                    f"{self.name}'s {leaf.field.name} does not fit its space, {leaf.space}: "
                    f"{'it is missing' if isinstance(error, KeyError) else error}. "
                    "Declare the space that the observations have."
                ) from error
        if allowed is None or not self._own.size:
            self._mask[:] = self._free
        else:
            self._allow(allowed)

    def action(self, flat: Sequence[float]) -> Any:
        """The player's own form of one of its role's actions."""
        heads = len(self._firsts)
        values = [
            value if shared == own else np.interp(value, shared, own)
            for value, (shared, own) in zip(flat[heads:], self._bounds, strict=False)
        ]
        return self._player.actions.action(flat[:heads], values)

    def _allow(self, allowed: Any) -> None:
        """A head that allows nothing takes its first action, as in Gymnasium's `sample`."""
        flat = self._player.actions.flat_mask(allowed)
        if flat.size != self._own.size or flat.dtype.kind not in "biuf" or not (flat >= 0).all():
            raise UnsupportedError(
                f"the {MASK} of {self.name} must hold a 0 or 1 for each of its {self._own.size} "
                f"actions, but is {np.array2string(flat, threshold=8, max_line_width=999)}."
            )
        self._mask[:] = 0
        self._mask[self._own] = flat != 0
        self._mask[self._firsts] |= np.maximum.reduceat(self._mask, self._firsts) == 0


def _without_envelope(observation: dict[Any, Any], space: Any) -> Any:
    """PettingZoo's games return {"observation": …, "action_mask": …}, and some declare only the
    space of what is inside."""
    keys = [key for key in observation if key != MASK]
    if len(keys) != 1 and WHOLE not in keys:
        return observation
    inner = keys[0] if len(keys) == 1 else WHOLE
    is_declared = isinstance(space, spaces.Dict) and (
        inner in space.spaces or not isinstance(observation[inner], Mapping)
    )
    return observation if is_declared else observation[inner]


def _letters(space: spaces.Text, text: str) -> list[int]:
    """Each letter's number, counting from 1, and then zeros."""
    alphabet = sorted(space.character_set)
    return [alphabet.index(letter) + 1 for letter in text] + [0] * (space.max_length - len(text))


def _encode(leaf: Leaf, observation: Any, target: NDArray[Any]) -> None:
    value = observation
    for key in leaf.path:
        value = value[key]
    if value is None:
        raise KeyError(leaf.path)
    values = np.ravel(_letters(leaf.space, value) if isinstance(leaf.space, spaces.Text) else value)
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
