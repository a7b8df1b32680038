"""The ordinary ways to write a value or a key, brought to one form."""

import re
from collections.abc import Mapping
from os import PathLike
from typing import Any

from ermas.config.tree import SWEEP, Items, Key, KeyPath, dotted, place_of, refusal
from ermas_envs.user_code import reference_to

MAX_DEPTH = 32
WEIGHT_KEYS = ("restore_tf_weights_agents", "restore_tf_weights_planner")

_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?")
_NOT_FINITE = re.compile(r"[-+]?\.?(nan|inf|infinity)", re.IGNORECASE)
_NULLS = {"", "~", "null", "Null", "NULL", "None"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TEXT_KEYS = {"name", "tag", "basedir", "model_ckpt_filepath", *WEIGHT_KEYS}
ARGUMENTS = frozenset({"kwargs", "task"})
"""The keys of `env` that hold a user's own values. No schema says which of them are text."""


class Unquoted(str):
    """Text as it was typed, without quotes, so that it may stand for any kind of value."""


def respell(value: Any, path: KeyPath = ()) -> Any:
    """A tree with text read as numbers, booleans and nulls, except where text is expected."""
    if len(path) > 2 * MAX_DEPTH:
        raise refusal("", f"{dotted(path[:3])} is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return _respell_mapping(value, path)
    if callable(value):
        return str(reference_to(value))
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [respell(item, (*path, index)) for index, item in enumerate(value)]
        return Items(items, value.places) if isinstance(value, Items) else items
    if isinstance(value, PathLike):
        return str(value)
    if not ARGUMENTS.isdisjoint(path):
        return _read_scalar(value.strip(), path) if isinstance(value, Unquoted) else value
    if _holds_text(path):
        return None if value is None or value in _NULLS else str(value)
    return _read_scalar(value.strip(), path) if isinstance(value, str) else value


def needs_quotes(text: str) -> bool:
    """Whether, among a game's settings, it would be read as something other than text."""
    return not isinstance(_read_scalar(text, ("env",)), str)


def _respell_mapping(mapping: Mapping[Any, Any], path: KeyPath) -> dict[str, Any]:
    tree = {}
    for key, child in mapping.items():
        name = key if isinstance(key, str) else str(key)
        if name == "custom_options" and ARGUMENTS.isdisjoint(path):
            if "custom_model_config" in mapping:
                message = "is another name for custom_model_config. Keep one of them."
                raise refusal(place_of(key), f"{dotted((*path, name))} {message}")
            name = Key("custom_model_config", place_of(key), dotted((*path, name)))
        tree[name] = respell(child, (*path, name))
    return tree


def _holds_text(path: KeyPath) -> bool:
    keys = [step for step in path if isinstance(step, str) and step != SWEEP]
    return bool(keys) and (
        keys[0] == "metadata" or keys[-1] in _TEXT_KEYS or keys[-1].endswith("_file")
    )


def _read_scalar(text: str, path: KeyPath) -> Any:
    # In a game's settings, "none" is one of the choices of some keys.
    if text in _NULLS or (text == "none" and "env" not in path):
        return None
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    number = text.replace("\N{MINUS SIGN}", "-")
    if len(number) < 400 and _NUMBER.fullmatch(number):
        digits = number.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    return _BOOLEANS.get(text.lower(), text)


def for_validation(value: Any) -> Any:
    """Plain values with booleans as text, which pydantic reads as booleans and never as numbers."""
    if isinstance(value, dict):
        return {
            str(key): plain(child) if key in ARGUMENTS else for_validation(child)
            for key, child in value.items()
        }
    if isinstance(value, list):
        return [for_validation(item) for item in value]
    return str(value).lower() if isinstance(value, bool) else value


def plain(value: Any) -> Any:
    """The same values without their places."""
    if isinstance(value, dict):
        return {str(key): plain(child) for key, child in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value
