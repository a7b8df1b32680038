"""`key: {SWEEP: [a, b]}`: the points of a sweep, and their names."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from ermas.config.spelling import plain
from ermas.config.tree import (
    SWEEP,
    Items,
    Key,
    KeyPath,
    dotted,
    is_sweep,
    key_in,
    place_of,
    refusal,
)

MAX_POINTS = 10_000
MAX_NAME_LENGTH = 80

Choices = dict[str, Any]
"""The value that each swept key takes."""


def count_points(value: Any, path: KeyPath = ()) -> int:
    """How many points there are, without making them. Checks each sweep's form."""
    if is_sweep(value):
        place, choices = place_of(key_in(value, SWEEP)), value[SWEEP]
        if not path:
            raise refusal(place, "SWEEP stands for one key's value, as in `lr: {SWEEP: [1, 2]}`.")
        if len(value) > 1:
            raise refusal(place, f"{dotted(path)}: SWEEP cannot have other keys beside it.")
        if not isinstance(choices, list) or not choices:
            raise refusal(place, f"{dotted(path)}: SWEEP needs a list of one or more values.")
        return sum(count_points(choice, path) for choice in choices)
    return math.prod(count_points(child, (*path, step)) for step, child in _children(value))


def expand(value: Any, path: KeyPath = ()) -> list[tuple[Any, Choices, str]]:
    """Each point's tree, its choices, and the place of the value if it was itself a choice.

    Keys vary in alphabetical order, the last fastest, however the file orders them.
    """
    if is_sweep(value):
        places = getattr(value[SWEEP], "places", [""] * len(value[SWEEP]))
        return [
            (tree, {dotted(path): plain(tree)} | choices, place)
            for choice, place in zip(value[SWEEP], places, strict=True)
            for tree, choices, _ in expand(choice, path)
        ]
    options = {step: expand(child, _step(value, path, step)) for step, child in _children(value)}
    swept = sorted(step for step, points in options.items() if points[0][1])
    if not swept:
        return [(value, {}, "")]
    points = []
    for picks in product(*(options[step] for step in swept)):
        choices = {key: choice for _, chosen, _ in picks for key, choice in chosen.items()}
        points.append((_substitute(value, swept, picks), choices, ""))
    return points


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from enumerate(value)


def _step(parent: Any, path: KeyPath, step: Any) -> KeyPath:
    """A component's own key names it, so its index is left out."""
    child = parent[step]
    is_component = path[-1:] == ("components",) and isinstance(step, int) and not is_sweep(child)
    return path if is_component else (*path, step)


def _substitute(parent: Any, steps: list[Any], picks: Sequence[tuple[Any, Choices, str]]) -> Any:
    copy = dict(parent) if isinstance(parent, dict) else list(parent)
    for step, (tree, _, place) in zip(steps, picks, strict=True):
        if place and isinstance(copy, dict):
            del copy[step]
            copy[Key(step, place, getattr(step, "written", None))] = tree
        else:
            copy[step] = tree
    return Items(copy, parent.places) if isinstance(parent, Items) else copy


def point_names(points: Sequence[Choices]) -> list[str]:
    """Folder names such as `003-epsilon=10.0-seed=1`, from the keys whose values differ.

    The budget is left out, so that raising it continues the same folders.
    """
    keys = [
        key
        for key in dict.fromkeys(key for choices in points for key in choices)
        if key != "general.episodes" and any(p.get(key) != points[0].get(key) for p in points)
    ]
    endings = Counter(key.rsplit(".", 1)[-1] for key in keys)
    labels = {key: end if endings[end := key.rsplit(".", 1)[-1]] == 1 else key for key in keys}
    names = []
    for index, choices in enumerate(points):
        parts = [f"{_safe(labels[key])}={_safe(choices[key])}" for key in keys if key in choices]
        names.append("-".join([f"{index:03d}", *parts])[:MAX_NAME_LENGTH].rstrip(".-="))
    return names


def _safe(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return re.sub(r"[^A-Za-z0-9.+-]+", "_", text).strip("_")[-32:]
