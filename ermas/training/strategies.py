"""Stored policies as tables of action probabilities, for games that have a Markov form."""

import numpy as np
import torch

from ermas.engine.assembly import flat_weights
from ermas.engine.interface import Floats
from ermas.engine.side import with_indices
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas_envs.device import CPU
from ermas_envs.protocol import FiniteGame, GameSettings, RoleName


class Strategies:
    """One game's `MarkovGame`, and the way from weights to probabilities in its states."""

    def __init__(self, settings: GameSettings):
        self.game = settings.markov()
        batched = settings.game_class()([settings], 1, CPU)
        assert isinstance(batched, FiniteGame)
        self._batched = batched

    def agents(self, weights: Weights) -> Floats:
        """[teams, agents who are present, states, actions]"""
        seats, table = self._batched.spec.n_agents, self._probabilities(weights, "agent")
        table = table.reshape(weights.description["teams"], -1, *table.shape[-2:])
        table = np.broadcast_to(table, (len(table), seats, *table.shape[-2:]))
        return table[:, : self.game.n_agents, self.game.seen[:, 0]]

    def planner(self, weights: Weights) -> Floats:
        """[states, actions]"""
        return self._probabilities(weights, "planner")[0, 0, self.game.seen[:, 1]]  # type: ignore[no-any-return]

    @torch.no_grad()
    def _probabilities(self, weights: Weights, role: RoleName) -> Floats:
        """[policies, 1 or agents, observations, actions]"""
        blueprint = Blueprint.from_json(weights.description["model"])
        model, features = blueprint.build(), self._batched.observation_table(role)
        observations = len(features)
        if blueprint.sees_index:
            features = with_indices(features, self._batched.spec.n_agents)
        if model.size:
            flat = torch.from_numpy(flat_weights(model, weights)).double()
        else:
            flat = torch.zeros(weights.description["teams"], 0)
        inputs = torch.from_numpy(features).double()[None, :, None].expand(len(flat), -1, -1, -1)
        logits = model.forward(model.named(flat), inputs, critic=False).logits
        return logits.softmax(-1).numpy().reshape(len(flat), -1, observations, model.role.logits)
