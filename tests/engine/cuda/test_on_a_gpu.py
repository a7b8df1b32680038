import shutil

import numpy as np
import pytest
import torch
from support.engines import run_batch
from support.engines_cuda import CASES, GRAPH_CASES, SMALLEST, assert_close_states, bases
from support.runs import checkpoint, rows, train

from ermas.engine import rollout
from ermas.engine.cuda_graphs import record as record_graph
from ermas.engine.devices import choose_device
from ermas.engine.rollout import Rollout
from ermas_envs.device import CPU, Device

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
every_game = pytest.mark.parametrize("case", CASES)


@every_game
def test_an_outer_iteration_on_the_gpu_agrees_with_the_cpu(case, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for base in bases(case, tmp_path):
        pair = [run_batch(SMALLEST, base, device) for device in (Device("cuda"), CPU)]
        for runs in pair:
            runs.iterate()
        assert_close_states(*(runs.save()[0].state for runs in pair))


@every_game
def test_nothing_between_a_rollouts_steps_waits_for_the_gpu(case, tmp_path):
    """Torch raises at any synchronisation from the first step's end to the last's."""
    for base in bases(case, tmp_path):
        engine = run_batch(SMALLEST, base, Device("cuda")).engine
        if engine.learners["agent"].tables:
            continue  # The whole rollout is one kernel.
        engine.train()
        modes = ["default"] + ["error"] * (engine.main.steps - 1)
        try:
            Rollout(engine.main).play(
                len(modes), lambda *_, m=modes: torch.cuda.set_sync_debug_mode(m.pop())
            )
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not modes


@every_game
def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(case, tmp_path):
    run = tmp_path / "run"
    for base in bases(case, tmp_path):
        for leg, device in enumerate(("cuda", "cpu", "cuda"), start=1):
            result = train(run, SMALLEST | {"general.episodes": 10 * leg}, base, device=device)
            assert result.summary["device"] == device
        last = checkpoint(run)
        assert [row["iteration"] for row in rows(run)] == list(range(1, last.iteration + 1))
        assert last.episodes >= 30 and np.isfinite(last.state["agent_bank/weights"]).all()
        shutil.rmtree(run)


@pytest.mark.parametrize("case", GRAPH_CASES)
def test_replayed_steps_and_updates_equal_launched_ones(case, monkeypatch):
    # With all agents probed, the probes' updates recur too.
    base = GRAPH_CASES[case] | {"env.n_agents": 2}

    def final_state(fast_paths=True):
        runs = run_batch(
            SMALLEST | {"ermas.max_probes": 2, "trainer.fast_paths": fast_paths},
            base,
            Device("cuda"),
        )
        for _ in range(8):
            runs.iterate()
        return runs.save()[0].state

    graphs, record = [], rollout.record
    monkeypatch.setattr(rollout, "record", lambda step: graphs.append(step) or record(step))
    replayed = final_state()
    assert len(graphs) >= 16
    np.testing.assert_equal(replayed, final_state(fast_paths=False))


def test_auto_takes_the_gpu():
    assert choose_device("auto") == Device("cuda")


def test_recording_a_graph_first_frees_the_memory_that_torch_has_cached():
    """A graph cannot use that memory, so a large update would otherwise need twice its size."""
    total = torch.zeros(1, device="cuda")

    def update():
        total.add_(torch.ones(2**26, device="cuda")[:1])

    update()
    reserved = torch.cuda.memory_reserved()
    record_graph(update).replay()
    assert torch.cuda.memory_reserved() < reserved + 2**27
    assert total.item() == 2
