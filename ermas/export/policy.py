"""From a source to the network of a planner or an agent: the policy alone, without its critic."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ermas.config import Config
from ermas.config.presets import Changes, Source, config_source
from ermas.config.trained import is_trained
from ermas.models.blueprint import Blueprint
from ermas.models.published import model_section
from ermas.planners import (
    BuiltInPlanner,
    GivenPlanner,
    Location,
    Planner,
    PlannerSource,
    StoredPlanner,
    expanded,
    find_planner,
)
from ermas.runs.checkpoints import Weights
from ermas.training.starts import fit_weights, load_weights
from ermas.trials.nominal import load_nominal_config
from ermas_envs.errors import InputError
from ermas_envs.protocol import Role


@dataclass(frozen=True, eq=False)
class Policy:
    blueprint: Blueprint
    weights: dict[str, NDArray[np.float32]]
    """Those on which the logits depend, without a policy axis."""
    every_step: bool
    """Whether its memory advances on every step, or only when it decides."""

    @property
    def architecture(self) -> str:
        return self.blueprint.architecture

    @property
    def role(self) -> Role:
        return self.blueprint.role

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
        return {"logits": self.role.outputs} | memory


def find_policy(source: PlannerSource, config: Source | None, overrides: Changes) -> Policy:
    """Our own weights describe their network. Others need `config` to say what the game is."""
    given = None if config is None else config_source(None, config)
    planner = find_planner(source, given.parent if isinstance(given, Path) else None)
    if isinstance(planner, BuiltInPlanner):
        raise InputError(
            f"{source}: is a formula that the game itself plays, so it has no network. "
            "Give a trained planner."
        )
    if isinstance(planner, GivenPlanner):
        planner.as_network = True
    if (
        isinstance(planner, StoredPlanner)
        and planner.blueprint
        and config is None
        and not overrides
    ):
        weights = planner.weights
    else:
        weights = planner.place_in(_game_config(planner, config, overrides))[1]
    policy = _policy(weights, 0)
    if not policy.role.has_choice:
        raise InputError(
            f"{source}: this planner has nothing to decide, so it has no network. "
            "Give one whose game lets it choose."
        )
    return policy


def find_agent_policies(
    source: Location, team: int, config: Source | None, overrides: Changes
) -> list[Policy]:
    """Each agent's policy in one team. Agents who share a policy get the same object."""
    path = str(source if is_trained(source) else expanded(source))
    weights = load_weights(path, "agent", remap=True)
    if "model" not in weights.description:
        if config is None:
            raise InputError(f"{source}: is not a run, so its game is unknown. Give config=.")
        game = load_nominal_config(config_source(None, config), overrides, (), strict=False)[0]
        game = game.updated({"agent_policy.model": model_section(weights.tensors)})
        try:
            weights = fit_weights(weights, game, "agent")
        except InputError as error:
            raise InputError(f"{source} does not fit this game: {error}.") from error
        weights.description["model"] = Blueprint.of(game, "agent").to_json()
    teams, agents = weights.description["teams"], weights.description["model"]["n_agents"]
    if team not in range(teams):
        raise InputError(f"team is {team!r}, but the teams of {source} are 0 to {teams - 1}.")
    per_team = len(next(iter(weights.tensors.values()), range(teams))) // teams
    policies = [_policy(weights, int(team) * per_team + index) for index in range(per_team)]
    return [policies[agent % per_team] for agent in range(agents)]


def _policy(weights: Weights, index: int) -> Policy:
    blueprint = Blueprint.from_json(weights.description["model"])
    parameters = blueprint.build().parameters
    arrays = {name: weights.tensors[name][index] for name, p in parameters.items() if not p.critic}
    every_step = blueprint.role.period == 1 or weights.description["every_step"]
    return Policy(blueprint, arrays, every_step)


def _game_config(planner: Planner, config: Source | None, overrides: Changes) -> Config:
    if config is not None:
        return load_nominal_config(config_source(None, config), overrides, (), strict=False)[0]
    if planner.trained is None:
        raise InputError(
            f"{planner.source}: is not a run, so its game is unknown. "
            "Name the game's config with --config, or with config= in Python."
        )
    return load_nominal_config(planner.trained, overrides, (), strict=False, folder=planner.run)[0]
