"""RLlib's PPO learner, with cost sharing and with settings that change at run time."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.schedules.scheduler import Scheduler
from torch import Tensor

from ermas.engine.bank import Statistic
from ermas_envs.streams import derive
from ermas_rllib.advantages import CostSharingAdvantages, Objectives
from ermas_rllib.module import Batch

OWN_STATE = "cost_sharing"
"""The entry of `get_state` that holds what the stock learner would forget."""


def _select(rows: Batch, index: Tensor) -> Batch:
    """Some rows of a module's batch, or some sequences if it is recurrent."""
    return {
        name: _select(column, index) if isinstance(column, dict) else column[index]
        for name, column in rows.items()
    }


class CostSharingLearner(PPOTorchLearner):  # type: ignore[misc]
    """`learner_config_dict` maps each module to its hyperparameters, by the names in `Hyper`."""

    def build(self) -> None:
        if self._is_built:
            return
        super().build()
        initial = self.config.learner_config_dict
        self.hyperparameters: dict[str, dict[str, float]] = {name: {} for name in initial}
        self.objectives: dict[str, Objectives] = {}
        """By module. An agent without one maximises its own return."""
        self.seeds = dict.fromkeys(self.hyperparameters, 0)
        """Each module's random stream, for shuffling."""
        self.statistics = {name: [0.0] * len(Statistic) for name in self.hyperparameters}
        """Means over the minibatches of each module's latest update."""
        self._terms: dict[str, list[list[float]]] = defaultdict(list)
        self._configs: dict[str, Any] = {}
        for name, values in initial.items():
            self.set_hyperparameters(name, values)
        self._learner_connector.remove(GeneralAdvantageEstimation)
        self._learner_connector.append(CostSharingAdvantages(self.hyperparameters, self.objectives))

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """Without a scheduler, which would overwrite a learning rate set at run time."""
        weights = self.get_parameters(self.module[module_id])
        self.register_optimizer(
            module_id=module_id, optimizer=torch.optim.Adam(weights), params=weights
        )

    def set_hyperparameters(self, module_id: str, values: Mapping[str, float]) -> None:
        """Change some of them, and put each where stock PPO reads it."""
        hyper = self.hyperparameters[module_id]
        hyper.update(values)
        self.get_optimizer(module_id).param_groups[0]["lr"] = hyper["lr"]
        self.entropy_coeff_schedulers_per_module[module_id] = Scheduler(hyper["entropy_coeff"])
        self.curr_kl_coeffs_per_module[module_id] = torch.tensor(hyper["kl_coeff"])
        self._configs[module_id] = config = copy.copy(self.config)
        config.clip_param, config.kl_target = hyper["clip_param"], hyper["kl_target"]
        config.grad_clip = hyper["grad_clip"] if math.isfinite(hyper["grad_clip"]) else None

    def set_objectives(self, objectives: Mapping[str, Objectives]) -> None:
        self.objectives.clear()
        self.objectives.update(objectives)

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> Tensor:
        """The stock surrogate and entropy bonus, with the native value loss and KL estimate.

        `vf_clip_param` limits the change in value, as published. RLlib's caps the squared error.
        """
        hyper, counted = self.hyperparameters[module_id], batch[Columns.LOSS_MASK]
        stock: Tensor = super().compute_loss_for_module(
            module_id=module_id, config=self._configs[module_id], batch=batch, fwd_out=fwd_out
        )
        old, targets = batch[Columns.VF_PREDS][counted], batch[Columns.VALUE_TARGETS][counted]
        new, limit = fwd_out[Columns.VF_PREDS][counted], hyper["vf_clip_param"]
        errors = torch.stack([new, old + (new - old).clamp(-limit, limit)]) - targets
        value_loss: Tensor = errors.square().amax(0).sum(-1).mean()
        logits = fwd_out[Columns.ACTION_DIST_INPUTS][counted]
        policy = self.module[module_id].get_train_action_dist_cls().from_logits(logits)
        log_prob = policy.logp(batch[Columns.ACTIONS][counted])
        log_ratio = log_prob - batch[Columns.ACTION_LOGP][counted]
        kl: Tensor = (log_ratio.exp() - 1 - log_ratio).mean()
        entropy = policy.entropy().mean().item()
        policy_loss = stock.item() + hyper["entropy_coeff"] * entropy
        self._terms[module_id].append([policy_loss, value_loss.item(), entropy, kl.item()])
        return stock + hyper["vf_loss_coeff"] * value_loss + hyper["kl_coeff"] * kl

    def postprocess_gradients_for_module(
        self, *, module_id: str, config: Any, module_gradients_dict: Mapping[Any, Tensor]
    ) -> Any:
        if not module_gradients_dict:
            return {}
        norm = torch.nn.utils.get_total_norm(module_gradients_dict.values())
        self._terms[module_id][-1].append(norm.item())
        return super().postprocess_gradients_for_module(
            module_id=module_id,
            config=self._configs[module_id],
            module_gradients_dict=module_gradients_dict,
        )

    def before_gradient_based_update(self, *, timesteps: Mapping[str, Any]) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        self._terms.clear()

    def after_gradient_based_update(self, *, timesteps: Mapping[str, Any]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        for name, terms in self._terms.items():
            self.statistics[name] = np.mean(terms, axis=0).tolist()
            if self.hyperparameters[name]["kl_coeff"]:
                kl = self.statistics[name][Statistic.kl]
                self._update_module_kl_coeff(module_id=name, config=self._configs[name], kl_loss=kl)
                self.hyperparameters[name]["kl_coeff"] = self.curr_kl_coeffs_per_module[name].item()

    def _create_iterator_if_necessary(
        self, *, training_data: Any, num_epochs: int = 1, **_: Any
    ) -> Iterator[Any]:
        """Each module passes over its own rows once per epoch.

        The stock iterator cycles through a small batch until the largest one is used up.
        """
        batch = self._make_batch_if_necessary(training_data=training_data)
        by_module = batch.policy_batches
        for _epoch in range(num_epochs):
            parts = {name: self._shuffled(name, rows) for name, rows in by_module.items()}
            for step in range(max(map(len, parts.values()))):
                chosen = {
                    name: SampleBatch(_select(by_module[name], own[step]))
                    for name, own in parts.items()
                    if step < len(own)
                }
                yield MultiAgentBatch(chosen, batch.env_steps())

    def _shuffled(self, module_id: str, rows: Batch) -> tuple[Tensor, ...]:
        """The indices of each minibatch. Rows and sequences that are all masked are left out."""
        mask = rows[Columns.LOSS_MASK]
        useful = mask.reshape(len(mask), -1).any(1).nonzero()[:, 0]
        self.seeds[module_id] = seed = int(derive(self.seeds[module_id], 0))
        order = useful[np.random.default_rng(seed % 2**64).permutation(len(useful))]
        count = min(self.module[module_id].model_config["minibatches"], len(order))
        return tuple(order.tensor_split(count)) if count else ()

    def get_state(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        own = {
            "hyperparameters": self.hyperparameters,
            "objectives": self.objectives,
            "seeds": self.seeds,
            "statistics": self.statistics,
        }
        return {**super().get_state(*arguments, **options), OWN_STATE: copy.deepcopy(own)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        if own := state.get(OWN_STATE):
            for name, values in own["hyperparameters"].items():
                self.set_hyperparameters(name, values)
            self.set_objectives(own.get("objectives", {}))
            self.seeds, self.statistics = dict(own["seeds"]), dict(own["statistics"])
