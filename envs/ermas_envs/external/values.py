"""An environment's own values, such as its task, on their way to JSON and back."""

import json
from copy import deepcopy
from typing import Any

import numpy as np


def as_json(value: Any) -> str:
    return json.dumps(value, default=_as_list)


def _as_list(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        kinds = "numbers, text, lists, dicts and NumPy arrays"
        raise TypeError(f"a {type(value).__name__} cannot be saved. Return only {kinds}")
    return value.tolist()


def shaped_like(own: Any, value: Any) -> Any:
    """`value`, from JSON, with the tuples, arrays and keys that `own` has in the same places."""
    if as_json(own) == as_json(value):
        return deepcopy(own)
    if isinstance(own, dict) and isinstance(value, dict):
        keys = {str(key): key for key in own}
        entries = ((keys.get(name, name), entry) for name, entry in value.items())
        return {key: shaped_like(own.get(key), entry) for key, entry in entries}
    if isinstance(own, np.ndarray | tuple) and isinstance(value, list):
        return tuple(value) if isinstance(own, tuple) else np.array(value)
    return value
