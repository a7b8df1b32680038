"""`--engine rllib` as a user meets it."""

import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support.engines import flat, run_batch, set_multipliers
from support.runs import (
    ECONOMY,
    PLAIN_PPO,
    TINY,
    assert_same_run,
    checkpoint,
    configure,
    contents,
    normal_form,
    train,
    write_config,
)

import ermas
from ermas.training import engines
from ermas.training.jobs import Job, Options, RunFailedError
from ermas.training.runner import run_jobs
from ermas_envs.device import Device
from ermas_envs.errors import InputError

pytestmark = pytest.mark.slow

SHORT = {"env.n_agents": 2, "env.env_width": 2, "general.episodes": 12}
MOVING = {
    "ermas.epsilon": 1,
    "ermas.alpha_lr": 0.5,
    "ermas.use_meta": True,
    "agent_policy.kl_coeff": 0.2,
    "planner_policy.lr_schedule": [[0, 0.01], [1000, 0]],
}
TEAMS = {"ermas.teams": 2, "ermas.team_restart_iterations": 2, "ermas.max_probes": 1}
GROWING = {
    "curriculum": [
        {"name": "two", "env": {"active_agents": 2}, "until": {"steps": 1}},
        {"name": "all"},
    ]
}
rllib_batch = partial(run_batch, engine="rllib")


def train_plainly(folder, changes, base=TINY, engine="rllib"):
    """Without the plots, which take longer than the training."""
    options = Options(progress=False, plots=False, engine=engine)
    (outcome,) = run_jobs([Job(configure(changes, base), folder)], options)
    assert outcome.error is None


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rllib") / "run"
    train_plainly(folder, SHORT)
    return folder


@pytest.mark.parametrize(
    ("base", "budgets"),
    [
        (TINY | TEAMS | GROWING, (48, 72)),
        (TINY | {"env.env_name": "bimatrix", "trainer.train_batch_size": 96}, (9, 27)),
        (ECONOMY, (1, 2)),
    ],
    ids=["nmatrix", "bimatrix", "economy"],
)
def test_ermas_trains_and_a_resumed_run_equals_an_uninterrupted_one(tmp_path, base, budgets):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    train_plainly(whole, MOVING | {"general.episodes": budgets[1]}, base)
    train_plainly(parts, MOVING | {"general.episodes": budgets[0]}, base)
    earlier = checkpoint(parts)
    train_plainly(parts, MOVING | {"general.episodes": budgets[1]}, base)
    assert_same_run(whole, parts)
    later = checkpoint(parts)
    assert (earlier.state["multipliers"] != later.state["multipliers"]).any()
    for old, new in [(earlier.agents, later.agents), (earlier.planner, later.planner)]:
        assert (old.tensors["logits/bias"] != new.tensors["logits/bias"]).any()


def test_rllibs_own_checkpoint_keeps_objectives_and_run_time_hyperparameters(tmp_path):
    source, target = rllib_batch().engine, rllib_batch().engine
    set_multipliers(source, [[[0, 1, 3]]])
    source.set_hyperparameter("agent", "lr", np.array([0.0]))
    source.learner.save_to_path(tmp_path)
    target.learner.restore_from_path(tmp_path)
    assert target.learner.objectives == {
        "agent_0": {"0": (0, -1), "1": (0.5, -0.5), "2": (0.75, -0.25)}
    }
    agents, planner = flat(target, "agent"), flat(target, "planner")
    target.train()
    target.train()
    np.testing.assert_array_equal(flat(target, "agent"), agents)
    assert (flat(target, "planner") != planner).any()


def test_the_native_engine_evaluates_and_audits_a_planner_from_rllib(run, tmp_path):
    twin = tmp_path / "twin"
    frozen = {"general.train_planner": False, "general.restore_tf_weights_planner": str(run)}
    train_plainly(twin, frozen | SHORT, engine="native")
    quiet = {"device": "cpu", "progress": False}
    planners = {"rllib": shutil.copytree(run, tmp_path / "run"), "native": twin}
    results = ermas.evaluate(tmp_path / "eval", planners, **quiet).rows
    returns = {row["method"]: row["planner_return"] for row in results}
    assert returns["rllib"] == returns["native"] > 0
    first, second = (ermas.audit(p, 1000, effort="quick", **quiet) for p in planners.values())
    assert first.curve[0]["worst_case"] == pytest.approx(second.curve[0]["worst_case"])
    assert first.curve[0]["worst_case"] < returns["rllib"]


def test_a_frozen_planner_from_another_run_stays_bit_identical(run, tmp_path):
    frozen = {"general.train_planner": False, "general.restore_tf_weights_planner": str(run)}
    train_plainly(tmp_path, SHORT | PLAIN_PPO | frozen)
    for name, array in checkpoint(run).planner.tensors.items():
        np.testing.assert_array_equal(checkpoint(tmp_path).planner.tensors[name], array)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (1, 1)])
def test_a_player_with_one_action_has_nothing_to_learn(tmp_path, shape):
    payoffs = np.arange(2 * np.prod(shape)).reshape(*shape, 2)
    runs = rllib_batch({}, normal_form(tmp_path, payoffs))
    runs.iterate()
    learners = {key.split("/")[1] for key in runs.engine.diagnostics()[0] if "learner/" in key}
    assert learners == {role for role, n in zip(("agent", "planner"), shape, strict=True) if n > 1}


def test_a_run_that_diverges_stops(tmp_path):
    with pytest.raises(RunFailedError, match="stopped being finite"):
        train(tmp_path, {"agent_policy.lr": 1e30}, engine="rllib")


def test_neither_engine_continues_the_others_directory(run, tmp_path):
    train_plainly(tmp_path, SHORT, engine="native")
    for folder, used, other in [(run, "rllib", "native"), (tmp_path, "native", "rllib")]:
        before = contents(folder)
        with pytest.raises(InputError, match=f"Pass --engine {used}"):
            train(folder, SHORT | {"general.episodes": 24}, engine=other)
        assert contents(folder) == before


def test_what_cannot_run_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no engine 'RLlib'\. Choose native or rllib"):
        train(tmp_path / "run", engine="RLlib")
    with pytest.raises(InputError, match="Pass --device cpu"):
        engines.check_engine(configure(), Options(Device("cuda"), engine="rllib"))
    with pytest.raises(InputError, match="pbt: needs --engine native"):
        train(tmp_path / "run", {"pbt.agent_policy": {"lr": [0.001, 0.1]}}, engine="rllib")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r'pip install "\.\[ray\]"'):
        train(tmp_path / "run", engine="rllib")
    assert not (tmp_path / "run").exists()


SCRIPT = """
import sys
from ermas.cli import main
try:
    main(["--run-dir", sys.argv[1], "--engine", "rllib"])
except SystemExit as stop:
    assert not stop.code
import ray
assert not ray.is_initialized() and "tensorflow" not in sys.modules
"""


def test_the_command_starts_no_ray_and_writes_only_its_run_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")  # Any use of Ray is then an error.
    run = write_config(tmp_path / "run", SHORT)
    result = subprocess.run([sys.executable, "-c", SCRIPT, run], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr.lower()
    assert not (tmp_path / "ray_results").exists()
    assert json.loads((run / "summary.json").read_text())["timesteps_total"] == 120
