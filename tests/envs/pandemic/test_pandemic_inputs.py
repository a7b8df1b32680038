"""Regions files, dates, and WarpDrive's example."""

import datetime

import numpy as np
import pytest
from support.pandemic_play import settings_of

import ermas
from ermas.config import load_config
from ermas_envs import parallel_env
from ermas_envs.errors import InputError

REGIONS = "name,population,contact_rate\nNorth,3000000,0.2\nSouth,1000000,0.3\n"
WITH_FILE = "env:\n  env_name: pandemic\n  regions_file: regions.csv\n"
WARPDRIVE = """\
name: covid_and_economy_environment
env:
  components:
    - ControlUSStateOpenCloseStatus: {action_cooldown_period: 14}
    - FederalGovernmentSubsidy: {num_subsidy_levels: 5, subsidy_interval: 30}
    - VaccinationCampaign:
        vaccine_delivery_start_date: "2020-04-01"
  n_agents: 9
  use_real_world_data: False
  use_real_world_policies: False
  path_to_data_and_fitted_params: ""
  world_size: [1, 1]
  flatten_observations: False
trainer: {num_envs: 6, num_episodes: 40, train_batch_size: 600}
policy:
  a: {model: {type: fully_connected, fc_dims: [16, 8]}}
"""
OURS = "env.env_name=pandemic"


@pytest.fixture
def load(tmp_path):
    def loaded(text, *overrides, regions=REGIONS):
        (tmp_path / "regions.csv").write_text(regions, encoding="utf-8")
        (tmp_path / "config.yaml").write_text(text)
        return load_config(tmp_path / "config.yaml", overrides=overrides)

    return loaded


@pytest.fixture
def refusal(load, tmp_path):
    def message(*arguments, **keys):
        with pytest.raises(InputError) as caught:
            load(*arguments, **keys)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return message


def test_a_seed_gives_the_regions_and_more_regions_keep_the_first():
    few, many, other = (settings_of(**k).regions() for k in ({}, {"n_agents": 510}, {"seed": 1}))
    assert len(few.populations) == 51
    np.testing.assert_array_equal(few.contact_rates, many.contact_rates[:51])
    assert not np.allclose(few.populations, other.populations)
    assert 0.2 <= many.contact_rates.min() < 0.21 < 0.29 < many.contact_rates.max() <= 0.3


@pytest.mark.parametrize(
    "text",
    [REGIONS, "\ufeffMy\n\nContact rate;NAME;Population\r\n0,2;North;3e6\r\n0,3;South;1000000\r\n"],
)
def test_a_file_gives_the_regions_and_their_number(load, text):
    env = load(WITH_FILE, regions=text).points[0].config.env
    assert env.spec().n_agents == 2
    assert env.regions().weights() == pytest.approx([0.75, 0.25])
    assert env.regions().contact_rates.tolist() == [0.2, 0.3]
    assert env.legend().players[1].name == "region 1 (South)"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("contact_rate", "beta", "1: there is no column 'contact_rate'"),
        ("population", "people", "1: there is no column 'population'"),
        ("1000000", "0", "3: the population is 0, but must be more than 0"),
        ("3000000", "-5", "2: the population is -5, but must be more than 0"),
        ("1000000", "many", "3: the column population holds 'many'"),
        ("0.3", "-0.3", "3: the column contact_rate holds -0.3"),
        ("0.3", "300", "3: the contact_rate is 300, but must be at most 100"),
        pytest.param("South", "A,1,1\n" * 10_000, "10002: a nation has at most", id="too many"),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_line(refusal, old, new, cause):
    message = refusal(WITH_FILE, regions=REGIONS.replace(old, new))
    assert message.startswith(f"config.yaml:3: env.regions_file: regions.csv:{cause}")


def test_a_count_that_disagrees_with_the_file_is_refused(refusal):
    assert refusal(WITH_FILE + "  n_agents: 51\n").startswith(
        "config.yaml:4: env.n_agents is 51, but regions.csv has 2 regions, on lines 2 to 3."
    )


@pytest.mark.parametrize("text", ["12/01/2021", "2021-02-30", "soon", "0", "null", "[2021, 1]"])
def test_a_date_that_cannot_be_read_is_refused(refusal, text):
    message = refusal(f"env:\n  env_name: pandemic\n  vaccine_delivery_start_date: {text}\n")
    assert message.startswith("config.yaml:3: env.vaccine_delivery_start_date: must be a date")


@pytest.mark.parametrize(
    "date", ["2021-01-12", "2021-1-12", "2021/01/12", 20210112, datetime.date(2021, 1, 12)]
)
def test_a_date_may_be_written_in_any_way_that_starts_with_the_year(date):
    assert settings_of(vaccine_delivery_start_date=date) == settings_of()
    assert settings_of().first_vaccine_day == 296


def test_warpdrives_example_is_refused_until_our_game_is_asked_for(load, refusal):
    message = refusal(WARPDRIVE)
    assert message.startswith("config.yaml:1: name: ") and f"--set {OURS}" in message
    loaded = load(WARPDRIVE, OURS)
    config = loaded.points[0].config
    assert config.env == settings_of(
        n_agents=9,
        action_cooldown_period=14,
        num_subsidy_levels=5,
        subsidy_interval=30,
        vaccine_delivery_start_date="2020-04-01",
    )
    assert config.agent_policy.model.custom_model_config.shared_n == (16, 8)
    assert config.trainer.minibatches == 1 and config.planner_policy.minibatches is None
    assert any("not Foundation's simulator" in warning for warning in loaded.warnings)


@pytest.mark.parametrize("key", ["env", "env.components.FederalGovernmentSubsidy"])
def test_a_components_key_takes_overrides_under_either_name(load, key):
    config = load(WARPDRIVE, OURS, f"{key}.subsidy_interval=7").points[0].config
    assert config.env.subsidy_interval == 7


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("data: False", "data: True", "9: env.use_real_world_data must be false"),
        ("policies: False", "policies: yes", "10: env.use_real_world_policies must be false"),
        ('params: ""', "params: fitted", "11: env.path_to_data_and_fitted_params must be empty"),
        ("[1, 1]", "[5, 5]", "12: env.world_size must be [1, 1]"),
        ("2020-04-01", "April", "7: env.vaccine_delivery_start_date: must be a date"),
        ("period: 14", "days: 14", "4: env.components.ControlUSStateOpenCloseStatus.action_"),
        ("- VaccinationCampaign", "- Build", "6: env.components must be one of"),
        ("    - ControlUS", "    # ", "3: env.components has no ControlUSStateOpenCloseStatus"),
        ("n_agents: 9", "subsidy_interval: 9", "5: env.components.FederalGovernmentSubsidy.sub"),
    ],
)
def test_a_fault_in_warpdrives_example_keeps_its_line(refusal, old, new, start):
    assert refusal(WARPDRIVE.replace(old, new), OURS).startswith(f"config.yaml:{start}")


def test_parallel_env_takes_the_examples_env_section_too():
    components = ["ControlUSStateOpenCloseStatus", "VaccinationCampaign"]
    components.append({"FederalGovernmentSubsidy": {"num_subsidy_levels": 5}})
    section = {"env_name": "pandemic", "components": components, "use_real_world_data": False}
    assert parallel_env(section).action_space("p").n == 5


def test_a_key_that_the_regions_file_replaces_is_refused_before_a_run(load, tmp_path):
    load(WITH_FILE)
    with pytest.raises(InputError, match=r"env\.reproduction_number: has no effect"):
        ermas.train(
            tmp_path / "run", tmp_path / "config.yaml", overrides=["env.reproduction_number=4"]
        )
    assert not (tmp_path / "run").exists()
