"""Continuous actions through eval, load_planner, load_agents and export."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from scipy import special, stats
from support.exported_planners import save_planner
from support.runs import PLAIN_PPO, TINY, train, values

import ermas
from ermas.export.command import export_planner
from ermas_envs import parallel_env

pytestmark = pytest.mark.slow

GAME = """
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple
from pettingzoo import ParallelEnv

class Fee(ParallelEnv):
    '''In each of 4 steps the planner earns its fee, and 10 more if it also takes action 1.'''
    metadata, possible_agents, episode_length = {}, ["buyer", "p"], 4

    def __init__(self, mixed=False):
        self.mixed = mixed

    def observation_space(self, agent):
        return Box(0, 4, (1,))

    def action_space(self, agent):
        if agent == "buyer":
            return Box(-1, 1, (2,))
        return Tuple([Discrete(2), Box(0.1, 0.7, (1,))]) if self.mixed else Box(0.1, 0.7, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.seen(), {agent: {} for agent in self.agents}

    def seen(self):
        return dict.fromkeys(self.possible_agents, np.array([self.time], np.float32))

    def step(self, actions):
        assert all(self.action_space(name).contains(action) for name, action in actions.items())
        bonus, fee = actions["p"] if self.mixed else (0, actions["p"])
        rewards = {"buyer": float(actions["buyer"].sum()), "p": 10 * bonus + float(fee[0])}
        self.time += 1
        self.agents = self.agents if self.time < 4 else []
        over, never = (dict.fromkeys(rewards, flag) for flag in (self.time == 4, False))
        return self.seen(), rewards, over, never, {agent: {} for agent in rewards}

def rising(observation):
    return 0.1 + 0.2 * observation["observation"][0]

def with_bonus(observation):
    return [0, 1], rising(observation)

def too_high(observation):
    return 0.8
"""
BASE = {key: value for key, value in TINY.items() if not key.startswith("env.")} | PLAIN_PPO
BASE |= {"env.factory": "fees:Fee", "general.episodes": 30}
MIXED = BASE | {"env.kwargs": {"mixed": True}}


@pytest.fixture(autouse=True)
def beside_the_game(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fees.py").write_text(GAME)


@pytest.mark.parametrize(
    ("base", "returns"),
    [
        (BASE, {"constant:0.25": 1.0, "constant:0.7": 2.8, "fees:rising": 1.6}),
        (MIXED, {"constant:1,0.1": 40.4, "fees:with_bonus": 41.6}),
    ],
)
def test_constants_and_functions_take_exactly_their_action(base, returns):
    rows = ermas.evaluate("out", list(returns), config=values(base=base), progress=False).rows
    assert {row["method"]: row["planner_return"] for row in rows} == pytest.approx(returns, 1e-5)


@pytest.mark.parametrize("source", ["constant:0.8", "fees:too_high"])
def test_an_action_outside_its_bounds_is_refused(source):
    with pytest.raises(ermas.InputError, match=r"the action 0\.8 is not from 0\.1 to 0\.7"):
        ermas.evaluate("out", [source], config=values(base=BASE))


@pytest.mark.parametrize("base", [BASE, MIXED])
def test_loaded_players_act_within_their_spaces(base):
    train(Path("run"), base=base)
    env = parallel_env(values(base=base)["env"])
    planners = [ermas.load_planner("run", seed=0)]
    for end in ("0.1", "0.7"):
        source = f"constant:1,{end}" if base is MIXED else f"constant:{end}"
        planners.append(ermas.load_planner(source, config=values(base=base)))
    agents = ermas.load_agents("run", seed=0)
    for planner in planners:
        observations, _ = env.reset(seed=0)
        while env.agents:
            actions = agents.act(observations) | {"p": planner.act(observations["p"])}
            assert all(env.action_space(name).contains(each) for name, each in actions.items())
            observations, *_ = env.step(actions)
    own = Tuple([Discrete(2), Box(0.1, 0.7, (1,))]) if base is MIXED else Box(0.1, 0.7, (1,))
    planner = ermas.load_planner("run", spaces=(Box(0, 4, (1,)), own))
    assert own.contains(planner.act(np.ones(1, np.float32)))


def test_the_description_gives_the_distribution_that_the_loaded_planner_draws_from():
    saved = save_planner(Path("saved"), MIXED)
    model = export_planner(saved.path)
    (about,) = json.loads(Path(f"{model}.json").read_text())["continuous"]
    outputs = torch.export.load(model).module()(torch.tensor([[1.0]]))[0].numpy()
    m, c = outputs[about["start"] : about["stop"]]
    k = 2 * np.exp(np.clip(c, *about["log_concentration_range"]))
    shapes = np.maximum(k * special.expit([m, -m]), about["least_shape"])
    expected = stats.beta(*shapes, about["low"], about["high"] - about["low"])
    planner = ermas.load_planner(saved.path, seed=0)
    _, drawn = planner.act(np.ones((4000, 1)))
    quantiles = [0.1, 0.3, 0.5, 0.7, 0.9]
    np.testing.assert_allclose(np.quantile(drawn, quantiles), expected.ppf(quantiles), atol=0.02)
    assert planner.act([1.0], greedy=True)[1] == pytest.approx([expected.mean()], 1e-5)
    assert abs(expected.mean() - 0.4) > 0.03
