"""Programs written against a released version keep working."""

import pytest

import ermas
from ermas.config import config_from_dict, load_config, preset_names
from ermas.exact.normal_audit import audit_normal_form
from ermas_envs import parallel_env

PRESETS = """aie/ermas aie/phase1 bimatrix/ermas bimatrix/ppo coop_bimatrix_3/curriculum
    coop_bimatrix_3/ermas coop_bimatrix_3/ermas_paper
    coop_bimatrix_3/pbt coop_bimatrix_3/ppo coop_bimatrix_3_fixed/ermas"""


def test_released_presets_exist():
    assert set(PRESETS.split()) <= set(preset_names())


def test_configs_load_and_update_as_the_manual_showed():
    config = config_from_dict({"env": {"env_name": "toy"}}).updated({"trainer.seed": 3})
    assert config.trainer.seed == 3
    points = load_config("coop_bimatrix_3/ermas", overrides=["ermas.epsilon=20"], seeds=3).points
    assert [(p.config.ermas.epsilon, p.config.trainer.seed) for p in points] == [
        (20, seed) for seed in range(3)
    ]


def test_normal_form_audit_gives_what_the_manual_showed():
    chicken = [[[6, 6], [2, 7]], [[7, 2], [0, 0]]]
    curve = [point.worst_case for point in audit_normal_form(chicken, [-1, 0, 0.5, 2])]
    assert curve == pytest.approx([None, 7.2, 5.4, 0], abs=1e-6)


def test_task_changes_as_the_manual_showed():
    env = parallel_env({"env_name": "nmatrix", "n_agents": 4})
    env.set_task({"active_agents": 2, "perturb": 0.5})
    env.reset(seed=0)
    assert (env.agents, env.get_task()["perturb"]) == (["0", "1", "p"], 0.5)


def test_python_tour_trains_audits_evaluates_and_plays(tmp_path):
    small = {"env.env_width": 3, "env.max_time": 9, "general.episodes": 48}
    small |= {"trainer.train_batch_size": 120, "trainer.sgd_minibatch_size": 60}
    run = str(tmp_path / "mine")
    result = ermas.train(run, "coop_bimatrix_3/ermas", overrides=small | {"ermas.epsilon": 50})
    curve = ermas.audit(run, [0, 50]).curve
    assert curve[1]["lower_bound"] <= result.summary["evaluation/planner"]
    compared = ermas.evaluate(tmp_path / "test", {"mine": run}, {"perturb": [0.5, 1]})
    assert [row["condition"] for row in compared.rows] == ["nominal", "perturb=0.5", "perturb=1"]

    planner = ermas.load_planner(run, seed=0)
    env = parallel_env({"env_name": "nmatrix", "env_width": 3, "max_time": 9})
    observations, _ = env.reset(seed=0)
    planner.reset()
    steps = 0
    while env.agents:
        actions = {player: env.action_space(player).sample() for player in env.agents}
        actions["p"] = planner.act(observations["p"])
        observations, *_ = env.step(actions)
        steps += 1
    assert steps == 10
    assert planner.act([2, 0, 1, 2]) in range(3)
