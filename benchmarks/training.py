"""Our training speed, measured through `ermas.train` with its logs and checkpoints."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import ermas

PUBLISHED_ECONOMY = {"env": {"env_name": "aie", "dense_log_frequency": None}}
COMPACT_ECONOMY = {"stages": [], "general.schedule_episodes": None}
"""Changes to the preset `aie/ermas` that leave one stage, with taxes and a learning planner."""
PUBLISHED_PROBING = {"ermas.inner_main_iterations": 2, "ermas.inner_me_iterations": 5}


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


def measure(
    config: str | dict[str, Any],
    overrides: dict[str, Any],
    seeds: int | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """Steps/s by the wall clock from the first row of metrics to the last, over all seeds."""
    from ermas.runs.directory import RunDirectory

    logged_at, log = [], RunDirectory.log

    def stamped(directory: RunDirectory, row: Any) -> None:
        log(directory, row)
        logged_at.append(time.time())

    RunDirectory.log = stamped
    with tempfile.TemporaryDirectory() as folder:
        choices = {"overrides": overrides, "seed": 0, "seeds": seeds, "device": device}
        runs = [run.path for run in ermas.train(folder, config, progress=False, **choices).runs]
        curves, work = [read_rows(run) for run in runs], _multiply_adds(runs[0])
    first, count = curves[0][0], len(runs)
    steps = first["perf/steps_per_s"] * first["perf/iteration_s"]
    seconds = logged_at[-1] - logged_at[count - 1]
    curve = [
        {
            "seconds": logged_at[(index + 1) * count - 1] - logged_at[0],
            "steps_per_seed": rows[0]["timesteps_total"],
            "planner_return": [row["reward/planner"] for row in rows],
            "agent_return": [agents_mean(row) for row in rows],
        }
        for index, rows in enumerate(zip(*curves, strict=True))
    ]
    return {
        "steps_per_s": count * steps * (len(curve) - 1) / seconds,
        "seconds_per_iteration": seconds / (len(curve) - 1),
        "first_row_at": logged_at[0],
        "multiply_adds_per_step": work,
        "curve": curve,
    }


def agents_mean(row: dict[str, Any]) -> float:
    returns = [value for key, value in row.items() if key.startswith("reward/agent_")]
    return sum(returns) / len(returns)


def matrix_peak() -> dict[str, float]:
    """The best float32 multiply-adds per second that torch reaches here."""
    import torch

    left, best = torch.randn(2048, 2048), 0.0
    for _ in range(12):
        start = time.perf_counter()
        left @ left
        best = max(best, 2048**3 / (time.perf_counter() - start))
    return {"multiply_adds_per_s": best}
