"""The figures of docs/design*.md. `python -m benchmarks design` times the examples, and
`python -m benchmarks.design DIR [tax|menus|samples|learning]…` measures their quality."""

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


def measure(example: str, kwargs: dict[str, Any], epsilons: list[float]) -> dict[str, float]:
    started = time.perf_counter()
    import ermas

    with tempfile.TemporaryDirectory() as folder:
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


def _sale_by_row(parameters: Any, values: Any, buys: Any) -> Any:
    return _sale({"price": float(parameters["price"])}, values, buys)


def as_a_game(by_row: bool) -> dict[str, float]:
    """The game alone, with 1,000 environments. `float` forces a call of outcome for each."""
    import ermas
    from ermas_envs.device import CPU
    from ermas_envs.mechanism.game import MechanismGame
    from ermas_envs.mechanism.settings import MechanismSettings

    outcome, values = _sale_by_row if by_row else _sale, np.linspace(0, 1, 201)
    mechanism = ermas.Mechanism(outcome, {"price": (0, 1)}, values, actions=[0, 1])
    game = MechanismGame([MechanismSettings(mechanism=mechanism)], 1000, CPU)
    game.reset(np.arange(1000))
    actions = np.ones((1000, 1, 1), np.int32), np.full((1000, 1, 1), 0.5, np.float32)
    game.step(*actions)
    started = time.process_time()
    for _ in range(100):
        game.restart()
        game.step(*actions)
    return {"steps_per_s": 100 * 1000 / (time.process_time() - started)}


def tax(folder: Path) -> None:
    import ermas

    def row(seed: int) -> list[str]:
        config = EXAMPLES / "income_tax/config.yaml"
        result = ermas.design(folder / f"tax-{seed}", config, [0.01], seed=seed, progress=False)
        (own,), nominal = result.rows, result.comparison[0]
        figures = own["worst_case"], own["worst_case"] - nominal["worst_case"], own["revenue_worst"]
        rates = ", ".join(f"{100 * rate:.0f}" for rate in own["rate"])
        return [str(seed), *(f"{each:,.1f}" for each in figures), rates]

    header = ["Seed", "Worst case", "Gain", "Worst revenue", "Rates (%)"]
    table("The income tax at ε = 0.01", header, map(row, range(5)))


def menus(_: Path) -> None:
    """Revenue is integrated over 2^20 Sobol points, by code that the search does not use."""
    from scipy.stats import qmc

    from ermas.auditing.mechanisms import find_mechanism
    from ermas.exact.mechanisms.search.searcher import best_parameters

    def row(goods: int, items: int, known: float) -> list[str]:
        changes = {"env.kwargs.goods": goods, "env.kwargs.items": items}
        mechanism = find_mechanism(EXAMPLES / "menu/config.yaml", changes)[0]
        values, revenues = np.split(qmc.Sobol(goods, rng=0).random(2**20), 16), []
        for seed in range(5):
            menu = best_parameters(mechanism, 0.0, seed=seed)
            chance = np.vstack([np.zeros(goods), menu["chance"]])
            price = np.append(0, menu["price"])
            revenues.append(np.mean([price[(v @ chance.T - price).argmax(1)] for v in values]))
        return [str(goods), str(items), str(known), ", ".join(f"{x:.4f}" for x in revenues)]

    sizes = [(2, 12, 0.549), (3, 24, 0.875), (4, 48, 1.219)]
    header = ["Goods", "Items", "Known optimum", "Found, with seeds 0 to 4"]
    table("Menus at ε = 0", header, (row(*each) for each in sizes))


def samples(folder: Path) -> None:
    """On uniform values, a price p earns p·(1 − p − √(2ε)) in the worst case."""
    import ermas
    from ermas.designing.holdout import out_of_sample
    from ermas.exact.mechanisms.search.searcher import EFFORTS, Searcher

    generator, epsilon, effort, results = np.random.default_rng(0), 0.005, EFFORTS["quick"], []
    for seed in range(200):
        values = generator.random(30)
        mechanism = ermas.Mechanism(_sale, {"price": (0, 1)}, values, None, [0, 1], sample=True)
        searcher = Searcher(mechanism, effort, seed)
        point = searcher.run(epsilon).point
        (held,) = out_of_sample(mechanism, [epsilon], [], effort, seed, folder / "folds", False)
        truth = point[0] * max(1 - point[0] - (2 * epsilon) ** 0.5, 0)
        results.append([searcher.assessor.estimate(point, epsilon)[0], truth, *held.values()])
    proven, truth, estimate, error = np.array(results).T
    cells = [f"{each.mean():.4f}" for each in (proven, truth, estimate, error)]
    covered = np.mean(np.abs(estimate - truth) <= 1.96 * error)
    header = ["worst_case", "Truth", "out_of_sample", "Its error", "95% intervals that cover"]
    table("Means over 200 samples of 30 buyers", header, [[*cells, f"{covered:.1%}"]])


def learning(folder: Path) -> None:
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
    parts = {part.__name__: part for part in (tax, menus, samples, learning)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
