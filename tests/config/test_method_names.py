"""One way to name a method, and what the published switches mean."""

import pytest

from ermas.config import config_from_dict, load_config, stage_configs
from ermas_envs.errors import InputError

GAME = {"env": {"env_name": "nmatrix", "env_width": 3, "max_time": 9}}


def load(config, *overrides, **options):
    return load_config(GAME | config, overrides=overrides, **options).points[0].config


@pytest.mark.parametrize(
    ("config", "overrides", "name"),
    [
        ({}, [], "ppo"),
        ({"method": "ermas_paper"}, [], "ermas_paper"),
        ({"ermas": {"use_ermas": True}}, [], "ermas"),
        ({"ermas": {"use_ermas": True, "parallel": False}}, [], "ermas_paper"),
        ({"ermas": {"gradients": "exact"}}, [], "exact"),
        ({"ermas": {"use_ermas": True, "gradients": "exact"}}, [], "exact"),
        ({"ermas": {"use_ermas": False, "alpha_lr": 0.1}}, [], "ppo"),
        ({"method": "ermas_paper", "ermas": {"mix": "raw"}}, ["ermas.use_ermas=false"], "ppo"),
        ({"method": "ermas_paper"}, ["ermas.use_ermas=true"], "ermas_paper"),
        ({"method": "ppo"}, ["ermas.use_ermas=true"], "ermas"),
        ({"ermas": {"use_ermas": False}}, ["method=exact"], "exact"),
    ],
)
def test_each_spelling_names_its_method_and_the_resolved_config_keeps_it(config, overrides, name):
    found = load(config, *overrides)
    assert (found.method_name, found.ermas.use_ermas) == (name, name != "ppo")
    assert config_from_dict(found.to_dict()) == found == load(found.to_dict())


def test_a_resolved_config_without_a_method_is_the_published_one():
    values = load({"method": "ermas_paper"}).to_dict()
    del values["method"]
    assert config_from_dict(values).method_name == "ermas_paper"
    assert load(load({}).to_dict(), "ermas.use_ermas=true").method_name == "ermas"


def test_each_stage_may_have_its_own_method():
    stages = [{"name": "a", "share": 1, "ermas": {"use_ermas": False}}, {"name": "b", "share": 1}]
    config = load(
        {"method": "ermas", "stages": [*stages, {"name": "c", "share": 1, "method": "ermas_paper"}]}
    )
    for each in (config, config_from_dict(config.to_dict())):
        assert [own.method_name for _, own in stage_configs(each)] == [
            "ppo",
            "ermas",
            "ermas_paper",
        ]


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ({"ermas": {"use_ermas": True, "use_meta": True}}, [], "use_meta: only .* ermas_paper"),
        ({"method": "ermas"}, ["ermas.episodes_per_sweep=3"], "only the method exact"),
        (
            {"ermas": {"exploration": 1}},
            [],
            "only the method ermas reads it, and this run uses ppo",
        ),
        ({"ermas": {"use_ermas": False, "gradients": "exact"}}, [], "only the method exact"),
        ({"method": "ermas", "ermas": {"use_ermas": False}}, [], "contradicts method: ermas"),
        ({"method": "emras"}, [], "must be ermas, ermas_paper, exact, ppo or your module:Class"),
    ],
)
def test_a_key_of_another_method_is_refused_by_name(config, overrides, message):
    with pytest.raises(InputError, match=message):
        load(config, *overrides)


def test_the_agents_that_test_a_planner_keep_the_defaults_of_ppo():
    tested, plain = load({"method": "ermas"}).test_agents, load({})
    assert tested.agent_policy["lr"] == plain.agent_policy.lr
    assert tested.trainer["train_batch_size"] == plain.trainer.train_batch_size
    assert (
        "lr" not in load({"method": "ermas", "agent_policy": {"lr": 0.2}}).test_agents.agent_policy
    )


@pytest.mark.parametrize(("teams", "restarts"), [(1, None), (2, 1)])
def test_a_lone_team_is_not_restarted_by_default(teams, restarts):
    config = load({"method": "ermas", "ermas": {"teams": teams}})
    assert config.ermas.team_restart_iterations == restarts
