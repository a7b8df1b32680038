"""The engine that runs RLlib's PPO. `RunnableEngine` does all but the learning."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas.config import Config
from ermas.engine.bank import Slots
from ermas.engine.interface import LOGGED, Floats, Start
from ermas.engine.running import RLLIB_VERSION_KEY, RunnableEngine, runs_every_step
from ermas.engine.states import below, prefixed
from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.protocol import Game, RoleName, State
from ermas_rllib.algorithm import build_algorithm
from ermas_rllib.episodes import environment_key
from ermas_rllib.match import Match, module_id
from ermas_rllib.storage import learner_arrays, load_learner

FORMAT_VERSION = 1


class RllibEngine(RunnableEngine[Match]):
    """It trains one run. Each policy and each probe is an RLlib module.

    A seed gives the same games, first weights and random draws as on the native engine.
    """

    def __init__(self, configs: Sequence[Config], starts: Sequence[Start]):
        (config,) = configs
        super().__init__(configs, CPU)
        every_step = runs_every_step(self.models["planner"], "planner", starts)
        self.algorithm = build_algorithm(config, every_step)
        self.learner = self.algorithm.learner
        self.modules = self.learner.module
        self._start(starts, self._game(1, config.trainer.envs))

    def train(self) -> None:
        self._learn(self._begin_training())

    def set_objective(self, own: Floats, target: Floats) -> None:
        own, target = self._per_agent(own), self._per_agent(target)
        by_module: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
        for seat, slot in np.ndenumerate(self.layout.agent_slots):
            weights = own.item(seat), target.item(seat)
            by_module[module_id("agent", int(slot))][str(seat[-1])] = weights
        self.learner.set_objectives(self.learner.objectives | by_module)

    def set_team_weights(self, weights: Floats) -> None:
        by_env = self._per_agent(weights[..., None])[0, :, 0].repeat(self.main.game.envs)
        planner = {
            environment_key(env): (weight, 0.0) for env, weight in enumerate(by_env.tolist())
        }
        self.learner.set_objectives(self.learner.objectives | {module_id("planner", 0): planner})

    def set_hyperparameter(self, role: RoleName, name: str, values: Floats) -> None:
        for slot in range(self.layout.count if role == "agent" else 1):
            self.learner.set_hyperparameters(module_id(role, slot), {name: float(values[0])})

    def finite(self) -> NDArray[np.bool_]:
        weights = all(bool(module.weights.isfinite().all()) for module in self.modules.values())
        return np.array([weights and np.isfinite(list(self.learner.statistics.values())).all()])

    def save(self) -> list[State]:
        state = prefixed("learner", learner_arrays(self.learner)) | self._episode_state()
        return [state | {RLLIB_VERSION_KEY: np.array([FORMAT_VERSION])}]

    def restore(self, states: Sequence[State]) -> None:
        (state,) = states
        if (version := int(state[RLLIB_VERSION_KEY][0])) > FORMAT_VERSION:
            raise InputError(
                f"the checkpoint's RLlib state has format version {version}, and this ermas reads "
                f"up to {FORMAT_VERSION}. Use the newer ermas that wrote it."
            )
        load_learner(self.learner, below("learner", state))
        self._load_episode_state(state)

    def _new_batch(self, game: Game, learns: bool) -> Match:
        return Match(game, self.modules, first_only=not learns)

    def _learn(self, batch: Match) -> None:
        self.algorithm.train_on(batch)

    def _new_policies(
        self, role: RoleName, slots: Slots, seeds: Slots, weights: NDArray[np.float32]
    ) -> None:
        for slot, seed, own in zip(slots.tolist(), seeds.tolist(), weights, strict=True):
            self._weights_of(role, slot).copy_(torch.tensor(own))
            self.learner.get_optimizer(module_id(role, slot)).state.clear()
            self.learner.seeds[module_id(role, slot)] = seed

    def _read_weights(self, role: RoleName, slots: Slots) -> Tensor:
        return torch.stack([self._weights_of(role, slot) for slot in slots.tolist()])

    def _write_weights(self, slots: Slots, weights: Tensor) -> None:
        for slot, own in zip(slots.tolist(), weights, strict=True):
            self._weights_of("agent", slot).copy_(own)

    def _statistics(self, role: RoleName) -> Floats:
        statistics, hyper = self.learner.statistics, self.learner.hyperparameters
        names = self.main.learning(role)
        return np.array([statistics[n] + [hyper[n][key.name] for key in LOGGED] for n in names])

    def _weights_of(self, role: RoleName, slot: int) -> Tensor:
        """A module's weights, to read or to change in place."""
        weights: Tensor = self.modules[module_id(role, slot)].weights
        return weights.detach()
