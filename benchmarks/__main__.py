"""`python -m benchmarks [grid|peers|learning|economy|scaling|design|cuda …]` prints tables.

`python -m benchmarks gpu-check` tests the CUDA path on this machine's GPU.
"""

import argparse
import statistics
import sys
from functools import cache
from typing import Any

from benchmarks import gpu_check
from benchmarks.isolated import MeasurementError, isolated
from benchmarks.tables import rounded, table
from benchmarks.training import COMPACT_ECONOMY, PUBLISHED_ECONOMY, PUBLISHED_PROBING

TRAIN = "benchmarks.training:measure"
ERMAS = {"ermas.use_ermas": True, **PUBLISHED_PROBING}
RETURN_LEVEL = 75
PEER_ITERATIONS = 200
LEARNING_SEEDS, LEARNING_ITERATIONS = 32, 150


def ours(config: Any, episodes: int, changes: Any = (), seeds: int | None = None) -> dict[str, Any]:
    return isolated(TRAIN, config, {"general.episodes": episodes, **dict(changes)}, seeds)


def cost(result: dict[str, Any]) -> list[str]:
    return [rounded(result["steps_per_s"]), f"{result['peak_gb']:.2f}"]


@cache
def matrix_peak() -> float:
    peak = isolated("benchmarks.training:matrix_peak")["multiply_adds_per_s"]
    print(f"\nMatrix-multiply peak: {2 * peak / 1e9:.0f} GFLOP/s")
    return float(peak)


def share_of_peak(speed: float, work: dict[str, Any]) -> str:
    return f"{speed * work['multiply_adds_per_step'] / matrix_peak():.1%}"


def grid() -> None:
    def row(name: str, preset: str, episodes: int) -> list[str]:
        ours(preset, 150)  # Fills the kernel cache.
        result = ours(preset, episodes)
        return [name, *cost(result), f"{result['first_row_at'] - result['started_at']:.1f}"]

    work = [
        ("N-matrix", "coop_bimatrix_3/ermas_paper", 10000),
        ("Bimatrix", "bimatrix/ermas", 2500),
    ]
    header = ["Game", "Steps/s", "Peak GB", "Seconds to the first iteration"]
    table("ERMAS with the published settings", header, (row(*each) for each in work))


def _reached(curve: list[dict[str, Any]], level: float) -> str:
    """When the agents' return, averaged over the seeds, first reaches `level`."""
    for point in curve:
        if statistics.mean(point["agent_return"]) >= level and point["steps_per_seed"] > 30_000:
            return f"{point['seconds']:.1f} s, {point['steps_per_seed'] / 1e6:.2f}M steps"
    return "not reached"


def peers() -> None:
    episodes = PEER_ITERATIONS * 15_000 // 501
    matrix_peak()
    one, eight = (ours("coop_bimatrix_3/ppo", episodes, seeds=seeds) for seeds in (None, 8))
    jax_one = isolated("benchmarks.peers.jax_ppo:measure", 1, PEER_ITERATIONS // 2)
    jax_eight = isolated("benchmarks.peers.jax_ppo:measure", 8, PEER_ITERATIONS // 4)
    rllib = isolated("benchmarks.peers.rllib_ppo:measure", family=True)
    rows = [
        [
            name,
            *cost(result),
            f"{mine['steps_per_s'] / result['steps_per_s']:,.1f}×" if result is not mine else "",
            share_of_peak(result["steps_per_s"], one),
        ]
        for name, result, mine in [
            ("ermas, 1 seed", one, one),
            ("ermas, 8 seeds", eight, eight),
            ("JAX, 1 seed", jax_one, one),
            ("JAX, 8 seeds", jax_eight, eight),
            ("RLlib", rllib, one),
        ]
    ]
    table("N-matrix PPO", ["Trainer", "Steps/s", "Peak GB", "We are faster by", "Of peak"], rows)


def learning() -> None:
    """Seeds differ so much that eight of them cannot tell two learners apart."""
    iterations = LEARNING_ITERATIONS
    mine = ours("coop_bimatrix_3/ppo", iterations * 15_000 // 501, seeds=LEARNING_SEEDS)
    jax = isolated("benchmarks.peers.jax_ppo:measure", LEARNING_SEEDS, iterations)
    rows = [
        [
            name,
            _reached(result["curve"], RETURN_LEVEL),
            *(
                f"{statistics.mean(last):.0f} ± {statistics.stdev(last) / len(last) ** 0.5:.0f}"
                for last in (result["curve"][-1][f"{r}_return"] for r in ("agent", "planner"))
            ),
        ]
        for name, result in [("ermas", mine), ("JAX", jax)]
    ]
    header = ["Trainer", f"Agents reach {RETURN_LEVEL}", "Agents at the end", "Planner at the end"]
    table(f"Learning, {LEARNING_SEEDS} seeds in one batch", header, rows)


def economy() -> None:
    names = {"Foundation": "foundation", "Compact observations": "compact", "Full": "full"}
    speeds = {name: isolated(f"benchmarks.simulation:{f}_speed") for name, f in names.items()}
    base = speeds["Foundation"]["steps_per_s"]
    rows = [[name, *cost(r), f"{r['steps_per_s'] / base:,.0f}×"] for name, r in speeds.items()]
    table("Economy, simulation only", ["Simulator", "Steps/s", "Peak GB", "× Foundation"], rows)

    def row(name: str, config: Any, episodes: int, changes: dict[str, Any]) -> list[str]:
        result = ours(config, episodes, changes)
        share = "" if "ERMAS" in name else share_of_peak(result["steps_per_s"], result)
        return [name, *cost(result), share]

    matrix_peak()
    work = [
        ("PPO, compact model", "aie/ermas", 1000, COMPACT_ECONOMY),
        ("ERMAS, compact model", "aie/ermas", 200, COMPACT_ECONOMY | ERMAS),
        ("PPO, conv-LSTM", PUBLISHED_ECONOMY, 60, {"trainer.evaluation_num_episodes": 1}),
    ]
    table("Economy, training", ["Work", "Steps/s", "Peak GB", "Of peak"], (row(*w) for w in work))


def scaling() -> None:
    def row(name: str, preset: str, episodes: int, changes: Any, seeds: Any = None) -> list[str]:
        result = ours(preset, episodes, changes, seeds)
        return [name, *cost(result), f"{result['seconds_per_iteration']:.3g}"]

    grid_preset = "coop_bimatrix_3/ermas_paper"
    envs = {"trainer.num_workers": 150, "trainer.train_batch_size": 150_000}
    small = COMPACT_ECONOMY | ERMAS | {"trainer.num_workers": 8, "trainer.train_batch_size": 3200}
    small |= {"trainer.evaluation_num_episodes": 2, "ermas.inner_me_iterations": 2}
    work = [
        ("N-matrix ERMAS", grid_preset, 1800, {}),
        ("10× the members (seeds)", grid_preset, 1800, {}, 10),
        ("10× the environments", grid_preset, 18000, envs | {"trainer.sgd_minibatch_size": 25_000}),
        ("10× the run length", grid_preset, 18000, {}),
        ("Economy ERMAS, 4 agents", "aie/ermas", 19, small),
        ("10× the agents", "aie/ermas", 19, small | {"env.n_agents": 40}),
    ]
    header = ["Work", "Steps/s", "Peak GB", "Seconds per outer iteration"]
    table("Scaling", header, (row(*each) for each in work))


def design() -> None:
    def row(name: str, example: str, kwargs: dict[str, Any], epsilons: list[float]) -> list[str]:
        result = isolated("benchmarks.design:measure", example, kwargs, epsilons)
        seconds = [f"{result[key]:.0f}" for key in ("seconds", "cpu_seconds")]
        return [name, *seconds, f"{result['peak_gb']:.2f}", f"{result['gap']:.2%}"]

    isolated("benchmarks.design:measure", "auctions", {"values": 4}, [0.01])  # Compiles.
    four, average = [0, 0.002, 0.01, 0.03], {"regret": "average"}
    work = [
        ("Seven tax rates, 100,000 households, four ε", "income_tax", {"households": 10**5}, four),
        ("The same, with average regret", "income_tax", average | {"households": 10**5}, four),
        ("The same, 500,000 households", "income_tax", average | {"households": 5 * 10**5}, four),
        ("Second price, 20 values, 21 bids, one ε", "auctions", {"values": 20}, [0.01]),
        ("First price, the same", "auctions", {"values": 20, "rule": "first"}, [0.01]),
        ("Second price, three bidders, 10 values, one ε", "auctions", {"bidders": 3}, [0.01]),
    ]
    header = ["Work", "Seconds", "CPU seconds", "Peak GB", "Floor below the witness"]
    table("Designing mechanisms", header, (row(*each) for each in work))


def cuda() -> None:
    from ermas.engine.devices import cuda_problem

    if problem := cuda_problem():
        print(f"\nThe part cuda is left out: {problem}")
    else:
        gpu_check.speeds("cuda")


def main() -> None:
    if sys.argv[1:2] == ["gpu-check"]:
        sys.exit(gpu_check.main(sys.argv[2:]))
    parts = {
        part.__name__: part for part in (grid, peers, learning, economy, scaling, design, cuda)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part called {unknown.pop()}")
    try:
        for name in chosen:
            parts[name]()
    except MeasurementError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
