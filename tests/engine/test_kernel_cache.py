"""A run that compiled its kernels may be resumed by one that loads them from the disk."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support.runs import TINY, assert_same_run, normal_form, values

TRAIN = """
import json, sys, ermas
for path, config in json.loads(sys.argv[1]).items():
    ermas.train(path, config, device="cpu", progress=False)
"""


@pytest.mark.slow
def test_freshly_compiled_and_cached_kernels_round_alike(tmp_path):
    """Both have sums long enough for vector instructions: over states, and over 50 actions."""
    payoffs = np.random.default_rng(0).normal(size=(50, 50, 50, 3))
    configs = {
        "grid": values({"env.env_width": 7, "trainer.train_batch_size": 600}, TINY),
        "normal_form": values(base=normal_form(tmp_path, payoffs)),
    }
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    for turn in ("compiled", "cached"):
        runs = {str(tmp_path / turn / name): config for name, config in configs.items()}
        subprocess.run([sys.executable, "-c", TRAIN, json.dumps(runs)], env=environment, check=True)
    for name in configs:
        assert_same_run(tmp_path / "compiled" / name, tmp_path / "cached" / name)
