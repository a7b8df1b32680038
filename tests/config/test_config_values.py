"""Defaults, spellings, overrides and round trips."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.config_files import config_of, load_text

from ermas.config import (
    changed_keys,
    config_from_dict,
    dump_yaml,
    load_config,
    preset_names,
    preset_path,
)
from ermas.config.reference import current_page
from ermas_envs.errors import InputError

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=60)
CLEAN = """\
env:
  env_name: toy
  episode_dr: true
general:
  episodes: 10000
agent_policy:
  lr: 0.001
  grad_clip: null
planner_policy:
  lr: 0.001
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\xa0"),
        *(CLEAN.encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-32")),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        f"# caf\xe9\n{CLEAN}".encode("cp1252"),
        f"---\n{CLEAN}---\n",
        CLEAN + "ermas:\ntrainer: {}\nmetadata: None\nstages:\n",
        CLEAN.replace("toy", "bimatrix"),
        *(CLEAN.replace("0.001", lr) for lr in ("1e-3", "1.E-3", "'0.001'", ".001", "+0.001")),
        *(CLEAN.replace("10000", n) for n in ("10_000", "1e4", "10000.0", '"1e4"', "010000")),
        *(CLEAN.replace("true", yes) for yes in ("yes", "True", "ON", "'true'", "1")),
        *(CLEAN.replace("null", none) for none in ("None", "none", "~", "")),
        CLEAN.replace("lr: 0.001\n  grad", "<<: &both {lr: 0.001, grad_clip: 10}\n  grad").replace(
            "  lr: 0.001", "  <<: *both"
        ),
    ],
)
def test_ordinary_spellings_resolve_like_the_clean_file(tmp_path, text):
    config = config_of(tmp_path, text)
    assert (config.general.episodes, config.agent_policy.lr) == (10000, 0.001)
    assert config == config_of(tmp_path, CLEAN)


def test_metadata_stays_as_written(tmp_path):
    text = "metadata: {version: 1.10, name: no, group: 2024-01-02, project: 007}"
    labels = config_of(tmp_path, text, overrides=["metadata.experiment=a: b #1"]).metadata
    assert (labels.version, labels.name, labels.group) == ("1.10", "no", "2024-01-02")
    assert (labels.project, labels.experiment) == ("007", "a: b #1")


@pytest.mark.parametrize(
    ("game", "epsilon", "gamma", "model"),
    [
        ("nmatrix", 10, 0.998, "ppo_fc"),
        ("toy", 5, 0.8, "ppo_linear"),
        ("aie", 0, 0.998, "keras_conv_lstm"),
    ],
)
def test_each_game_has_its_own_defaults(game, epsilon, gamma, model):
    config = config_from_dict({"env": {"env_name": game}})
    assert (config.ermas.epsilon, config.planner_policy.gamma) == (epsilon, gamma)
    assert config.agent_policy.model.architecture == model
    assert not config.ermas.use_ermas


def test_default_options_follow_the_architecture_and_do_not_leak():
    def options(model):
        tree = {"env": {"env_name": "aie"}, "planner_policy": {"model": model}}
        return config_from_dict(tree).to_dict()["planner_policy"]["model"]["custom_model_config"]

    assert options({"custom_model": "random", "custom_options": None}) == {}
    assert set(options({"custom_model": "ppo_fc"})) == {"shared_n", "pre_logits_n", "pre_values_n"}
    same = options({"custom_model": "keras_conv_lstm", "custom_options": {"fc_dim": 8}})
    assert (same["fc_dim"], same["lstm_cell_size"]) == (8, 256)


def test_batch_sizes_round_up():
    sizes = {"num_envs_per_worker": 3, "train_batch_size": 10, "sgd_minibatch_size": 4}
    trainer = config_from_dict({"trainer": {"num_workers": 0, **sizes}}).trainer
    assert (trainer.envs, trainer.steps_per_env, trainer.minibatches) == (3, 4, 3)


def test_an_empty_file_is_pointed_out(tmp_path):
    assert "is empty" in load_text(tmp_path, "# nothing\n").warnings[0]


def test_legacy_keys_are_mentioned_once(tmp_path):
    text = "general: {cpus: 15}\ntrainer: {tf_session_args: {a: 1}, seed: {SWEEP: [1, 2]}}"
    (warning,) = load_text(tmp_path, text).warnings
    assert "general.cpus, trainer.tf_session_args" in warning


@pytest.mark.parametrize(
    "text",
    [
        "",
        "env: {components: [Build, ContinuousDoubleAuction, Gather, PeriodicBracketTax]}",
        "env: {components: [Build: , ContinuousDoubleAuction: , Gather: , PeriodicBracketTax: ]}",
    ],
)
def test_overriding_one_component_leaves_the_others(tmp_path, text):
    config = config_of(tmp_path, text, overrides=["env.components.Build.payment=5"])
    default = config_from_dict({"env": {"env_name": "aie"}})
    assert changed_keys(default, config) == ["env.components.Build.payment"]
    assert config.env.build.payment == 5


def test_overrides_reach_list_items_and_both_names_of_a_setting(tmp_path):
    text = """\
env: {n_agents: 3, num_players: 3}
agent_policy: {model: {custom_model_config: {shared_n: [8, 8]}}}
planner_policy: {model: {custom_model: ppo_fc, custom_model_config: {shared_n: [8]}}}
"""
    overrides = [
        "env.n_agents=2",
        "agent_policy.model.custom_options.shared_n.1=4",
        "planner_policy.model.custom_model=ppo_linear",
    ]
    config = config_of(tmp_path, text, overrides=overrides)
    assert config.env.num_players == 2
    assert config.agent_policy.model.custom_model_config.shared_n == (8, 4)
    assert config.planner_policy.model.custom_model == "ppo_linear"


def test_updated_gives_a_validated_copy():
    config = config_from_dict({})
    assert changed_keys(config, config.updated({"trainer.seed": 3})) == ["trainer.seed"]
    with pytest.raises(InputError, match=r"trainer\.seed: must be at least 0"):
        config.updated({"trainer.seed": -1})


@SEEDED
@given(
    game=st.sampled_from(["toy", "cooptoy3", "aie"]),
    epsilon=st.floats(-1e30, 1e30),
    seed=st.integers(0, 2**63 - 1),
    name=st.text(st.characters(exclude_characters="\ufffd", codec="utf-8")),
    steps=st.sets(st.integers(0, 10**12), min_size=1, max_size=3),
)
def test_resolved_config_loads_back_equal(tmp_path_factory, game, epsilon, seed, name, steps):
    tree = {
        "env": {"env_name": game},
        "ermas": {"epsilon": epsilon},
        "trainer": {"seed": seed},
        "metadata": {"name": name},
        "agent_policy": {"lr_schedule": [[step, 1e-7] for step in sorted(steps)]},
    }
    config = config_from_dict(tree)
    assert (config.ermas.epsilon, config.trainer.seed) == (epsilon, seed)
    assert config_from_dict(json.loads(json.dumps(config.to_dict()))) == config
    assert config_of(tmp_path_factory.getbasetemp(), dump_yaml(config)) == config


def test_every_preset_loads_under_each_of_its_names():
    for name in preset_names():
        assert preset_path(f"yamls/{name}.yaml") == preset_path(name)
        assert load_config(name, strict=False).points
    with pytest.raises(InputError, match="no such file or preset"):
        load_config("nowhere/nothing")


def test_reference_page_is_current():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text(encoding="utf-8")
    assert page == current_page(page), "Run: python -m ermas.config.reference"


def test_loading_a_config_imports_neither_torch_nor_numba():
    code = (
        "import sys; from ermas.config import load_config;"
        "[load_config({'env': {'env_name': game}}) for game in ('toy', 'aie')];"
        "print(sorted({'torch', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
