"""Training reaches what theory says it should."""

import numpy as np
import pytest
from support.engines import Runs, run_batch
from support.runs import PLAIN_PPO, configure, normal_form, train

FAST = {"agent_policy.lr": 0.05, "planner_policy.lr": 0.05}
BATCH = {"trainer.train_batch_size": 800, "trainer.sgd_minibatch_size": 200}


def final_returns(runs, iterations):
    """[runs, players]"""
    for _ in range(iterations):
        runs.iterate()
    return runs.engine.evaluate([], 0).returns[:, 0, 0].mean(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_at_lambda_zero_agents_find_the_planners_worst_cell_and_it_hires_nobody(seed):
    """Officers only cost here, and any cell of a 2×2 grid is one step away."""
    changes = {"env.env_name": "bimatrix", "env.max_officers": 1, "env.officer_weight": 0}
    changes |= {"ermas.use_me_trainers": False, "ermas.use_meta": False, "ermas.initial_lambda": 0}
    changes |= {"agent_policy.sharing": "separate", "env.env_width": 2, "trainer.seed": seed}
    runs = run_batch(FAST | BATCH | changes | {"trainer.evaluation_num_episodes": 200})
    worst_cell = np.random.RandomState(0).uniform(size=4).min()
    assert final_returns(runs, 60)[0, -1] == pytest.approx(10 * worst_cell, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("mix", ["standardised", "raw"])
def test_small_lambda_leaves_a_frozen_planner_clearly_worse_off_than_large(mix):
    changes = {"general.train_planner": False, "ermas.use_me_trainers": False, "ermas.mix": mix}
    changes |= {"agent_policy.lr": 0.01, "agent_policy.sharing": "separate"}
    changes |= BATCH | {"trainer.evaluation_num_episodes": 200}
    configs = [
        configure(changes | {"ermas.initial_lambda": multiplier, "trainer.seed": seed})
        for multiplier in (0.05, 100)
        for seed in range(5)
    ]
    runs = Runs(configs)
    spiteful, selfish = final_returns(runs, 60).reshape(2, 5, 4)
    assert (spiteful[:, -1] < selfish[:, -1]).all()
    assert spiteful[:, -1].mean() < selfish[:, -1].mean() - 5
    assert spiteful[:, :-1].mean() < selfish[:, :-1].mean()


def dominant_actions():
    """Players with 2, 3 and 2 actions, each paid 1 for the action 1, 2 and 0."""
    return np.stack(np.indices((2, 3, 2)), axis=-1) == [1, 2, 0]


@pytest.mark.slow
def test_everyone_learns_their_dominant_action_in_a_normal_form_game(tmp_path):
    changes = PLAIN_PPO | FAST | {"general.episodes": 360, "trainer.evaluation_num_episodes": 50}
    summary = train(tmp_path / "run", changes, normal_form(tmp_path, dominant_actions())).summary
    for player in ("agent_0", "agent_1", "planner"):
        assert summary[f"evaluation/{player}"] > 9.7


def test_probes_find_the_regret_of_uniform_play(tmp_path):
    changes = {"agent_policy.lr": 0.2, "ermas.inner_me_iterations": 15}
    base = normal_form(tmp_path, dominant_actions())
    runs = run_batch(changes | {"trainer.evaluation_num_episodes": 400}, base)
    bank = runs.engine.learners["agent"].bank
    bank.set_weights(np.arange(bank.count), 0 * bank.weights)
    assert runs.iterate()["regret"][0, 0] == pytest.approx([10 / 2, 20 / 3], abs=0.4)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
def test_a_player_with_one_action_has_nothing_to_learn_and_no_regret(tmp_path, shape):
    payoffs = np.arange(4).reshape(*shape, 2)
    regret = run_batch({}, normal_form(tmp_path, payoffs)).iterate()["regret"]
    assert (regret.item() == 0) == (shape[0] == 1)
