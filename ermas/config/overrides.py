"""`--set section.key=value`, laid over a tree."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ermas.config.reading import read_text
from ermas.config.spelling import Unquoted, respell
from ermas.config.tree import Tree, is_sweep, item_name, merge, nested, refusal
from ermas_envs.protocol import SettingError
from ermas_envs.registry import game_name, settings_class

Overrides = Iterable[str] | Mapping[str, Any]


def apply_overrides(tree: Tree, overrides: Overrides) -> Tree:
    for key, value, place in _assignments(overrides):
        if not all(part.strip() for part in key.split(".")):
            raise refusal(place, "write it as section.key=value.")
        if key.startswith("env.components."):
            tree = _with_components(tree)
        tree = merge(tree, respell(nested(key, value, place)))
    return tree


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
