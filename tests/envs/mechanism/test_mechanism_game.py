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


def branching_sale(parameters, types, actions):
    return sale(
        {"price": parameters["price"] if parameters["price"] > 0.5 else 0.0}, types, actions
    )


def pooling_sale(parameters, types, actions):
    """Given every environment's price at once, this would run, and mix them up."""
    price = np.max(parameters["price"])
    return sale({"price": price * (price > 0.5)}, types, actions)


def elementwise_sale(parameters, types, actions):
    return sale({"price": parameters["price"] * (parameters["price"] > 0.5)}, types, actions)


@pytest.mark.parametrize(
    ("function", "calls"), [(elementwise_sale, 1), (branching_sale, 4), (pooling_sale, 4)]
)
def test_one_call_serves_all_environments_if_it_gives_the_same_rewards(function, calls):
    made = []
    counted = lambda *arguments: made.append(1) or function(*arguments)  # noqa: E731
    game = started(ermas.Mechanism(counted, {"price": (0, 1)}, [1.0], actions=[0, 1]), 4)
    prices = np.array([0.25, 0.625, 0.5, 0.75], np.float32)[:, None, None]
    for _ in range(2):
        made.clear()
        game.step(np.ones((4, 1, 1), np.int32), prices)
    assert game.rewards[:, 1].tolist() == [0, 0.625, 0, 0.75]
    assert len(made) == calls


def test_the_game_has_correlated_types_arrays_and_figures():
    def outcome(parameters, types, actions):
        same = types[..., 0] == types[..., 1]
        return actions * parameters["pay"], 1.0 * same, {"high": types[..., 0]}

    ranges, joint = {"pay": (0, 1, 2)}, [[1, 0], [2, 7]]
    game = started(ermas.Mechanism(outcome, ranges, [0, 1], joint, [0, 1], agents=2), 2000)
    game.step(np.ones((2000, 2, 1), np.int32), np.full((2000, 1, 2), [0.25, 0.5], np.float32))
    assert game.rewards.mean(axis=0) == pytest.approx([0.25, 0.5, 0.8], abs=0.03)
    expected = {"parameter/pay[0]": 0.25, "parameter/pay[1]": 0.5, "figure/high": 0.9}
    assert game.metrics() == [pytest.approx(expected, abs=0.03)]


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ({"scenarios": {"cost": [0, 1]}}, "scenarios"),
        ({"sample": True}, "sample=True"),
        ({"concept": "correlated", "agents": 2}, "concept='correlated'"),
        ({"constraints": {"sales": [0.5, None]}}, "constraints"),
    ],
)
def test_training_refuses_what_it_cannot_honour_and_writes_nothing(tmp_path, kwargs, cause):
    config = {"env": {"factory": "support.mechanisms:counted_sales", "kwargs": kwargs}}
    with pytest.raises(ermas.InputError, match=f"has {cause}, which train and eval cannot honour"):
        ermas.train(tmp_path / "run", config=config, progress=False)
    assert not (tmp_path / "run").exists()
