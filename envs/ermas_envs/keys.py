"""Walk nested settings by their dotted keys."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from operator import is_
from typing import Any

from pydantic import BaseModel

KeyPath = tuple[str | int, ...]


class Names(list[str]):
    """Stands for a list whose items are walked one by one, and gives their order."""


def dotted(path: Iterable[str | int]) -> str:
    return ".".join(map(str, path))


def item_name(item: Any) -> str | None:
    """What a list item is called: a component's only key, or a stage's name."""
    if isinstance(item, Mapping):
        item = item.get("name", next(iter(item)) if len(item) == 1 else None)
    return item if isinstance(item, str) else None


def walk(
    value: Any, whole: Collection[str] = (), path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any]]:
    """Each value that has no keys below it, with its path. Components and stages go by name.

    The value of a dotted key in `whole` is not entered.
    """
    if whole and dotted(path) in whole:
        yield path, value
    elif isinstance(value, Mapping):
        for key, child in value.items():
            yield from walk(child, whole, (*path, key))
    elif _has_named_items(value):
        yield path, Names(str(item_name(item)) for item in value)
        for item in value:
            name = str(item_name(item))
            yield from walk(item if "name" in item else item[name] or {}, whole, (*path, name))
    else:
        yield path, value


def leaves(value: Any, whole: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    """`walk`, with dotted keys."""
    return ((dotted(path), leaf) for path, leaf in walk(value, whole))


def texts_in(value: Any) -> Iterator[str]:
    """Every text in a section, a dict or a list, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, BaseModel | dict | list | tuple):
        for part in value if isinstance(value, list | tuple) else dict(value).values():
            yield from texts_in(part)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """`value` with each of those texts changed. A part without a change stays the same object."""
    if isinstance(value, BaseModel | dict):
        parts = ((key, old, with_texts(old, change)) for key, old in dict(value).items())
        if changed := {key: new for key, old, new in parts if new is not old}:
            return value | changed if isinstance(value, dict) else value.model_copy(update=changed)
    elif type(value) in (list, tuple):
        items = [with_texts(item, change) for item in value]
        return value if all(map(is_, items, value)) else type(value)(items)
    return change(value) if isinstance(value, str) else value


def _has_named_items(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else ()
    if not all(isinstance(item, Mapping) and item_name(item) for item in items):
        return False
    components = [item[item_name(item)] for item in items if "name" not in item]
    are_sections = all(isinstance(keys, Mapping | None) for keys in components)
    return bool(items) and are_sections and len(set(map(item_name, items))) == len(items)
