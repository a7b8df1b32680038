from pathlib import Path

import numpy as np
import pytest

from ermas_envs.device import CPU
from ermas_envs.protocol import SettingError
from ermas_envs.registry import parse_settings

PAYOFFS = np.random.default_rng(0).normal(size=(2, 4, 3, 3))


@pytest.fixture
def configure(tmp_path):
    np.save(tmp_path / "g.npy", PAYOFFS)

    def located(**keys):
        settings = parse_settings({"env_name": "normal_form", "game_file": "g.npy", **keys})
        return settings.locate_files(lambda name: next(tmp_path.glob(name), None))

    return located


def test_players_are_paid_from_the_file_with_each_members_spite(configure):
    members = [configure(planner=2, episode_length=2, perturb=spite) for spite in (-1, 0.5)]
    game = members[0].game_class()(members, 1, CPU)
    game.reset(np.arange(2))
    actions = np.array([[[1], [2]]] * 2, np.int32), np.full((2, 1, 1), 3, np.int32)
    game.step(*actions)
    first, planner, third = PAYOFFS[1, 3, 2]
    expected = [[first - q * planner, third - q * planner, planner] for q in (0, 0.5)]
    np.testing.assert_allclose(game.rewards, expected)
    midway, endings = game.state(), []
    for _ in range(4):
        game.step(*actions)
        endings.append(game.done[0])
        game.restart()
    assert endings == [1, 0, 1, 0]
    game.reset(np.arange(2))
    game.load_state(midway)
    game.step(*actions)
    assert game.done.all()


def test_agents_see_who_they_are_and_which_actions_they_have(configure):
    settings = configure()
    features, mask = settings.game_class()([settings], 2, CPU).observe("agent")
    assert features[1].tolist() == [[1, 0], [0, 1]]
    assert mask[1].tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert Path(settings.game_file).is_absolute() and settings.spec().planner.heads == (3,)


@pytest.mark.parametrize("planner", [1, "1", "Player 1"])
def test_the_planner_is_a_number_from_one_or_a_name(configure, planner):
    assert configure(planner=planner).action_counts() == (4, 3, 2)


@pytest.mark.parametrize("keys", [{"planner": 0}, {"planner": "Ann"}, {"game_file": "no.nfg"}])
def test_a_wrong_key_is_blamed(configure, keys):
    with pytest.raises(SettingError) as caught:
        configure(**keys)
    assert caught.value.key == tuple(keys)
