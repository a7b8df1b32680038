"""Between a Gymnasium action space and a flat action: discrete heads, then continuous values."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import repeat, zip_longest
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ermas_envs.external.faults import UnsupportedError, space_name
from ermas_envs.protocol import PlayerLegend

Bounds = tuple[float, float]
Assemble = Callable[[Iterator[int], Iterator[float]], Any]
"""Makes an action from as many of the next choices and continuous values as it needs."""

MOST_CHOICES = 256
"""A `Box` of integers with more values than this is learned as a continuous one, and rounded."""
LARGEST_BOUND = 1e30
"""A larger bound, such as the largest float, is a way to say that there is none."""


class Actions:
    """One player's action space, checked."""

    def __init__(self, player: Hashable, space: Any):
        self.space = space
        self.heads: list[int] = []
        self.bounds: list[Bounds] = []
        for _, part in _parts(space):
            _check(player, part)
            if _is_continuous(part):
                self.bounds += zip(
                    part.low.ravel().tolist(), part.high.ravel().tolist(), strict=True
                )
            else:
                self.heads += _choices(part)
        self._assemble = _assembler(space)

    def action(self, choices: Sequence[float], values: Sequence[float]) -> Any:
        """The action for each head's index and each continuous value. It lies in the space."""
        return self._assemble(map(int, choices), iter(values))

    def legend(self, player: str) -> PlayerLegend:
        """Actions are named by their place in the space, and choices by their values."""
        heads: dict[str, list[str]] = {}
        continuous: list[str] = []
        for name, part in _parts(self.space):
            size = int(np.prod(part.shape))
            names = [f"{name or 'action'}[{k}]" for k in range(size)] if size != 1 else [name]
            if _is_continuous(part):
                continuous += names
                continue
            firsts = np.ravel(_assembler(part)(repeat(0), iter(()))).tolist()
            for own, first, count in zip(names, firsts, _choices(part), strict=True):
                heads[own] = [str(first + choice) for choice in range(count)]
        return PlayerLegend(player, heads, dict(zip(continuous, self.bounds, strict=True)))

    def flat_mask(self, mask: Any) -> NDArray[Any]:
        """`mask` is what the space's `sample` takes, or holds all heads end to end."""
        return _flat_mask(self.space, mask)


def shared_bounds(players: Sequence[Actions]) -> tuple[Bounds, ...]:
    """Bounds that cover these players'. A seat maps them linearly onto its own."""
    shared = []
    for own in zip_longest(*(player.bounds for player in players)):
        low, high = min(b[0] for b in own if b), max(b[1] for b in own if b)
        is_too_narrow_for_float32 = high - low <= 1e-4 * max(abs(low), abs(high))
        shared.append((0.0, 1.0) if is_too_narrow_for_float32 else (float(low), float(high)))
    return tuple(shared)


def _parts(space: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The spaces inside a Dict or Tuple, each with its dotted name."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(part, f"{name}.{key}" if name else str(key))
    else:
        yield name, space


def _check(player: Hashable, space: Any) -> None:
    kinds = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)
    if not isinstance(space, kinds):
        raise UnsupportedError(
            f"the action space of {player} is {space_name(space)}, which is not supported. Use "
            "Gymnasium's Discrete, MultiDiscrete, MultiBinary or Box, nested in Dict or Tuple."
        )
    if isinstance(space, spaces.Box):
        largest = np.abs(np.array([space.low, space.high], float)).max(initial=0)
        if not space.is_bounded() or largest > LARGEST_BOUND:
            raise UnsupportedError(
                f"the action space of {player} is unbounded: {' '.join(str(space).split())}. Give "
                "it the lowest and highest values that make sense, as in Box(-10, 10, shape)."
            )


def _is_continuous(space: Any) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    widths = space.high.astype(float) - space.low
    return bool(space.dtype.kind == "f" or (widths >= MOST_CHOICES).any())  # type: ignore[union-attr]


def _choices(space: Any) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    if isinstance(space, spaces.Box):
        sizes: Any = space.high.astype(np.int64) - space.low.astype(np.int64) + 1
    else:
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return [int(size) for size in np.ravel(sizes)]


def _assembler(space: Any) -> Assemble:
    """The space is examined here, once, and not on every step."""
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return lambda choices, _: next(choices) + start
    if isinstance(space, spaces.Dict):
        named = {key: _assembler(part) for key, part in space.items()}
        return lambda *sources: {key: assemble(*sources) for key, assemble in named.items()}
    if isinstance(space, spaces.Tuple):
        parts = [_assembler(part) for part in space]
        return lambda *sources: tuple(assemble(*sources) for assemble in parts)
    size, shape, dtype = int(np.prod(space.shape)), space.shape, space.dtype
    first = space.low if isinstance(space, spaces.Box) else getattr(space, "start", 0)

    def discrete(choices: Iterator[int], _: Iterator[float]) -> Any:
        return np.asarray(np.fromiter(choices, np.int64, size).reshape(shape) + first, dtype)

    def continuous(_: Iterator[int], values: Iterator[float]) -> Any:
        own = np.fromiter(values, np.float64, size).reshape(shape)
        own = own if dtype.kind == "f" else np.rint(own)
        return np.asarray(np.minimum(np.maximum(own, space.low), space.high), dtype)

    return continuous if _is_continuous(space) else discrete


def _flat_mask(space: Any, mask: Any) -> NDArray[Any]:
    is_nested = isinstance(mask, tuple | list) and len(mask) > 0 and not np.isscalar(mask[0])
    if mask is None:
        discrete = (part for part in _parts(space) if not _is_continuous(part))
        return np.ones(sum(sum(_choices(part)) for part in discrete), np.int8)
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        return np.concatenate([_flat_mask(part, mask.get(key)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple) and is_nested and len(mask) == len(space):
        return np.concatenate(list(map(_flat_mask, space, mask)))
    if is_nested:
        return np.concatenate([_flat_mask(spaces.Discrete(1), part) for part in mask])
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        # For Gymnasium, 0 and 1 fix a bit, and 2 leaves it free.
        return np.stack([np.ravel(mask) != 1, np.ravel(mask) != 0], axis=-1).ravel()
    return np.ravel(mask)
