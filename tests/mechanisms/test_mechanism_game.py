"""A mechanism as a game, for `train` and `eval`."""

import json

import numpy as np
import pytest
from support.mechanisms import auction, posted_price, sale

import ermas
from ermas_envs.device import CPU
from ermas_envs.mechanism.settings import MechanismSettings


def started(mechanism, envs):
    settings = MechanismSettings(mechanism=mechanism)
    game = settings.game_class()([settings], envs, CPU)
    game.reset(np.arange(envs))
    return game


def test_agents_see_their_own_types_and_each_environment_has_its_own_price():
    game = started(posted_price(types=[0.2, 0.8], weights=[1, 3]), 2000)
    is_high = game.observe("agent").features[:, 0, 0] > 0
    prices = np.linspace(0, 1, 2000, dtype=np.float32)
    game.step(np.ones((2000, 1, 1), np.int32), prices[:, None, None])
    assert is_high.mean() == pytest.approx(0.75, abs=0.03)
    assert game.rewards[:, 0] == pytest.approx(np.where(is_high, 0.8, 0.2) - prices, abs=1e-6)
    assert game.rewards[:, 1] == pytest.approx(prices)


def test_types_are_independent_and_a_stored_state_continues_with_the_same():
    game, other = started(auction("first"), 500), started(auction("first"), 500)
    seen = [game.observe("agent").features.copy()]
    for _ in range(2):
        game.step(np.ones((500, 2, 1), np.int32), np.zeros((500, 1, 1), np.float32))
        other.load_state(game.state())
        game.restart()
        other.restart()
        seen.append(game.observe("agent").features.copy())
        assert (other.observe("agent").features == seen[-1]).all()
    correlations = np.corrcoef(np.concatenate(seen, axis=1)[..., 0].T)
    assert np.abs(correlations - np.eye(6)).max() < 0.15


def test_a_fault_during_play_is_named_with_its_parameters():
    def outcome(parameters, types, actions):
        return sale(parameters, types + np.log(abs(parameters["price"] - 0.25)), actions)

    game = started(ermas.Mechanism(outcome, {"price": (0, 1)}, actions=[0, 1]), 2)
    with pytest.raises(ermas.InputError, match=r"utility of -inf.*price=0\.25"):
        game.step(np.ones((2, 1, 1), np.int32), np.array([[[0.5]], [[0.25]]], np.float32))


@pytest.mark.slow
def test_a_planner_that_commits_learns_the_monopoly_price_and_can_be_evaluated(tmp_path):
    """Without commitment, it would raise the price to 1."""
    config = {
        "env": {"factory": "support.mechanisms:posted_price"},
        "general": {"episodes": 50_000},
    }
    ermas.train(tmp_path / "run", config=config, seed=0, progress=False)
    last = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert last["parameter/price"] == pytest.approx(0.5, abs=0.1)
    result = ermas.evaluate(
        tmp_path / "eval",
        planners={"ppo": tmp_path / "run"},
        against=["spite=2"],
        overrides={"general.episodes": 10_000},
        seeds=1,
        progress=False,
    )
    selfish, spiteful = (row["planner_return"] for row in result.rows)
    assert selfish > 0.2
    assert spiteful < 0.1
