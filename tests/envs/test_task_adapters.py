"""Tasks through `parallel_env` and the RLlib classes."""

import pickle

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from ermas_envs import parallel_env
from ermas_envs.errors import InputError

SECTION = {"env_name": "nmatrix", "n_agents": 4, "env_width": 3, "max_time": 4}


def episode(env):
    observations, _ = env.reset(seed=3)
    assert list(observations) == env.agents
    return [env.step(dict.fromkeys(env.agents, 1))[1] for _ in range(5)]


@pytest.mark.filterwarnings("ignore:No agents present but not all possible_agents")
def test_a_task_begins_at_the_next_reset_and_absent_agents_are_not_listed():
    env = parallel_env(SECTION)
    env.reset(seed=0)
    env.set_task({"active_agents": 2, "perturb": 0.5})
    assert list(env.step(dict.fromkeys(env.agents, 0))[1]) == ["0", "1", "2", "3", "p"]
    env = pickle.loads(pickle.dumps(env))
    assert episode(env) == episode(parallel_env(SECTION | {"n_agents": 2, "perturb": 0.5}))
    parallel_api_test(env, num_cycles=10)
    env.set_task({})
    assert episode(env) == episode(parallel_env(SECTION))


def test_what_get_task_gives_can_be_set_again():
    env, other = (parallel_env({"env_name": "aie", "observations": "compact"}) for _ in range(2))
    env.set_task({"active_agents": np.int64(3), "components": [{"Gather": {"move_labor": 4}}]})
    task = env.get_task()
    assert (task["active_agents"], task["components.Gather.move_labor"]) == (3, 4)
    other.set_task(task)
    assert other.get_task() == task


@pytest.mark.parametrize(
    ("task", "message"),
    [({"env_width": 5}, "cannot change"), ({"active_agents": 9}, "is 9"), (2, "a mapping")],
)
def test_a_bad_task_is_refused_and_the_old_one_stays(task, message):
    env = parallel_env(SECTION)
    with pytest.raises(InputError, match=message):
        env.set_task(task)
    assert env.get_task()["active_agents"] == 4


@pytest.mark.slow
def test_the_rllib_classes_take_tasks():
    pytest.importorskip("ray")
    from ermas_envs.adapters.rllib import CoopBimatrixEnvWrapper3

    env = CoopBimatrixEnvWrapper3({"env_config_dict": SECTION})
    env.set_task({"active_agents": 3})
    assert list(env.reset(seed=0)[0]) == env.agents == ["0", "1", "2", "p"]
    assert env.get_task()["active_agents"] == 3
