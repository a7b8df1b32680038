"""Small rows, checkpoints and configs for the tests of `ermas.runs`, and a way to run a child."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from ermas.config import config_from_dict
from ermas.runs.checkpoints import Checkpoint, Weights
from ermas.runs.directory import RunDirectory

CHILD_IMPORTS = "import sys\nfrom support.run_samples import *\npath = Path(sys.argv[1])\n"


def sample_config(changes=None):
    return config_from_dict({"env": {"env_name": "nmatrix"}}).updated(changes or {})


def sample_row(iteration):
    return {
        "iteration": iteration,
        "timesteps_total": 100 * iteration,
        "episodes_total": 10 * iteration,
        "reward/planner": iteration / 4,
    }


def sample_checkpoint(iteration, size=4):
    def weights(value, model):
        return Weights({"kernel": np.full((2, size), value, np.float32)}, {"model": model})

    return Checkpoint(
        iteration=iteration,
        timesteps=100 * iteration,
        episodes=10 * iteration,
        agents=weights(iteration, "agents"),
        planner=weights(-iteration, "planner"),
        state={"streams": np.array([2**64 - iteration], np.uint64)},
    )


def train(path, until, config=None, keep=(), on_start=lambda: None):
    """A stand-in for the outer loop: it resumes, then logs and saves each iteration."""
    with RunDirectory(path) as run:
        run.adopt(config or sample_config())
        resumed = run.resume()
        on_start()
        for iteration in range(resumed.iteration + 1 if resumed else 1, until + 1):
            run.log(sample_row(iteration))
            run.save(sample_checkpoint(iteration), keep=iteration in keep)
    return run


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def start_child(code, path, **environment):
    """Run `code` with this module's names, and `path`. A variable set to None is removed."""
    search_path = os.pathsep.join([str(Path(__file__).parents[1]), os.getenv("PYTHONPATH", "")])
    variables = os.environ | {"PYTHONPATH": search_path} | environment
    return subprocess.Popen(
        [sys.executable, "-c", CHILD_IMPORTS + code, str(path)],
        env={name: value for name, value in variables.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_child(code, path, **environment):
    """The standard output and error of a child that must succeed."""
    with start_child(code, path, **environment) as child:
        try:
            output, errors = child.communicate(timeout=180)
        finally:
            child.kill()
    assert child.returncode == 0, errors
    return output, errors
