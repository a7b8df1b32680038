"""What CUDA graphs ask of the host, checked without a GPU. `test_on_a_gpu` runs real graphs."""

import numpy as np
import pytest
from support.engines import run_batch
from support.engines_cuda import SMALLEST, taxed_economy

from ermas.engine import rollout
from ermas_envs.device import CPU, Device
from ermas_envs.kernels import Kernel


class FrozenStep:
    """Like a graph, it repeats a step as the host saw it then, and tells the host nothing."""

    def __init__(self, step):
        self.step, self.rollout = step, step.__self__
        clock, (agents, planners) = self.recorded = self.host()
        self.set_host(
            clock + 1, (agents + (self.rollout.trajectories[0].block is not None), planners)
        )

    def host(self):
        return self.rollout.game.clock, tuple(each.filled for each in self.rollout.trajectories)

    def set_host(self, clock, filled):
        self.rollout.game.clock = clock
        for trajectory, rows in zip(self.rollout.trajectories, filled, strict=True):
            trajectory.filled = rows

    def replay(self):
        now = self.host()
        self.set_host(*self.recorded)
        self.step()
        self.set_host(*now)


@pytest.mark.parametrize("tax_model", ["model_wrapper", "saez"])
def test_repeating_one_steady_step_equals_taking_each(tax_model, monkeypatch):
    launch, recorded = Kernel.__call__, []
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, _, *rest: launch(kernel, CPU, *rest))
    monkeypatch.setattr("ermas.engine.cuda_graphs.Replays.run", lambda _, key, launches: launches())
    monkeypatch.setattr(rollout, "record", lambda step: recorded.append(step) or FrozenStep(step))
    states = []
    for can_replay in (False, True):
        runs = run_batch(SMALLEST, taxed_economy(tax_model), Device("cuda-simulator"))
        for learner in runs.engine.learners.values():
            learner.uses_graphs = can_replay
        for _ in range(8):
            runs.iterate()
        states.append(runs.save()[0].state)
    assert len(recorded) >= 16
    np.testing.assert_equal(*states)
