"""Our training speed, measured through `ermas.train` with its logs and checkpoints."""

import json
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ermas

PUBLISHED_ECONOMY = {"env": {"env_name": "aie", "dense_log_frequency": None}}
_TWO_LAYERS = {"shared_n": [64, 64], "pre_logits_n": None, "pre_values_n": None}
_PLANNER_LAYERS = {"pre_logits_n": [64], "pre_values_n": [64, 64]}
COMPACT_ECONOMY = {
    "env": {"env_name": "aie", "observations": "compact", "dense_log_frequency": None},
    "general": {"ckpt_frequency_steps": 5_000_000},
    "ermas": {"epsilon": 10},
    "agent_policy": {
        **{"lr": 0.0005, "gamma": 0.99, "lambda": 0.95, "reward_scale": 0.5},
        "model": {"custom_model": "ppo_fc", "custom_model_config": _TWO_LAYERS},
    },
    "planner_policy": {
        **{"lr": 0.001, "entropy_coeff": 0.02, "lambda": 0.8, "reward_scale": 0.05},
        "minibatches": 2,
        "model": {"custom_model": "ppo_fc", "custom_model_config": _PLANNER_LAYERS},
    },
    "trainer": {
        **{"num_workers": 32, "train_batch_size": 25_600, "sgd_minibatch_size": 2048},
        "evaluation_num_episodes": 16,
    },
}
"""With taxes and a learning planner. It is no preset, so that every checkout does the same work."""
PUBLISHED_PROBING = {"ermas.inner_main_iterations": 2, "ermas.inner_me_iterations": 5}
LEAST_SECONDS, MOST_REPEATS = 2.0, 7


def read_rows(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def _multiply_adds(run: Path) -> float:
    """Per step of plain PPO, were every row to take one rollout pass and one training pass."""
    from ermas.config import load_config
    from ermas.models.blueprint import Blueprint

    config = load_config(run / "resolved.yaml").points[0].config
    spec, total = config.env.spec(), 0.0
    for role, rows in [("agent", spec.n_agents), ("planner", 1 / spec.planner.period)]:
        fields = {field.name: field.shape for field in spec.role(role).fields}
        for name, parameter in Blueprint.of(config, role).build().parameters.items():
            uses = 1
            if name.startswith("conv2D_"):
                side = fields["world-map"][1]
                for _ in range(int(name.split("_")[1])):
                    side = (side - 1) // 2
                uses = side * side
            total += 4 * rows * uses * parameter.size * name.endswith("kernel")
    return total


class _Finished(BaseException):
    """The last row is written. What follows, such as the final evaluation, is not measured."""


def _steps(row: dict[str, Any]) -> float:
    return float(row["perf/steps_per_s"] * row["perf/iteration_s"])


def _train_once(config: Any, overrides: dict[str, Any], **choices: Any) -> dict[str, Any]:
    from ermas.runs.directory import RunDirectory

    logged: list[tuple[float, Path, dict[str, Any]]] = []
    finished, log = [], RunDirectory.log

    def stamped(directory: RunDirectory, row: Any) -> None:
        log(directory, row)
        logged.append((time.time(), directory.path, row))
        if row["episodes_total"] >= overrides["general.episodes"]:
            finished.append(directory.path)
            if len(finished) == (choices["seeds"] or 1):
                raise _Finished

    with tempfile.TemporaryDirectory() as folder, patch.object(RunDirectory, "log", stamped):
        with suppress(_Finished):
            ermas.train(folder, config, overrides=overrides, seed=0, progress=False, **choices)
        work = _multiply_adds(finished[0])
    together = len(list(takewhile(lambda entry: entry[2]["iteration"] == 1, logged)))
    seconds = logged[-1][0] - logged[together - 1][0]
    batches = [logged[k : k + together] for k in range(0, len(logged), together)]
    curve = [
        {
            "seconds": batch[-1][0] - logged[0][0],
            "steps_per_seed": batch[0][2]["timesteps_total"],
            "planner_return": [row["reward/planner"] for _, _, row in batch],
            "agent_return": [agents_mean(row) for _, _, row in batch],
        }
        for batch in batches
    ]
    return {
        "steps_per_s": sum(_steps(row) for _, _, row in logged[together:]) / seconds,
        "seconds": seconds,
        "seconds_per_iteration": seconds / (len(curve) - 1),
        "first_row_at": logged[0][0],
        "multiply_adds_per_step": work,
        "curve": curve,
    }


def measure(
    config: str | dict[str, Any],
    overrides: dict[str, Any],
    seeds: int | None = None,
    device: str = "cpu",
    engine: str = "native",
) -> dict[str, Any]:
    """Steps/s by the wall clock from the first row of metrics to the last, over all seeds.

    Short work is repeated, and gives its median. `compiled` says whether Numba had to compile.
    """
    from numba.core import event

    results: list[dict[str, Any]] = []
    with event.install_recorder("numba:compile") as compilations:
        while sum(r["seconds"] for r in results) < LEAST_SECONDS and len(results) < MOST_REPEATS:
            results.append(
                _train_once(config, overrides, seeds=seeds, device=device, engine=engine)
            )
    names = ("steps_per_s", "seconds_per_iteration")
    medians = {name: statistics.median(each[name] for each in results) for name in names}
    return results[0] | medians | {"compiled": bool(compilations.buffer)}


def measure_from_files(config: str, overrides: dict[str, Any], seeds: int) -> dict[str, Any]:
    """The same for runs that other processes may train, with the whole command's seconds."""
    with tempfile.TemporaryDirectory() as folder:
        first_row_at, ended = [], threading.Event()

        def watch() -> None:
            while not ended.wait(0.02) and not any(Path(folder).rglob("metrics.jsonl")):
                pass
            first_row_at.append(time.time())

        threading.Thread(target=watch).start()
        choices = {"overrides": overrides, "seed": 0, "seeds": seeds, "device": "cpu"}
        started = time.time()
        try:
            runs = [run.path for run in ermas.train(folder, config, progress=False, **choices).runs]
        finally:
            ended.set()
        command_seconds = time.time() - started
        last_row_at = max((run / "metrics.jsonl").stat().st_mtime for run in runs)
        steps = [_steps(row) for run in runs for row in read_rows(run)]
    speed = sum(steps[1:]) / (last_row_at - first_row_at[0])
    return {"steps_per_s": speed, "command_steps_per_s": sum(steps) / command_seconds}


def agents_mean(row: dict[str, Any]) -> float:
    returns = [value for key, value in row.items() if key.startswith("reward/agent_")]
    return sum(returns) / len(returns)


def matrix_peak() -> dict[str, float]:
    """The best float32 multiply-adds per second that torch or NumPy reaches here, and threads."""
    import numba
    import torch

    tensor, best = torch.randn(2048, 2048), 0.0
    for left in [tensor] * 5 + [tensor.numpy()] * 8:
        start = time.perf_counter()
        left @ left
        best = max(best, 2048**3 / (time.perf_counter() - start))
    threads = {"torch_threads": torch.get_num_threads(), "numba_threads": numba.get_num_threads()}
    return {"multiply_adds_per_s": best} | threads
