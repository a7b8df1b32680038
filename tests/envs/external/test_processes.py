"""Runs of a Python environment in worker processes."""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.runs import assert_same_run, rows, wait_for_rows
from support.worker_runs import train, train_until_killed

import ermas

MARKETPLACE = Path(__file__).parents[3] / "examples" / "marketplace" / "marketplace.py"
TRACED = """
import itertools, os, pathlib

STEPS = itertools.count()

class Traced(Marketplace):
    def reset(self, seed=None, options=None):
        pathlib.Path(os.environ["VISITORS"], str(os.getpid())).touch()
        return super().reset(seed)

class Fragile(Traced):
    def step(self, actions):
        if os.environ["PARENT"] != str(os.getpid()) and next(STEPS) == 800:  # After the trial
            os._exit(1) if os.environ["FAULT"] == "crash" else 1 / 0
        return super().step(actions)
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


@pytest.mark.slow
def test_one_run_shares_out_its_environments_and_ends_with_the_same_results(tmp_path, config):
    config["general"]["episodes"] = 6
    train(tmp_path / "a", config, spread=False, seeds=None)
    assert not workers_seen(tmp_path)
    for episodes in (3, 6):
        config["general"]["episodes"] = episodes
        train(tmp_path / "b", config, spread=True, seeds=None)
    assert len(workers_seen(tmp_path)) == 2
    assert not any(map(is_running, workers_seen(tmp_path)))
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("crash", ermas.RunFailedError, "stepped environments has ended. The same command"),
        ("exception", ermas.InputError, r"step raised ZeroDivisionError at .*traced_market.py"),
    ],
)
def test_a_workers_fault_is_reported(tmp_path, config, monkeypatch, fault, error, message):
    monkeypatch.setenv("PARENT", str(os.getpid()))
    monkeypatch.setenv("FAULT", fault)
    config["env"]["factory"] = config["env"]["factory"].replace(":Traced", ":Fragile")
    with pytest.raises(error, match=message):
        train(tmp_path / "run", config, spread=True, seeds=None)
    assert not any(map(is_running, workers_seen(tmp_path)))


def test_a_class_that_was_passed_in_python_stays_here(tmp_path, config):
    namespace = {"__name__": "in_memory"}
    exec((tmp_path / "traced_market.py").read_text(), namespace)
    config["env"]["factory"], config["general"]["episodes"] = namespace["Traced"], 2
    assert not any(run.error for run in train(tmp_path / "a", config, spread=True))
    assert not workers_seen(tmp_path)


SCRIPT = """
from support.own_games import Guess, LEARNER
from support.runs import values
import ermas

class Mine(Guess):
    pass

if __name__ == "__main__":
    ermas.train("run", values({"env.factory": Mine, "general.episodes": 4}, LEARNER), device="cpu")
"""


@pytest.mark.slow
def test_a_run_on_a_scripts_own_class_resumes_in_another_process(tmp_path):
    tests = str(Path(__file__).parents[2])
    (tmp_path / "study.py").write_text(f"import sys; sys.path.append({tests!r})\n{SCRIPT}")
    subprocess.run([sys.executable, "study.py"], cwd=tmp_path, check=True)
    ermas.train(tmp_path / "run", overrides={"general.episodes": 12}, device="cpu", progress=False)
    assert [row["iteration"] for row in rows(tmp_path / "run")] == [1, 2, 3]
