"""Test the CUDA path on this machine's GPU, without a network and within 8 minutes.

It runs the GPU tests, trains each game on both devices, and then measures the GPU's speed.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import ttest_rel

import ermas
from benchmarks.isolated import MeasurementError, isolated
from benchmarks.tables import rounded, table
from benchmarks.training import COMPACT_ECONOMY, agents_mean, read_rows
from ermas.engine.devices import cuda_problem

CHECKOUT = Path(__file__).parents[1]
MINUTES = 7.75
SHARE_FOR_CHECKS = 0.7
"""Of the time. The speeds are measured afterwards, when nothing else runs."""
SEEDS = 8
SIGNIFICANCE = 0.002

NORMAL_FORM = {"env": {"env_name": "normal_form", "episode_length": 10}}
SMALL_BATCH = {"trainer.num_workers": 8, "trainer.train_batch_size": 8000}

# Each game's config, its episodes, and changes to the config.
GAMES: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "N-matrix, PPO": ("coop_bimatrix_3/ppo", 4500, {}),
    "Bimatrix, ERMAS": ("bimatrix/ermas", 1500, {}),
    "N-matrix, the default": ("coop_bimatrix_3/default", 4500, {}),
    "Normal form": (NORMAL_FORM, 10_000, {"agent_policy.lr": 0.01}),
    "Economy": (COMPACT_ECONOMY, 128, SMALL_BATCH),
    "PettingZoo": ("examples/marketplace", 800, {"ermas.use_ermas": False}),
}
# The same, and the number of seeds.
SPEEDS: dict[str, tuple[Any, int, dict[str, Any], int]] = {
    "N-matrix PPO, 256 seeds": ("coop_bimatrix_3/ppo", 600, {}, 256),
    "N-matrix ERMAS, 64 seeds: 256 members": ("coop_bimatrix_3/ermas_paper", 900, {}, 64),
    "Economy PPO, compact model, 1 seed": (COMPACT_ECONOMY, 768, {}, 1),
    "Economy PPO, compact model, 64 seeds": (COMPACT_ECONOMY, 512, {}, 64),
}

Returns = dict[str, list[float]]
"""For each seed: the agents' first return, and the agents' and the planner's final ones."""


def train_game(name: str, device: str) -> Returns:
    config, episodes, changes = GAMES[name]
    changes = changes | {"general.episodes": episodes}
    with tempfile.TemporaryDirectory() as folder:
        if config is NORMAL_FORM:
            changes["env.game_file"] = game_file = f"{folder}/game.npy"
            payoffs = np.random.default_rng(0).normal(size=(2, 4, 5, 3))
            np.save(game_file, payoffs + np.arange(2).reshape(2, 1, 1, 1))
        choices = {"overrides": changes, "seed": 0, "seeds": SEEDS, "device": device}
        result = ermas.train(f"{folder}/run", config, progress=False, **choices)
        curves = [read_rows(run.path) for run in result.runs]
    return {
        "start": [agents_mean(rows[0]) for rows in curves],
        "agents": [agents_mean(rows[-1]) for rows in curves],
        "planner": [rows[-1]["reward/planner"] for rows in curves],
    }


def differ(left: list[float], right: list[float]) -> bool:
    """By a paired t-test over the seeds, since rounding alone makes two runs drift apart."""
    if np.allclose(left, right, rtol=0.02):
        return False
    return not ttest_rel(left, right).pvalue >= SIGNIFICANCE


def verdict(found: Returns, expected: Returns) -> str:
    if any(differ(found[role], expected[role]) for role in ("agents", "planner")):
        return "FAILED: the returns differ"
    return "agree" if differ(expected["start"], expected["agents"]) else "agree, but barely learned"


def _compare(name: str, device: str, deadline: float) -> list[str]:
    try:
        found, expected = (
            isolated("benchmarks.gpu_check:train_game", name, each, deadline=deadline)
            for each in (device, "cpu")
        )
    except MeasurementError as error:
        return [name, *[""] * 5, f"FAILED: {error}"]
    columns = [expected["start"]]
    columns += [run[role] for role in ("agents", "planner") for run in (found, expected)]
    means = [f"{np.mean(c):.4g} ± {np.std(c, ddof=1) / math.sqrt(SEEDS):.2g}" for c in columns]
    return [name, *means, verdict(found, expected)]


def _run_gpu_tests(deadline: float) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/engine/cuda"]
    try:
        done = subprocess.run(command, cwd=CHECKOUT, timeout=deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        print("\nThe GPU tests ran out of time.")
        return False
    return done.returncode == 0


def speeds(device: str, deadline: float = math.inf) -> bool:
    """Print the table for the manual. Returns whether every row was measured."""
    import torch

    rows = []
    for name, (config, episodes, changes, seeds) in SPEEDS.items():
        arguments = config, changes | {"general.episodes": episodes}, seeds, device
        try:
            result = isolated("benchmarks.training:measure", *arguments, deadline=deadline)
        except MeasurementError as error:
            rows.append([name, "", f"FAILED: {error}"])
        else:
            seconds = result["seconds_per_iteration"]
            rows.append([name, rounded(result["steps_per_s"]), f"{seconds:.3g}"])
    title = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    table(title, ["Work", "Steps/s", "Seconds per outer iteration"], rows)
    return all(speed for _, speed, _ in rows)


def main(arguments: list[str]) -> int:
    """The exit status: 0 if all is well, 1 if a check failed, 2 without a usable GPU."""
    parser = argparse.ArgumentParser("python -m benchmarks gpu-check", description=__doc__)
    parser.add_argument("--minutes", type=float, default=MINUTES, help="the time limit")
    rehearsal = "cpu tries out this command itself, and shows nothing about a GPU"
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help=rehearsal)
    options, started = parser.parse_args(arguments), time.monotonic()
    device, seconds = options.device, 60 * options.minutes
    if device == "cuda" and (problem := cuda_problem()):
        parser.exit(2, f"gpu-check needs a GPU: {problem}\n")

    # Compiling takes most of the time, so the processes run side by side.
    deadline = started + SHARE_FOR_CHECKS * seconds
    with ThreadPoolExecutor(1 + len(GAMES)) as pool:
        tests = pool.submit(_run_gpu_tests, deadline)
        rows = list(pool.map(lambda name: _compare(name, device, deadline), GAMES))
    header = ["Game", "Agents at the start"]
    header += [f"{role}, {each}" for role in ("Agents", "Planner") for each in (device, "cpu")]
    table(f"Returns of {SEEDS} seeds, ± one standard error", [*header, "Result"], rows)
    passed = {
        "the GPU tests": tests.result(),
        "the comparison": all(row[-1].startswith("agree") for row in rows),
        "the speeds": speeds(device, started + seconds),
    }
    failed = ", ".join(part for part, ok in passed.items() if not ok)
    outcome = f"FAILED: {failed}" if failed else f"Passed on the device {device}"
    print(f"\n{outcome}, after {time.monotonic() - started:.0f} s.")
    return int(bool(failed))
