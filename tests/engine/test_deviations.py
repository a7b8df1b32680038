"""Deviations change what agents learn from and how they act, on every path and in every game."""

from pathlib import Path

import numpy as np
import pytest
from support.engines import always, run_batch
from support.runs import ECONOMY, PLAIN_PPO, TINY, normal_form, train

import ermas

EXAMPLE = Path(__file__).parents[2] / "examples" / "deviations.py"
PATHS = pytest.mark.parametrize("fast", [True, False])


def learned_rewards(deviations, fast=True, base=TINY):
    """[agents, environments, steps] of own rewards, the planner's, and log-probabilities."""
    changes = {"deviations": deviations, "trainer.fast_paths": fast}
    engine = run_batch(changes | {"agent_policy.sharing": "separate"}, base).engine
    engine.main.play(engine.main.steps)
    rows, shape = (
        engine.main.trajectories["agent"].rows,
        (engine.layout.agents, -1, engine.main.steps),
    )
    arrays = (rows.rewards[..., 0], rows.rewards[..., 1], rows.log_probs)
    return [array[:, : engine.main.steps].reshape(shape) for array in arrays], engine.returns()


@PATHS
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("spite", lambda own, planner, log_prob: own - 0.5 * planner),
        ("risk_aversion", lambda own, planner, log_prob: 2 * (1 - np.exp(-own / 2))),
        ("loss_aversion", lambda own, planner, log_prob: np.where(own < 0, 1.5 * own, own)),
        ("quantal_response", lambda own, planner, log_prob: own - 0.5 * log_prob),
    ],
)
def test_agents_learn_from_changed_rewards_while_returns_stay_the_games_own(fast, name, formula):
    plain, returns = learned_rewards({}, fast)
    (own, planner, _), reported = learned_rewards({name: 0.5}, fast)
    np.testing.assert_allclose(own, formula(*plain), atol=1e-5)
    np.testing.assert_array_equal(planner, plain[1])
    np.testing.assert_array_equal(reported, returns)


@pytest.mark.slow
def test_spite_reaches_the_economys_agents():
    (own, planner, _), _ = learned_rewards({}, base=ECONOMY)
    (spiteful, _, _), _ = learned_rewards({"spite": 2}, base=ECONOMY)
    assert own.any()
    np.testing.assert_allclose(spiteful, own - 2 * planner, atol=1e-5)


def test_envy_example_subtracts_the_mean_shortfall():
    (own, _, _), _ = learned_rewards({})
    (envious, _, _), _ = learned_rewards({"envy": {"code": f"{EXAMPLE}:Envy", "strength": 0.4}})
    shortfall = sum(np.maximum(other - own, 0) for other in own) / 2
    np.testing.assert_allclose(envious, own - 0.4 * shortfall, atol=1e-5)


@PATHS
@pytest.mark.parametrize(
    ("deviations", "expected"),
    [
        ({"action_noise": 0.3}, [0.1, 0.1, 0.8]),
        ({"idle": {"code": f"{EXAMPLE}:Inertia", "strength": 0.25}}, [0.25, 0, 0.75]),
    ],
)
def test_a_certain_agent_acts_with_the_deviations_probabilities(fast, deviations, expected):
    changes = {"deviations": deviations, "trainer.fast_paths": fast, "agent_policy.lr": 0}
    engine = run_batch(changes | {"trainer.num_envs_per_worker": 120}).engine
    always(engine, "agent", [0], 2)
    actions = []
    for _ in range(20):
        engine.train()
        actions.append(engine.main.trajectories["agent"].rows.actions[:, 0, 0].copy())
    assert np.bincount(np.ravel(actions)) / 7200 == pytest.approx(expected, abs=0.02)
    # The update sees the same distribution as the rollout did.
    assert engine.diagnostics()[0]["learner/agent/kl"] == pytest.approx(0, abs=1e-6)


def test_quantal_response_learns_the_logit_equilibrium(tmp_path):
    base = normal_form(tmp_path, [[[0, 0]], [[1, 0]], [[2, 0]]]) | PLAIN_PPO
    changes = {"deviations.quantal_response": 1.0, "agent_policy.entropy_coeff": 0}
    changes |= {"trainer.train_batch_size": 2000, "trainer.sgd_minibatch_size": 500}
    changes |= {"general.episodes": 8000, "trainer.final_episodes": 2000}
    logit = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    summary = train(tmp_path / "run", changes, base).summary
    assert summary["evaluation/agent_0"] == pytest.approx(10 * logit @ [0, 1, 2], abs=0.3)


@pytest.mark.parametrize(
    ("deviations", "message"),
    [
        ({"spit": 1}, "deviations.spit is none of the built-in deviations: spite,"),
        ({"action_noise": 2}, "deviations.action_noise must be a number from 0 to 1"),
        ({"mine": {"code": "nowhere:Mine"}}, "deviations.mine.strength is missing"),
        ({"mine": {"code": "nowhere:Mine", "strength": 1}}, "there is no module nowhere"),
    ],
)
def test_a_wrong_section_is_refused(tmp_path, deviations, message):
    with pytest.raises(ermas.InputError, match=message):
        train(tmp_path, {"deviations": deviations})


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("rewards(self, r)", "r.missing", r"AttributeError at .*mine.py:4"),
        ("rewards(self, r)", "r.planner", r"mine.py:3: Mine: rewards must return the shape"),
        ("rewards(self, r)", "r.agents.numpy()", r"mine.py:3: .*must return a torch tensor"),
        ("rewards(self, r)", "r.agents / 0", r"mine.py:3: .*NaN"),
        ("probabilities(self, p, allowed)", "2 * p", r"mine.py:3: .*sum to 1"),
    ],
)
def test_a_faulty_deviation_gets_one_message_with_its_line(tmp_path, method, result, message):
    lines = ["from ermas_envs.deviations import Deviation", "class Mine(Deviation):"]
    lines += [f"    def {method}:", f"        return {result}"]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    mine = {"code": f"{tmp_path / 'mine.py'}:Mine", "strength": 1}
    with pytest.raises(ermas.InputError, match=message):
        train(tmp_path / "run", {"deviations": {"mine": mine}})
    assert not (tmp_path / "run").exists()
