import pickle
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import parallel_api_test, parallel_seed_test

from ermas_envs import parallel_env
from ermas_envs.errors import InputError

STAY = {"0": 0, "1": 0, "2": 0, "p": 0}


def play(env, observations):
    """The results of each step to the end of the episode, under seeded, allowed actions."""
    for number, player in enumerate(env.possible_agents):
        env.action_space(player).seed(number)
    results = []
    while env.agents:
        masks = {player: seen.get("action_mask") for player, seen in observations.items()}
        results.append(env.step({p: env.action_space(p).sample(masks[p]) for p in env.agents}))
        observations = results[-1][0]
    return results


def episode(env, seed=None):
    return play(env, env.reset(seed=seed)[0])


@pytest.mark.filterwarnings("error:.*[Aa]gent")
def test_pettingzoo_api_and_seed_tests_pass(section):
    parallel_api_test(parallel_env(section), num_cycles=20)
    parallel_seed_test(lambda: parallel_env(section), num_cycles=20)


def test_every_episode_has_its_full_length_and_stays_in_the_spaces(section):
    env = parallel_env(section)
    env.reset(seed=0)
    env.step({player: env.action_space(player).sample() for player in env.agents})
    for _ in range(2):
        results = episode(env)
        assert [ended["p"] for _, _, ended, _, _ in results] == [False] * 11 + [True]
        for observations, *_ in results:
            assert all(seen in env.observation_space(p) for p, seen in observations.items())


def test_a_seed_repeats_a_series_of_episodes(section):
    env = parallel_env(section)
    first, second = ([episode(env, 5), episode(env)] for _ in range(2))
    assert data_equivalence(first, second, exact=True)


def test_other_seeds_and_later_episodes_differ():
    env = parallel_env({"max_time": 11})
    first = episode(env, 5)
    assert not data_equivalence(first, episode(env))
    assert not data_equivalence(first, episode(env, 6))


def test_a_copy_continues_like_the_original(section):
    env = parallel_env(section)
    observations, _ = env.reset(seed=1)
    copy = pickle.loads(pickle.dumps(env))
    assert data_equivalence(play(env, observations), play(copy, observations), exact=True)
    copy = pickle.loads(pickle.dumps(env))
    assert data_equivalence(episode(env), episode(copy), exact=True)


def test_each_player_moves_its_own_coordinate_and_is_paid_from_its_own_table():
    env = parallel_env({"env_name": "nmatrix", "env_width": 4, "seed": 3})
    tables = dict(zip("p012", np.random.RandomState(3).normal(size=(4,) * 5), strict=True))
    before, _ = env.reset(seed=0)
    after, rewards, *_ = env.step({"p": 1, "2": np.int64(2), "1": np.array([0]), "0": 1})
    cell = np.clip(before["0"]["oa"].astype(int) + np.array([1, 0, -1, 1]), 0, 3)
    assert env.possible_agents == ["0", "1", "2", "p"]
    assert after["p"]["oa"].tolist() == cell.tolist()
    assert rewards == {player: table[tuple(cell)] for player, table in tables.items()}


def test_a_relative_file_is_found_once_and_each_agent_gets_its_own_mask(game_folder, monkeypatch):
    env = parallel_env({"env_name": "normal_form", "game_file": "game.npy"})
    monkeypatch.chdir(game_folder.parent)
    observations, _ = pickle.loads(pickle.dumps(env)).reset()
    assert [observations[agent]["action_mask"].tolist() for agent in "01"] == [[1, 1, 0], [1, 1, 1]]


def test_the_economy_planner_needs_an_action_only_when_it_decides():
    env = parallel_env({"env_name": "aie", "episode_length": 200})
    observations, infos = env.reset(seed=0)
    assert observations["0"]["world-idx_map"].dtype == np.int16
    assert env.action_space("p").nvec.tolist() == [22] * 7
    decisions = []
    for step in range(200):
        actions = dict.fromkeys("0123", 0)
        if infos["p"]["decides"]:
            decisions.append(step)
            actions["p"] = [3] * 7
        *_, infos = env.step(actions)
    assert decisions == [0, 100]
    assert env.metrics()["PeriodicTax/avg_bracket_rate/000"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        *[
            (STAY | {"1": bad}, "player '1'.*from 0 to 2")
            for bad in (3, -1, 2**70, 1.5, np.nan, "1", None, [0, 0], [0, [0]])
        ],
        (STAY | {0: 1}, "no player 0"),
        ({"0": 0, "1": 0, "2": 0}, "player 'p' decides"),
        ([0, 0, 0, 0], "must be a mapping"),
    ],
)
def test_bad_actions_are_refused_and_change_nothing(actions, message):
    env = parallel_env({"max_time": 3})
    expected = episode(env, 0)
    observations, _ = env.reset(seed=0)
    with pytest.raises(InputError, match=message):
        env.step(actions)
    assert data_equivalence(play(env, observations), expected)


def test_stepping_outside_an_episode_and_bad_seeds_are_refused():
    env = parallel_env({"max_time": 1})
    for _ in range(2):
        with pytest.raises(InputError, match="Call reset"):
            env.step(STAY)
        episode(env)
    with pytest.raises(InputError, match="seed is -1"):
        env.reset(seed=-1)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"env_widht": 3}, "unknown key env.env_widht. Did you mean env.env_width?"),
        ({"env_width": 0}, "env.env_width: "),
        ({"dr": -2}, "env.dr: must be 0 or more"),
        ({"n_agents": 2, "num_players": 3}, "env.num_players: is 3"),
        ({"env_name": "chess"}, "env.env_name: there is no game"),
        ({"env_name": "normal_form"}, "env.game_file: "),
        ({"env_name": "normal_form", "game_file": "absent.nfg"}, "env.game_file: there is no"),
        ("nmatrix", "expected a mapping"),
    ],
)
def test_a_bad_section_names_its_key(bad, message):
    with pytest.raises(InputError) as raised:
        parallel_env(bad)
    assert message in str(raised.value)


def test_the_package_imports_nothing_heavy_and_playing_needs_no_torch_or_ray():
    script = """
import sys, ermas_envs
assert not {"numba", "torch", "ray"} & set(sys.modules)
ermas_envs.parallel_env({}).reset()
assert not {"torch", "ray"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
