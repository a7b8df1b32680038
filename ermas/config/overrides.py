"""`--set section.key=value`, laid over a tree."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ermas.config.reading import read_text
from ermas.config.spelling import Unquoted, respell
from ermas.config.tree import (
    SWEEP,
    Items,
    Tree,
    is_override,
    is_sweep,
    item_name,
    leaves,
    merge,
    nested,
    place_of,
    refusal,
)
from ermas_envs.protocol import SettingError
from ermas_envs.registry import game_name, settings_class

Overrides = Iterable[str] | Mapping[str, Any]


SCHEDULED = re.compile(
    r"(?!.*\b(pbt|kwargs|candidates)\.)(.*\.)?(agent|planner)_policy\.(lr|entropy_coeff)"
)
"""The keys that have a `_schedule` beside them, which replaces them."""


def apply_changes(tree: Tree, changes: Overrides) -> Tree:
    """Change only the keys that are named. A null puts a section back to its defaults."""
    for key, value, place in _assignments(changes):
        tree = _assigned(tree, key, value, place)
    return tree


def apply_overrides(tree: Tree, overrides: Overrides) -> Tree:
    """A user's changes. Each also removes what would replace it: a schedule, or a stage's value."""
    assignments = list(_assignments(overrides))
    given = _by_key(assignments)
    for key in filter(SCHEDULED.fullmatch, given):
        schedule, place = f"{key}_schedule", given[key][1]
        if schedule not in given:
            assignments.append((schedule, None, place))
        elif given[schedule][0] is not None and place.startswith("--set"):
            raise refusal(place, f"{schedule} replaces this value. Set only one of the two.")
    for key, value, place in assignments:
        tree = _assigned(tree, key, value, place)
        if isinstance(stages := tree.get("stages"), list):
            tree = tree | {"stages": _without(stages, nested(key, value))}
    return tree


def overridden_keys(overrides: Overrides) -> list[str]:
    return list(_by_key(_assignments(overrides)))


def _by_key(assignments: Iterable[tuple[str, Any, str]]) -> dict[str, tuple[Any, str]]:
    """Each value and its place. A mapping gives one for each of its keys."""
    return {
        key.removesuffix(f".{SWEEP}"): (leaf, place)
        for name, value, place in assignments
        for key, leaf in leaves(respell(nested(name, value)))
    }


def _assigned(tree: Tree, key: str, value: Any, place: str) -> Tree:
    if not all(part.strip() for part in key.split(".")):
        raise refusal(place, "write it as section.key=value.")
    if key.startswith("env.components."):
        tree = _with_components(tree)
    changed: Tree = merge(tree, respell(nested(key, value, place)), clears=True)
    return changed


def _without(own: Any, override: Tree) -> Any:
    """The stages, or a part of one, without the values that `override` sets for the whole run."""
    if isinstance(own, list):
        items = (_without(item, override) for item in own)
        return Items(items, getattr(own, "places", [""] * len(own)))
    if not isinstance(own, dict) or is_sweep(own):
        return own
    kept = {}
    for key, value in own.items():
        if isinstance(below := override.get(key), dict) and not is_sweep(below):
            kept[key] = _without(value, below)
        elif key not in override or key == "components" or is_override(place_of(key)):
            kept[key] = value
    return kept


def _assignments(overrides: Overrides) -> Iterator[tuple[str, Any, str]]:
    if isinstance(overrides, Mapping):
        yield from ((key, value, f"override {key}") for key, value in overrides.items())
    else:
        yield from map(_parse, [overrides] if isinstance(overrides, str) else overrides)


def _parse(option: str) -> tuple[str, Any, str]:
    place = f"--set {option}"
    key, equals, text = (part.strip() for part in option.partition("="))
    if not equals:
        raise refusal(place, "write it as section.key=value.")
    # Only these need a parser, so a name or path with "#" or ": " in it stays whole.
    is_yaml = text.startswith(("[", "{", "'", '"', "SWEEP:"))
    return key, read_text(text, lambda _: place) if is_yaml else Unquoted(text), place


def _with_components(tree: Tree) -> Tree:
    """List the game's default components, so that changing one does not remove the rest."""
    env = tree.get("env") or {}
    if not isinstance(env, dict) or is_sweep(env) or env.get("components") is not None:
        return tree
    try:
        settings = settings_class(game_name({**env, "components": None}))
    except SettingError:
        return tree
    if "components" not in settings.model_fields:
        return tree
    components = settings().model_dump(mode="json").get("components")
    if components is None:
        return tree
    return tree | {"env": env | {"components": [{item_name(item): None} for item in components]}}
