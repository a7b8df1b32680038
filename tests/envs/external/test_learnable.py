"""Games that would silently learn nothing, or the wrong thing, are put right or refused."""

import random
from functools import cache
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support.engines import run_batch
from support.own_games import LEARNER, Guess, Uneven, advance, started
from support.runs import PLAIN_PPO, assert_same_arrays, configure, rows, values

import ermas
from ermas.config import load_config
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.export.command import export_planner
from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.external.survey import Survey
from ermas_envs.protocol import ROLES
from ermas_envs.registry import parse_settings

QUIET = {"device": "cpu", "progress": False}


def tiny(factory, changes=None, **kwargs):
    return {"env.factory": factory, "env.kwargs": kwargs} | (changes or {})


def train_tiny(run, factory, changes=None, **kwargs):
    config = values(tiny(factory, changes, **kwargs), LEARNER | PLAIN_PPO)
    return ermas.train(run, config, **QUIET).summary


def engine_of(factory, changes=None, start=None, **kwargs):
    config = configure(tiny(factory, changes, **kwargs), LEARNER | PLAIN_PPO)
    return NativeEngine([config], [start or Start()], CPU)


class Simple(ParallelEnv):
    """Subclasses say what is `seen`, what is `paid`, and when it is `over`."""

    possible_agents = ("a", "p")

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.value = self.draw(seed)
        return {name: [self.seen(name)] for name in self.agents}, {}

    def step(self, actions):
        self.time += 1
        seen = {name: [self.seen(name)] for name in self.agents}
        paid = {name: self.paid(action) for name, action in actions.items()}
        ends = dict.fromkeys(self.agents, self.over(actions))
        return seen, paid, ends, dict.fromkeys(ends, False), {}

    def draw(self, seed):
        return np.random.default_rng(seed).random()

    def seen(self, name):
        return self.value

    def paid(self, action):
        return self.value

    def over(self, actions):
        return True


# Observations


class Grading(Simple):
    """Each player sees a share in units of its own, and earns 1 for saying if it is above half."""

    possible_agents = ("dollars", "rate", "p")
    UNITS = {"dollars": (20_000, 80_000), "rate": (0.01, 0.002), "p": (2000, 20)}  # noqa: RUF012

    def seen(self, name):
        lowest, width = self.UNITS[name]
        return lowest + width * self.value

    def paid(self, action):
        return float(action == (self.value > 0.5))


@pytest.mark.slow
def test_players_learn_whatever_the_units_and_stored_policies_take_raw_observations(tmp_path):
    config = {"env": {"factory": Grading}, "general": {"episodes": 16_000}}
    summary = ermas.train(tmp_path, config, seed=0, **QUIET).summary
    for player in ("agent_0", "agent_1", "planner"):
        assert summary[f"evaluation/{player}"] > 0.85  # Guessing earns 0.5.
    years = np.array([[2002], [2018]], np.float32)
    chances = ermas.load_planner(tmp_path).probabilities(years)
    assert chances[0, 0] > 0.9 and chances[1, 1] > 0.9
    exported = torch.export.load(export_planner(tmp_path)).module()(torch.tensor(years))
    assert exported.softmax(-1).detach().numpy() == pytest.approx(chances, abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"ermas.teams": 2},
        {"agent_policy.sharing": "shared_with_index", "general.planner_commits": True},
        {"agent_policy.model": {"custom_model": "keras_conv_lstm"}},
        {"agent_policy.model": {"custom_model": "ppo_linear"}},
    ],
    ids=["teams", "shared and committed", "recurrent", "linear"],
)
def test_stored_weights_give_for_raw_observations_what_the_engine_gives(changes):
    engine = engine_of(Grading, changes)
    model, stored = engine.models["agent"], engine.weights(0, "agent")
    inside = engine.agent_weights([0, 1])[0].flatten(0, 1)
    slots = engine.layout.agent_slots[0].ravel()
    policy_of = np.searchsorted(engine.layout.policy_slots[0].ravel(), slots)
    outside = {name: torch.tensor(array[policy_of]) for name, array in stored.tensors.items()}

    def logits(weights):
        seen = torch.tensor(engine.main.game.observe("agent").features[0])
        seen = torch.nn.functional.pad(seen, (0, model.role.features - seen.shape[1]))
        return model.forward(weights, seen.repeat(engine.layout.teams, 1)[:, None, None]).logits

    assert np.abs(engine.main.game.observe("agent").features).max() < 3
    normalised = logits(model.named(inside))
    engine.main.game.normalise("agent", None)
    assert engine.main.game.observe("agent").features.max() > 20_000
    torch.testing.assert_close(logits(outside), normalised, atol=1e-4, rtol=1e-4)
    again = engine_of(Grading, changes, Start(*(engine.weights(0, role) for role in ROLES)))
    torch.testing.assert_close(again.agent_weights([0, 1])[0].flatten(0, 1), inside)


def test_features_of_an_ordinary_size_stay_as_they_are():
    for factory in (Simple, Guess):
        assert parse_settings({"factory": factory}).normalisation("agent", pooled=False) is None


def test_a_checkpoint_without_a_normalisation_goes_on_with_raw_observations():
    engine = engine_of(Grading)
    (state,) = engine.save()
    engine.restore([{name: array for name, array in state.items() if "normalis" not in name}])
    assert engine.main.game.observe("planner").features.min() >= 2000
    engine.restore([state])
    assert engine.main.game.observe("planner").features.max() < 3


def test_a_planner_that_is_a_function_sees_raw_observations(tmp_path):
    def exact(observation):
        return [0, 1] if observation["observation"][0] > 2010 else [1, 0]

    config = values(tiny(Grading, {"trainer.evaluation_num_episodes": 50}), LEARNER | PLAIN_PPO)
    result = ermas.evaluate(tmp_path, {"exact": exact}, config=config, seeds=1, **QUIET)
    assert result.rows[0]["planner_return"] == 1


# The length of episodes


class Ladder(Simple):
    """It lasts while `a` alternates its actions, for up to 40 steps, and pays 1 for each."""

    def seen(self, name):
        return self.time % 2

    def paid(self, action):
        return 1.0

    def over(self, actions):
        return actions["a"] == self.time % 2 or self.time == 40


def test_an_episode_may_outlast_all_those_of_the_trial():
    engine = engine_of(Ladder, {"agent_policy.model": {"custom_model": "ppo_linear"}})
    assert engine.main.game.spec.episode_length < 20
    weights = engine.agent_weights([0])[:, :, 0].zero_()
    named = engine.models["agent"].named(weights[0])
    named["logits/kernel"][0, 0, 1], named["logits/bias"][0, 1] = 200, -100
    engine.set_agent_weights(0, weights)
    assert (engine.evaluate([], 0).returns == 40).all()


class Tireless(Simple):
    """It ends only when `a` plays 1."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def over(self, actions):
        return actions["a"] == 1


@pytest.mark.parametrize(("factory", "kwargs"), [(Tireless, {}), (Guess, {"steps": 10**9})])
def test_a_game_that_may_never_end_needs_a_length(tmp_path, monkeypatch, factory, kwargs):
    monkeypatch.setattr("ermas_envs.external.survey.ENDLESS", 50)
    with pytest.raises(InputError, match=r"env.episode_length: an episode had not ended after 50"):
        train_tiny(tmp_path, factory, **kwargs)
    assert train_tiny(tmp_path, factory, {"env.episode_length": 4}, **kwargs)["iteration"]


@pytest.mark.parametrize(("factory", "longest"), [(Tireless, 2), (Uneven, 6)])
def test_an_environments_own_length_cuts_only_episodes_that_it_does_not_end(factory, longest):
    game, lengths = started({"factory": factory, "kwargs": {"episode_length": 2}}, 30), set()
    for _ in range(6):
        advance(game)
        lengths |= {each["episode_length"] for each in game._call(attrgetter("metrics")) if each}
        game.restart()
    assert max(lengths) == longest


def test_a_resumed_run_keeps_the_unit_of_its_budget(tmp_path, monkeypatch):
    train_tiny(tmp_path, Uneven, {"general.episodes": 7})
    monkeypatch.setattr("ermas_envs.external.trials.Trial.longest", 3)
    monkeypatch.setattr("ermas_envs.external.settings._survey", cache(Survey))
    train_tiny(tmp_path, Uneven, {"general.episodes": 14})
    assert [row["episodes_total"] for row in rows(tmp_path)] == [3, 7, 10, 14]


# Copies that would all play the same episode


class Keeping(Simple):
    """It draws from a generator of its own, and ignores the seed that `reset` is given."""

    def __init__(self, kind):
        self.kind = kind
        generator = {
            "numpy": np.random.default_rng(42),
            "legacy": np.random.RandomState(42),
            "python": random.Random(42),
        }.get(kind)
        self.parts = [SimpleNamespace(generator=generator)]
        self.torch = torch.Generator().manual_seed(42) if kind == "torch" else None

    def draw(self, seed):
        if self.torch:
            return float(torch.rand(1, generator=self.torch))
        self.parts[0].generator = self.parts[0].generator or np.random.default_rng(42)
        return self.parts[0].generator.random()


@pytest.mark.parametrize("kind", ["numpy", "legacy", "python", "torch", "made in the first reset"])
def test_a_generator_that_ignores_the_seed_is_seeded_for_each_episode(kind):
    section = {"factory": Keeping, "kwargs": {"kind": kind}}
    paid = advance(started(section, envs=100))[:, 0]
    assert len(set(paid)) == 100
    assert paid.mean() == pytest.approx(0.5, abs=0.1)
    assert advance(started(section, envs=3))[:, 0].tolist() == paid[:3].tolist()


class Repeating(Simple):
    def __init__(self, kind):
        self.kind, self.episodes = kind, 0

    def draw(self, seed):
        self.episodes += 1
        if self.kind == "global":
            np.random.seed(0)
            return np.random.rand()
        self.generator = np.random.default_rng(self.episodes if self.kind == "counter" else 0)
        return self.generator.random()


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("own", "a fixed number"), ("global", "a fixed number"), ("counter", "on their number")],
)
def test_copies_that_cannot_be_made_to_differ_are_refused(tmp_path, kind, cause):
    with pytest.raises(InputError, match=f"env.factory: .*{cause}.*Draw from the seed"):
        train_tiny(tmp_path, Repeating, kind=kind)


def test_a_game_without_chance_trains(tmp_path):
    class Certain(Simple):
        def draw(self, seed):
            return 0.25

    assert train_tiny(tmp_path, Certain)["evaluation/planner"] == 0.25


# Who acts


class Idling(Guess):
    def __init__(self, idle):
        super().__init__()
        self.infos = {name: {"decides": False} for name in idle}

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], self.infos

    def step(self, actions):
        return *super().step(dict.fromkeys(self.infos, 0) | actions)[:4], self.infos


def test_a_game_in_which_no_agent_acts_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no agent to train: a, b never act in"):
        train_tiny(tmp_path, Idling, idle=["a", "b"])


@pytest.mark.parametrize("name", ["b", "p"])
def test_one_player_who_never_acts_is_named(name):
    loaded = load_config({"env": {"factory": Idling, "kwargs": {"idle": [name]}}})
    assert any(f"{name} never acts" in each for each in loaded.warnings)


class Misspelling(Guess):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {"P" if name == "p" else name: paid for name, paid in rewards.items()}, *rest


def test_rewards_that_miss_their_player_are_refused(tmp_path):
    with pytest.raises(InputError, match="pays rewards to P and none to p"):
        train_tiny(tmp_path, Misspelling)


class Seasonal:
    """In RLlib's manner. `a` finishes after the first step, and is back for the last of three."""

    possible_agents = ("a", "p")
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return {"a": 0, "p": 0}, {}

    def step(self, actions):
        self.time += 1
        ends = {"a": self.time == 1, "__all__": self.time == 3}
        return {"a": 0, "p": 0}, dict(actions), ends, {}, {}


class SeasonalInPettingZoo(Simple):
    def step(self, actions):
        self.time += 1
        self.agents = [["p"], ["a", "p"], []][self.time - 1]
        ends = {"a": self.time != 2, "p": self.time == 3}
        return {"a": [0], "p": [0]}, dict(actions), ends, {}, {}


@pytest.mark.parametrize("factory", [Seasonal, SeasonalInPettingZoo])
def test_an_agent_who_returns_after_it_finished_acts_again(factory):
    game = started({"factory": factory})
    assert [advance(game, agents=1)[0, 0] for _ in range(3)] == [1, 0, 1]
    assert game.done[0]


# Late rewards


class Investment(Simple):
    """`who` decides only in the first step: action 0 pays 1 at once, and 1 pays 5 in the last."""

    def __init__(self, who="p", length=11):
        self.who, self.episode_length = who, length

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {name: {"decides": True} for name in self.agents}

    def step(self, actions):
        self.choice = self.choice if self.time else actions[self.who]
        seen, paid, ends, cuts, _ = super().step({"a": 0, "p": 0})
        paid[self.who] = 5.0 * ends[self.who] if self.choice else float(self.time == 1)
        return seen, paid, ends, cuts, {name: {"decides": name != self.who} for name in seen}

    def over(self, actions):
        return self.time == self.episode_length


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ppo", "ermas"])
@pytest.mark.parametrize(("who", "player"), [("p", "planner"), ("a", "agent_0")])
def test_a_decision_gets_its_rewards_from_later_rollouts(tmp_path, method, who, player):
    """Each rollout is 4 steps, so no episode fits in one. One team gets the whole budget."""
    changes = {"method": method, "general.episodes": 1000, "ermas.epsilon": 0.1, "ermas.teams": 1}
    changes |= {"ermas.team_restart_iterations": None}  # A new team has yet to learn.
    changes |= {"trainer.num_workers": 1, "trainer.num_envs_per_worker": 16}
    changes |= {"trainer.train_batch_size": 64, "trainer.sgd_minibatch_size": None}
    changes |= {"planner_policy.lr": 0.02, "agent_policy.lr": 0.02, "trainer.seed": 0}
    summary = ermas.train(tmp_path, values(tiny(Investment, changes, who=who), {}), **QUIET).summary
    assert summary[f"evaluation/{player}"] > 4.5


@pytest.mark.parametrize("method", ["ppo", "ermas"])
def test_a_decision_that_waits_for_its_rewards_survives_a_checkpoint(method):
    changes = {"method": method, "trainer.train_batch_size": 64, "trainer.sgd_minibatch_size": None}
    changes |= {"trainer.num_workers": 4, "trainer.num_envs_per_worker": 4, "trainer.seed": 0}
    changes |= {"ermas.inner_main_iterations": 1} if method == "ermas" else {}
    straight, resumed = (run_batch(tiny(Investment, changes), {}) for _ in range(2))
    for _ in range(5):
        straight.iterate(), resumed.iterate()
        saved, resumed = resumed.save(), run_batch(tiny(Investment, changes), {})
        resumed.restore(saved)
    assert_same_arrays(straight.save()[0].state, resumed.save()[0].state)
