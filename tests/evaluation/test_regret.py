"""An evaluation says how well its test agents learned."""

import json

import numpy as np
import pytest
from support.runs import ECONOMY, PLAIN_PPO, TINY, normal_form, values

import ermas
from ermas.evaluation.tables import caveats, read_evaluation

CHORE = """
import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

class Chore(ParallelEnv):
    '''In each of 10 steps, action 1 costs the worker 1.'''
    metadata, possible_agents, episode_length = {}, ["worker", "p"], 10

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards, self.time = {"worker": -actions["worker"], "p": actions["worker"]}, self.time + 1
        self.agents = self.agents if self.time < 10 else []
        over, never = (dict.fromkeys(rewards, flag) for flag in (self.time == 10, False))
        return dict.fromkeys(rewards, 0), rewards, over, never, {agent: {} for agent in rewards}
"""
LEARNER = PLAIN_PPO | {"general.episodes": 240, "agent_policy.lr": 0.3}
LEARNER |= {"agent_policy.entropy_coeff": 0, "agent_policy.model.custom_model": "ppo_linear"}


def evaluate(folder, base):
    (folder / "config.yaml").write_text(json.dumps(values(LEARNER, base)))
    options = {"config": folder / "config.yaml", "progress": False}
    result = ermas.evaluate(folder / "out", ["uniform"], ["lr=0", "action_noise=1"], **options)
    assert caveats(read_evaluation(folder / "out")) == result.caveats
    return result


def assert_only_the_untrained_agents_get_a_warning(result):
    assert [row["beaten_by"] for row in result.rows] == [None, "do nothing", None]
    _, warning, note = result.caveats
    assert "beats the test agents in 1 of 2 trials. Under lr=0" in warning
    assert note.startswith("Under action_noise=1, returns and regret are in the game's own rewards")


def test_regret_in_a_normal_form_game_is_exact(tmp_path):
    result = evaluate(tmp_path, normal_form(tmp_path, [[[0, 0]] * 2, [[-1, 1]] * 2]))
    (untrained,) = tmp_path.glob("out/trials/*/lr=0*")
    _, working = ermas.load_agents(untrained).probabilities({"0": {"player": [1]}})["0"]
    regrets = [row["max_regret"] for row in result.rows]
    np.testing.assert_allclose(regrets, [0, 10 * working, 5], atol=0.05)
    assert "(exact)" in result.tables[-1].title and "regret_at_least" not in result.rows[0]
    assert_only_the_untrained_agents_get_a_warning(result)


@pytest.mark.slow
def test_regret_in_a_users_game_is_shown_as_a_lower_bound(tmp_path):
    (tmp_path / "chore.py").write_text(CHORE)
    base = {key: value for key, value in TINY.items() if not key.startswith("env.")}
    result = evaluate(tmp_path, base | {"env.factory": "chore:Chore"})
    (path,) = tmp_path.glob("out/trials/*/lr=0*")
    _, working = ermas.load_agents(path).probabilities({"0": {"observation": [1]}})["0"]
    trained, untrained, _ = result.rows
    assert trained["regret_at_least"] < 0.2 and "max_regret" not in trained
    error = 3 * untrained["regret_standard_error"]
    assert untrained["regret_at_least"] == pytest.approx(10 * working, abs=error) and error < 2
    assert all(cell.startswith("at least ") for _, cell in result.tables[-1].rows[:-1])
    assert_only_the_untrained_agents_get_a_warning(result)


@pytest.mark.slow
def test_doing_nothing_beats_untrained_taxpayers(tmp_path):
    config = values(PLAIN_PPO | {"general.episodes": 1}, ECONOMY)
    (row,) = ermas.evaluate(tmp_path, ["rates:0.8"], config=config, progress=False).rows
    assert row["beaten_by"] == "do nothing"
    assert row["regret_at_least"] >= 0.5 * row["beaten_by_gain"] > 0
