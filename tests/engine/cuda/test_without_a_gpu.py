"""Numba chooses between CUDA and its simulator on import, so each check has its own process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def check(name, folder, simulator):
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-m", "support.engines_cuda", name, folder],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "NUMBA_ENABLE_CUDASIM": simulator},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_cuda_kernels_agree_with_the_cpu_in_the_simulator(tmp_path):
    check("simulate", tmp_path, simulator="1")


def test_every_launched_kernel_compiles_for_a_gpu_and_one_that_allocates_does_not(
    tmp_path, pytestconfig, monkeypatch
):
    pytest.importorskip("numba_cuda")
    cache = getattr(pytestconfig, "cache", None)
    monkeypatch.setenv("KEPT_PTX", str(cache.mkdir("ptx") if cache else tmp_path))
    check("compile_for_gpu", tmp_path, simulator="0")
