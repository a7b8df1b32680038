"""From what a user names as a planner to its network: the policy alone, without the critic."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ermas.config import Config
from ermas.evaluation.nominal import load_nominal_config
from ermas.models.blueprint import Blueprint
from ermas.planners import BuiltInPlanner, Location, Planner, StoredPlanner, find_planner
from ermas.training.command import Changes, Source, config_source
from ermas_envs.errors import InputError
from ermas_envs.protocol import Role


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
    planner = find_planner(source)
    if isinstance(planner, BuiltInPlanner):
        raise InputError(
            f"{source}: is a formula that the game itself plays, so it has no network. "
            "Give a trained planner."
        )
    if (
        isinstance(planner, StoredPlanner)
        and planner.blueprint
        and config is None
        and not overrides
    ):
        weights = planner.weights
    else:
        weights = planner.place_in(_game_config(planner, config, overrides))[1]
    blueprint = Blueprint.from_json(weights.description["model"])
    if not blueprint.role.has_choice:
        raise InputError(
            f"{source}: this planner has nothing to decide, so it has no network. "
            "Give one whose game lets it choose."
        )
    parameters = blueprint.build().parameters
    arrays = {name: weights.tensors[name][0] for name, p in parameters.items() if not p.critic}
    every_step = blueprint.role.period == 1 or weights.description["every_step"]
    return Policy(blueprint.architecture, blueprint.role, arrays, every_step)


def _game_config(planner: Planner, config: Source | None, overrides: Changes) -> Config:
    if config is not None:
        return load_nominal_config(config_source(None, config), overrides, (), strict=False)[0]
    if planner.trained is None:
        raise InputError(
            f"{planner.source}: is not a run, so its game is unknown. "
            "Name the game's config with --config, or with config= in Python."
        )
    return load_nominal_config(planner.trained, overrides, (), strict=False, folder=planner.run)[0]
