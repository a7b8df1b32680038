import numpy as np
import pytest

from ermas_envs.errors import InputError
from ermas_envs.registry import parse_settings
from ermas_envs.stakes import parse_share, share_of, stakes_of


def table_stakes(path, payoffs):
    np.save(path, payoffs)
    section = {"env_name": "normal_form", "game_file": str(path), "episode_length": 10}
    return stakes_of(parse_settings(section))


def test_the_base_of_a_table_is_exact_ignores_offsets_and_follows_the_file(tmp_path):
    payoffs = np.zeros((2, 1, 1, 3))
    payoffs[1, 0, 0] = [2, 6, 50]  # The agents' standard deviations are 1 and 3.
    stakes = table_stakes(tmp_path / "game.npy", payoffs)
    assert (stakes.mean, stakes.std, stakes.epsilon_base) == ((1, 3, 25), (1, 3, 25), 20)
    assert table_stakes(tmp_path / "game.npy", 1000 * payoffs + 1e12).epsilon_base == 20_000


def test_random_play_agrees_with_the_tables_of_a_grid_game():
    settings = parse_settings({"env_name": "nmatrix", "env_width": 3, "n_agents": 2, "max_time": 9})
    game, stakes = settings.markov(), stakes_of(settings)
    moves = np.eye(game.states)[game.next_state.reshape(game.states, -1)].mean(axis=1)
    visits = np.mean([game.start @ np.linalg.matrix_power(moves, t) for t in range(1, 11)], axis=0)
    mean = visits @ game.rewards
    assert stakes.mean == pytest.approx(mean, abs=0.1)
    assert stakes.std == pytest.approx(np.sqrt(visits @ (game.rewards - mean) ** 2), rel=0.05)
    assert (stakes.episode_length, stakes.same_length) == (10, True)


def test_shares_are_parsed_and_need_a_base():
    assert [parse_share(text) for text in ("5%", " 0.5 % ", "5")] == [0.05, 0.005, None]
    assert share_of(0.07, 100) == 7
    for text in ("five%", "%", "nan%", "1,5%"):
        with pytest.raises(InputError, match="like 5%"):
            parse_share(text)
    with pytest.raises(InputError, match="do not vary"):
        share_of(0.05, 0)
