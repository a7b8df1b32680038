"""How long `ermas --run-dir run` takes, from the start of its process to its last plot."""

import os
import tempfile
import time
from typing import Any

from benchmarks.isolated import isolated
from benchmarks.tables import table


def train(run: str, kernels: str | None = None) -> dict[str, Any]:
    if kernels:
        os.environ["NUMBA_CACHE_DIR"] = kernels
    import ermas

    summary = ermas.train(run, seed=0, progress=False).summary
    return {"ended_at": time.time(), "training_s": summary["perf/training_s"]}


def default_run() -> None:
    """The whole process. The first time, it also compiles its kernels."""

    def row(name: str, folder: str) -> list[str]:
        result = isolated("benchmarks.default_run:train", f"{folder}/{name}", f"{folder}/kernels")
        seconds = result["ended_at"] - result["started_at"]
        return [name, f"{seconds:.1f}", f"{result['training_s']:.1f}", f"{result['peak_gb']:.2f}"]

    with tempfile.TemporaryDirectory() as folder:
        rows = (row(name, folder) for name in ("The first time", "Again"))
        table("The default run", ["Run", "Seconds", "Of those, in iterations", "Peak GB"], rows)
