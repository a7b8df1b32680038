"""The figures of docs/design.md. `python -m benchmarks design` times the examples at size, and
`python -m benchmarks.design DIR` compares learned prices with designed ones."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables import table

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


def _sale(parameters: Any, values: Any, buys: Any) -> Any:
    return buys * (values - parameters["price"]), (buys * parameters["price"]).sum(axis=-1)


def posted_price() -> Any:
    import ermas

    return ermas.Mechanism(_sale, {"price": (0, 1)}, np.linspace(0, 1, 201), actions=[0, 1])


def learned_prices(folder: Path) -> None:
    """Train with the game's defaults, and audit each planner's final mean price exactly."""
    import ermas

    def train(name: str, changes: dict[str, Any]) -> list[float]:
        config = {"env": {"factory": "benchmarks.design:posted_price"}, "ermas": changes}
        ermas.train(folder / name, config=config, seeds=3, progress=False)
        logs = sorted((folder / name).glob("points/*/metrics.jsonl"))
        return [pd.read_json(log, lines=True)["parameter/price"].iloc[-1] for log in logs]

    def rows() -> Iterator[list[str]]:
        mechanism, ppo = posted_price(), train("ppo", {})
        for best in ermas.design(folder / "design", mechanism, [0.005, 0.02], progress=False).rows:
            epsilon = best["epsilon"]
            robust = train(f"ermas-{epsilon}", {"use_ermas": True, "epsilon": epsilon})
            for name, prices in {"design": [best["price"]], "ERMAS": robust, "PPO": ppo}.items():
                audits = (ermas.audit(mechanism, epsilon, parameters={"price": p}) for p in prices)
                worst = [each.curve[0]["worst_case"] for each in audits]
                cells = [", ".join(f"{x:.4f}" for x in each) for each in (prices, worst)]
                yield [f"{epsilon:g}", name, *cells, f"{np.mean(worst) / best['worst_case']:.1%}"]

    header = ["ε", "Method", "Price", "Exact worst case", "Mean, as a share of the design's"]
    table("A posted price, designed and learned", header, rows())


if __name__ == "__main__":
    learned_prices(Path(sys.argv[1]))
