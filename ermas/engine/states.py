"""Nest, split and join flat dictionaries of arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.protocol import State


def prefixed(prefix: str, state: Mapping[str, NDArray[Any]]) -> State:
    return {f"{prefix}/{name}": array for name, array in state.items()}


def below(prefix: str, state: Mapping[str, NDArray[Any]]) -> State:
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in state.items() if name.startswith(start)}


def split(state: State, parts: int) -> list[State]:
    """Cut every array into equal parts along its first axis."""
    pieces = {name: np.split(array, parts) for name, array in state.items()}
    return [{name: piece[k] for name, piece in pieces.items()} for k in range(parts)]


def join(states: Sequence[State]) -> State:
    """Undo `split`. Single numbers, which a method may keep in a checkpoint, are left out."""
    names = [name for name, array in states[0].items() if array.ndim]
    return {name: np.concatenate(_padded([state[name] for state in states])) for name in names}


def _padded(arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Rows of bytes may differ in length from run to run. Shorter ones get zeros at their end."""
    if arrays[0].dtype != np.uint8 or arrays[0].ndim != 2:
        return arrays
    width = max(array.shape[1] for array in arrays)
    return [np.pad(array, ((0, 0), (0, width - array.shape[1]))) for array in arrays]
