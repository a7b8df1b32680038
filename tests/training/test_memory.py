"""A run that cannot fit is refused before it allocates, under the key that is to blame."""

import re

import pytest
from support.runs import configure, train

import ermas
from ermas.engine.footprint import RemoteDevice, run_bytes
from ermas.training.batching import check_memory
from ermas_envs.protocol import SettingError


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ermas.teams", 10**9),
        ("trainer.num_workers", 10**10),
        ("trainer.num_envs_per_worker", 10**10),
        ("trainer.evaluation_num_episodes", 10**11),
        ("trainer.train_batch_size", 10**12),
        ("agent_policy.model.custom_model_config.shared_n", [10**6, 10**6]),
        ("planner_policy.model.custom_model_config.pre_values_n", [10**12]),
    ],
)
def test_the_refusal_names_the_huge_key(tmp_path, key, value):
    with pytest.raises(ermas.InputError, match=re.escape(f"{key}: with this, the run needs")):
        train(tmp_path / "run", {key: value})


def test_the_refusal_gives_a_need_above_what_it_allows():
    config = configure({"trainer.train_batch_size": 10**8})
    device = RemoteDevice("cpu", memory=int(1.1 * run_bytes(config, RemoteDevice("cpu"))))
    with pytest.raises(SettingError) as refused:
        check_memory(config, device)
    needed, allowed = map(float, re.findall(r"([\d.]+) GB", str(refused.value)))
    assert allowed / needed == pytest.approx(0.8 * 1.1, abs=0.01)
