"""What PettingZoo, RLlib and Foundation accept is accepted here, and means the same."""

import enum
import functools
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.test import parallel_api_test
from pettingzoo.utils.conversions import turn_based_aec_to_parallel
from support.own_games import LEARNER, Guess, advance, base, started
from support.runs import PLAIN_PPO, configure, values, write_config
from support.short_trials import short_trials  # noqa: F401

import ermas
from ermas.config import load_config
from ermas_envs.errors import InputError

THREE = spaces.Discrete(3)
Name = enum.Enum("Name", ["clerk", "chief"])


class Wage(Guess):
    """Passes PettingZoo's API test in every `style`. Each of 5 steps pays everyone 2."""

    def __init__(self, style):
        self.style, self.names = style, ["a", "p"]
        self.seen_space = spaces.Text(3, charset="ab") if style == "text" else THREE
        self.choice = {
            "bits": spaces.MultiBinary(2),
            "integer box": spaces.Box(-1, 1, (2,), np.int32),
            "nested": spaces.Dict({"go": THREE, "how": spaces.Tuple([spaces.Box(0, 1), THREE])}),
        }.get(style, THREE)
        if style == "enum names":
            self.names = list(Name)
        if style not in ("unlisted", "late spaces"):
            self.possible_agents = self.names

    def observation_space(self, agent):
        return self.made_in_reset if self.style == "late spaces" else self.seen_space

    def action_space(self, agent):
        return self.choice

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.made_in_reset = list(self.names), 0, THREE
        return self.seen(), self.for_all({})

    def for_all(self, value):
        return dict.fromkeys([*self.names, *["common"] * (self.style == "common")], value)

    def seen(self):
        masked = {"observation": 2, "action_mask": np.array([0, 1, 1], np.int8)}
        return self.for_all({"envelope": masked, "text": "ba"}.get(self.style, 2))

    def step(self, actions):
        assert all(self.choice.contains(actions[name]) for name in self.names)
        assert self.style != "envelope" or 0 not in actions.values()
        self.time += 1
        self.agents = self.agents if self.time < 5 else []
        ends = self.for_all(self.time == 5)
        return self.seen(), self.for_all(2.0), ends, self.for_all(False), self.for_all({})


def trained(tmp_path, factory, **env):
    changes = {f"env.{key}": value for key, value in env.items()} | PLAIN_PPO
    config = values(changes | {"env.factory": factory, "general.episodes": 4}, LEARNER)
    return ermas.train(tmp_path / "run", config, device="cpu", progress=False).summary


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "style",
    ["envelope", "common", "unlisted", "late spaces", "enum names", "text", "bits", "integer box"],
)
def test_what_passes_pettingzoos_api_test_trains(tmp_path, style):
    parallel_api_test(Wage(style))
    planner = "Name.chief" if style == "enum names" else "p"
    summary = trained(tmp_path, Wage, kwargs={"style": style}, planner=planner)
    assert summary["evaluation/planner"] == summary["evaluation/agent_0"] == 10


def test_an_observation_in_an_envelope_is_seen_and_its_mask_obeyed():
    seen = started({"factory": Wage, "kwargs": {"style": "envelope"}}).observe("agent")
    assert (seen.features.ravel().tolist(), seen.mask.ravel().tolist()) == ([0, 0, 1], [0, 1, 1])


def test_a_reward_for_no_player_is_announced():
    loaded = load_config({"env": {"factory": Wage, "kwargs": {"style": "common"}}})
    assert any("rewards for 'common' are ignored" in each for each in loaded.warnings)


class Ultimatum(AECEnv):
    """`p` offers 0 to 3 of 3 coins, `a` accepts or not, and then `p` takes a bow."""

    possible_agents = ("p", "a")

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(4 if agent == "p" else 2)

    def observe(self, agent):
        return self.offer

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.offer, self.turn = ["p", "a"], "p", 0, 0
        self.rewards, self._cumulative_rewards = {"p": 0, "a": 0}, {"p": 0, "a": 0}
        self.terminations, self.truncations = ({"p": False, "a": False} for _ in range(2))
        self.infos = {"p": {}, "a": {}}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.offer = action if self.turn == 0 else self.offer
        accepted = self.turn == 1 and action == 1
        self.rewards = {"p": accepted * (3 - self.offer), "a": accepted * self.offer}
        self.turn += 1
        self.agent_selection = self.possible_agents[self.turn % 2]
        self.terminations = dict.fromkeys(self.agents, self.turn == 3)


def converted_ultimatum():
    env = Ultimatum()
    env.metadata, env.render_mode = {}, None
    return turn_based_aec_to_parallel(env)


@pytest.mark.parametrize("factory", [Ultimatum, converted_ultimatum])
def test_in_a_turn_based_game_only_the_player_whose_turn_it_is_acts(factory):
    game, turns, paid = started({"factory": factory}), [], 0
    for _ in range(game.spec.episode_length):
        turns.append(game.active[0].tolist())
        paid += advance(game, agents=1, planner=1)[0]
    assert turns == [[0, 1], [1, 0], [0, 1]]
    assert paid.tolist() == [1, 2] and game.done[0]


def test_pettingzoos_own_turn_based_game_trains(tmp_path):
    pytest.importorskip("pygame")
    factory = "pettingzoo.classic.tictactoe.tictactoe:env"
    summary = trained(tmp_path, factory, planner="player_2")
    # An illegal move, or one out of turn, would cost its player 1 and pay the other nothing.
    assert summary["evaluation/planner"] == -summary["evaluation/agent_0"]


class TwoInGymnasium(gymnasium.Env):
    """A Gymnasium game with two players, changed as the refusal advises."""

    possible_agents = ("a", "p")
    observation_space = action_space = spaces.Dict({"a": THREE, "p": THREE})

    def reset(self, seed=None, options=None):
        return {"a": 0, "p": 0}, {}

    def step(self, actions):
        ends = {"a": True, "p": True}
        return {"a": 0, "p": 0}, {"a": 1, "p": 4}, ends, ends, {}


def test_the_advice_for_a_gymnasium_game_works(tmp_path):
    assert trained(tmp_path, TwoInGymnasium)["evaluation/planner"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("attribute", ["action_space", "action_spaces"])
def test_rllibs_method_outranks_its_attributes(attribute):
    MultiAgentEnv = pytest.importorskip("ray.rllib.env.multi_agent_env").MultiAgentEnv

    class Levies(TwoInGymnasium, MultiAgentEnv):
        def get_action_space(self, agent_id):
            return spaces.Discrete(7 if agent_id == "p" else 2)

    two = spaces.Discrete(2)
    setattr(Levies, attribute, two if attribute == "action_space" else {"a": two, "p": two})
    spec = configure({"env.factory": Levies}, LEARNER).env.spec()
    assert (spec.agent.heads, spec.planner.heads) == ((2,), (7,))


def test_functions_without_a_name_train_and_are_told_apart(tmp_path):
    def paying(steps):
        return lambda: Guess(steps)

    for steps, factory in [(2, paying(2)), (3, paying(3)), (4, functools.partial(Guess, 4))]:
        assert configure({"env.factory": factory}, LEARNER).env.spec().episode_length == steps
    first = trained(tmp_path, paying(2))
    assert trained(tmp_path, paying(2)) == first
    with pytest.raises(InputError, match="factory was"):
        trained(tmp_path, paying(3))


FOUNDATION = "ai_economist.foundation:make_env_instance"
SCENARIO = {
    "scenario_name": "layout_from_file/simple_wood_and_stone",
    "n_agents": 4,
    "fixed_four_skill_and_loc": True,
    "world_size": [15, 15],
    "env_layout_file": "env-pure_and_mixed-15x15.txt",
    "episode_length": 3,
    "components": [{"Build": {"skill_dist": "pareto"}}, {"Gather": {}}],
}
TIP = """
_unedited = make_env_instance
def make_env_instance(**settings):
    scenario = _unedited(**settings)
    scenario.compute_reward = lambda: dict.fromkeys("0123p", 11.0)
    return scenario
"""
BUILD = "def build(**settings):\n    from ai_economist import foundation\n"
BUILD += "    return foundation.make_env_instance(**settings)\n"


@pytest.mark.slow
@pytest.mark.parametrize("factory", [FOUNDATION, "builder:build"])
def test_an_edited_foundation_beside_the_config_is_the_one_that_runs(
    tmp_path, factory, monkeypatch
):
    def planners_pay(folder):
        folder.mkdir(exist_ok=True)
        (folder / "builder.py").write_text(BUILD)
        env = load_config(write_config(folder, base=base(factory, **SCENARIO))).points[0].config.env
        return advance(started(env.model_dump()))[0, -1]

    installed = Path(pytest.importorskip("ai_economist").__file__).parent
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(vars(np), "int", raising=False)
    unused = shutil.ignore_patterns("datasets", "__pycache__")
    copy = shutil.copytree(installed, tmp_path / "fork" / "ai_economist", ignore=unused)
    with (copy / "foundation" / "__init__.py").open("a") as file:
        file.write(TIP)
    assert planners_pay(tmp_path / "fork") == 11
    assert planners_pay(tmp_path / "plain") == 0


@pytest.mark.parametrize(
    "env",
    [
        {"scenario_name": "uniform/simple_wood_and_stone", "world_size": [9, 9]},
        {"components": [{"Gather": None}, {"WealthRedistribution": None}]},
    ],
)
def test_the_advice_for_foundations_other_scenarios_works(env):
    pytest.importorskip("ai_economist")
    env = {"scenario_name": SCENARIO["scenario_name"], "components": [{"Gather": {}}]} | env
    with pytest.raises(InputError, match=f"set env.factory to {FOUNDATION}, and move the keys"):
        load_config({"env": env})
    env["episode_length"] = 3
    assert started({"factory": FOUNDATION, "kwargs": env}).spec.n_agents == 4


def test_foundations_name_for_the_linear_model_is_accepted():
    config = configure({"agent_policy.model.custom_model": "keras_linear"}, {"env.env_name": "aie"})
    assert config.agent_policy.model.architecture == "ppo_linear"
