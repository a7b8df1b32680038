"""Between one player's Gymnasium spaces and its role's flat, padded arrays."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ermas_envs.adapters.spaces import MASK
from ermas_envs.external.actions import Actions, shared_bounds
from ermas_envs.external.dialects import mask_of, no_observation
from ermas_envs.external.faults import UnsupportedError, space_name
from ermas_envs.protocol import Field, Role

WHOLE = "observation"
RESERVED = ("", "index")
"""No name, and the name of the field that a policy adds when it sees its agent's index."""
_INTEGERS = (int, np.integer)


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


class Encoding:
    """Where a player's observations and actions lie in its role's. A game's copies share it."""

    def __init__(self, player: Player, role: Role):
        self.player, slices = player, role.slices()
        self.places = [
            (leaf, slice(start := slices[leaf.field.name].start, start + leaf.field.size))
            for leaf in player.leaves
            if leaf.field.size
        ]
        self.firsts = np.array([0, *accumulate(role.heads)][:-1], np.intp)
        """Where each head begins in the role's mask."""
        own = zip(self.firsts, player.actions.heads, strict=False)
        self.own = np.array([first + k for first, size in own for k in range(size)], np.intp)
        """Where the player's own discrete actions lie in the role's mask."""
        self.resting_mask = np.zeros(role.logits, np.uint8)
        self.resting_mask[self.firsts] = 1
        self.free_mask = self.resting_mask.copy()
        self.free_mask[self.own] = 1
        self._bounds = list(zip(role.bounds, player.actions.bounds, strict=False))
        """The role's bounds and the player's, for each of its continuous actions."""
        self._action_size = role.action_size

    def reader(self, first: int) -> Callable[[Sequence[float]], Any]:
        """It takes a row of all players' flat actions, in which this one's begins at `first`."""
        space, end = self.player.actions.space, first + self._action_size
        are_integers = self._action_size == len(self.firsts)
        if isinstance(space, spaces.Discrete) and space.start == 0 and are_integers:
            return itemgetter(first)
        return lambda row: self.action(row[first:end])

    def bounds(self, features: int) -> NDArray[np.float64]:
        """[(lowest, highest), features]: what the player's space declares, or else 0 and 1."""
        bounds = np.array([np.zeros(features), np.ones(features)])
        for leaf, place in self.places:
            if isinstance(leaf.space, spaces.Box):
                bounds[:, place] = leaf.space.low.ravel(), leaf.space.high.ravel()
        return bounds

    def action(self, flat: Sequence[float]) -> Any:
        """The player's own form of one of its role's actions."""
        heads = len(self.firsts)
        values = [
            value if shared == own else np.interp(value, shared, own)
            for value, (shared, own) in zip(flat[heads:], self._bounds, strict=False)
        ]
        return self.player.actions.action(flat[:heads], values)


class Seat:
    """Writes a player's observations into `features` and `mask`."""

    def __init__(self, encoding: Encoding, features: NDArray[Any], mask: NDArray[Any]):
        self.name, self.action = encoding.player.name, encoding.action
        self._encoding, self._features, self._mask = encoding, features, mask
        self._parts = [(leaf, features[place]) for leaf, place in encoding.places]
        self._is_free = False
        """Whether the mask allows all of the player's actions now."""
        space = encoding.player.observation_space
        self._shape = space.shape if isinstance(space, spaces.Box) and self._parts else None
        """The shape of the player's observations, if each is one array."""
        self._whole = features if self._shape is None else self._parts[0][1].reshape(self._shape)
        self.rest()

    def rest(self) -> None:
        self._features[:] = 0
        self._mask[:] = self._encoding.resting_mask
        self._is_free = False

    def see(self, observation: Any, info: Any) -> None:
        if type(observation) is np.ndarray and observation.shape == self._shape:
            try:
                self._whole[...] = observation
            except (TypeError, ValueError):
                self._see_parts(observation)  # It names the fault.
            if self._is_free and (info is None or (type(info) is dict and MASK not in info)):
                return
        else:
            self._see_parts(observation)
        if (allowed := mask_of(observation, info)) is not None and self._encoding.own.size:
            self._allow(allowed)
        elif not self._is_free:
            self._mask[:] = self._encoding.free_mask
            self._is_free = True

    def _see_parts(self, observation: Any) -> None:
        if observation is None:
            raise no_observation(self.name)
        if isinstance(observation, dict):
            observation = _without_envelope(observation, self._encoding.player.observation_space)
        for leaf, target in self._parts:
            try:
                _encode(leaf, observation, target)
            except (LookupError, TypeError, ValueError) as error:
                raise UnsupportedError(
                    f"{self.name}'s {leaf.field.name} does not fit its space, {leaf.space}: "
                    f"{'it is missing' if isinstance(error, KeyError) else error}. "
                    "Declare the space that the observations have."
                ) from error

    def _allow(self, allowed: Any) -> None:
        """A head that allows nothing takes its first action, as in Gymnasium's `sample`."""
        own, firsts = self._encoding.own, self._encoding.firsts
        flat = self._encoding.player.actions.flat_mask(allowed)
        if flat.size != own.size or flat.dtype.kind not in "biuf" or not flat.min() >= 0:
            raise UnsupportedError(
                f"the {MASK} of {self.name} must hold a 0 or 1 for each of its {own.size} "
                f"actions, but is {np.array2string(flat, threshold=8, max_line_width=999)}."
            )
        self._is_free = False
        self._mask[:] = 0
        self._mask[own] = flat != 0
        self._mask[firsts] |= np.maximum.reduceat(self._mask, firsts) == 0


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
    if isinstance(value, _INTEGERS) and len(leaf.ranges) == 1:
        choices = [int(value)]
    else:
        is_text = bool(leaf.ranges) and isinstance(leaf.space, spaces.Text)
        values = np.asarray(_letters(leaf.space, value) if is_text else value).ravel()
        if values.size != (len(leaf.ranges) or target.size):
            raise ValueError(f"it has {values.size} values")
        if not leaf.ranges:
            target[:] = values
            return
        choices = values.tolist()
    target.fill(0)
    first = 0
    for choice, possible in zip(choices, leaf.ranges, strict=True):
        if choice not in possible:
            raise ValueError(f"it holds {choice!r}")
        target[first + possible.index(choice)] = 1
        first += len(possible)
