"""What CUDA graphs ask of the host, checked without a GPU. `test_on_a_gpu` runs real graphs."""

import numpy as np
import pytest
import torch
from support.engines import run_batch
from support.engines_cuda import GRAPH_CASES, SMALLEST
from support.runs import configure

from ermas.engine import rollout
from ermas.models.blueprint import Blueprint
from ermas_envs.device import CPU, Device
from ermas_envs.kernels import Kernel


class FrozenStep:
    """Like a graph, it repeats a step as the host saw it then, and tells the host nothing."""

    def __init__(self, step):
        self.step, self.rollout = step, step.__self__
        clock, (agents, planners) = self.recorded = self.host()
        self.set_host(clock + 1, (agents + bool(self.rollout.trajectories[0].blocks), planners))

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


@pytest.mark.parametrize("case", GRAPH_CASES)
def test_repeating_one_steady_step_equals_taking_each(case, monkeypatch):
    launch, recorded = Kernel.__call__, []
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, _, *rest: launch(kernel, CPU, *rest))
    monkeypatch.setattr("ermas.engine.cuda_graphs.Replays.run", lambda _, key, launches: launches())
    monkeypatch.setattr(rollout, "record", lambda step: recorded.append(step) or FrozenStep(step))
    states = []
    for can_replay in (False, True):
        runs = run_batch(SMALLEST, GRAPH_CASES[case], Device("cuda-simulator"))
        for learner in runs.engine.learners.values():
            learner.uses_graphs = can_replay
        for _ in range(8):
            runs.iterate()
        states.append(runs.save()[0].state)
    assert len(recorded) >= 16
    np.testing.assert_equal(*states)


def test_the_recurrent_model_reads_no_value_on_the_host():
    """A graph cannot. Tensors on torch's meta device have no values, so any reading raises."""
    model = Blueprint.of(configure(base=GRAPH_CASES["recurrent"]), "agent").build()
    with torch.device("meta"):
        weights = torch.zeros(1, model.size, requires_grad=True)
        inputs = torch.zeros(1, 2, 3, model.role.features), torch.zeros(1, 2, model.memory_size)
        starts = torch.zeros(1, 2, 3, dtype=torch.bool)
    logits, values, _ = model.forward(model.named(weights), *inputs, starts)
    (logits.sum() + values.sum()).backward()
    assert weights.grad.is_meta
