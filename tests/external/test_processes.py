"""Runs of a Python environment in worker processes."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.runs import assert_same_run, wait_for_rows
from support.worker_runs import train, train_until_killed

MARKETPLACE = Path(__file__).parents[2] / "examples" / "marketplace" / "marketplace.py"
TRACED = """
import os, pathlib

class Traced(Marketplace):
    def reset(self, seed=None, options=None):
        pathlib.Path(os.environ["VISITORS"], str(os.getpid())).touch()
        return super().reset(seed)
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Each process that plays this environment leaves its number in the folder `visitors`."""
    (tmp_path / "visitors").mkdir()
    monkeypatch.setenv("VISITORS", str(tmp_path / "visitors"))
    (tmp_path / "traced_market.py").write_text(MARKETPLACE.read_text() + TRACED)
    env = {"factory": f"{tmp_path}/traced_market.py:Traced", "planner": "platform"}
    sizes = {"num_workers": 1, "train_batch_size": 28, "sgd_minibatch_size": 14}
    general = {"episodes": 60, "ckpt_frequency_steps": 56}
    return {"env": env, "general": general, "trainer": sizes | {"evaluation_num_episodes": 2}}


def workers_seen(tmp_path):
    return {int(path.name) for path in (tmp_path / "visitors").iterdir()} - {os.getpid()}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_workers_die_with_their_parent_and_end_with_the_results_of_one_process(tmp_path, config):
    expected = [run.path for run in train(tmp_path / "a", config, spread=False)]
    assert not workers_seen(tmp_path), "short runs start no process"
    found = [tmp_path / "b" / path.relative_to(tmp_path / "a") for path in expected]

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ermas.cli", "ermas.training.runner"])
    arguments = (tmp_path / "b", config, os.environ["VISITORS"])
    parent = context.Process(target=train_until_killed, args=arguments)
    parent.start()
    try:
        wait_for_rows(parent, found[0], 5)
        family = [child.pid for child in psutil.Process(parent.pid).children(recursive=True)]
    finally:
        parent.kill()
        parent.join()
    assert workers_seen(tmp_path) & set(family)
    deadline = time.monotonic() + 60
    while any(map(is_running, family)):
        assert time.monotonic() < deadline, "a worker outlived its parent"
        time.sleep(0.05)
    assert not (found[-1] / "summary.json").exists()

    earlier = workers_seen(tmp_path)
    assert not any(run.error for run in train(tmp_path / "b", config, spread=True))
    assert workers_seen(tmp_path) > earlier
    assert not any(map(is_running, workers_seen(tmp_path)))
    for one, other in zip(expected, found, strict=True):
        assert_same_run(one, other)


@pytest.mark.slow
def test_an_environment_that_the_program_has_changed_stays_here(tmp_path, config, caplog):
    config["general"]["episodes"] = 2
    train(tmp_path / "a", config, spread=False)
    sys.modules["traced_market"].FEES = (0.0,) * 7
    runs = train(tmp_path / "b", config, spread=True)
    assert "behaves differently in a new process" in caplog.text
    assert [run.summary["evaluation/planner"] for run in runs] == [0, 0, 0]


def test_a_class_that_was_passed_in_python_stays_here(tmp_path, config):
    namespace = {"__name__": "in_memory"}
    exec((tmp_path / "traced_market.py").read_text(), namespace)
    config["env"]["factory"], config["general"]["episodes"] = namespace["Traced"], 2
    assert not any(run.error for run in train(tmp_path / "a", config, spread=True))
    assert not workers_seen(tmp_path)
