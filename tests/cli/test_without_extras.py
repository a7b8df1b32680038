"""The core in a process where no extra can be imported."""

import json
import subprocess
import sys

import pytest
from support.runs import write_config

SCRIPT = """
import contextlib, io, json, sys

EXTRAS = ("ray", "tensorflow", "keras", "numba_cuda", "tensorboard", "jax", "ai_economist")
sys.modules.update(dict.fromkeys(EXTRAS))

import ermas
from ermas.cli import main
from ermas_envs import parallel_env

results = {}
for command in sys.argv[1:]:
    error = io.StringIO()
    with contextlib.redirect_stderr(error), contextlib.redirect_stdout(io.StringIO()):
        try:
            main(command.split())
        except SystemExit as stop:
            results[command] = stop.code, error.getvalue()
observations, _ = parallel_env({"env_name": "nmatrix", "env_width": 3}).reset(seed=0)
results["action"] = ermas.load_planner("run", seed=0).act(observations["p"])
print(json.dumps(results))
"""
PRODUCTS = {
    "train --run-dir run": "run/summary.json",
    "eval --run-dir test --planner mine=run --seeds 1": "test/results.csv",
    "audit run --epsilon 0": "run/audit/audit.json",
    "report run": "run/report.html",
    "export run --format torch": "run/export/planner.pt2",
}
HINTS = {
    "export run --format keras": '".[tf]"',
    "export run --format saved_model": '".[tf]"',
    "train --run-dir other --use-tensorboard": "tensorboard",
    "train --run-dir other --engine rllib": '".[ray]"',
    "train --run-dir other --ray": '".[ray]"',
}


@pytest.mark.slow
def test_the_core_works_without_any_extra_and_each_extra_says_how_to_install_it(tmp_path):
    write_config(tmp_path / "run")
    command = [sys.executable, "-c", SCRIPT, *PRODUCTS, *HINTS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    for command, product in PRODUCTS.items():
        assert results[command][0] == 0, results[command]
        assert (tmp_path / product).stat().st_size
    assert results["action"] in (0, 1, 2)
    for command, extra in HINTS.items():
        status, message = results[command]
        assert status == 2 and f"pip install {extra}" in message, (command, message)
        assert message.count("\n") == 1, (command, message)
    assert not (tmp_path / "other").exists()
