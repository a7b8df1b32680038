"""Bad input gets one message with its file, line and key."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.config_files import refusal_of

from ermas.config import config_from_dict, find_config, load_config
from ermas.config.tree import leaves
from ermas_envs.errors import InputError

MODEL = "agent_policy:\n  model:\n    "


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("ermas:\n  epsilom: 1", 2, "unknown key ermas.epsilom. Did you mean ermas.epsilon?"),
        ("\ntrainr: {}", 2, "Did you mean trainer?"),
        ("general:\n  epsilon: 1", 2, "Did you mean ermas.epsilon"),
        ("agent_policy:\n  gae_lambda: 1", 2, "Did you mean agent_policy.lambda?"),
        ("env:\n  env_widht: 3", 2, "Did you mean env.env_width?"),
        ("env:\n  env_name: chess", 2, "env.env_name"),
        ("env:\n  components:\n  - Build:\n      paymnet: 3", 4, "env.components.Build.payment?"),
        ("env:\n  components:\n  - Build:\n  - Gathr:", 4, "Gathr"),
        ("ermas:\n  epsilon: 1\n  epsilon: 2", 3, "duplicate key ermas.epsilon, first at"),
        ("ermas:\n  epsilon: .nan", 2, "ermas.epsilon: must be a finite number"),
        ("ermas:\n  epsilon: 0,5", 2, "without commas"),
        ("ermas:\n  epsilon:", 2, "must be a number, not null"),
        ("ermas: 3", 1, "ermas: must be a section"),
        ("ermas:\n  use_ermas: maybe", 2, "must be true or false"),
        ("general:\n  episodes: yes", 2, "general.episodes: must be a whole number, not true"),
        ("env:\n  perturb: true", 2, "env.perturb: must be a number"),
        ("general:\n  episodes: 2.5", 2, "whole number"),
        ("general:\n  episodes: 0", 2, "at least 1"),
        ("general:\n  num_training_agents: 4", 2, "number of agents, 3"),
        ("general:\n  num_training_agents: 0", 2, "number of agents, 3"),
        ("trainer:\n  seed: 9223372036854775808", 2, "trainer.seed"),
        ("trainer:\n  train_batch_size: 10", 2, "2500 is larger than trainer.train_batch_size"),
        ("trainer:\n  batch_mode: complete_episodes", 2, "not supported"),
        ("trainer:\n  no_done_at_end: true", 2, "only false"),
        ("agent_policy:\n  lr_schedule: [[5, 1], [5, 2]]", 2, "must increase"),
        (MODEL + "custom_options:\n      fc_dim: 3", 4, "custom_options.fc_dim is not an option"),
        (MODEL + "custom_options:\n      shared_n:\n      - 8\n      - 0", 6, "shared_n.1"),
        (MODEL + "custom_options: {}\n    custom_model_config: {}", 3, "Keep one"),
        (MODEL + "custom_model: random\nermas: {use_ermas: true}", 3, "cannot learn"),
        ("ermas:\n  use_ermas: 1\n  use_meta: 1\n  use_me_trainers: 0", 3, "ermas.use_meta"),
        ("ermas:\n  epsilon:\n    SWEEP: []", 3, "ermas.epsilon: SWEEP needs a list"),
        ("ermas:\n  epsilon:\n    SWEEP:\n    - 1\n    - x", 5, "ermas.epsilon: must be a number"),
        ("ermas:\n  SWEEP: [{}]\n  epsilon: 1", 2, "other keys"),
        ("env:\n  env_width: 1000", 2, "50,000,000 payoff entries"),
        ("ermas:\n\tepsilon: 1", 2, "tab"),
        ("ermas:\n  epsilon: 1\n teams: 2", 3, "not valid YAML"),
        ("ermas: {}\n---\ngeneral: {}", 3, "second YAML document"),
        ("ermas: !custom {}", 1, "tag"),
        ("ermas: &loop {a: *loop}", 1, "anchor"),
        ("```yaml\nermas: {}\n```", 1, "Markdown fence"),
        ("trainer:\n  num_env: 2", 2, "Did you mean trainer.num_envs_per_worker?"),
        ("- 1", 1, "sections"),
        ("a: " + "[" * 2000 + "]" * 2000, 1, "32 levels"),
        (f"a: &a {'[' * 20}{']' * 20}\nb: {'[' * 20}*a{']' * 20}", 2, "32 levels"),
        (f"a: &a [{'1,' * 99}]\nb: &b [{'*a,' * 99}]\nc: [{'*b,' * 99}]", 3, "100,000 nodes"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_names_its_line_and_key(tmp_path, text, line, words):
    message = refusal_of(tmp_path, text)
    assert message.startswith(f"config.yaml:{line}: ")
    assert words in message


@pytest.mark.parametrize(
    "option",
    [
        "ermas.epsilom=1",
        "ermas.epsilon=high",
        "ermas.epsilon",
        "ermas..epsilon=1",
        "ermas.epsilon=[1",
        "trainer.train_batch_size=10",
        "agent_policy.lr_schedule.3=1",
    ],
)
def test_a_bad_override_is_named(tmp_path, option):
    text = "trainer: {sgd_minibatch_size: 50}\nagent_policy: {lr_schedule: [[0, 1]]}"
    assert refusal_of(tmp_path, text, overrides=[option]).startswith(f"--set {option}: ")


def test_an_override_takes_no_blame_for_its_neighbour(tmp_path):
    message = refusal_of(tmp_path, "ermas:\n  teams: 0", overrides=["ermas.epsilon=1"])
    assert message.startswith("config.yaml:2: ermas.teams")


def test_a_file_over_one_megabyte_is_refused(tmp_path):
    assert "1 MB" in refusal_of(tmp_path, "#" * (2**20 + 1))


def test_a_directory_with_two_configs_is_refused(tmp_path):
    assert find_config(tmp_path) is None
    (tmp_path / "config.yml").touch()
    assert find_config(tmp_path) == tmp_path / "config.yml"
    (tmp_path / "config.yaml").touch()
    with pytest.raises(InputError, match="both"):
        find_config(tmp_path)


def _known_keys():
    trees = [config_from_dict({"env": {"env_name": game}}).to_dict() for game in ("nmatrix", "aie")]
    keys = [key.split(".") for tree in trees for key, _ in leaves(tree)]
    return sorted({".".join(key[:end]) for key in keys for end in range(1, len(key) + 1)})


WORDS = st.sampled_from(
    ["SWEEP", "name", "share", "env", "model", "a", "Build", "0", "aie", "1e999"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)
KEYS = st.sampled_from([*_known_keys(), "name", "policy", "policy.a", "saving", "trainer.num_envs"])


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.sampled_from(["nmatrix", "aie"]), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_value_is_refused_or_loads_back_equal(game, overrides):
    points = []
    with suppress(InputError):
        points = load_config({"env": {"env_name": game}}, overrides=overrides).points
    assert all(config_from_dict(point.config.to_dict()) == point.config for point in points)
