"""Explicit random streams: SplitMix64 (Steele, Lea and Flood, 2014), one int64 of state each."""

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array
from ermas_envs.kernels import rule

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_STRIDE = _GOLDEN.astype(np.int64)
_MIX_A = np.uint64(0xBF58476D1CE4E5B9)
_MIX_B = np.uint64(0x94D049BB133111EB)


@rule
def mix(z: Array) -> Array:
    """Scramble a uint64, or in NumPy an array of them. It is a bijection."""
    z = (z ^ (z >> np.uint64(30))) * _MIX_A
    z = (z ^ (z >> np.uint64(27))) * _MIX_B
    return z ^ (z >> np.uint64(31))


@rule
def _unit(state: int) -> float:
    return np.int64(mix(np.uint64(state)) >> np.uint64(11)) * 2.0**-53


@rule
def uniform(streams: Array, index: int) -> float:
    """The next draw in [0, 1) of stream `index`."""
    state = np.int64(streams[index] + _STRIDE)
    streams[index] = state
    return _unit(state)  # type: ignore[arg-type]


@rule
def fill_uniform(streams: Array, index: int, draws: Array) -> None:
    """The same as calling `uniform` for each entry of `draws`, but on vector instructions."""
    state = streams[index]
    for entry in range(draws.shape[0]):
        state += _STRIDE
        draws[entry] = _unit(state)
    streams[index] = state


@rule
def below(streams: Array, index: int, bound: int) -> int:
    """The next draw in 0, …, bound − 1 of stream `index`."""
    return int(uniform(streams, index) * bound)


def derive(seeds: NDArray[np.int64] | int, keys: NDArray[np.int64] | int) -> NDArray[np.int64]:
    """Independent seeds, one for each (seed, key) pair. The arguments broadcast."""
    with np.errstate(over="ignore"):
        parent = mix(np.asarray(seeds, np.int64).astype(np.uint64) + _GOLDEN)
        child = mix(parent + np.asarray(keys, np.int64).astype(np.uint64) * _GOLDEN)
    return np.asarray(child).astype(np.int64)
