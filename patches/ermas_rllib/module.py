"""One policy as an RLModule. Its weights keep the native layout, so either engine can load them."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchMultiCategorical
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from ermas.engine.distributions import MASKED
from ermas.models.blueprint import Blueprint

FEATURES, MASK, MEMORY = "features", "mask", "memory"

Batch = dict[str, Any]


def module_spec(blueprint: Blueprint, max_seq_len: int, period: int, minibatches: int) -> Any:
    """`period` counts the environment steps from one of the policy's decisions to the next."""
    role = blueprint.role
    observed = {FEATURES: spaces.Box(-np.inf, np.inf, (role.features,))}
    if role.masked:
        observed[MASK] = spaces.Box(0, 1, (role.logits,), np.uint8)
    return RLModuleSpec(
        PolicyModule,
        observation_space=spaces.Dict(dict(observed)),
        action_space=spaces.MultiDiscrete(list(role.heads)),
        model_config={
            "blueprint": blueprint.to_json(),
            "max_seq_len": max_seq_len,
            "period": period,
            "minibatches": minibatches,
        },
    )


class PolicyModule(TorchRLModule, ValueFunctionAPI):  # type: ignore[misc]
    """Batches are [rows, …], or [sequences, steps, …] if the model is recurrent."""

    def setup(self) -> None:
        self.model = Blueprint.from_json(self.model_config["blueprint"]).build()
        self.weights = torch.nn.Parameter(torch.zeros(self.model.size))
        heads = list(self.model.role.heads)
        self.action_dist_cls = TorchMultiCategorical.get_partial_dist_cls(input_lens=heads)

    def get_initial_state(self) -> Batch:
        size = self.model.memory_size
        return {MEMORY: np.zeros(size, np.float32)} if size else {}

    def compute_values(self, batch: Batch, embeddings: Any = None) -> Tensor:
        """[…, value heads]: the player's own return and, for an agent, the planner's."""
        values: Tensor = self._run(batch, critic=True)[Columns.VF_PREDS]
        return values

    def _forward_inference(self, batch: Batch, **_: Any) -> Batch:
        with torch.no_grad():
            return self._run(batch, critic=False)

    def _forward_exploration(self, batch: Batch, **_: Any) -> Batch:
        with torch.no_grad():
            return self._run(batch, critic=True)

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        return self._run(batch, critic=True)

    def _run(self, batch: Batch, critic: bool) -> Batch:
        observation, recurrent = batch[Columns.OBS], self.model.memory_size > 0
        features = observation[FEATURES]
        output = self.model.forward(
            self.model.named(self.weights[None]),
            features[None] if recurrent else features[None, :, None],
            batch[Columns.STATE_IN][MEMORY][None] if recurrent else None,
            critic=critic,
        )
        rows = features.shape[:-1]
        logits = output.logits.reshape(*rows, -1)
        if MASK in observation:
            logits = logits - MASKED * (observation[MASK] == 0)
        results: Batch = {Columns.ACTION_DIST_INPUTS: logits}
        if output.values is not None:
            results[Columns.VF_PREDS] = output.values.reshape(*rows, -1)
        if output.memory is not None:
            results[Columns.STATE_OUT] = {MEMORY: output.memory[0]}
        return results
