"""Runs that start from several trainings of agents, or from a constant planner."""

import numpy as np
import pytest
from support.runs import PLAIN_PPO, configure, normal_form, train, values

import ermas
from ermas import InputError
from ermas.evaluation.command import plan
from ermas.runs.inputs import content_key
from ermas.training.starts import load_start, load_weights
from ermas.trials.migrations import finished_run
from ermas_envs import parallel_env

AGENTS, PLANNER = "general.restore_tf_weights_agents", "general.restore_tf_weights_planner"


@pytest.fixture
def sweep(tmp_path):
    return train(tmp_path / "sweep", PLAIN_PPO, seeds=2, plots=False)


def test_teams_take_the_runs_of_a_sweep_in_turn(sweep):
    start = load_start(configure({AGENTS: str(sweep.run_dir), "ermas.teams": 3})).agents
    first, second = (load_weights(str(run.path), "agent").tensors for run in sweep.runs)
    for name, array in start.tensors.items():
        assert np.array_equal(array, np.concatenate([first[name], second[name], first[name]]))
    assert not np.array_equal(first["logits/kernel"], second["logits/kernel"])


def test_a_further_run_in_that_sweep_is_a_change_of_content(sweep):
    config = configure({AGENTS: str(sweep.run_dir)})
    before = content_key(config)
    train(sweep.run_dir, PLAIN_PPO, seeds=3, plots=False)
    assert content_key(config) != before


def test_a_sweep_over_networks_is_refused_as_a_start(tmp_path):
    models = {"agent_policy.model.custom_model": {"SWEEP": ["ppo_fc", "ppo_linear"]}}
    swept = train(tmp_path / "sweep", PLAIN_PPO | models, plots=False).run_dir
    with pytest.raises(InputError, match="different networks"):
        train(tmp_path / "run", {AGENTS: str(swept)})


def test_an_evaluation_has_a_seed_for_each_training_and_warns_of_more(sweep, tmp_path, caplog):
    config = values({f"test_agents.{AGENTS}": str(sweep.run_dir)})
    changes = {AGENTS: str(sweep.run_dir)}
    trials = plan(tmp_path, ["uniform"], (), config, changes, (), None, None).trials
    starts = [trial.job.config.general.restore_tf_weights_agents for trial in trials]
    assert starts == [str(run.path) for run in sweep.runs] and not caplog.text
    plan(tmp_path, ["uniform"], (), config, changes, (), None, 3)
    assert "3 seeds share 2 trainings" in caplog.text


@pytest.mark.parametrize("method", ["ppo", "ermas"])
def test_a_planner_starts_near_a_constant_and_still_explores(tmp_path, method):
    base = normal_form(tmp_path, np.arange(12).reshape(2, 3, 2))
    changes = {"method": method, PLANNER: "constant:2", "planner_policy.lr": 0}
    run = train(tmp_path / "run", changes, base, plots=False).run_dir
    seen, _ = parallel_env(configure({}, base).to_dict()["env"]).reset(seed=0)
    shares = np.exp([-1, -1, 0]) / np.exp([-1, -1, 0]).sum()
    assert ermas.load_planner(run).probabilities(seen["p"]) == pytest.approx(shares, abs=1e-6)


def test_a_finished_run_from_a_constant_is_recognised(tmp_path):
    changes = PLAIN_PPO | {PLANNER: "constant:1"}
    run = train(tmp_path / "run", changes, plots=False).run_dir
    assert finished_run(configure(changes), [run]) == run
    assert finished_run(configure(changes | {PLANNER: "constant:2"}), [run]) is None


def test_a_constant_start_outside_the_planners_actions_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"restore_tf_weights_planner.*99 is none of"):
        train(tmp_path / "run", {PLANNER: "constant:99"})
