"""Settings for the whole suite. Tests, and the processes they start, contact only loopback."""

import gc
import os
import re
import shutil
import tempfile
from collections import Counter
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
# Threads that wait for each other would take the cores of the other workers.
ONE_CORE = {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}


def pytest_configure(config):
    """Runs before any test module is imported."""
    gc.set_threshold(50_000)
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
    for name, value in (LOOPBACK_ONLY | ONE_CORE | folders).items():
        environment.setenv(name, str(value))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    config.add_cleanup(environment.undo)


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that the workers finish together."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path])


def pytest_collection_finish():
    gc.freeze()  # Or else each collection walks through all that torch and Numba have imported.


def pytest_runtest_setup(item):
    import numba

    from ermas_envs.threads import thread_count

    thread_count()
    numba.set_num_threads(
        numba.config.NUMBA_NUM_THREADS if item.get_closest_marker("threads") else 1
    )
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _each_kind_of_curves_is_rendered_once():
    """Rendering a run's curves takes longer than most of these runs.

    Every run still builds its figure. One that differs from an earlier figure only in its data and
    in the letters of its title gets that figure's files.
    """
    from ermas.runs import curves
    from ermas.runs.files import save_figure, write_atomically

    rendered = {}

    def save(figure, path):
        panels = tuple((axes.get_title("left"), len(axes.lines) > 2) for axes in figure.axes)
        kind = panels, frozenset(re.findall(r"[^\w ./=,-]", figure.get_suptitle(), re.ASCII))
        files = path, path.with_suffix(".pdf")
        if kind in rendered:
            for file, content in zip(files, rendered[kind], strict=True):
                write_atomically(file, content)
        else:
            save_figure(figure, path)
            rendered[kind] = [file.read_bytes() for file in files]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(curves, "save_figure", save)
        yield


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
