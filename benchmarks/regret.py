"""How much of the exact regret the published probes and the pool of deviations find.

python benchmarks/regret.py [PRESET ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import ermas
from ermas.config import load_config
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.regret.measure import paired_gains
from ermas.regret.pool import Effort, measure_regret
from ermas.runs.checkpoints import find_weights, read_weights
from ermas_envs.device import CPU
from ermas_envs.protocol import ROLES

SEEDS = 4
PUBLISHED_PROBE_ITERATIONS = 10


def regrets(run: Path) -> dict[str, np.ndarray]:
    """[teams, agents] by each way of measuring, for the run's final policies."""
    config = load_config(run / "resolved.yaml").points[0].config
    start = Start(*(read_weights(find_weights(run, role)[0]) for role in ROLES))
    efforts = {name: Effort.named(name, config) for name in ("quick", "standard")}
    found = {"exact": measure_regret([config], [start], CPU, efforts["quick"]).value[0]}
    engine, agents = NativeEngine([config], [start], CPU), range(config.env.spec().n_agents)
    engine.probe(agents, PUBLISHED_PROBE_ITERATIONS)
    returns = engine.evaluate(agents, 0, efforts["standard"].episodes).returns
    found["published probes"] = paired_gains(returns, agents).mean(axis=-1)[0]
    for name, effort in efforts.items():
        regret = measure_regret([config], [start], CPU, effort, exact=False)
        found[f"pool, {name}"] = regret.value[0]
    return found


def main(presets: list[str]) -> None:
    print("| Preset | Mean exact regret | Measure | Share of it | Least share on a seed |")
    print("|---|--:|---|--:|--:|")
    for preset in presets:
        with tempfile.TemporaryDirectory() as folder:
            result = ermas.train(folder, preset, seeds=SEEDS, device="cpu", progress=False)
            runs = [regrets(run.path) for run in result.runs]
        means = {name: np.array([run[name].mean() for run in runs]) for name in runs[0]}
        exact = means.pop("exact")
        for name, found in means.items():
            shares = f"{found.sum() / exact.sum():.0%} | {(found / exact).min():.0%}"
            print(f"| `{preset}` | {exact.mean():.0f} | {name} | {shares} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["coop_bimatrix_3/ermas_paper"])
