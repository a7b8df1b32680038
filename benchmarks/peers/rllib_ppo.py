"""Stock RLlib PPO: `python -m benchmarks.peers.rllib_ppo [ITERATIONS RUNNERS ENVS_PER_RUNNER]`.

Call `measure` in a process that has not imported Ray, which reads its address settings on import.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.peers import work


@contextmanager
def private_ray(cpus: int) -> Iterator[None]:
    """A Ray instance that contacts only loopback: no public DNS, metadata or usage reports."""
    if "ray" in sys.modules and os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        raise RuntimeError("Ray is already imported. Run this benchmark in its own process.")
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        with patch.dict(os.environ, settings, HOME=home):
            import ray

            ray.init(
                "local",
                num_cpus=cpus,
                include_dashboard=False,
                log_to_driver=False,
                object_store_memory=500 * 2**20,
                _node_ip_address="127.0.0.1",
            )
            try:
                yield
            finally:
                ray.shutdown()


def flat_environment() -> type:
    from ermas_envs import CoopBimatrixEnvWrapper3

    class FlatEnvironment(CoopBimatrixEnvWrapper3):
        """Observes the game's one field directly, which spares RLlib a flattening connector."""

        def __init__(self, env_config: Any):
            super().__init__(env_config)
            self.observation_spaces = self.unwrap(self.observation_spaces)

        @staticmethod
        def unwrap(by_player: Any) -> Any:
            return {player: fields["oa"] for player, fields in by_player.items()}

        def reset(self, **arguments: Any) -> Any:
            observations, infos = super().reset(**arguments)
            return self.unwrap(observations), infos

        def step(self, action_dict: Any) -> Any:
            observations, *rest = super().step(action_dict)
            return self.unwrap(observations), *rest

    return FlatEnvironment


def configure(runners: int, envs_per_runner: int) -> Any:
    from ray.rllib.algorithms.ppo import PPOConfig

    own_settings = {
        role: PPOConfig.overrides(lr=rate, entropy_coeff=work.ENTROPY_COEFF[role])
        for role, rate in work.LEARNING_RATE.items()
    }
    towers = {"fcnet_hiddens": [work.HIDDEN], "fcnet_activation": "relu", "vf_share_layers": False}
    return (
        PPOConfig()
        .environment(flat_environment(), env_config={"env_config_dict": work.ENV_SECTION})
        .env_runners(
            num_env_runners=runners, num_envs_per_env_runner=envs_per_runner, sample_timeout_s=600
        )
        .multi_agent(
            policies=set(own_settings),
            policy_mapping_fn=lambda player, *_, **__: "planner" if player == "p" else "agent",
            algorithm_config_overrides_per_module=own_settings,
        )
        .rl_module(model_config=towers)
        .training(
            train_batch_size_per_learner=work.BATCH,
            # RLlib counts the agents' rows, and each episode chunk gains a masked one.
            minibatch_size=work.AGENTS
            * (work.BATCH + 2 * max(runners, 1) * envs_per_runner)
            // work.MINIBATCHES,
            num_epochs=1,
            gamma=work.GAMMA,
            lambda_=work.GAE_LAMBDA,
            clip_param=work.CLIP,
            vf_clip_param=float("inf"),  # RLlib's clamps the squared error, which stops learning.
            vf_loss_coeff=work.VALUE_COEFF,
            grad_clip=work.GRADIENT_CLIP,
            use_kl_loss=False,
        )
        .debugging(seed=0, log_sys_usage=False)
    )


def measure(iterations: int = 3, runners: int = 2, envs_per_runner: int = 100) -> dict[str, Any]:
    """Steps/s after start-up and one warm-up iteration, and the latest mean episode returns."""
    began = time.perf_counter()
    with private_ray(max(runners, 1)):
        algorithm = configure(runners, envs_per_runner).build_algo()
        try:
            first = algorithm.train()
            start = time.perf_counter()
            results = [algorithm.train() for _ in range(iterations)]
            seconds = time.perf_counter() - start
        finally:
            algorithm.stop()
    before, after = (result["env_runners"] for result in (first, results[-1]))
    steps = after["num_env_steps_sampled_lifetime"] - before["num_env_steps_sampled_lifetime"]
    returns = after.get("agent_episode_returns_mean", {})
    return {
        "steps_per_s": float(steps / seconds),
        "startup_s": start - began,
        "runners": runners,
        "envs_per_runner": envs_per_runner,
        "returns": {player: float(value) for player, value in returns.items()},
    }


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:]))))
