"""Settings for the whole suite. Tests, and the processes they start, contact only loopback."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Nothing listens on the discard port, so a stray request fails at once and goes nowhere.
NOWHERE = "http://127.0.0.1:9"

LOOPBACK_ONLY = {
    # Ray otherwise finds its own address through a public DNS server. It reads this on import.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_DISABLE_GIT": "true",
    "WANDB_BASE_URL": NOWHERE,
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": NOWHERE,
}


def pytest_configure(config):
    """Runs before any test module is imported."""
    home = Path(tempfile.mkdtemp(prefix="ermas-home-"))
    # With this file in place, Ray asks no cloud metadata address where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = pytest.MonkeyPatch()
    for name in list(os.environ):
        if name.startswith("WANDB_") or name in ("RAY_ADDRESS", "NETRC"):
            environment.delenv(name)
    # Font and kernel caches stay where they are, so that they are not rebuilt on every run.
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    folders = {"HOME": home, "XDG_CACHE_HOME": cache, "WANDB_CACHE_DIR": home / "wandb"}
    for name, value in (LOOPBACK_ONLY | folders).items():
        environment.setenv(name, str(value))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    config.add_cleanup(environment.undo)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="module")
def ray_session():
    """The `ray` module, connected to a private two-CPU instance on loopback."""
    import ray

    ray.init(
        address="local",
        num_cpus=2,
        object_store_memory=200 * 2**20,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )
    yield ray
    ray.shutdown()
