"""Sweeps, stages, restored weights and divergence, through `ermas.train`."""

import pickle
import shutil

import numpy as np
import pytest
from support.runs import (
    PLAIN_PPO,
    TINY,
    assert_same_arrays,
    assert_same_run,
    checkpoint,
    contents,
    rows,
    train,
)

import ermas
from ermas_envs.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.threads]

FROZEN = {"general.train_agents": False, "general.train_planner": False}
BUSY = {"ermas.teams": 2, "ermas.team_restart_iterations": 2, "ermas.max_probes": 2}
BUSY |= {"ermas.use_meta": True, "ermas.use_me_weight_sync": False, "agent_policy.kl_coeff": 0.2}
BUSY |= {"env.dr": 0.2, "env.table_noise": 0.1, "general.episodes": 120}
BUSY |= {"agent_policy.lr_schedule": [[0, 0.01], [1000, 0.001]]}


def restoring(source):
    return {f"general.restore_tf_weights_{who}": str(source) for who in ("agents", "planner")}


def test_a_sweep_point_equals_that_point_alone(tmp_path):
    swept = {
        "trainer.seed": [1, 2],
        "env.perturb": [0.0, 0.5],
        "ermas.mix": ["raw", "standardised"],
    }
    swept |= {"planner_policy.gamma": [0.5, 0.9], "ermas.epsilon": [-5.0, 5.0]}
    sweep = train(tmp_path / "sweep", BUSY | {k: {"SWEEP": v} for k, v in swept.items()})
    assert {run.summary["perf/runs_in_batch"] for run in sweep.runs} == {32}
    assert len({str(rows(run.path)) for run in sweep.runs}) == 32
    for index in (0, 13, 31):
        train(tmp_path / str(index), BUSY | sweep.summary["points"][index]["values"])
        assert_same_run(sweep.runs[index].path, tmp_path / str(index))


@pytest.mark.parametrize("changes", [{}, {"env.env_name": "bimatrix"}, PLAIN_PPO])
def test_raising_the_budget_equals_one_longer_run(tmp_path, changes):
    train(tmp_path / "long", changes, TINY | BUSY)
    for episodes in (24, 30, 70, 120):
        train(tmp_path / "raised", changes | {"general.episodes": episodes}, TINY | BUSY)
    assert_same_run(tmp_path / "long", tmp_path / "raised")
    assert [row["iteration"] for row in rows(tmp_path / "long")] == [1, 2, 3, 4, 5]


def test_a_finished_run_is_left_as_it_is_and_a_drawn_seed_repeats_it(tmp_path):
    first = train(tmp_path / "a", {"trainer.seed": None})
    before = contents(tmp_path)
    assert train(tmp_path / "a", {"trainer.seed": None}).summary == first.summary
    assert contents(tmp_path) == before
    train(tmp_path / "b", {"trainer.seed": first.summary["seed"]})
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("sharing", ["shared", "separate"])
def test_a_run_starts_from_anothers_weights_and_then_needs_them_no_more(tmp_path, sharing):
    train(tmp_path / "source")
    source = checkpoint(tmp_path / "source")
    changes = FROZEN | restoring(tmp_path / "source") | {"agent_policy.sharing": sharing}
    changes |= {"ermas.teams": 2, "ermas.team_restart_iterations": 1, "trainer.seed": 9}
    train(tmp_path / "next", changes)
    shutil.rmtree(tmp_path / "source")
    train(tmp_path / "next", changes | {"general.episodes": 96})
    found = checkpoint(tmp_path / "next")
    assert_same_arrays(found.planner.tensors, source.planner.tensors)
    for name, tensor in found.agents.tensors.items():
        assert len(tensor) == (6 if sharing == "separate" else 2)
        assert (tensor == source.agents.tensors[name]).all()


def test_a_sweep_resumes_without_the_weights_that_it_started_from(tmp_path):
    train(tmp_path / "source")
    train(tmp_path / "sweep", restoring(tmp_path / "source"), seeds=2)
    shutil.rmtree(tmp_path / "source")
    longer = restoring(tmp_path / "source") | {"general.episodes": 48}
    assert [len(rows(run.path)) for run in train(tmp_path / "sweep", longer, seeds=2).runs] == [
        4,
        4,
    ]


def test_restored_and_fresh_points_of_a_sweep_resume_as_they_began(tmp_path):
    train(tmp_path / "source")
    starts = {"general.restore_tf_weights_agents": {"SWEEP": [None, str(tmp_path / "source")]}}
    straight = train(tmp_path / "straight", BUSY | starts)
    train(tmp_path / "resumed", BUSY | starts | {"general.episodes": 24})
    for one, other in zip(
        straight.runs, train(tmp_path / "resumed", BUSY | starts).runs, strict=True
    ):
        assert_same_run(one.path, other.path)


def test_published_pickles_restore_with_a_second_value_head_at_zero(tmp_path):
    generator, written = np.random.default_rng(0), {}
    shapes = {
        "logits/kernel": (4, 3),
        "logits/bias": (3,),
        "values/kernel": (4, 1),
        "values/bias": (1,),
    }
    changes = {f"{role}_policy.model.custom_model": "ppo_linear" for role in ("agent", "planner")}
    for role, key in (("agent", "agents"), ("planner", "planner")):
        written[role] = {name: generator.normal(size=s).astype("f4") for name, s in shapes.items()}
        content = {role[0]: {f"{role[0]}/{name}": x for name, x in written[role].items()}}
        (tmp_path / f"{role}.tf.weights.global-step-70").write_bytes(pickle.dumps(content))
        changes[f"general.restore_tf_weights_{key}"] = (
            f"{tmp_path}/{role}.tf.weights.global-step-70"
        )
    train(tmp_path / "run", PLAIN_PPO | FROZEN | changes)
    found = checkpoint(tmp_path / "run")
    for name in shapes:
        assert (found.planner.tensors[name][0] == written["planner"][name]).all()
        agent = written["agent"][name]
        expected = np.concatenate([agent, 0 * agent], -1) if name.startswith("values") else agent
        assert (found.agents.tensors[name][0] == expected).all()


STAGES = {
    "general.episodes": 72,
    "stages": [
        {"name": "warm", "share": 1, "ermas": {"use_ermas": False}},
        {"name": "robust", "share": 2, "general": {"train_planner": False}},
    ],
}


def test_a_stage_equals_a_run_that_restores_the_stage_before(tmp_path):
    result = train(tmp_path / "staged", STAGES)
    warm, robust = (tmp_path / "staged/stages" / name for name in result.summary["stages"])
    assert (len(rows(warm)), len(rows(robust))) == (2, 4)
    assert (result.summary["iteration"], result.summary["episodes_total"]) == (6, 72)
    assert_same_arrays(checkpoint(warm).planner.tensors, checkpoint(robust).planner.tensors)
    second = {"general.train_planner": False, "general.episodes": 48}
    train(tmp_path / "by-hand", restoring(warm) | second)
    assert_same_run(robust, tmp_path / "by-hand")


@pytest.mark.parametrize("lost", [["robust/ckpts/step-480"], ["robust", "warm/ckpts/step-240"]])
def test_stages_resume_from_wherever_they_stopped(tmp_path, lost):
    for name in ("straight", "resumed"):
        train(tmp_path / name, STAGES | {"general.ckpt_frequency_steps": 120})
    for summary in (tmp_path / "resumed").rglob("summary.json"):
        summary.unlink()
    for folder in lost:
        shutil.rmtree(tmp_path / "resumed/stages" / folder)
    train(tmp_path / "resumed", STAGES | {"general.ckpt_frequency_steps": 120})
    assert_same_run(tmp_path / "straight/stages/robust", tmp_path / "resumed/stages/robust")


@pytest.mark.parametrize("ending", ["ckpts", "ckpts/planner.tf.weights.global-step-latest"])
def test_the_ckpts_of_a_staged_run_are_its_last_stages_and_a_sweep_has_none(tmp_path, ending):
    key = "general.restore_tf_weights_planner"
    train(tmp_path / "staged", STAGES)
    train(tmp_path / "next", FROZEN | {key: str(tmp_path / "staged" / ending)})
    found, last = (checkpoint(tmp_path / run) for run in ("next", "staged/stages/robust"))
    assert_same_arrays(found.planner.tensors, last.planner.tensors)
    train(tmp_path / "sweep", seeds=2)
    with pytest.raises(InputError, match="is a sweep of 2 runs"):
        train(tmp_path / "other", {key: str(tmp_path / "sweep" / ending)})


def lose_stage(run, name):
    """Leave the run as a kill just before this stage does."""
    (run / "summary.json").unlink()
    shutil.rmtree(run / "stages" / name)


def test_later_stages_need_not_the_weights_that_the_first_started_from(tmp_path, caplog):
    caplog.set_level("INFO", "ermas")
    changes = STAGES | restoring(train(tmp_path / "source").run_dir)
    train(tmp_path / "staged", changes)
    before = rows(tmp_path / "staged/stages/robust")
    lose_stage(tmp_path / "staged", "robust")
    shutil.rmtree(tmp_path / "source")
    train(tmp_path / "staged", changes)
    assert rows(tmp_path / "staged/stages/robust") == before
    assert "Raise general.episodes" not in caplog.text


def test_a_larger_budget_continues_even_if_rounding_shrinks_a_stages_share(tmp_path):
    """Equal shares of 4 episodes are 1, 2 and 1, and of 5 they are 2, 1 and 2."""
    stages = {"stages": [{"name": name, "share": 1} for name in "abc"]}
    train(tmp_path, stages | {"general.episodes": 4})
    lose_stage(tmp_path, "c")
    assert train(tmp_path, stages | {"general.episodes": 5}).summary["iteration"] == 3


@pytest.mark.parametrize(
    "policy", [{"sharing": "separate"}, {"model": {"custom_model": "ppo_table"}}]
)
def test_weights_that_the_next_stage_cannot_take_are_refused_before_training(tmp_path, policy):
    stages = [{"name": "a", "share": 1, "agent_policy": policy}, {"name": "b", "share": 1}]
    with pytest.raises(InputError, match="network in b differs from that in a"):
        train(tmp_path / "run", {"stages": stages, "agent_policy.sharing": "shared"})
    assert not (tmp_path / "run").exists()


def test_a_run_whose_planner_was_random_is_refused_as_a_source_of_one(tmp_path):
    random = {"planner_policy.model.custom_model": "random", "general.train_planner": False}
    changes = restoring(train(tmp_path / "source", random).run_dir)
    with pytest.raises(InputError, match="no planner weights: in that run the planner played at"):
        train(tmp_path / "learning", changes)
    assert train(tmp_path / "random", changes | random).summary["iteration"] == 3


DIVERGES = [[0, 0.003], [239, 0.003], [240, 1e30]]
SAVING = {"general.ckpt_frequency_steps": 120, "general.episodes": 72}


def test_a_loss_that_is_not_finite_stops_the_run_at_its_last_good_checkpoint(tmp_path):
    for _ in range(2):
        with pytest.raises(ermas.RunFailedError, match="finite in iteration 3"):
            train(tmp_path, SAVING | {"agent_policy.lr_schedule": DIVERGES})
        assert checkpoint(tmp_path).iteration == len(rows(tmp_path)) == 2
        assert np.isfinite(checkpoint(tmp_path).state["agent_bank/weights"]).all()
        assert not (tmp_path / "summary.json").exists()


@pytest.mark.parametrize("exact", [False, True])
def test_a_point_that_diverges_harms_no_other(tmp_path, exact):
    changes = SAVING | {"ermas.log_exact_regret": exact}
    schedules = {"agent_policy.lr_schedule": {"SWEEP": [DIVERGES, None]}}
    failed, healthy = train(tmp_path / "sweep", changes | schedules).runs
    assert "finite" in failed.error and healthy.error is None
    train(tmp_path / "alone", changes)
    assert_same_run(healthy.path, tmp_path / "alone")
