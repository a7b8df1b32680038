"""Configs before validation: dictionaries and lists whose keys remember where they were written.

No function here changes its arguments, so trees may share branches.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from ermas.config.policy import MODEL_ALIASES
from ermas_envs.errors import InputError
from ermas_envs.keys import KeyPath as KeyPath
from ermas_envs.keys import dotted as dotted
from ermas_envs.keys import item_name as item_name
from ermas_envs.keys import leaves as leaves

Tree = dict[str, Any]

SWEEP = "SWEEP"
_METHOD_SWITCHES = ("use_ermas", "gradients")
"""A later `method` replaces these keys of the `ermas` section."""
_SAME_SETTING = {"n_agents": "num_players", "num_players": "n_agents"}


class Key(str):
    """A key with its place, such as `config.yaml:14`, and its dotted name there if that differs."""

    place: str
    written: str | None

    def __new__(cls, name: str, place: str = "", written: str | None = None) -> Self:
        key = super().__new__(cls, name)
        key.place, key.written = place, written
        return key


class Items(list[Any]):
    """A list that knows the place of each item."""

    def __init__(self, items: Iterable[Any], places: Sequence[str]):
        super().__init__(items)
        self.places = places


def place_of(key: object) -> str:
    return key.place if isinstance(key, Key) else ""


def is_override(place: str) -> bool:
    """Whether a place is an option or a call, which outranks the file."""
    return place.startswith(("--", "override "))


def refusal(place: str, message: str) -> InputError:
    return InputError(f"{place}: {message}" if place else message)


def nested(dotted_key: str, value: Any, place: str = "") -> Tree:
    """`a.b` and 1 give `{"a": {"b": 1}}`."""
    first, *rest = dotted_key.split(".")
    for name in reversed(rest):
        value = {Key(name.strip(), place): value}
    return {Key(first.strip(), place): value}


def is_sweep(value: Any) -> bool:
    return isinstance(value, dict) and SWEEP in value


def key_in(mapping: Tree, name: str) -> str:
    """The mapping's own key object, which knows its place."""
    return next(key for key in mapping if key == name)


def _is_component(item: Any) -> bool:
    return isinstance(item, dict) and len(item) == 1 and "name" not in item


def index_in(items: list[Any], step: str | int) -> int | None:
    """The position that an index or an item's name stands for."""
    names = [item_name(item) for item in items]
    if isinstance(step, str) and step in names:
        return names.index(step)
    return next((index for index in range(len(items)) if str(index) == str(step)), None)


def merge(base: Any, over: Any, clears: bool = False) -> Any:
    """`over` laid on `base`. Mappings merge, and a mapping reaches into a list's items.

    A null leaves a section as it is, like an empty section in a file, unless it `clears`.
    """
    if over is None and isinstance(base, dict) and not (is_sweep(base) or clears):
        return base
    if not isinstance(over, dict) or is_sweep(over):
        return over
    if is_sweep(base) and isinstance(base[SWEEP], list):
        return {key_in(base, SWEEP): [merge(choice, over, clears) for choice in base[SWEEP]]}
    if isinstance(base, list):
        return _merge_items(base, over, clears)
    if not isinstance(base, dict):
        return over
    merged = _without_superseded(base, over)
    if over.get("method") and isinstance(switches := merged.get("ermas"), dict):
        merged["ermas"] = {k: v for k, v in switches.items() if k not in _METHOD_SWITCHES}
    for key, value in over.items():
        below = merged.pop(key, None)
        # A section keeps its own line when one of its keys is overridden.
        kept = isinstance(below, dict | list) and isinstance(value, dict) and not is_sweep(value)
        old = key_in(base, key) if kept else key
        merged[old if place_of(old) else key] = merge(below, value, clears)
    return merged


def _without_superseded(base: Tree, over: Tree) -> Tree:
    """Drop another model's options, and the other name of a setting that has two."""
    dropped = {other for name, other in _SAME_SETTING.items() if name in over}
    old, new = base.get("custom_model"), over.get("custom_model")
    both_named = isinstance(old, str) and isinstance(new, str)
    if both_named and MODEL_ALIASES.get(str(old), old) != MODEL_ALIASES.get(str(new), new):
        dropped.add("custom_model_config")
    return {key: value for key, value in base.items() if key not in dropped}


def _merge_items(base: list[Any], over: Tree, clears: bool) -> list[Any]:
    items = list(base)
    places = list(getattr(base, "places", [""] * len(base)))
    for key, value in over.items():
        index = index_in(items, key)
        if index is None:
            if not key.isidentifier() or any(isinstance(i, dict) and "name" in i for i in items):
                raise refusal(place_of(key), f"this list of {len(items)} has no item {key}.")
            items.append({key: value})
            places.append(place_of(key))
            continue
        if items[index] == key:
            items[index] = {key: None}
        by_name = _is_component(items[index]) and key in items[index]
        items[index] = merge(items[index], {key: value} if by_name else value, clears)
        if not isinstance(value, dict):
            places[index] = place_of(key)
    return Items(items, places)


def locate(tree: Any, path: KeyPath) -> tuple[str, str, bool]:
    """The place of a key or of the nearest thing above it, its name there, and if it was given."""
    place, given = "", True
    names: list[str] = []
    for step in path:
        if isinstance(tree, list) and (index := index_in(tree, step)) is not None:
            place = (tree.places[index] if isinstance(tree, Items) else "") or place
            tree = tree[index]
            # A component goes by its own key, which is this step or the next.
            if not _is_component(tree):
                names.append(str(step))
            if not _is_component(tree) or step not in tree:
                continue
        names.append(str(step))
        if not isinstance(tree, dict) or step not in tree:
            tree, given = None, False
            continue
        key = key_in(tree, str(step))
        tree, given = tree[key], bool(place_of(key))
        place = place_of(key) or place
        if isinstance(key, Key) and key.written:
            names = [key.written]
    return place, dotted(names), given
