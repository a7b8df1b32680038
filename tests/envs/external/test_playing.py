"""Users' environments behind the game protocol."""

import pickle
import random

import numpy as np
import pytest
from support.own_games import advance, section, started
from support.runs import configure

from ermas_envs.device import Device
from ermas_envs.errors import InputError
from ermas_envs.external import stepping, workers
from ermas_envs.external.generators import BOTH
from ermas_envs.protocol import Field
from ermas_envs.registry import parse_settings


def history(game, steps=12):
    seen = []
    for _ in range(steps):
        seen += [game.observe("agent").features.copy(), advance(game), game.done.copy()]
        game.restart()
    return [each.tolist() for each in seen]


def test_agents_with_different_spaces_are_padded_and_masked():
    game = started(section("Motley", "boss"))
    fields = Field("own.rank", (3,)), Field("prices", (4,)), Field("observation.index", (1,))
    assert (game.spec.agent.fields, game.spec.agent.heads) == (fields, (3, 4))
    early = game.observe("agent")
    assert early.features[0].tolist() == [[0, 0, 1, 7, 8, 0, 0, 0], [0] * 8]
    assert early.mask[0, 0].tolist() == [1, 0, 1, 1, 0, 0, 0]
    assert game.observe("planner").features.ravel().tolist() == [0, 1, 1, 0, 0, 1, 1]
    for _ in range(3):
        advance(game)
    late = game.observe("agent")
    assert late.features[0].tolist() == [[0] * 8, [0, 0, 0, 1, 2, 3, 4, 3]]
    assert late.mask[0, 1].tolist() == [0, 1, 0, 1, 1, 0, 1]


def test_players_come_and_go_and_are_paid_while_they_sit_out():
    game, active, rewards, done = started(section("Motley", "boss")), [], [], []
    for _ in range(5):
        active.append(game.active[0].tolist())
        rewards.append(advance(game, [[2, 0], [1, 3]], 1)[0].tolist())
        done.append(game.done[0])
    assert active == [[1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1]]
    assert rewards == [[12, 0, 101], [12, 0, 100], [0, 0, 101], [0, 4, 100], [0, 4, 101]]
    assert done == [0, 0, 0, 0, 1]
    game.restart()
    assert game.active[0].tolist() == active[0]


def test_the_older_rllib_api_is_seeded_and_played():
    game, twin = (started(section("OldStyle", 2, steps=3), envs=2) for _ in range(2))
    assert game.spec.episode_length == 3
    assert history(game, 3) == history(twin, 3)
    assert [advance(game, [[3], [2]])[0, -1] for _ in range(3)] == [5, 2, 2]


@pytest.mark.slow
def test_in_an_rllib_environment_whoever_gets_an_observation_acts():
    game, played = started(section("taking_turns", steps=3)), []
    for _ in range(3):
        played.append((game.active[0].tolist(), advance(game, 4, 1)[0].tolist(), game.done[0]))
    assert played == [([0, 1], [1, 0], 0), ([1, 0], [0, 4], 0), ([0, 1], [1, 0], 1)]


@pytest.mark.parametrize("noise", ["own", "numpy", "python"])
def test_an_environment_depends_on_its_own_seed_alone(noise):
    alone = history(started(section("Guess", noise=noise)))
    np.random.seed(5), random.seed(5)
    together = history(started(section("Guess", noise=noise), envs=3))
    assert [each[:1] for each in together] == alone != [each[1:2] for each in together]
    assert alone[:15] != alone[15:30]
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert random.random() == random.Random(5).random()


@pytest.mark.parametrize("steps", [3, 5])
def test_global_generators_that_the_trial_missed_are_each_copys_own_all_the_same(steps):
    def play(libraries):
        recipe = parse_settings(section("Stormy", steps=steps)).recipe()
        copies, shown = stepping.Copies([recipe._replace(libraries=libraries)] * 3), []
        copies.call(stepping.Environment.reset, [1, 2, 1])
        for _ in range(8):
            frame, _ = copies.call(stepping.Environment.step, [[2, 2]] * 3, [[0]] * 3)
            shown.append([part.tolist() for part in frame])
            copies.call(stepping.Environment.restart, frame.done.tolist())
        return shown

    np.random.seed(5), random.seed(5)
    assert play(frozenset()) == play(BOTH)
    first, second, like_first = stepping.Frame(*play(frozenset())[2]).rewards
    assert first == like_first != second
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert random.random() == random.Random(5).random()


@pytest.mark.parametrize("noise", ["own", "numpy", "python"])
def test_only_the_global_generators_in_use_are_swapped(noise):
    assert parse_settings(section("Guess", noise=noise)).recipe().libraries == {noise} - {"own"}


def test_copies_that_are_cut_into_pickled_parts_play_as_the_whole(monkeypatch):
    def ask(self, requests):
        """Each request is answered as in a process of its own."""
        answers = []
        for request, shares in zip(pickle.loads(pickle.dumps(requests)), held, strict=True):
            monkeypatch.setattr(workers, "_shares", shares)
            answers.append(pickle.loads(pickle.dumps(request[0](*request[1:]))))
        return answers

    env, held = section("Uneven", max_steps=6), [{}, {}, {}]
    monkeypatch.setattr(workers.Workers, "_ask", ask)
    with stepping.hosted_by(workers.Workers(3, seconds_per_step=1).host):
        split = started(env, envs=4)
    whole = started(env, envs=4)
    assert history(split) == history(whole)
    assert np.array_equal(split.state()["records"], whole.state()["records"])


def test_the_device_changes_nothing():
    on_cuda = started(section("Guess"), 2, Device("cuda-simulator"))
    assert history(on_cuda) == history(started(section("Guess"), 2))


@pytest.mark.parametrize(
    ("env", "length"),
    [
        (section("Guess", steps=7), 7),
        (section("Guess", episode_length=3), 3),
        (section("Uneven", max_cycles=9), 9),
        (section("Uneven", max_cycles=5), 6),
    ],
)
def test_the_episode_length_is_given_declared_or_measured(env, length):
    assert parse_settings(env).spec().episode_length == length


def test_episodes_are_cut_where_the_config_says():
    assert history(started(section("Guess", episode_length=2)), 4)[2::3] == [[0], [1], [0], [1]]


def test_followers_take_over_what_outlives_episodes():
    leader, follower = started(section("Saved")), started(section("Saved"), envs=2)
    history(leader, 15)
    follower.follow(leader, np.array([0]))
    follower.reset(np.arange(2))
    numbers = follower.observe("agent").features[0].argmax(-1)
    assert advance(follower, numbers[:, None])[0, 0] == 1 + 4


REFUSALS = [
    (section("nowhere:make"), "env.factory: there is no module nowhere. Put it beside"),
    (section("Gues"), "has no function or class Gues. Did you mean Guess?"),
    ({"factory": "own_games.Guess"}, "env.factory: write it as module:callable"),
    ({"env_name": "custom"}, "env.factory: is missing"),
    (section("Guess", price=2), "env.kwargs: do not fit .*'price'. It takes steps, prize, noise"),
    (section("Guess", prize=float("inf")), "env.kwargs.prize must hold only finite numbers"),
    (section("Guess", "q"), "env.planner: there is no player q. Choose from a, p, b."),
    (section("Motley"), "env.planner is missing. Choose from early, boss, late."),
    (section("batched", "0", env_name="toy"), "env.planner: a batched game has its own"),
    *(
        (section("faulty", fault=fault), message)
        for fault, message in {
            "raises": r"raised KeyError at .*own_games.py:\d+: 'no such market'",
            "single": "follows Gymnasium's API, which does not name players",
            "none": "returned NoneType, which is not an environment",
            "class": "returned the class Guess",
            "unbounded": "the action space of a is unbounded: .* lowest and highest values",
            "list": "the space of a's observation is Sequence, which is not supported",
            "wide": "a's observation does not fit its space, Box.*: it has 1 values",
            "narrow": "a's observation does not fit its space, Discrete",
            "alone": "training needs a planner and at least one agent",
            "unseen": "b has to act, but got no observation",
            "nothing seen": "p has to act, but got no observation",
            "nan reward": "the reward of b is nan",
            "two rewards": r"the reward of b is \[1. 1.\]",
            "stranger": "'c' has appeared, but the players are a, p, b",
            "blind": "the observation of p holds NaN",
            "short mask": "action_mask of a must hold a 0 or 1 for each of its 3 actions",
            "one flag": "step returned its terminations as bool",
            "crash": r"step raised ZeroDivisionError at .*own_games.py:\d+",
        }.items()
    ),
]


@pytest.mark.parametrize(("env", "message"), REFUSALS, ids=[text for _, text in REFUSALS])
def test_what_is_not_supported_is_refused_by_name_in_one_line(env, message):
    with pytest.raises(InputError, match=message) as refusal:
        configure(base={f"env.{key}": value for key, value in env.items()})
    assert "\n" not in str(refusal.value)


def test_a_fault_that_comes_late_names_the_factory(monkeypatch):
    monkeypatch.setattr("ermas_envs.external.trials.LONG_EPISODE", 1)
    monkeypatch.setattr("ermas_envs.external.trials.PAIRED_STEPS", 1)
    game = started(section("faulty", None, 5, fault="nan reward", after=2))
    with pytest.raises(InputError, match=r"env.factory .*:faulty: the reward of b is nan"):
        history(game)
