"""Between one player's Gymnasium spaces and its role's flat, padded arrays.

Discrete values of an observation become one-hot vectors. A flat action holds the index of each
discrete choice, and then each continuous value.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ermas_envs.adapters.spaces import MASK
from ermas_envs.external.dialects import UnsupportedError, mask_of, no_observation
from ermas_envs.keys import dotted
from ermas_envs.protocol import Field, PlayerLegend, Role

WHOLE = "observation"
RESERVED = ("", "index")
"""No name, and the name of the field that a policy adds when it sees its agent's index."""
MOST_CHOICES = 256
"""A `Box` of integers with more values than this is learned as a continuous one, and rounded."""
LARGEST_BOUND = 1e30
"""A larger bound, such as the largest float, is a way to say that there is none."""
_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf(NamedTuple):
    """A part of an observation that is one array."""

    path: tuple[Any, ...]
    space: Any
    field: Field
    choices: list[range]
    """Those of each value, if it is one-hot."""


class Player:
    """One player's spaces, checked."""

    def __init__(self, name: Hashable, observation_space: Any, action_space: Any):
        self.name, self.observation_space, self.action_space = name, observation_space, action_space
        parts = _parts(observation_space)
        self.leaves = [self._leaf(path, space) for path, space in parts if path[:1] != (MASK,)]
        self.heads: dict[str, range] = {}
        """The choices of each discrete action. Actions are named by their place in the space."""
        self.bounds: dict[str, tuple[float, float]] = {}
        for path, space in _parts(action_space):
            self._add_actions(dotted(path), space)

    def _leaf(self, path: tuple[Any, ...], space: Any) -> Leaf:
        name = dotted([WHOLE, *path] if dotted(path) in RESERVED else path)
        self._check_kind(name, space, (*_ARRAYS, spaces.Text))
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            return Leaf(path, space, Field(name, tuple(map(int, space.shape)) or (1,)), [])
        choices = _choices(space)
        return Leaf(path, space, Field(name, (sum(map(len, choices)),)), choices)

    def _add_actions(self, name: str, space: Any) -> None:
        self._check_kind("action", space, _ARRAYS)
        size = math.prod(space.shape)
        names = [name] if size == 1 else [f"{name or 'action'}[{k}]" for k in range(size)]
        if isinstance(space, spaces.Box):
            bounds = np.array([space.low.ravel(), space.high.ravel()], float)
            if not space.is_bounded() or (np.abs(bounds) > LARGEST_BOUND).any():
                raise UnsupportedError(
                    f"the action space of {self.name} is unbounded: {' '.join(str(space).split())}."
                    " Give it the lowest and highest values that make sense, as in Box(-10, 10)."
                )
        if _is_continuous(space):
            self.bounds |= zip(names, map(tuple, bounds.T.tolist()), strict=True)
        else:
            self.heads |= zip(names, _choices(space), strict=True)

    def _check_kind(self, name: str, space: Any, kinds: tuple[type, ...]) -> None:
        if not isinstance(space, kinds):
            # The old `gym` package has spaces of the same names as Gymnasium's.
            package = "gym's " if type(space).__module__.startswith("gym.") else ""
            raise UnsupportedError(
                f"the space of {self.name}'s {name} is {package}{type(space).__name__}, which is "
                f"not supported. Use Gymnasium's {', '.join(kind.__name__ for kind in kinds)}, "
                "nested in Dict or Tuple. Pad a list to its greatest length."
            )


def role_of(players: Sequence[Player]) -> Role:
    """Room for each of these players: every field and action, at its largest.

    The role's bounds cover theirs, and a seat maps them linearly onto its own.
    """
    fields: dict[str, Field] = {}
    for field in (leaf.field for player in players for leaf in player.leaves):
        if (other := fields.setdefault(field.name, field)) != field:
            fields[field.name] = Field(field.name, (max(field.size, other.size),))
    bounds = []
    for own in zip_longest(*(player.bounds.values() for player in players)):
        low, high = min(each[0] for each in own if each), max(each[1] for each in own if each)
        is_too_narrow_for_float32 = high - low <= 1e-4 * max(abs(low), abs(high))
        bounds.append((0.0, 1.0) if is_too_narrow_for_float32 else (low, high))
    sizes = zip_longest(*(map(len, player.heads.values()) for player in players), fillvalue=1)
    heads = tuple(map(max, sizes)) or (() if bounds else (1,))
    seen = tuple(field for field in fields.values() if field.size) or (Field(WHOLE, (1,)),)
    return Role(seen, heads, masked=bool(heads), bounds=tuple(bounds))


class Seat:
    """Where a player's observations and actions lie in its role's. A game's copies share it."""

    def __init__(self, player: Player, role: Role):
        self.player, self.role, slices = player, role, role.slices()
        leaves = [leaf for leaf in player.leaves if leaf.field.size]
        self._starts = [(leaf, slices[leaf.field.name].start) for leaf in leaves]
        self._firsts = np.array([0, *accumulate(role.heads)][:-1], np.intp)
        """Where each head begins in the role's mask."""
        heads = zip(self._firsts, player.heads.values(), strict=False)
        self._own = np.array([first + k for first, own in heads for k in range(len(own))], np.intp)
        """Where the player's own discrete actions lie in the role's mask."""
        self.resting_mask = np.isin(np.arange(role.logits), self._firsts).astype(np.uint8)
        self.free_mask = self.resting_mask | np.isin(np.arange(role.logits), self._own)
        self._bounds = list(zip(role.bounds, player.bounds.values(), strict=False))
        self._assemble = _assembler(player.action_space)

    def action(self, flat: Sequence[float]) -> Any:
        """The player's own form of one of its role's actions. It lies in the player's space."""
        heads = len(self._firsts)
        values = (
            value if shared == own else np.interp(value, shared, own)
            for value, (shared, own) in zip(flat[heads:], self._bounds, strict=False)
        )
        return self._assemble(map(int, flat[:heads]), values)

    def reader(self, first: int) -> Callable[[Sequence[float]], Any]:
        """`action`, for a row of all players' flat actions in which this one's is at `first`."""
        space, end = self.player.action_space, first + self.role.action_size
        if isinstance(space, spaces.Discrete) and space.start == 0 and not self.role.bounds:
            return itemgetter(first)
        return lambda row: self.action(row[first:end])

    def legend(self) -> PlayerLegend:
        heads = {name: list(map(str, choices)) for name, choices in self.player.heads.items()}
        return PlayerLegend(str(self.player.name), heads, self.player.bounds)

    def observation_bounds(self) -> NDArray[np.float64]:
        """[(lowest, highest), features]: what the player's space declares, or else 0 and 1."""
        bounds = np.array([np.zeros(self.role.features), np.ones(self.role.features)])
        for (_, space, field, _), start in self._starts:
            if isinstance(space, spaces.Box):
                bounds[:, start : start + field.size] = space.low.ravel(), space.high.ravel()
        return bounds

    def whole(self, features: NDArray[Any]) -> NDArray[Any] | None:
        """If each observation is one array: the part of `features` to which it can be copied."""
        if not (isinstance(self.player.observation_space, spaces.Box) and self._starts):
            return None
        ((leaf, start),) = self._starts
        return features[start : start + leaf.field.size].reshape(leaf.space.shape)

    def see(self, observation: Any, allowed: Any, features: NDArray[Any], mask: Any) -> bool:
        """Write `features` and `mask`, and say whether the player was given a mask."""
        if observation is None:
            raise no_observation(self.player.name)
        allowed = mask_of(observation, allowed)
        if isinstance(observation, dict):
            observation = _without_envelope(observation, self.player.observation_space)
        features.fill(0)
        for leaf, start in self._starts:
            try:
                _encode(leaf, observation, features, start)
            except (LookupError, TypeError, ValueError) as error:
                raise UnsupportedError(
                    f"{self.player.name}'s {leaf.field.name} does not fit its space, {leaf.space}: "
                    f"{'it is missing' if isinstance(error, KeyError) else error}. "
                    "Declare the space that the observations have."
                ) from error
        mask[:] = self.free_mask
        if allowed is not None and self._own.size:
            self._restrict(mask, _flat_mask(self.player.action_space, allowed))
        return allowed is not None

    def _restrict(self, mask: NDArray[np.uint8], allowed: NDArray[Any]) -> None:
        """A head that allows nothing takes its first action, as in Gymnasium's `sample`."""
        size = self._own.size
        if allowed.size != size or allowed.dtype.kind not in "biuf" or not allowed.min() >= 0:
            raise UnsupportedError(
                f"the {MASK} of {self.player.name} must hold a 0 or 1 for each of its {size} "
                f"actions, but is {np.array2string(allowed, threshold=8, max_line_width=999)}."
            )
        mask[self._own] = allowed != 0
        mask[self._firsts] |= np.maximum.reduceat(mask, self._firsts) == 0


def _parts(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The spaces inside a Dict or Tuple, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(part, (*path, key))
    else:
        yield path, space


def _is_continuous(space: Any) -> bool:
    return isinstance(space, spaces.Box) and (
        np.issubdtype(space.dtype, np.floating)
        or bool((space.high.astype(float) - space.low >= MOST_CHOICES).any())
    )


def _choices(space: Any) -> list[range]:
    """What each value of a discrete space can be. Letters count from 1, and 0 follows the last."""
    if isinstance(space, spaces.Text):
        return [range(len(space.character_set) + 1)] * space.max_length
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    if isinstance(space, spaces.Box):
        starts, sizes = space.low, space.high.astype(int) - space.low.astype(int) + 1
    else:
        starts, sizes = space.start, space.n if isinstance(space, spaces.Discrete) else space.nvec
    pairs = zip(np.ravel(starts), np.ravel(sizes), strict=True)
    return [range(int(start), int(start) + int(size)) for start, size in pairs]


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


def _encode(leaf: Leaf, value: Any, features: NDArray[Any], start: int) -> None:
    """Write the leaf's part of an observation into `features`, which are zero, from `start` on."""
    for key in leaf.path:
        value = value[key]
    if value is None:
        raise KeyError(leaf.path)
    if type(value) is str and isinstance(leaf.space, spaces.Text):
        alphabet = sorted(leaf.space.character_set)
        letters = [alphabet.index(letter) + 1 for letter in value]
        value = letters + [0] * (leaf.space.max_length - len(letters))
    values = np.asarray(value).ravel()
    if values.size != (len(leaf.choices) or leaf.field.size):
        raise ValueError(f"it has {values.size} values")
    if not leaf.choices:
        features[start : start + values.size] = values
        return
    for choice, possible in zip(values.tolist(), leaf.choices, strict=True):
        if choice not in possible:
            raise ValueError(f"it holds {choice!r}")
        features[start + possible.index(choice)] = 1
        start += len(possible)


def _assembler(space: Any) -> Callable[[Iterator[int], Iterator[Any]], Any]:
    """What makes an action from as many of the next indices and continuous values as it needs."""
    if isinstance(space, spaces.Dict):
        named = {key: _assembler(part) for key, part in space.items()}
        return lambda *sources: {key: assemble(*sources) for key, assemble in named.items()}
    if isinstance(space, spaces.Tuple):
        parts = [_assembler(part) for part in space]
        return lambda *sources: tuple(assemble(*sources) for assemble in parts)
    choices = [] if _is_continuous(space) else _choices(space)
    if isinstance(space, spaces.Discrete):
        return lambda indices, _: choices[0][next(indices)]

    def discrete(indices: Iterator[int], _: Iterator[float]) -> Any:
        return np.array([own[next(indices)] for own in choices], space.dtype).reshape(space.shape)

    def continuous(_: Iterator[int], values: Iterator[float]) -> Any:
        own = np.fromiter(values, np.float64, space.low.size).reshape(space.shape)
        own = own if space.dtype.kind == "f" else np.rint(own)
        return np.asarray(np.minimum(np.maximum(own, space.low), space.high), space.dtype)

    return continuous if _is_continuous(space) else discrete


def _flat_mask(space: Any, mask: Any) -> NDArray[Any]:
    """`mask` is what the space's `sample` takes, or holds all heads end to end."""
    if mask is None:
        discrete = (part for _, part in _parts(space) if not _is_continuous(part))
        return np.ones(sum(len(own) for part in discrete for own in _choices(part)), np.int8)
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        return np.concatenate([_flat_mask(part, mask.get(key)) for key, part in space.items()])
    if isinstance(mask, tuple | list) and len(mask) > 0 and not np.isscalar(mask[0]):
        is_by_part = isinstance(space, spaces.Tuple) and len(mask) == len(space)
        parts = space if is_by_part else [spaces.Discrete(1)] * len(mask)
        return np.concatenate(list(map(_flat_mask, parts, mask)))
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        # For Gymnasium, 0 and 1 fix a bit, and 2 leaves it free.
        return np.stack([np.ravel(mask) != 1, np.ravel(mask) != 0], axis=-1).ravel()
    return np.ravel(mask)
