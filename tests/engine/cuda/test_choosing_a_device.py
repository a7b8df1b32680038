"""What `--device auto` and `make run` do about a GPU, with a script in place of `nvidia-smi`."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from ermas.engine import devices
from ermas.engine.devices import choose_device
from ermas_envs.device import CPU
from ermas_envs.errors import InputError

NEW = (7, 0)
GPU, NO_GPU = "echo 'GPU 0: A card (UUID: GPU-0)'", "echo 'No devices were found'; exit 6"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name in ("cuda_problem", "_automatic_device"):
        monkeypatch.setattr(devices, name, devices.cache(getattr(devices, name).__wrapped__))
    return install


def old_driver():
    warnings.warn("The NVIDIA driver is too old.\nPlease update it.", stacklevel=1)
    return False


def broken_kernel(device):
    raise RuntimeError("no kernel image is available\nand a long trace")


@pytest.mark.parametrize(
    ("built_for", "is_available", "has_extra", "card", "reason"),
    [
        (None, lambda: False, True, NEW, "was built without CUDA"),
        ("13.0", old_driver, True, NEW, "sees no CUDA device (The NVIDIA driver is too old)"),
        ("13.0", lambda: True, False, NEW, 'pip install ".[cuda]"'),
        ("13.0", lambda: True, True, (6, 1), "has compute capability 6.1, and needs 7.0"),
        ("13.0", lambda: True, True, NEW, "(RuntimeError: no kernel image is available)"),
    ],
)
def test_an_unusable_gpu_gives_the_cpu_and_one_line_with_the_reason(
    nvidia_smi, monkeypatch, caplog, built_for, is_available, has_extra, card, reason
):
    nvidia_smi(GPU)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    monkeypatch.setattr(devices, "find_spec", lambda name: has_extra or None)
    monkeypatch.setattr(devices, "run_trial_kernel", broken_kernel)
    assert choose_device("auto") == choose_device("auto") == CPU
    (line,) = caplog.text.splitlines()
    assert "Using the CPU" in line and reason in line
    with pytest.raises(InputError) as refusal:
        choose_device("cuda")
    assert reason in str(refusal.value)


@pytest.mark.parametrize(("script", "visible"), [(NO_GPU, "0"), (GPU, "")])
def test_without_a_visible_gpu_nothing_is_said(nvidia_smi, monkeypatch, caplog, script, visible):
    nvidia_smi(script)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == CPU and not caplog.messages


@pytest.mark.slow
def test_the_trial_kernel_passes_in_the_simulator():
    code = "from ermas.engine.devices import *; run_trial_kernel(Device('cuda-simulator'))"
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    assert subprocess.run([sys.executable, "-c", code], env=simulated).returncode == 0


def test_a_trial_kernel_that_does_nothing_is_noticed(monkeypatch):
    monkeypatch.setattr(devices.Kernel, "__call__", lambda *_: None)
    with pytest.raises(ArithmeticError, match="4 instead of 30"):
        devices.run_trial_kernel(CPU)


@pytest.mark.parametrize("script", [GPU, NO_GPU])
def test_make_run_installs_the_cuda_extra_only_beside_a_gpu(nvidia_smi, tmp_path, script):
    nvidia_smi(script)
    (clone := tmp_path / "a clone").mkdir()
    for name in ("Makefile", "pyproject.toml", "requirements.txt"):
        shutil.copy(Path(__file__).parents[3] / name, clone)
    plan = subprocess.check_output(["make", "--dry-run", "run"], cwd=clone, text=True)
    assert ('".[cuda]"' in plan) == (script == GPU) and "main.py" in plan
    assert "wandb" not in plan  # Nothing is uploaded unless the user asks.
