"""The logic of `python -m benchmarks gpu-check`, without a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    monkeypatch.chdir(CHECKOUT)
    from benchmarks import gpu_check

    return gpu_check


def test_drift_passes_but_a_device_that_learns_nothing_or_diverges_fails(gpu_check):
    start, gain, drift = np.random.default_rng(0).normal([[50], [30], [0]], 5, size=(3, 8))
    cpu = {"start": start, "agents": start + gain, "planner": gain}
    assert gpu_check.verdict(cpu | {"agents": start + gain + drift}, cpu) == "agree"
    for wrong in ({"agents": start}, {"planner": gain * np.nan}):
        assert gpu_check.verdict(cpu | wrong, cpu).startswith("FAILED")


def test_parts_that_run_out_of_time_are_named_and_fail(gpu_check, capsys):
    assert gpu_check.main(["--device", "cpu", "--minutes", "0"]) == 1
    output = capsys.readouterr().out
    assert output.count("ran out of time") == 1 + len(gpu_check.GAMES) + len(gpu_check.SPEEDS)
    assert "FAILED: the GPU tests, the comparison, the speeds" in output


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_without_a_gpu_it_says_why():
    command = [sys.executable, "-m", "benchmarks", "gpu-check"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("gpu-check needs a GPU: torch")
