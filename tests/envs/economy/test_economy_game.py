import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.economy_play import economy, play, random_actions, started

from ermas_envs.economy import arrays as at
from ermas_envs.economy.components import COMPONENT_NAMES
from ermas_envs.economy.maps import LAND, STONE, WATER
from ermas_envs.economy.routes import route_table

pytestmark = [pytest.mark.slow, pytest.mark.threads]
SAEZ = {"tax_model": "saez", "period": 2, "tax_annealing_schedule": [-1, 0.25]}


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.integers(0, 999), st.integers(2, 10), st.booleans(), st.permutations(COMPONENT_NAMES))
def test_coin_comes_only_from_houses_and_goods_only_from_sources(seed, count, multi, order):
    config = economy(order, n_agents=count, multi_action_mode_agents=multi, resource_regen_prob=0)
    game = started([config], 1, [seed])
    accounts, agents = game.economy.accounts[0], game.economy.agents[0]
    accounts[:, at.BONUS] = 0
    agents[:, at.HELD : at.HELD + 2] = 3
    for step in range(100):
        play(game, 1, seed + step)
        earned = 15 * count + accounts[:, at.PAY] @ agents[:, at.HOUSES]
        assert accounts[:, [at.COIN, at.ESCROW]].sum() == pytest.approx(earned)
        assert min(accounts[:, [at.COIN, at.ESCROW]].min(), agents.min()) >= 0
        for good in range(2):
            owned = agents[:, [at.HELD + good, at.OPEN_ORDERS + 2 * good + at.ASK, at.HOUSES]].sum()
            lying = game.economy.grid[0, game.economy.terrain == good, at.STOCK].sum()
            assert owned + lying == 20 + 3 * count


def test_restored_game_continues_exactly():
    game, other = (started([economy(tax=SAEZ)], 2, seeds) for seeds in ([1, 2], [3, 4]))
    play(game, 233)
    game.synchronise()
    other.load_state(game.state())
    assert np.array_equal(play(game, 150), play(other, 150))
    np.testing.assert_equal(game.metrics(), other.metrics())


def test_member_plays_the_same_alone_and_beside_another():
    members = [economy(tax=SAEZ, isoelastic_eta=eta) for eta in (0.5, 1)]
    both, alone, generator = (
        started(members),
        started(members[1:], 2, [2, 3]),
        np.random.default_rng(0),
    )
    for _ in range(300):
        actions = [random_actions(both, role, generator) for role in ("agent", "planner")]
        both.step(*actions)
        alone.step(*(action[2:] for action in actions))
        assert np.array_equal(both.rewards[2:], alone.rewards)
        for game in both, alone:
            game.synchronise()
            game.restart()


def test_eta_of_one_is_log_utility():
    game = started([economy(isoelastic_eta=1, energy_cost=0)])
    total = play(game, 100).sum(axis=0)[:, :-1]
    coin = game.economy.accounts[..., [at.COIN, at.ESCROW]].sum(-1)
    assert total == pytest.approx(np.log(np.maximum(coin, 1) / 15))


def test_follower_takes_schedules_and_saez_state_and_reset_ends_no_episode():
    config = economy(tax=SAEZ, energy_warmup_constant=2)
    leader, follower = started([config], 3), started([config] * 2, 1)
    play(leader, 200)
    leader.synchronise()
    follower.follow(leader, np.array([0, 0]))
    follower.reset(np.arange(2))
    expected = {"schedule/tax_cap": 0.75, "schedule/labor_weight": 1 - np.exp(-1)}
    assert follower.metrics() == [pytest.approx(expected)] * 2
    assert np.array_equal(follower.saez.shared, leader.saez.shared[[0, 0]])


def test_compact_observations_are_bounded_and_keep_their_fields():
    taxes = {}, SAEZ, {"disable_taxes": True}
    games = [started([economy(tax=tax, observations="compact")]) for tax in taxes]
    assert len({(game.spec.agent, game.spec.planner.fields) for game in games}) == 1
    for game in games:
        play(game, 95)
        assert all(np.abs(game.observe(role).features).max() <= 1 for role in ("agent", "planner"))


def test_following_the_compact_routes_builds_houses_and_can_be_pictured(tmp_path):
    """Routes go around water but not around others' houses, so nobody builds until late."""
    config = economy(observations="compact", episode_length=300, resource_regen_prob=0.01)
    game, generator = started([config], 8), np.random.default_rng(0)
    parts, recorder = game.spec.agent.slices(), game.recorder()
    for step in range(300):
        seen = game.observe("agent").features
        own, routes = seen[..., parts["self"]], seen[..., parts["routes"]].reshape(8, 4, 3, 5)
        need = np.where(own[..., 4] == 0, 0, np.where(own[..., 5] == 0, 1, 2))
        moves = np.take_along_axis(routes, need[..., None, None], 2)[:, :, 0, :4]
        move = 46 + (moves + generator.random(moves.shape)).argmax(-1)
        agents = np.where((own[..., 6] == 1) & (step >= 200), 1, move)[..., None].astype(np.int32)
        planner = random_actions(game, "planner", generator)
        game.step(agents, planner)
        recorder.after_step(agents, planner)
    assert game.economy.agents[..., at.HOUSES].all(), "even from the quadrant without sources"
    _, animation, chart = recorder.save(tmp_path / "episode.1", pictures=True)
    with Image.open(animation) as gif, Image.open(chart) as png:
        assert (gif.n_frames, png.format) == (151, "PNG")


def test_drawn_skills_have_their_distributions():
    config = economy(keys={"Gather": {"skill_dist": "lognormal"}})
    draws = started([config], 4000).episode_draws
    assert np.median(draws.skills[..., 0]) == pytest.approx(2**0.25 - 1, rel=0.05)
    logs = np.log(draws.skills[..., 1])
    assert (logs.mean(), logs.std()) == pytest.approx((-2.022, 0.938), abs=0.03)
    assert len(np.unique(draws.ranking, axis=0)) == 24


def test_routes_go_around_water():
    terrain = np.array([[LAND, WATER, STONE], [LAND, LAND, LAND]], np.int8)
    left, right, up, down = 1, 2, 4, 8
    routes = route_table(terrain)
    assert routes[[0, 3, 5], STONE, 0].tolist() == [[2, down, 4], [2, right, 3], [2, up, 1]]
    assert routes[5, LAND, 1].tolist() == [4, left, 1]
