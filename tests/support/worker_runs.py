"""Three seeds of a Python environment, in worker processes or without. A child can import this."""

import os

import pytest
from support.engines import claim_threads

import ermas
from ermas.training import processes
from ermas_envs.external import workers


def train(run, config, spread, seeds=3):
    """With `spread`, as if the runs were long and there were two cores."""
    with pytest.MonkeyPatch.context() as patch:
        if spread:
            patch.setattr(processes, "LEAST_SECONDS_SAVED", 0.0)
            patch.setattr(workers, "LEAST_SHARE_SECONDS", 1e-9 if seeds is None else 1e9)
        claim_threads(patch, 2)
        return ermas.train(run, config, seed=0, seeds=seeds, device="cpu", progress=spread).runs


def train_until_killed(run, config, visitors):
    os.environ["VISITORS"] = visitors
    train(run, config, spread=True)
