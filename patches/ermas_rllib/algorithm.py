"""RLlib's PPO, in this process and without a Ray instance, on a batched game."""

import tempfile
from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED, NUM_ENV_STEPS_SAMPLED_LIFETIME

from ermas.config import Config
from ermas.engine.assembly import hyperparameters
from ermas.engine.bank import Hyper
from ermas.engine.seating import Layout
from ermas.models.blueprint import Blueprint
from ermas_envs.protocol import ROLES, RoleName
from ermas_rllib import quietly
from ermas_rllib.learner import CostSharingLearner
from ermas_rllib.match import Match, module_id
from ermas_rllib.module import module_spec


class MatchRunner(EnvRunner):  # type: ignore[misc]
    """Samples from a `Match`, whose environments step together and can be saved.

    The match plays the learner's own modules, so there are no weights to receive.
    """

    match: Match
    gammas: Mapping[str, float]

    def sample(self, **_: Any) -> list[Any]:
        steps = self.config.rollout_fragment_length
        sampled = steps * self.match.game.size
        self.metrics.log_value(NUM_ENV_STEPS_SAMPLED, sampled, reduce="sum")
        self.metrics.log_value(NUM_ENV_STEPS_SAMPLED_LIFETIME, sampled, reduce="lifetime_sum")
        return self.match.sample(steps, self.gammas)

    def get_metrics(self) -> Any:
        return self.metrics.reduce()

    def get_spaces(self) -> dict[str, Any]:
        specs = self.config.rl_module_spec.rl_module_specs
        return {name: (spec.observation_space, spec.action_space) for name, spec in specs.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        pass

    def assert_healthy(self) -> None:
        pass


class LocalPPO(PPO):  # type: ignore[misc]
    """`training_step` is the stock one. It starts no Ray, opens no socket and leaves no folder."""

    def __init__(self, config: Any, **options: Any):
        # A Trainable looks for its own address by way of a public DNS server. And even without
        # remote runners the config and the weights go through `ray.put`, which would start Ray.
        with (
            patch("ray.util.get_node_ip_address", return_value="127.0.0.1"),
            patch("ray.put", side_effect=lambda value: value),
        ):
            super().__init__(config, **options)
        self.env_runner_group.sync_weights = lambda **_: None

    @property
    def learner(self) -> CostSharingLearner:
        (result,) = self.learner_group.foreach_learner(lambda learner: learner)
        learner: CostSharingLearner = result.get()
        return learner

    def train_on(self, match: Match) -> None:
        """One PPO iteration of the modules that learn in `match`."""
        hyper = self.learner.hyperparameters
        self.env_runner.match = match
        self.env_runner.gammas = {name: values["gamma"] for name, values in hyper.items()}
        self.train()
        match.game.synchronise()

    def _setup_logdir(self) -> None:
        self._logdir = tempfile.gettempdir()  # Nothing is written there.


def build_algorithm(config: Config, every_step: bool) -> LocalPPO:
    """A module for each policy and probe. With `every_step` the planner's runs on every step."""
    trainer, specs, hyper = config.trainer, {}, {}
    for role, count in zip(ROLES, (Layout(config, 1).count, 1), strict=True):
        values = dict(zip(Hyper.__members__, hyperparameters(config, role), strict=True))
        for slot in range(count):
            specs[module_id(role, slot)] = _spec(config, role, every_step)
            hyper[module_id(role, slot)] = values
    settings = (
        PPOConfig(algo_class=LocalPPO)
        .env_runners(
            env_runner_cls=MatchRunner,
            num_env_runners=0,
            num_envs_per_env_runner=trainer.envs,
            rollout_fragment_length=trainer.steps_per_env,
        )
        .multi_agent(policies=set(specs))
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
        .learners(learner_class=CostSharingLearner, learner_config_dict=hyper)
        .training(
            train_batch_size_per_learner=trainer.envs * trainer.steps_per_env,
            minibatch_size=None,
            num_epochs=trainer.num_sgd_iter,
            grad_clip_by="global_norm",
            use_critic=False,  # The learner adds the value loss and the KL penalty.
            use_kl_loss=False,
        )
        # Otherwise gradients that are not finite become zeros, and divergence goes unnoticed.
        .framework("torch", torch_skip_nan_gradients=True)
        .debugging(log_sys_usage=False)
    )
    with quietly():
        return LocalPPO(settings)


def _spec(config: Config, role: RoleName, every_step: bool) -> Any:
    blueprint, trainer = Blueprint.of(config, role), config.trainer
    period = 1 if every_step else blueprint.role.period
    # Sequences are padded to full length, so a rarely acting planner gets short ones.
    longest = min(trainer.steps_per_env, config.env.spec().episode_length) // period + 2
    length = min(config.policy(role).model.max_seq_len, longest)
    own_count = config.planner_policy.minibatches if role == "planner" else None
    return module_spec(blueprint, length, period, own_count or trainer.minibatches)
