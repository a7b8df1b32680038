"""Teams at different ε, short training episodes, and the agents that test the planner."""

import numpy as np
import pytest
from support.engines import run_batch
from support.runs import ECONOMY, assert_same_run, configure, normal_form, train

import ermas
from ermas.methods.base import team_shares
from ermas.trials.nominal import nominal_config
from ermas_envs.errors import InputError

TEAMS = {"ermas.teams": 4, "ermas.epsilon_fractions": [1, 0, 0.25], "ermas.initial_lambda": 1}


def test_each_team_is_steered_to_its_own_epsilon_and_a_selfish_one_stays_selfish():
    changes = {"ermas.epsilon": 8, "ermas.alpha_lr": 0.1, "ermas.regret": "exact"}
    metrics = run_batch(TEAMS | changes).iterate()
    first, epsilons = np.array([[1, 0, 4, 1], [8, 0, 2, 8]])[..., None]
    expected = first + 0.1 * (metrics["exact_regret"][0] - epsilons)
    expected[1] = 101
    np.testing.assert_allclose(metrics["lambda"][0], expected)


@pytest.mark.parametrize("robustness", [0, 0.3, 1])
def test_robustness_is_the_share_of_the_weight_on_teams_that_are_not_selfish(robustness):
    weights = team_shares(np.array([1, 0, 0.25, 1]), robustness)
    np.testing.assert_allclose(weights, np.insert([robustness / 3] * 3, 1, 1 - robustness))


def test_one_kind_of_team_has_all_the_weight():
    assert team_shares(np.array([1.0, 1.0]), 0.3).tolist() == [0.5, 0.5]


def test_robustness_chooses_between_the_best_return_and_the_best_worst_case(tmp_path):
    # The agent prefers its action 0. The planner's action 0 pays 3 then, and else -3.
    # Its action 1 always pays 0.
    payoffs = np.array([[[1, 3], [1, 0]], [[0, -3], [0, 0]], [[0, -3], [0, 0]]])
    changes = {"ermas.teams": 2, "ermas.epsilon_fractions": [1, 0], "ermas.initial_lambda": 0}
    changes |= {"ermas.epsilon": 100, "general.episodes": 1000, "planner_policy.lr": 0.05}
    changes |= {
        "agent_policy.lr": 0.2,
        "planner_policy.entropy_coeff": 0,
        "ermas.use_meta": True,
    }
    for side in ("agent", "planner"):
        changes |= {f"{side}_policy.model.custom_model": "ppo_linear", f"{side}_policy.gamma": 0}
    returns = []
    for robustness in (0, 1):
        own = normal_form(tmp_path, payoffs) | changes | {"ermas.robustness": robustness}
        summary = train(tmp_path / str(robustness), {}, base=own).summary
        returns.append([group["planner_return"] for group in summary["teams_by_epsilon"]])
    rounds = configure({}, own).env.spec().episode_length
    np.testing.assert_allclose(np.array(returns) / rounds, [[3, -3], [0, 0]], atol=0.3)


def test_short_episodes_begin_anew_in_each_iteration_but_evaluations_are_whole():
    engine = run_batch({"trainer.short_episodes": True, "trainer.train_batch_size": 56}).engine
    starts = []
    for _ in range(2):
        engine.train()
        assert engine.main.ledger.elapsed.tolist() == [7] * 8
        starts.append(engine.main.trajectories["planner"].rows.states[:, 0].tolist())
    assert starts[0] != starts[1]
    whole = run_batch({"trainer.train_batch_size": 56}).engine
    fresh = run_batch({"trainer.short_episodes": True, "trainer.train_batch_size": 56}).engine
    assert (fresh.evaluate([], 0).returns == whole.evaluate([], 0).returns).all()


def test_an_extended_run_with_mixed_teams_equals_an_uninterrupted_one(tmp_path):
    changes = TEAMS | {"ermas.robustness": 0.7, "ermas.alpha_lr": None}
    changes |= {"trainer.short_episodes": True, "ermas.team_restart_iterations": 1}
    train(tmp_path / "extended", changes | {"general.episodes": 96})
    for name in ("extended", "straight"):
        train(tmp_path / name, changes | {"general.episodes": 240})
    assert_same_run(tmp_path / "extended", tmp_path / "straight")


def test_test_agents_take_their_own_settings_and_whole_episodes():
    changes = {"trainer.short_episodes": True, "agent_policy.lr": 0.5}
    config = configure(changes | {"test_agents.agent_policy.lr": 0.01})
    nominal = nominal_config(config)
    assert (config.agent_policy.lr, nominal.agent_policy.lr) == (0.5, 0.01)
    assert not nominal.trainer.short_episodes and nominal.test_agents is None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ermas.robustness": 0.5}, "ermas.robustness.*needs both kinds"),
        ({"ermas.epsilon_fractions": [2]}, "epsilon_fractions"),
        ({"test_agents.agent_policy.lrr": 1}, "lrr"),
        ({"test_agents.ermas.epsilon": 1}, "test_agents.ermas"),
    ],
)
def test_bad_settings_are_named(tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        train(tmp_path, changes)


def test_short_episodes_are_refused_where_a_decision_outlasts_a_step():
    with pytest.raises(InputError, match=r"short_episodes.*5 steps"):
        configure({"trainer.short_episodes": True}, ECONOMY)


@pytest.mark.slow
def test_default_planner_has_a_better_proven_worst_case_than_the_uniform_one(tmp_path):
    smaller = {"env.env_width": 4, "env.max_time": 100, "general.episodes": 20_000}
    smaller |= {"trainer.num_envs_per_worker": 60, "trainer.train_batch_size": 1200}
    ermas.train(tmp_path / "run", overrides=smaller, seed=0, progress=False, device="cpu")
    options = {"effort": "quick", "progress": False}
    config = tmp_path / "run" / "resolved.yaml"
    (own,) = ermas.audit(tmp_path / "run", [100], **options).curve
    (uniform,) = ermas.audit("uniform", [100], config=config, **options).curve
    assert own["lower_bound"] > uniform["worst_case"]
