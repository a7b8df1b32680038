import subprocess
import sys

import numpy as np
import pytest

import ermas_envs
from ermas_envs.errors import InputError

pytestmark = pytest.mark.slow


def test_rllib_checks_pass_and_the_episode_ends_for_all(section):
    from ray.rllib.utils.pre_checks.env import check_multiagent_environments

    from ermas_envs.adapters.rllib import GameWrapper

    env = GameWrapper({"env_config_dict": section})
    check_multiagent_environments(env)
    env.reset()
    ended = []
    for _ in range(12):
        seen, _, terminated, *_ = env.step(
            {p: env.get_action_space(p).sample() for p in env.agents}
        )
        ended.append(terminated["__all__"])
    assert ended == [False] * 11 + [True]
    assert seen["0"] in env.observation_space
    assert seen["p"] in env.observation_space_pl


@pytest.mark.parametrize(
    ("name", "agents", "choices", "planner_shape"),
    [
        ("BimatrixEnvWrapper", 2, 3, ()),
        ("CoopBimatrixEnvWrapper3", 3, 3, ()),
        ("AIEnvWrapper", 4, 50, (7,)),
    ],
)
def test_the_class_implies_the_game(name, agents, choices, planner_shape):
    env = getattr(ermas_envs, name)({"env_config_dict": {}})
    assert env.possible_agents == [*map(str, range(agents)), "p"]
    assert (env.action_space.n, env.action_space_pl.shape) == (choices, planner_shape)


@pytest.mark.parametrize(
    ("config", "message"),
    [({"env_config_dict": {"env_name": "aie"}}, "env.env_name"), ({"seed": 3}, "env_config_dict")],
)
def test_another_game_or_a_bare_section_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        ermas_envs.BimatrixEnvWrapper(config)


def test_without_ray_the_error_gives_the_install_command():
    script = "import sys; sys.modules['ray'] = None; from ermas_envs import BimatrixEnvWrapper"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith('need Ray: pip install "ray[rllib]"')


@pytest.mark.parametrize(
    ("name", "game"),
    [
        ("BimatrixEnvWrapper", {"max_time": 9}),
        ("CoopBimatrixEnvWrapper3", {"max_time": 9}),
        ("AIEnvWrapper", {"episode_length": 10}),
    ],
)
def test_stock_ppo_trains_the_agents_and_the_planner(ray_session, name, game):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.connectors.env_to_module import FlattenObservations

    algorithm = (
        PPOConfig()
        .environment(getattr(ermas_envs, name), env_config={"env_config_dict": game})
        .env_runners(
            num_env_runners=0,
            env_to_module_connector=lambda *_, **__: FlattenObservations(multi_agent=True),
        )
        .multi_agent(
            policies={"a", "p"},
            policy_mapping_fn=lambda player, *_, **__: "p" if player == "p" else "a",
        )
        .training(train_batch_size_per_learner=100, minibatch_size=50, num_epochs=1)
        .build_algo()
    )
    try:
        before = {
            m: {k: v.copy() for k, v in w.items()} for m, w in algorithm.get_weights().items()
        }
        result = algorithm.train()
        after = algorithm.get_weights()
    finally:
        algorithm.stop()
    assert result["env_runners"]["episode_len_mean"] == 10
    for module in "ap":
        assert np.isfinite(result["learners"][module]["total_loss"])
        assert any((after[module][name] != old).any() for name, old in before[module].items())
