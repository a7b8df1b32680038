"""From what a user names as a planner to its weights and settings."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ermas.config import Config, changed_keys, config_from_dict
from ermas.config.reading import read_file
from ermas.config.trained import (
    EVERY_PLANNER,
    PHASE_ONE,
    PREFIX,
    TEST_AGENTS,
    is_trained,
    trained_names,
    trained_runs,
    trained_test,
)
from ermas.evaluation.games import FORMULAS, LEARNED_POLICY, values_of
from ermas.evaluation.shapes import model_of
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights, find_weights
from ermas.runs.sources import RESOLVED_FILE
from ermas.runs.store import CHECKPOINTS
from ermas.runs.sweeps import POINTS
from ermas.training.starts import load_weights
from ermas_envs.errors import InputError

UNIFORM, CONSTANT = "uniform", "constant:"
BUILT_IN = (UNIFORM, f"{CONSTANT}K", *FORMULAS)
CERTAIN_LOGIT = 1000.0
MODEL = "planner_policy.model"

Location = str | PathLike[str]
Named = Sequence[str] | Mapping[str, Location | Sequence[Location]]

logger = logging.getLogger("ermas")


@dataclass(frozen=True, eq=False)
class Planner:
    source: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    """What it needs of a config: its network, or the formula that the game plays for it."""
    weights: Weights | None = None
    trained: Config | None = None
    """The config of its run, if it comes from one of ours."""
    action: int | None = None
    """Of a constant planner, whose weights depend on the game."""


def named_planners(planners: Named) -> dict[str, list[Planner]]:
    """The planners of each method. A source alone is its own name."""
    methods: dict[str, list[Planner]] = {}
    for name, source in _pairs(planners):
        try:
            methods.setdefault(name, []).extend(find_planners(source))
        except InputError as error:
            raise InputError(f"--planner {name}: {error}") from error
    if not methods:
        raise InputError("Name a planner, as in: --planner mine=run --planner uniform=uniform.")
    return methods


def _pairs(planners: Named) -> Iterable[tuple[str, Location]]:
    pairs: list[tuple[str, Location]] = []
    if isinstance(planners, Mapping):
        for name, given in planners.items():
            sources = [given] if isinstance(given, str | PathLike) else given
            pairs += [(str(name), source) for source in sources]
    else:
        for option in map(str, [planners] if isinstance(planners, str) else planners):
            # A name may begin with "=", and the folders of a sweep hold one.
            split = option.find("=", 1)
            alone = split < 0 or _exists(option)
            pairs.append((option, option) if alone else (option[:split], option[split + 1 :]))
    for name, source in pairs:
        if not name.strip() or not str(source).strip() or not name.isprintable():
            raise InputError(f"--planner {name!r}: write it as NAME=SOURCE, on one line.")
        if source == PREFIX + EVERY_PLANNER and (names := trained_names()):
            learned = [each for each in names if each not in (PHASE_ONE, TEST_AGENTS)]
            yield from ((PREFIX + each, PREFIX + each) for each in learned)
            yield from ((each, each) for each in FORMULAS)
        else:
            yield name.strip(), source


def default_test(methods: Mapping[str, Sequence[Planner]]) -> Path | None:
    """If a planner came with the package, the config of the test that it took."""
    sources = (planner.source for own in methods.values() for planner in own)
    return trained_test() if any(map(is_trained, sources)) else None


def _exists(text: str) -> bool:
    try:
        return Path(text).exists()
    except OSError:
        return False


def find_planners(source: Location) -> list[Planner]:
    """A sweep gives one planner for each point, and anything else gives one."""
    if isinstance(source, str) and (built_in := _built_in(source.strip())):
        return [built_in]
    if is_trained(source):
        runs = trained_runs(str(source))
        return [replace(stored_planner(run), source=str(source)) for run in runs]
    path = Path(source).expanduser() if str(source).startswith("~/") else Path(source)
    if not _exists(str(path)) and ".tf.weights." not in path.name:
        raise InputError(
            f"{source}: no such file or directory. Give a run, a sweep, a checkpoint, a weight "
            f"file or one of {', '.join(BUILT_IN)}."
        )
    points = sorted(point for point in path.glob(f"{POINTS}/*") if point.is_dir())
    planners = [stored_planner(each) for each in points or [path]]
    configs = [planner.trained for planner in planners if planner.trained]
    swept = {key for other in configs for key in changed_keys(configs[0], other)}
    if swept := {key for key in swept - {"trainer.seed"} if "restore_tf_weights" not in key}:
        logger.warning(
            "%s: its points count as seeds, but differ in %s.", source, ", ".join(sorted(swept))
        )
    return planners


def stored_planner(path: Path, trained: Config | None = None) -> Planner:
    file, warnings = find_weights(path, "planner")
    for warning in warnings:
        logger.warning("%s", warning)
    weights = load_weights(str(file), "planner", remap=True)
    run = file.parent.parent.parent
    if (
        trained is None
        and file.parent.parent.name == CHECKPOINTS
        and _exists(f"{run}/{RESOLVED_FILE}")
    ):
        trained = config_from_dict(read_file(run / RESOLVED_FILE))
    own = values_of(trained) if trained else {}
    changes = {key: own[key] for key in LEARNED_POLICY if key in own}
    if trained is None and _has_no_choice(weights):
        raise InputError(
            f"{path}: this planner had nothing to decide. Give its whole run, whose config holds "
            f"the policy, or one of {', '.join(BUILT_IN)}."
        )
    return Planner(str(path), changes | {MODEL: model_of(weights)}, weights, trained)


def _has_no_choice(weights: Weights) -> bool:
    stored = weights.description.get("model")
    return bool(stored) and max(weights.description["model"]["role"]["heads"]) == 1


def _built_in(name: str) -> Planner | None:
    if name == UNIFORM or name in FORMULAS:
        return Planner(name, FORMULAS.get(name, {}) | {MODEL: {"custom_model": "random"}})
    if not name.startswith(CONSTANT):
        return None
    action = name.removeprefix(CONSTANT).strip()
    if not action.isdecimal() or len(action) > 9:
        raise InputError(f"{name}: K is the number of an action, from 0, as in constant:1.")
    return Planner(name, {MODEL: {"custom_model": "ppo_linear"}}, action=int(action))


def with_weights(planner: Planner, config: Config) -> Planner:
    """A constant planner is a linear one whose bias outweighs all else, in every action head."""
    if planner.action is None:
        return planner
    model = Blueprint.of(config, "planner").build()
    heads = model.role.heads
    if planner.action >= min(heads):
        raise InputError(f"the planner's actions in this game are 0 to {min(heads) - 1}")
    tensors = {name: np.zeros((1, *p.shape), np.float32) for name, p in model.parameters.items()}
    if tensors:
        tensors["logits/bias"][0, np.cumsum((0, *heads[:-1])) + planner.action] = CERTAIN_LOGIT
    return replace(planner, weights=Weights(tensors, {"teams": 1, "every_step": False}))
