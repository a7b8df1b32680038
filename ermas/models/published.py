"""Read the published `{agent,planner}.tf.weights.global-step-N` files, without running them.

A file is a pickle of {"a" or "p": {name: array}}. Its arrays are rebuilt here from their shape,
type and bytes, so nothing that the file names is ever imported or called.
"""

import io
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.config.policy import CONV_LSTM
from ermas_envs.errors import InputError

_OLDER_LAYER = re.compile(r"(embedding|conv2d)(?:_(\d{1,4}))?")
_ADVICE = "Give a file such as agent.tf.weights.global-step-1000, or a run directory."


class _Dtype:
    """Stands in for a pickled `numpy.dtype`."""

    def __init__(self, code: str, *_: object):
        if code not in ("f2", "f4", "f8"):
            raise pickle.UnpicklingError(f"it holds an array of type {code!r}, not of floats")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = np.dtype(self.code).newbyteorder(state[1])


class _Array:
    """Stands in for a pickled `numpy.ndarray`, and for the function that makes one."""

    def __init__(self, *_: object):
        self.values: NDArray[Any] | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, data = state[-4:]
        self.values = _from_buffer(data, kind, shape, "F" if is_fortran else "C").values


def _from_buffer(data: bytes, kind: _Dtype, shape: tuple[int, ...], order: Any) -> _Array:
    array = _Array()
    array.values = np.frombuffer(data, kind.dtype).reshape(shape, order=order)
    return array


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "collections.OrderedDict": OrderedDict,
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _Array,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy._core.multiarray._reconstruct": _Array,
            # Pickle protocol 5 writes arrays this way.
            "numpy.core.numeric._frombuffer": _from_buffer,
            "numpy._core.numeric._frombuffer": _from_buffer,
        }
        wanted = f"{module}.{name}"
        if wanted not in allowed:
            raise pickle.UnpicklingError(f"it refers to {wanted!r}, which was not run")
        return allowed[wanted]


def read_published(path: str | Path, remap: bool = False) -> dict[str, NDArray[np.float32]]:
    """The weights in a published file, by parameter name. `remap` accepts older layer names."""
    weights = _weights(path, _unpickle(path))
    older = [name for name in weights if _OLDER_LAYER.fullmatch(name.split("/")[0])]
    if older and not remap:
        raise InputError(
            f"{path}: {older[0]!r} is an older layer name. Set general.remap to true to load it."
        )
    renamed = {_newer(name) if name in older else name: array for name, array in weights.items()}
    if len(renamed) < len(weights):
        raise InputError(f"{path}: two of its layers have the same place in the network. {_ADVICE}")
    return renamed


def _unpickle(path: str | Path) -> object:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the weights: {error.strerror}. {_ADVICE}") from error
    try:
        # A dry pass, so that a damaged length or position never becomes an allocation.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                raise ValueError("a position is out of range")
        return _Unpickler(io.BytesIO(data)).load()
    except pickle.UnpicklingError as error:
        raise InputError(f"{path}: not a published weight file: {error}. {_ADVICE}") from error
    except Exception as error:  # Unpickling damaged data can raise anything.
        raise InputError(
            f"{path}: cut short, damaged, or not a published weight file. {_ADVICE}"
        ) from error


def _weights(path: str | Path, content: object) -> dict[str, NDArray[np.float32]]:
    policies = list(content.items()) if isinstance(content, dict) else []
    if len(policies) != 1 or not isinstance(policies[0][1], dict):
        raise InputError(f"{path}: does not hold the weights of exactly one policy. {_ADVICE}")
    policy, arrays = policies[0]
    weights = {}
    for name, array in arrays.items():
        values = getattr(array, "values", None)
        if not isinstance(name, str) or not isinstance(values, np.ndarray):
            raise InputError(f"{path}: the entry {name!r} is not a named array. {_ADVICE}")
        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise InputError(f"{path}: {name!r} is not finite. Use weights from an earlier step.")
        weights[name.removeprefix(f"{policy}/")] = np.array(values, np.float32, order="C")
    return weights


def _newer(name: str) -> str:
    """Older layers are numbered through the towers: agent's policy and critic, then planner's."""
    layer, slash, rest = name.partition("/")
    kind, _, suffix = layer.partition("_")
    number = int(suffix or 0)
    towers = ("pol", "val")
    if kind == "embedding":
        return f"embedding_{towers[number % 2]}{slash}{rest}"
    return f"conv2D_{number % 2 + 1}_{towers[number // 2 % 2]}{slash}{rest}"


def model_section(tensors: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """The `model` section of a config for these weights, which have a leading policy axis.

    A published file does not name its network, but the shapes of its arrays give it away.
    """
    architecture, options = _network({name: array.shape[1:] for name, array in tensors.items()})
    return {"custom_model": architecture, "custom_model_config": options}


def _network(shapes: dict[str, tuple[int, ...]]) -> tuple[str, dict[str, Any]]:
    def widths(pattern: str, first: int) -> list[int]:
        names = (f"{pattern.format(layer)}/kernel" for layer in count(first))
        return [shapes[name][-1] for name in takewhile(shapes.get, names)]

    if not (recurrent := shapes.get("lstm_pol/recurrent_kernel")):
        layers = {f"{n}_n": widths(n + "{}", 0) for n in ("shared", "pre_logits", "pre_values")}
        return ("ppo_fc", layers) if any(layers.values()) else ("ppo_linear", {})
    dense = widths("dense{}_pol", 1)
    options = {"lstm_cell_size": recurrent[0], "num_fc": len(dense)}
    if dense:
        options["fc_dim"] = dense[0]
    if embedding := shapes.get("embedding_pol/embeddings"):
        options |= {"input_emb_vocab": embedding[0], "idx_emb_dim": embedding[-1]}
        options["num_conv"] = len(widths("conv2D_{}_pol", 1))
    return CONV_LSTM, options
