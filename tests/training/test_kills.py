"""A run that is killed at random moments ends exactly as one that never was."""

import random
import signal
import time

import pytest
from support.runs import ECONOMY, TINY, assert_same_run, child, rows, wait_for_rows, write_config

import ermas

GRID = TINY | {"ermas.use_meta": True, "ermas.max_probes": 2, "ermas.team_restart_iterations": 7}
GRID |= {"general.episodes": 12 * 80, "general.ckpt_frequency_steps": 240}
LAGRANGIAN = {key: value for key, value in GRID.items() if "_me" not in key}
LAGRANGIAN |= {"method": "ermas", "ermas.teams": 3, "general.episodes": 36 * 80}
CASES = {
    "grid": GRID,
    "sweep": GRID | {"ermas.epsilon": {"SWEEP": [-5, 0, 5]}},
    "whole Lagrangian": LAGRANGIAN,
    "economy": ECONOMY | {"general.episodes": 14, "general.ckpt_frequency_steps": 14},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_sigkill_at_random_moments_changes_nothing(tmp_path, case):
    straight, killed = (write_config(tmp_path / name, base=CASES[case]) for name in "ab")
    expected = [run.path for run in ermas.train(straight, device="cpu", progress=False).runs]
    found = [killed / path.relative_to(straight) for path in expected]
    generator = random.Random(0)
    for count in sorted(generator.sample(range(1, len(rows(expected[0])) // 2, 3), 3)):
        with child(killed) as process:
            wait_for_rows(process, found[0], count)
            time.sleep(generator.uniform(0, 0.01))
        assert process.exitcode == -signal.SIGKILL
    ermas.train(killed, device="cpu", progress=False)
    for one, other in zip(expected, found, strict=True):
        assert_same_run(one, other)
