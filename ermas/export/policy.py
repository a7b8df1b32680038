"""From what a user names as a planner to its network: the policy alone, without the critic."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.config.trained import is_trained
from ermas.evaluation.bench import Changes, load_bench
from ermas.evaluation.games import FORMULAS
from ermas.evaluation.planners import (
    UNIFORM,
    Location,
    Planner,
    find_planners,
    with_weights,
)
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights, find_weights
from ermas.runs.sweeps import POINTS
from ermas.training.command import Source, config_source
from ermas.training.starts import fit_weights, load_weights
from ermas_envs.errors import InputError
from ermas_envs.protocol import Role

logger = logging.getLogger("ermas")


@dataclass(frozen=True, eq=False)
class Policy:
    architecture: str
    role: Role
    weights: dict[str, NDArray[np.float32]]
    """Those on which the logits depend, without a policy axis."""
    every_step: bool
    """Whether its memory advances on every step, or only when it decides."""

    @property
    def memory_size(self) -> int:
        """The LSTM's output and then its cell, or 0."""
        return 2 * len(self.weights.get("lstm_pol/recurrent_kernel", ()))

    @property
    def inputs(self) -> dict[str, int]:
        """The width of each of the network's inputs, in order."""
        memory = {"memory": self.memory_size} if self.memory_size else {}
        return {"observation": self.role.features} | memory

    @property
    def outputs(self) -> dict[str, int]:
        memory = {"next_memory": self.memory_size} if self.memory_size else {}
        return {"logits": self.role.logits} | memory


def find_policy(source: Location, config: Source | None, overrides: Changes) -> Policy:
    """Our own weights describe their network. Others need `config` to say what the game is."""
    _check_source(source)
    weights = _stored_weights(source) if config is None and not overrides else None
    if weights is None or "model" not in weights.description:
        weights = _fitted(_first_planner(source), config, overrides)
    blueprint = Blueprint.from_json(weights.description["model"])
    if max(blueprint.role.heads) == 1:
        raise InputError(
            f"{source}: this planner has nothing to decide, so it has no network. "
            "Give one whose game lets it choose."
        )
    parameters = blueprint.build().parameters
    arrays = {name: weights.tensors[name][0] for name, p in parameters.items() if not p.critic}
    every_step = blueprint.role.period == 1 or weights.description["every_step"]
    return Policy(blueprint.architecture, blueprint.role, arrays, every_step)


def _check_source(source: Location) -> None:
    if isinstance(source, str) and source.strip() in FORMULAS:
        raise InputError(
            f"{source}: is a formula that the game itself plays, so it has no network. "
            "Give a trained planner."
        )
    if not str(source).strip():
        raise InputError("Name a planner: a run, a checkpoint or a weight file.")
    if Path(source).suffix in (".keras", ".pt2") and not is_directory(source):
        raise InputError(
            f"{source}: names an exported model, which Keras or torch loads by itself. "
            "Give the run that it came from."
        )
    if is_directory(Path(source, POINTS)):
        find_weights(Path(source), "planner")  # It refuses a sweep, and names some of its points.


def _stored_weights(source: Location) -> Weights | None:
    """A run's config stays unread: it may name a user's module, which need not be here."""
    if is_trained(source):
        return _first_planner(source).weights
    path = expanded(source)
    if source == UNIFORM or not (is_directory(path) or path.suffix == ".safetensors"):
        return None
    return load_weights(str(path), "planner", remap=True)


def _first_planner(source: Location) -> Planner:
    first, *others = find_planners(source)
    if others:
        logger.warning("%s has several seeds. Using the first. To choose, add /SEED.", source)
    return first


def expanded(path: Location) -> Path:
    return Path(path).expanduser() if Path(path).parts[:1] == ("~",) else Path(path)


def is_directory(path: Location) -> bool:
    try:
        return expanded(path).is_dir()
    except OSError:
        return False


def _fitted(planner: Planner, config: Source | None, overrides: Changes) -> Weights:
    """The planner's weights, with a description of its network in the given game."""
    game = planner.trained if config is None else config_source(None, config)
    if game is None:
        raise InputError(
            f"{planner.source}: is not a run, so its game is unknown. "
            "Name the game's config with --config, or with config= in Python."
        )
    bench, _ = load_bench(game, overrides, (), strict=False)
    try:
        seated = bench.updated(planner.changes)
        blueprint = Blueprint.of(seated, "planner")
        weights = with_weights(planner, seated).weights or Weights({}, {"every_step": False})
        _check_heads(weights.description, blueprint.role)
        if weights.tensors:
            weights = fit_weights(weights, seated, "planner")
    except InputError as error:
        raise InputError(
            f"{planner.source} does not fit this game: {str(error).rstrip('.')}. "
            "Name the config that it was trained with."
        ) from error
    return Weights(weights.tensors, weights.description | {"model": blueprint.to_json()})


def _check_heads(description: dict[str, Any], role: Role) -> None:
    own = Blueprint.from_json(description["model"]).role if "model" in description else role
    if own.heads != role.heads:
        raise InputError(f"it chooses among {own.heads} actions, and the game has {role.heads}")
