"""From a source to the network of a planner or an agent: the policy alone, without its critic."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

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


class Policy(torch.nn.Module):
    """One step of the model that trains. Double precision keeps it from that model's kernels."""

    def __init__(self, stored: Weights, index: int):
        super().__init__()
        self.blueprint = blueprint = Blueprint.from_json(stored.description["model"])
        self.architecture, self.role = blueprint.architecture, blueprint.role
        self.every_step = self.role.period == 1 or stored.description["every_step"]
        """Whether its memory advances on every step, or only when it decides."""
        self._model = model = blueprint.build()
        self.memory_size = model.memory_size // 2
        """The LSTM's output and then its cell, or 0."""
        self.inputs, self.outputs = (
            {"observation": self.role.features},
            {"logits": self.role.outputs},
        )
        """The width of each, in order."""
        if self.memory_size:
            self.inputs["memory"] = self.outputs["next_memory"] = self.memory_size
        own = [name for name, parameter in model.parameters.items() if not parameter.critic]
        self.weights = {name: stored.tensors[name][index] for name in own}
        """Those on which the logits depend, without a policy axis."""
        tensors = {name: torch.zeros(each.shape) for name, each in model.parameters.items()}
        tensors |= {name: torch.tensor(array) for name, array in self.weights.items()}
        for name, tensor in model.prepared(
            {n: t[None].double() for n, t in tensors.items()}
        ).items():
            if name in own or name not in tensors:  # The second kind has the policy's tower first.
                self.register_buffer(
                    name.replace("/", "__"), tensor if name in own else tensor[:, :1].clone()
                )

    def forward(self, observation: Tensor, memory: Tensor | None = None) -> Any:
        """The logits before masking, or for a recurrent policy (logits, next memory)."""
        weights = {name.replace("__", "/"): tensor for name, tensor in self.named_buffers()}
        both = None if memory is None else memory.repeat(1, 2)[None]  # With room for the critic's
        logits, _, after = self._model.forward(
            weights, observation[None, :, None], both, critic=False
        )
        return (
            logits[0, :, 0] if after is None else (logits[0, :, 0], after[0, :, : self.memory_size])
        )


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
    if isinstance(planner, StoredPlanner) and planner.blueprint and not (config or overrides):
        policy = Policy(planner.weights, 0)
    else:
        policy = Policy(planner.place_in(_game_config(planner, config, overrides))[1], 0)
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
    policies = [Policy(weights, int(team) * per_team + index) for index in range(per_team)]
    return [policies[agent % per_team] for agent in range(agents)]


def _game_config(planner: Planner, config: Source | None, overrides: Changes) -> Config:
    if config is not None:
        return load_nominal_config(config_source(None, config), overrides, (), strict=False)[0]
    if planner.trained is None:
        raise InputError(
            f"{planner.source}: is not a run, so its game is unknown. "
            "Name the game's config with --config, or with config= in Python."
        )
    return load_nominal_config(planner.trained, overrides, (), strict=False, folder=planner.run)[0]
