"""From a validation failure to one message: where, which key, and what to do."""

import json
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ermas.config.legacy import LEGACY_KEYS
from ermas.config.schema import ConflictError, Settings
from ermas.config.tree import KeyPath, Tree, dotted, is_override, locate, refusal
from ermas_envs.errors import InputError
from ermas_envs.protocol import SettingError

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list",
    "list": "a list",
    "dict": "a section of `key: value` lines",
    "model": "a section of `key: value` lines",
}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most", "lt": "less than"}


def blame(tree: Tree, path: KeyPath, problem: str, source: str = "") -> InputError:
    place, name, _ = locate(tree, path)
    return refusal(place or source, f"{name}: {problem}" if name else problem)


def explain(
    error: ValidationError | SettingError,
    schema: type[BaseModel],
    tree: Tree,
    prefix: KeyPath,
    source: str,
) -> InputError:
    """The first fault found in the part of `tree` at `prefix`, which `schema` validated."""
    if isinstance(error, SettingError):
        return _from_validator(error, tree, prefix, source)
    # A misspelt key explains the missing one that comes with it.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = (*prefix, *fault["loc"])
    if fault["type"] != "extra_forbidden" and path[-1:] in [("int",), ("str",)]:
        path = path[:-1]  # The branch of a union, not a key.
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return _from_validator(cause, tree, path, source)
    if fault["type"] == "extra_forbidden":
        known = [*keys_of(_section_at(schema, fault["loc"][:-1]))]
        return unknown_key(tree, path, known, source)
    return blame(tree, path, _problem(fault), source)


def first_fault(error: ValidationError | SettingError) -> SettingError:
    """The key and the problem, for a caller that knows the place. Components go by their names."""
    if isinstance(error, SettingError):
        return error
    fault = error.errors()[0]
    cause = fault.get("ctx", {}).get("error")
    key = (*fault["loc"], *getattr(cause, "key", ()))
    problem = str(cause) if isinstance(cause, SettingError) else _problem(fault)
    return SettingError(tuple(step for step in key if isinstance(step, str)), problem)


def unknown_key(tree: Tree, path: KeyPath, known: Iterable[str], source: str) -> InputError:
    place, name, _ = locate(tree, path)
    typed, known = str(path[-1]), sorted(known)
    elsewhere = [key for key in _dotted_keys(Settings) if key == typed or key.endswith(f".{typed}")]
    accepted = [*known, *sorted(LEGACY_KEYS.get(dotted(path[:-1]), ()))]
    close = get_close_matches(typed.lower(), accepted, n=1, cutoff=0.8 if elsewhere else 0.6)
    if not close and not elsewhere:
        close = [key for key in known if key.startswith(typed)]
    if close:
        advice = f"Did you mean {name.removesuffix(typed)}{close[0]}?"
    elif elsewhere:
        advice = f"Did you mean {' or '.join(elsewhere)}, each part indented under the one before?"
    else:
        advice = f"The keys here are {', '.join(known)}."
    return refusal(place or source, f"unknown key {name}. {advice}")


def keys_of(section: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in section.model_fields.items()]


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The section classes that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def _dotted_keys(section: type[BaseModel]) -> Iterator[str]:
    for key, field in zip(keys_of(section), section.model_fields.values(), strict=True):
        yield key
        for inner in sections_in(field.annotation) if key != "stages" else ():
            yield from (f"{key}.{below}" for below in _dotted_keys(inner))


def _section_at(section: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    for step in path:
        fields = dict(zip(keys_of(section), section.model_fields.values(), strict=True))
        if step in fields:
            section = next(sections_in(fields[str(step)].annotation), section)
    return section


def _from_validator(error: SettingError, tree: Tree, prefix: KeyPath, source: str) -> InputError:
    place, name, given = locate(tree, (*prefix, *error.key))
    if isinstance(error, ConflictError):
        other_place, _, other_given = locate(tree, (*prefix, *error.other))
        if other_given and (not given or is_override(other_place)):
            place = other_place
    separator = " " if str(error).startswith(("is ", "has ", "must ", "needs ")) else ": "
    return refusal(place or source, f"{name}{separator}{error}")


def shown(value: Any) -> str:
    """A value as a config would spell it, on one short line."""
    if value in ("true", "false"):
        return str(value)
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _problem(fault: ErrorDetails) -> str:
    kind, context, value = fault["type"], fault.get("ctx", {}), shown(fault["input"])
    if kind == "missing":
        return "is missing."
    if kind == "value_error":
        return f"{str(context['error']).rstrip('.')}. It is {value}."
    if kind == "literal_error":
        return f"{value} is not supported. Use {context['expected']}."
    for bound, words in _BOUNDS.items():
        if bound in context:
            limit = context[bound]
            limit = f"{limit:g}" if isinstance(limit, float) else limit
            return f"must be {words} {limit}, not {value}."
    if expected := _EXPECTED.get(kind.split("_")[0]):
        comma = kind.endswith("parsing") and "," in value
        hint = " Write numbers without commas, such as 0.5 or 15000." if comma else ""
        return f"must be {expected}, not {value}.{hint}"
    return f"{fault['msg']}. It is {value}."
