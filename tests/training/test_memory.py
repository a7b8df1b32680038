"""A run that cannot fit is refused before it allocates, under the key that is to blame."""

import re

import psutil
import pytest
from support.runs import configure, train

import ermas
from ermas.engine import footprint
from ermas.engine.footprint import RemoteDevice, device_bytes, run_bytes
from ermas.training.batching import check_memory
from ermas_envs.device import CPU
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


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs Linux's limits")
@pytest.mark.parametrize(("limit", "counted"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_run_is_refused_under_ulimit(tmp_path, limit, counted):
    process, kind = psutil.Process(), getattr(psutil, limit)
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), counted) + 2 * 10**9, before[1]))
    try:
        assert device_bytes(CPU) == pytest.approx(2 * 10**9, rel=0.05)
        with pytest.raises(ermas.InputError, match="the run needs about"):
            ermas.train(tmp_path, "pandemic/ppo", overrides={"env.n_agents": 5000}, device="cpu")
    finally:
        process.rlimit(kind, before)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_a_job_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456789\n")
    monkeypatch.setattr(footprint, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(footprint, "ALL_GROUPS", tmp_path)
    assert device_bytes(CPU) == 123456789
