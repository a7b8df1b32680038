"""From a file, a preset or a mapping to the configs of its points."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ermas.config.defaults import derived_keys
from ermas.config.files import Bindings, Files
from ermas.config.legacy import without_legacy
from ermas.config.messages import blame
from ermas.config.migrations import state_layout
from ermas.config.naming import (
    check_keys_are_read,
    check_one_name,
    is_published,
    uses_ermas,
    with_named_method,
)
from ermas.config.overrides import Overrides, apply_overrides
from ermas.config.policy import MAX_COUNT
from ermas.config.presets import find_config, preset_path
from ermas.config.reading import read_file
from ermas.config.recorded import RESOLVED_FILE
from ermas.config.resolving import Config, resolve
from ermas.config.spelling import respell
from ermas.config.sweep import MAX_POINTS, Choices, count_points, expand, point_names
from ermas.config.tree import Tree, locate, merge, nested, refusal
from ermas.config.warpdrive import check_name, translate
from ermas_envs.errors import InputError


@dataclass(frozen=True)
class Point:
    """One run of a sweep."""

    name: str
    """A folder name, unique in the sweep."""
    values: dict[str, Any]
    """The value of each swept key, by dotted name."""
    config: Config
    derived: tuple[str, ...] = ()
    """The dotted keys whose values the game has computed. A run that resumes keeps its own."""


@dataclass(frozen=True)
class Loaded:
    points: list[Point]
    warnings: list[str]
    is_sweep: bool = False
    """Whether the points get folders of their own."""
    _tree: Tree = field(default_factory=dict, repr=False, compare=False)
    _source: str = field(default="", repr=False, compare=False)

    def where(self, dotted_key: str) -> str:
        """`file:line` or the option that set a key. For a default, the nearest section's line."""
        return locate(self._tree, tuple(dotted_key.split(".")))[0] or self._source or "config"


def load_config(
    source: Path | str | Mapping[str, Any],
    *,
    overrides: Overrides = (),
    bindings: Bindings = (),
    seed: int | None = None,
    seeds: int | None = None,
    strict: bool = True,
    published: bool = False,
    run_dir: Path | None = None,
) -> Loaded:
    """Read, override, expand and validate. Raises `InputError` at the first fault.

    `seeds` repeats each point with that many seeds, counting up from the point's own or from 0.
    Without `strict`, unbound placeholders and missing weights are only warnings.
    With `published`, `ermas.use_ermas` switches on the published method, as in the paper's files.
    So it does for a run of that method, in `run_dir` or in the folder whose config this is.
    """
    tree, path = _read(source)
    origin = str(path or "")
    check_one_name(tree, origin)
    own_folder = path.parent if path and path.stem == "config" else None
    records = [record for folder in {run_dir, own_folder} for record in _records(folder)]
    published = published or any(is_published(each) and uses_ermas(each) for each in records)
    warnings = [f"{path} is empty, so it gives every key its default."] if path and not tree else []
    files = Files(path.parent if path else None, bindings, strict, origin)
    if records or (path and path.name == RESOLVED_FILE):
        state_layout(tree, files.find)
    tree = apply_overrides(tree, overrides)
    if seed is not None:
        tree = merge(tree, nested("trainer.seed", seed, f"--seed {seed}"))
    _check_size(tree, seeds, origin)
    runs: list[tuple[Choices, Config, tuple[str, ...]]] = []
    legacy: set[str] = set()
    for written, choices, _ in expand(tree):
        point, notes = translate(written, origin)
        point, ignored = without_legacy(with_named_method(point, published or is_published(point)))
        config = resolve(point, origin, files)
        derived = derived_keys(config.env, point)
        runs += [(*run, derived) for run in _repeat(choices, config, seeds, point)]
        warnings += notes + _idle_settings(config)
        legacy.update(ignored)
    if not records:  # A run that exists goes on with the keys that it was started with.
        check_keys_are_read(tree, [config for _, config, _ in runs], origin)
    if legacy:
        keys = ", ".join(sorted(legacy))
        warnings.insert(0, f"These published keys have no effect here: {keys}.")
    warnings += files.warnings
    warnings += [f"--bind {name}: no path starts with {name}." for name in sorted(files.unused)]
    names = point_names([choices for choices, *_ in runs])
    points = [Point(name, *run) for name, run in zip(names, runs, strict=True)]
    is_sweep = len(points) > 1 or seeds is not None
    places = point if point.keys() != written.keys() else tree
    return Loaded(points, list(dict.fromkeys(warnings)), is_sweep, places, origin)


def _records(folder: Path | None) -> Iterator[Tree]:
    """The settings of the run in `folder`, or of the first point of its sweep."""
    for run in [folder, *sorted(folder.glob("points/*"))[:1]] if folder else ():
        with suppress(InputError):  # Checking that run reports it.
            if os.path.exists(run / RESOLVED_FILE):  # noqa: PTH110
                yield respell(read_file(run / RESOLVED_FILE))


def _read(source: Path | str | Mapping[str, Any]) -> tuple[Tree, Path | None]:
    if isinstance(source, Mapping):
        tree, path = dict(source), None
    else:
        path = Path(os.path.expanduser(source))  # noqa: PTH111
        if not os.path.lexists(path):
            path = preset_path(str(source))
        elif path.is_dir():
            path = find_config(path) or path
        tree = read_file(path)
    check_name(tree)
    return respell(tree), path


def _check_size(tree: Tree, seeds: int | None, origin: str) -> None:
    if seeds is not None and seeds < 1:
        raise InputError(f"--seeds {seeds}: must be at least 1.")
    if count_points(tree) * (seeds or 1) > MAX_POINTS:
        cause = "the SWEEP lists and --seeds" if seeds else "the SWEEP lists"
        raise refusal(origin, f"{cause} make more than {MAX_POINTS:,} points. Use fewer values.")


def _repeat(
    choices: Choices, config: Config, seeds: int | None, tree: Tree
) -> list[tuple[Choices, Config]]:
    if seeds is None:
        return [(choices, config)]
    first = config.trainer.seed or 0
    if first + seeds - 1 > MAX_COUNT:
        raise blame(tree, ("trainer", "seed"), f"{seeds} seeds from here pass {MAX_COUNT}.")
    trainers = [config.trainer.model_copy(update={"seed": first + k}) for k in range(seeds)]
    return [
        (choices | {"trainer.seed": trainer.seed}, config.model_copy(update={"trainer": trainer}))
        for trainer in trainers
    ]


def _idle_settings(config: Config) -> list[str]:
    general = config.general
    roles = [
        ("agent_policy", config.agent_policy, "agents", general.train_agents),
        ("planner_policy", config.planner_policy, "planner", general.train_planner),
    ]
    return [
        f"{section} is random, so general.train_{who} has no effect."
        for section, policy, who, trains in roles
        if trains and policy.model.architecture == "random" and not config.stages
    ]
