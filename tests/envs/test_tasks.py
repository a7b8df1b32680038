"""`set_task` and absent agents, in the games alone."""

import numpy as np
import pytest
from support.economy_play import economy, random_actions, started

from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.grid.settings import BimatrixSettings, NMatrixSettings

NOISY = {"env_width": 3, "max_time": 6, "perturb": 0.3, "action_perturb": 0.2, "dr": 0.1}


def grid(settings, envs=3):
    game = settings.game_class()([settings], envs, CPU)
    game.reset(np.arange(envs))
    return game


def take_up(game, task):
    game.set_task([task])
    game.reset(np.arange(game.size))


def assert_plays_like(large, small, choose, steps):
    """The absent agents act at random, which must not matter."""
    count, generator = small.spec.n_agents, np.random.default_rng(0)
    present = [*range(count), -1]
    assert large.active[:, present].all() and not large.active[:, count:-1].any()
    for _ in range(steps):
        actions, planner = choose(large, "agent", generator), choose(small, "planner", generator)
        large.step(actions, planner)
        small.step(actions[:, :count].copy(), planner)
        np.testing.assert_array_equal(large.rewards[:, present], small.rewards)
        assert not large.rewards[:, count:-1].any()
        yield
        large.restart()
        small.restart()


def any_moves(game, role, generator):
    seats = game.spec.n_agents if role == "agent" else 1
    return generator.integers(3, size=(game.size, seats, 1), dtype=np.int32)


def test_some_agents_of_an_n_matrix_game_play_the_game_of_that_many():
    large = grid(NMatrixSettings(n_agents=4, env_width=3, max_time=6))
    for count in (2, 4, 3):
        take_up(large, NMatrixSettings(n_agents=4, active_agents=count, **NOISY))
        small = grid(NMatrixSettings(n_agents=count, **NOISY))
        for _ in assert_plays_like(large, small, any_moves, 20):
            seen, expected = (game.observe("planner").features[:, 0] for game in (large, small))
            np.testing.assert_array_equal(seen[:, [*range(count), -1]], expected)
            assert not seen[:, count:-1].any()


def fields(game, role):
    features = game.observe(role).features
    return {name: features[..., part] for name, part in game.spec.role(role).slices().items()}


def assert_sees_like(large, small, role):
    """Where a field has an entry for each agent, the absent ones' are zero."""
    seen, expected = fields(large, role), fields(small, role)
    for name, values in seen.items():
        own = expected.get(name, np.zeros((*values.shape[:2], 0)))
        padding = [(0, more - fewer) for more, fewer in zip(values.shape, own.shape, strict=True)]
        np.testing.assert_array_equal(values, np.pad(own, padding), err_msg=name)


@pytest.mark.parametrize(
    "keys",
    [
        {"observations": "compact"},
        {"flatten_observations": False, "fixed_four_skill_and_loc": False},
        {"observations": "compact", "tax": {"tax_model": "saez"}},
    ],
)
def test_some_agents_of_an_economy_play_the_economy_of_that_many(keys):
    large = started([economy(episode_length=30, **keys)])
    fresh, trades = large.state(), 0
    for count in (2, 4, 3):
        task = {"episode_length": 30, "energy_cost": count / 10, **keys}
        large.load_state(fresh)
        take_up(large, economy(active_agents=count, **task))
        small = started([economy(n_agents=count, **task)])
        for _ in assert_plays_like(large, small, random_actions, 45):
            assert_sees_like(large, small, "agent")
            assert_sees_like(large, small, "planner")
        (figures,), (expected,) = large.metrics(), small.metrics()
        np.testing.assert_equal(figures, expected)
        trades += figures["Trade/n_trades"]
    assert trades > 0


def test_a_new_task_is_written_into_the_arrays_that_the_game_has():
    game = grid(BimatrixSettings())
    arrays, task = game.arrays, BimatrixSettings(perturb=1.0, officer_weight=3.0)
    game.set_task([task])
    assert game.get_task() == (task,) and game.arrays is arrays
    for name in ("payoffs", "officer_weight"):
        np.testing.assert_array_equal(getattr(arrays, name), getattr(grid(task).arrays, name))


def test_a_task_that_would_change_a_shape_is_refused_and_changes_nothing():
    settings = NMatrixSettings(env_width=3)
    game = grid(settings)
    with pytest.raises(InputError, match=r"env\.env_width cannot change once the game is built"):
        game.set_task([NMatrixSettings(env_width=4)])
    assert game.get_task() == (settings,)
