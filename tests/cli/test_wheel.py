import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.runs import rows

CHECKOUT = Path(__file__).parents[2]
RUN_THE_COMMAND = """
import ermas, ermas_envs, sys
from importlib.metadata import distribution
assert all(package.__file__.startswith(sys.argv[1]) for package in (ermas, ermas_envs))
(command,) = distribution("ermas").entry_points.select(name="ermas")
command.load()(["--run-dir", "run", "--device", "cpu", "--set", "general.episodes=1"])
"""


@pytest.mark.slow
def test_the_wheel_has_the_presets_and_templates_and_trains_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    presets = [CHECKOUT / "yamls", site / "ermas/presets"]
    ours, packed = ({p.relative_to(folder) for p in folder.rglob("*.yaml")} for folder in presets)
    assert ours == packed != set()
    templates = [root / "ermas/reporting/templates" for root in (CHECKOUT, site)]
    ours, packed = ({path.name for path in folder.iterdir()} for folder in templates)
    assert ours == packed != set()
    weights = [root / "ermas_envs/economy/trained" for root in (CHECKOUT / "envs", site)]
    ours, packed = ({p.relative_to(folder) for p in folder.rglob("*")} for folder in weights)
    assert ours == packed
    # Kernels are named by their source, so the checkout's serve only if the wheel's is the same.
    for source in (CHECKOUT / "ermas", CHECKOUT / "envs/ermas_envs"):
        for kernel in source.rglob("*.nb[ic]"):
            (link := site / kernel.relative_to(source.parent)).parent.mkdir(
                parents=True, exist_ok=True
            )
            link.symlink_to(kernel)
    done = subprocess.run(
        [sys.executable, "-c", RUN_THE_COMMAND, site],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert len(rows(tmp_path / "run")) == 1
