"""Sweeps, seeds, stages, paths and the WarpDrive dialect."""

import re

import numpy as np
import pytest
from support.config_files import config_of, load_text, refusal_of

from ermas import InputError
from ermas.config import config_from_dict, dump_yaml, load_config, stage_configs

SWEEP = """\
ermas: {epsilon: {SWEEP: [5.0, 10.0]}, teams: {SWEEP: [2]}}
agent_policy: {lr: {SWEEP: [0.1, 0.2, 0.3]}}
"""


def test_points_are_the_cartesian_product(tmp_path):
    loaded = load_text(tmp_path, SWEEP)
    pairs = [(point.config.agent_policy.lr, point.config.ermas.epsilon) for point in loaded.points]
    assert pairs == [(lr, epsilon) for lr in (0.1, 0.2, 0.3) for epsilon in (5, 10)]
    assert loaded.points[3].name == "003-lr=0.2-epsilon=10.0"
    assert loaded.points[3].values["ermas.epsilon"] == 10
    reordered = load_text(tmp_path, "\n".join(reversed(SWEEP.splitlines())))
    assert reordered.points == loaded.points


def test_an_override_replaces_a_sweep_and_seeds_count_up(tmp_path):
    overrides = {"agent_policy.lr": 0.5, "ermas.epsilon": 1}
    assert not load_text(tmp_path, SWEEP, overrides=overrides).is_sweep
    assert load_text(tmp_path, SWEEP, overrides=overrides, seeds=1).is_sweep
    points = load_text(tmp_path, SWEEP, overrides=overrides, seed=7, seeds=2).points
    seeds = [(point.name, point.config.trainer.seed) for point in points]
    assert seeds == [("000-seed=7", 7), ("001-seed=8", 8)]


def test_names_are_safe_and_ignore_the_budget(tmp_path):
    text = "metadata: {name: {SWEEP: [../a b, 'c:*']}}\ngeneral: {episodes: {SWEEP: [1, %d]}}"
    names = [point.name for point in load_text(tmp_path, text % 2).points]
    assert names == [point.name for point in load_text(tmp_path, text % 9).points]
    assert len(set(names)) == 4
    assert all(re.fullmatch(r"\d{3}[\w=.-]*", name) for name in names)


def test_a_sweep_may_sit_in_a_component_or_stand_for_a_section(tmp_path):
    text = "env: {components: [Build: {payment: {SWEEP: [1, 2]}}]}\nermas: {SWEEP: [{}, teams: 3]}"
    points = load_text(tmp_path, text, overrides=["ermas.epsilon=4"]).points
    found = [(p.config.env.build.payment, p.config.ermas.teams) for p in points]
    assert found == [(1, 1), (1, 3), (2, 1), (2, 3)]
    assert {point.config.ermas.epsilon for point in points} == {4}
    assert points[2].values["env.components.Build.payment"] == 2


def test_more_than_ten_thousand_points_are_refused(tmp_path):
    text = f"ermas: {{epsilon: &many {{SWEEP: {list(range(100))}}}, alpha_lr: *many}}"
    assert "10,000 points" in refusal_of(tmp_path, text, seeds=2)


STAGES = """\
env: {env_name: aie, components: [Build: {payment: 7}, Gather: , PeriodicBracketTax: {period: 50}]}
general: {episodes: 100, schedule_episodes: 1000}
stages:
- name: free
  share: 1
  env: {components: [PeriodicBracketTax: {disable_taxes: yes}]}
  planner_policy: {model: {custom_model: random}}
- name: taxed
  share: 3
  ermas: {use_ermas: true}
"""


def test_stages_merge_over_the_config_and_share_its_budget(tmp_path):
    config = config_of(tmp_path, STAGES, overrides=["stages.taxed.ermas.epsilon=2"])
    free, taxed = dict(stage_configs(config)).values()
    assert (free.general.episodes, taxed.general.episodes) == (25, 75)
    assert (free.general.schedule_episodes, taxed.general.schedule_episodes) == (250, 750)
    assert (free.env.tax.disable_taxes, free.env.tax.period, free.env.build.payment) == (
        True,
        50,
        7,
    )
    assert not taxed.env.tax.disable_taxes
    assert (free.ermas.use_ermas, taxed.ermas.use_ermas, taxed.ermas.epsilon) == (False, True, 2)
    assert config_of(tmp_path, dump_yaml(config)) == config == config_from_dict(config.to_dict())
    short = stage_configs(config.updated({"general.episodes": 1}))
    assert [stage.general.episodes for _, stage in short] == [1, 1]


@pytest.mark.parametrize(
    ("key", "stage"),
    [("ermas.use_ermas", "taxed"), ("env.components.PeriodicBracketTax.disable_taxes", "free")],
)
def test_an_override_outranks_a_stages_own_value(tmp_path, key, stage):
    loaded = load_text(tmp_path, STAGES, overrides=[f"{key}=false"])
    config = dict(stage_configs(loaded.points[0].config))[stage]
    assert not (loaded.warnings or config.ermas.use_ermas or config.env.tax.disable_taxes)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("disable_taxes", "disable_tax", 6),
        ("use_ermas: true", "teams: 0", 10),
        ("name: taxed", "name: Free", 8),
        ("name: taxed", "name: ../up", 8),
        ("share: 3", "share: 0", 9),
        ("ermas: {use_ermas: true}", "general: {episodes: 5}", 10),
        ("ermas: {use_ermas: true}", "env: {env_name: toy}", 10),
    ],
)
def test_a_fault_in_a_stage_names_its_line(tmp_path, old, new, line):
    assert refusal_of(tmp_path, STAGES.replace(old, new)).startswith(f"config.yaml:{line}: ")


LATEST = "planner.tf.weights.global-step-latest"
WEIGHTS = "general:\n  restore_tf_weights_planner: %s/" + LATEST


def test_a_placeholder_must_be_bound_except_in_a_dry_run(tmp_path):
    text = WEIGHTS % "YOUR_CKPTS"
    message = refusal_of(tmp_path, text)
    assert message.startswith("config.yaml:2: general.restore_tf_weights_planner: ")
    assert "--bind YOUR_CKPTS=PATH" in message
    assert message in load_text(tmp_path, text, strict=False).warnings[0]
    loaded = load_text(tmp_path, text, bindings=[f"YOUR_CKPTS={tmp_path}", "YOUR_OTHER=x"])
    assert loaded.points[0].config.general.restore_tf_weights_planner == str(tmp_path / LATEST)
    assert loaded.warnings == ["--bind YOUR_OTHER: no path starts with YOUR_OTHER."]
    assert loaded.where("general.restore_tf_weights_planner") == f"{tmp_path}/config.yaml:2"


def test_paths_resolve_against_the_config_then_the_working_directory(tmp_path, monkeypatch):
    for folder in ("run/both", "work/both", "work/only"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    for written, found in [("both", "run/both"), ("only", "work/only"), ("~/work", "work")]:
        general = config_of(tmp_path / "run", WEIGHTS % written).general
        assert general.restore_tf_weights_planner == str(tmp_path / found / LATEST)
    assert "there is nothing at" in refusal_of(tmp_path / "run", WEIGHTS % "absent")


def test_game_files_and_weights_are_located_in_stages_too(tmp_path):
    for name in ("one.npy", "two.npy"):
        np.save(tmp_path / name, np.zeros((2, 2, 2, 3)))
    text = """\
env: {env_name: normal_form, game_file: one.npy}
general: {num_training_agents: 2}
stages:
- {name: a, share: 1}
- {name: b, share: 1, env: {game_file: two.npy}, general: {restore_tf_weights_agents: .}}
"""
    first, second = dict(stage_configs(config_of(tmp_path, text))).values()
    assert first.env.game_file == str(tmp_path / "one.npy")
    assert second.env.game_file == str(tmp_path / "two.npy")
    assert second.general.restore_tf_weights_agents == str(tmp_path)
    assert (first.general.episodes, first.agent_policy.gamma) == (250, 0)
    assert refusal_of(tmp_path, text.replace("two", "six")).startswith("config.yaml:5: ")


WARPDRIVE = """\
name: bimatrix
trainer: {num_envs: 6, num_episodes: 40, train_batch_size: 600}
policy:
  a:
    to_train: False
    algorithm: PPO
    lr: 0.002
    model: {type: fully_connected, fc_dims: [16, 8], model_ckpt_filepath: ""}
  p:
    algorithm: A2C
    entropy_coeff: [[0, 0.5], [1000, 0.05]]
saving: {model_params_save_freq: 5, basedir: out, name: trial, tag: 1.10}
"""


def test_warpdrive_keys_translate_to_ours(tmp_path):
    layers = {"shared_n": [16, 8], "pre_logits_n": None, "pre_values_n": None}
    assert config_of(tmp_path, WARPDRIVE) == config_from_dict(
        {
            "env": {"env_name": "toy"},
            "general": {"episodes": 40, "train_agents": False, "ckpt_frequency_steps": 3000},
            "trainer": {
                "num_workers": 0,
                "num_envs_per_worker": 6,
                "train_batch_size": 600,
                "sgd_minibatch_size": 600,
            },
            "agent_policy": {
                "lr": 0.002,
                "model": {"custom_model": "ppo_fc", "custom_model_config": layers},
            },
            "planner_policy": {"lambda": 1, "entropy_coeff_schedule": [[0, 0.5], [1000, 0.05]]},
            "metadata": {"experiment": "trial", "group": "1.10"},
        }
    )


@pytest.mark.parametrize("key", ["general.episodes", "trainer.num_episodes"])
def test_a_warpdrive_config_takes_overrides_in_either_dialect(tmp_path, key):
    assert config_of(tmp_path, WARPDRIVE, overrides=[f"{key}=3"]).general.episodes == 3


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("0.002", "fast", "7: policy.a.lr: must be a number"),
        ("[16, 8]", "[16, 0]", "8: policy.a.model.fc_dims.1: must be at least 1"),
        ("num_envs: 6", "num_envs: 0", "2: trainer.num_envs: must be at least 1"),
        ("num_envs: 6", "num_envs: 6, num_workers: 2", "2: trainer.num_envs: trainer.num_workers"),
        ("to_train", "totrain", "5: unknown key policy.a.totrain. Did you mean policy.a.to_train?"),
        ("PPO", "DQN", "6: policy.a.algorithm"),
        ("600}", "600, num_sgd_iter: 2}", "10: policy.p.algorithm: A2C"),
        ("bimatrix", "tag_continuous\nenv: {a: {SWEEP: []}}", "1: name: there is no scenario"),
    ],
)
def test_a_warpdrive_fault_keeps_its_own_line_and_name(tmp_path, old, new, start):
    assert refusal_of(tmp_path, WARPDRIVE.replace(old, new)).startswith(f"config.yaml:{start}")


@pytest.mark.parametrize("value", ["0.1", "{SWEEP: [0.1, 0.2]}"])
def test_an_override_replaces_the_schedule_of_its_key(value):
    config = {"planner_policy": {"lr": 0.5, "lr_schedule": [[0, 0.3], [100, 0]]}}
    overrides = [f"planner_policy.lr={value}"]
    point = load_config(config, overrides=overrides).points[0]
    assert point.config.scheduled("planner", "lr", 0) == 0.1
    with pytest.raises(InputError, match="lr_schedule replaces this value"):
        load_config(config, overrides=[*overrides, "planner_policy.lr_schedule=[[0, 1]]"])


def test_an_override_holds_in_every_stage_that_is_not_named():
    def stage(name):
        env = {"components": [{"Build": {"payment": 3}}]}
        return {"name": name, "share": 1, "env": env, "agent_policy": {"lr_schedule": [[0, 0.3]]}}

    config = {"env": {"env_name": "aie"}, "stages": [stage("a"), stage("b")]}
    overrides = ["stages.b.agent_policy.lr=0.2", "agent_policy.lr=0.1"]
    overrides.append("env.components.Build.payment=7")
    stages = stage_configs(load_config(config, overrides=overrides).points[0].config)
    assert [own.scheduled("agent", "lr", 0) for _, own in stages] == [0.1, 0.2]
    assert all(own.to_dict()["env"]["components"][0]["Build"]["payment"] == 7 for _, own in stages)


@pytest.mark.parametrize(
    ("key", "section"),
    [
        ("ermas", {"ermas": {"use_ermas": True, "epsilon": 3}}),
        ("deviations", {"deviations": {"spite": 0.5}}),
        ("test_agents", {"test_agents": {"general": {"episodes": 5}}}),
        ("pbt", {"pbt": {"population": 2, "planner_policy": {"lr": [0.001, 0.1]}}}),
        ("agent_policy.model", {"agent_policy": {"model": {"custom_model": "ppo_table"}}}),
        ("env.components.Build", {"env": {"components": [{"Build": {"payment": 3}}, "Gather"]}}),
    ],
)
def test_a_null_puts_a_section_back_to_its_defaults(key, section):
    plain = {"env": {"components": ["Build", "Gather"]}} if "env" in section else {}
    (point,) = load_config(section, overrides=[f"{key}=null"]).points
    assert point.config == load_config(plain).points[0].config
