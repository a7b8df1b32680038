"""Whole designs of the examples at the sizes of docs/design.md, from the file to the plot."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

EXAMPLES = Path(__file__).parents[1] / "examples"


def made_up_wages(households: int) -> pd.DataFrame:
    """Log-normal hourly wages with a median of 25, and a Pareto tail with a = 2 above 60."""
    generator = np.random.default_rng(0)
    wages = generator.lognormal(np.log(25), 0.6, households)
    wages = np.where(wages > 60, 60 * (1 + generator.pareto(2, households)), wages)
    return pd.DataFrame({"wage": wages, "weight": generator.integers(50, 150, households)})


def measure(example: str, kwargs: dict[str, Any], epsilons: list[float]) -> dict[str, float]:
    started = time.perf_counter()
    import ermas

    with tempfile.TemporaryDirectory() as folder:
        if households := kwargs.pop("households", None):
            kwargs["wages"] = f"{folder}/wages.csv"
            made_up_wages(households).to_csv(kwargs["wages"], index=False)
        overrides = {f"env.kwargs.{key}": value for key, value in kwargs.items()}
        config = EXAMPLES / example / "config.yaml"
        rows = ermas.design(
            f"{folder}/design", config, epsilons, overrides=overrides, progress=False
        ).rows
    gap = max(1 - row["lower_bound"] / row["worst_case"] for row in rows)
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time(),
        "gap": gap,
    }
