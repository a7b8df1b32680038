"""`python -m benchmarks [PART …] [--baseline CHECKOUT]` prints tables.

Without a part it prints those of docs/performance.md. `python -m benchmarks gpu-check` tests the
CUDA path on this machine's GPU.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import gpu_check
from benchmarks.audit import audits
from benchmarks.default_run import default_run
from benchmarks.isolated import MeasurementError, isolated
from benchmarks.optima.nmatrix import nmatrix
from benchmarks.optima.table import optima
from benchmarks.pandemic import pandemic
from benchmarks.python_games import python_games
from benchmarks.tables import rounded, table
from benchmarks.training import COMPACT_ECONOMY, PUBLISHED_ECONOMY, PUBLISHED_PROBING

ERMAS = {"method": "ermas_paper", "ermas.alpha_lr": 0.05, **PUBLISHED_PROBING}
PUBLISHED_MULTIPLIERS = {"method": "ermas_paper", "ermas.regret": "probe", "ermas.alpha_lr": 0.005}
"""So that a baseline with other defaults does the same work."""
RETURN_LEVEL = 75
PEER_ITERATIONS = 200
LEARNING_SEEDS, LEARNING_ITERATIONS = 16, 150
NMATRIX_PPO, NMATRIX_ERMAS = "coop_bimatrix_3/ppo", "coop_bimatrix_3/ermas_paper"
MARKETPLACE = str(Path(__file__).parents[1] / "examples" / "marketplace")


def ours(
    config: Any,
    episodes: int,
    changes: Any = (),
    seeds: int | None = None,
    checkout: Path | None = None,
) -> dict[str, Any]:
    return _measured(
        json.dumps([config, {"general.episodes": episodes, **dict(changes)}, seeds]), checkout
    )


@cache
def _measured(arguments: str, checkout: Path | None) -> dict[str, Any]:
    """A process that had to compile has only filled the cache, so the work is measured again."""
    measure = partial(isolated, "benchmarks.training:measure", *json.loads(arguments))
    result = measure(checkout=checkout)
    return measure(checkout=checkout) if result["compiled"] else result


def nmatrix_episodes(iterations: int) -> int:
    return iterations * 15_000 // 501


def cost(result: dict[str, Any]) -> list[str]:
    return [rounded(result["steps_per_s"]), f"{result['peak_gb']:.2f}"]


def ratio(result: dict[str, Any], other: dict[str, Any]) -> str:
    times = result["steps_per_s"] / other["steps_per_s"]
    return f"{times:,.1f}×" if times < 100 else f"{rounded(times)}×"


@cache
def machine() -> dict[str, Any]:
    return isolated("benchmarks.training:matrix_peak")


def share_of_peak(work: dict[str, Any]) -> str:
    speed = work["steps_per_s"]
    return f"{speed * work['multiply_adds_per_step'] / machine()['multiply_adds_per_s']:.1%}"


def training(baseline: Path | None) -> None:
    def row(name: str, config: Any, episodes: int, changes: Any = ()) -> list[str]:
        checkouts = [None, baseline] if baseline else [None]
        results = [ours(config, episodes, changes, checkout=each) for each in checkouts]
        returns = ", ".join(f"{each['curve'][-1]['agent_return'][0]:.3g}" for each in results)
        compared = [rounded(results[1]["steps_per_s"]), ratio(*results)] if baseline else []
        start = results[0]["first_row_at"] - results[0]["started_at"]
        return [name, *cost(results[0]), *compared, returns, f"{start:.1f}"]

    with tempfile.TemporaryDirectory() as folder:
        np.save(file := f"{folder}/game.npy", np.random.default_rng(0).normal(size=(4, 4, 4, 3)))
        normal_form = {"env": {"env_name": "normal_form", "game_file": file}}
        work = [
            ("Economy PPO, compact", COMPACT_ECONOMY, 640),
            ("Economy ERMAS, compact", COMPACT_ECONOMY, 150, ERMAS),
            ("Normal-form PPO", normal_form, 2400),
            ("Normal-form ERMAS", normal_form, 1800, PUBLISHED_MULTIPLIERS),
            ("N-matrix PPO", NMATRIX_PPO, nmatrix_episodes(PEER_ITERATIONS)),
            ("N-matrix ERMAS", NMATRIX_ERMAS, 1800),
        ]
        header = ["Work", "Steps/s", "Peak GB", *(["Baseline", "Ratio"] if baseline else [])]
        header += ["Agents' last return" + ", and the baseline's" * bool(baseline), "Start, s"]
        table("Training, one run", header, (row(*each) for each in work))


def python(baseline: Path | None) -> None:
    def measure(seeds: int, episodes: int, checkout: Path | None = None) -> dict[str, Any]:
        arguments = MARKETPLACE, {"general.episodes": episodes, "ermas.use_ermas": False}, seeds
        function = "benchmarks.training:measure_from_files"
        return isolated(function, *arguments, family=True, checkout=checkout)

    episodes = 5000
    for checkout in {None, baseline}:
        ours(MARKETPLACE, 160, {"ermas.use_ermas": False}, checkout=checkout)  # Compiles.
    results = {"One seed": measure(1, episodes), "Four seeds": measure(4, episodes)}
    if baseline:
        results["Baseline, one seed"] = measure(1, episodes, baseline)
    rows = [
        [name, *cost(each), ratio(each, results["One seed"]), rounded(each["command_steps_per_s"])]
        for name, each in results.items()
    ]
    header = ["Work", "Steps/s", "Peak GB", "× one seed", "Steps/s of the whole command"]
    table("A Python environment", header, rows)
    python_games()


def _reached(curve: list[dict[str, Any]], level: float) -> str:
    """When the agents' return, averaged over the seeds, first reaches `level`."""
    for point in curve:
        if statistics.mean(point["agent_return"]) >= level and point["steps_per_seed"] > 30_000:
            return f"{point['seconds']:.1f} s, {point['steps_per_seed'] / 1e6:.2f}M steps"
    return "not reached"


def peers() -> None:
    one = ours(NMATRIX_PPO, nmatrix_episodes(PEER_ITERATIONS))
    many = ours(NMATRIX_PPO, nmatrix_episodes(LEARNING_ITERATIONS), seeds=LEARNING_SEEDS)
    jax_one = isolated("benchmarks.peers.jax_ppo:measure", 1, PEER_ITERATIONS)
    jax_many = isolated("benchmarks.peers.jax_ppo:measure", LEARNING_SEEDS, LEARNING_ITERATIONS)
    on_rllib = NMATRIX_PPO, {"general.episodes": nmatrix_episodes(8)}, None, "cpu", "rllib"
    our_rllib = isolated("benchmarks.training:measure", *on_rllib, family=True)
    stock_rllib = isolated("benchmarks.peers.rllib_ppo:measure", 1, family=True)
    rows = [
        [
            name,
            *cost(result),
            ratio(mine, result) if result is not mine else "",
        ]
        for name, result, mine in [
            ("ermas, 1 seed", one, one),
            (f"ermas, {LEARNING_SEEDS} seeds", many, many),
            ("JAX, 1 seed", jax_one, one),
            (f"JAX, {LEARNING_SEEDS} seeds", jax_many, many),
            ("ermas with `--engine rllib`", our_rllib, one),
            ("Stock RLlib", stock_rllib, one),
        ]
    ]
    header = ["Trainer", "Steps/s", "Peak GB", "The native engine is faster by"]
    table("N-matrix PPO", header, rows)
    rows = [
        [
            name,
            _reached(result["curve"], RETURN_LEVEL),
            *(
                f"{statistics.mean(last):.0f} ± {statistics.stdev(last) / len(last) ** 0.5:.0f}"
                for last in (result["curve"][-1][f"{r}_return"] for r in ("agent", "planner"))
            ),
        ]
        for name, result in [("ermas", many), ("JAX", jax_many)]
    ]
    header = ["Trainer", f"Agents reach {RETURN_LEVEL}", "Agents at the end", "Planner at the end"]
    table(f"Learning, {LEARNING_SEEDS} seeds in one batch", header, rows)


def economy() -> None:
    simulation = "benchmarks.simulation:{}_speed".format
    foundation = isolated(simulation("foundation"), 2)
    ppo = ours(COMPACT_ECONOMY, 640)
    lstm = ours(PUBLISHED_ECONOMY, 18, {"trainer.evaluation_num_episodes": 1})
    results = {
        "Foundation, simulation only": foundation,
        "Simulation, compact observations": isolated(simulation("compact"), 1024, 1),
        "Simulation, full observations": isolated(simulation("full"), 256, 1),
        "PPO, compact model": ppo,
        "PPO, conv-LSTM": lstm,
    }
    rows = [
        [
            name,
            *cost(each),
            ratio(each, foundation),
            share_of_peak(each) if "curve" in each else "",
        ]
        for name, each in results.items()
    ]
    table("The economy", ["Work", "Steps/s", "Peak GB", "× Foundation", "Of peak"], rows)


def scaling() -> None:
    def row(name: str, config: Any, episodes: int, changes: Any, seeds: Any = None) -> list[str]:
        result = ours(config, episodes, changes, seeds)
        return [name, *cost(result), f"{result['seconds_per_iteration']:.3g}"]

    def batch(workers: int, steps: int, minibatch: int) -> dict[str, int]:
        keys = ("num_workers", "train_batch_size", "sgd_minibatch_size")
        return {f"trainer.{k}": v for k, v in zip(keys, (workers, steps, minibatch), strict=True)}

    small = ERMAS | batch(8, 3200, 1600)
    small |= {"trainer.evaluation_num_episodes": 2, "ermas.inner_me_iterations": 2}
    python = {"method": "ppo", "trainer.evaluation_num_episodes": 4}
    work = [
        ("N-matrix ERMAS", NMATRIX_ERMAS, 1800, {}),
        ("10× the seeds", NMATRIX_ERMAS, 1800, {}, 10),
        ("10× the environments", NMATRIX_ERMAS, 18000, batch(150, 150_000, 25_000)),
        ("10× the run length", NMATRIX_ERMAS, 18000, {}),
        ("Economy ERMAS, 32 environments, 4 agents", COMPACT_ECONOMY, 25, small),
        ("10× the environments", COMPACT_ECONOMY, 250, small | batch(80, 32_000, 16_000)),
        ("10× the agents", COMPACT_ECONOMY, 25, small | {"env.n_agents": 40}),
        ("PPO in a Python game, 3 agents, 20 steps", MARKETPLACE, 2000, python),
        ("10× the agents", MARKETPLACE, 400, python | {"env.kwargs.sellers": 30}),
        ("10× the episode length", MARKETPLACE, 200, python | {"env.kwargs.days": 200}),
    ]
    header = ["Work", "Steps/s", "Peak GB", "Seconds per outer iteration"]
    table("Scaling", header, (row(*each) for each in work))


def design() -> None:
    def row(name: str, example: str, kwargs: dict[str, Any], epsilons: list[float]) -> list[str]:
        result = isolated("benchmarks.design:measure", example, kwargs, epsilons)
        seconds = [f"{result[key]:.0f}" for key in ("seconds", "cpu_seconds")]
        return [name, *seconds, f"{result['peak_gb']:.2f}", f"{result['gap']:.2%}"]

    isolated("benchmarks.design:measure", "auctions", {"values": 4}, [0.01])  # Compiles.
    nine = {"elasticities": [0.15, 0.19, 0.23, 0.27, 0.31, 0.35, 0.4, 0.45, 0.5]}
    work = [
        ("The income tax: 1,000 types, three scenarios, one ε", "income_tax", {}, [0.01]),
        ("The same with nine scenarios", "income_tax", nine, [0.01]),
        ("The same with 100,000 types", "income_tax", {"count": 10**5}, [0.01]),
        ("A menu: four goods, 48 items, one ε", "menu", {"goods": 4, "items": 48}, [0.01]),
        ("Second price, 20 values, 21 bids, one ε", "auctions", {"values": 20}, [0.01]),
        ("First price, the same", "auctions", {"values": 20, "rule": "first"}, [0.01]),
        ("Second price, three bidders, 10 values, one ε", "auctions", {"bidders": 3}, [0.01]),
    ]
    header = ["Work", "Seconds", "CPU seconds", "Peak GB", "Floor below the witness"]
    table("Designing mechanisms", header, (row(*each) for each in work))
    speeds = (isolated("benchmarks.design:as_a_game", by_row) for by_row in (False, True))
    cells = [rounded(each["steps_per_s"]) for each in speeds]
    table("A mechanism as a game, in steps/s", ["One call", "A call for each environment"], [cells])


def cuda() -> None:
    from ermas.engine.devices import cuda_problem

    if problem := cuda_problem():
        print(f"\nThe part cuda is left out: {problem}")
    else:
        gpu_check.speeds("cuda")


def main() -> None:
    if sys.argv[1:2] == ["gpu-check"]:
        sys.exit(gpu_check.main(sys.argv[2:]))
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["default_run", "training", "python", "peers", "economy", "pandemic", "scaling"]
    usual += ["audits", "design", "cuda"]
    parser.add_argument("parts", nargs="*", metavar="|".join([*usual, "optima", "nmatrix"]))
    explanation = "another checkout of ermas, to measure on the same work"
    parser.add_argument("--baseline", type=lambda path: Path(path).resolve(), help=explanation)
    options, started = parser.parse_args(), time.monotonic()
    if options.baseline and not (options.baseline / "ermas" / "__init__.py").is_file():
        parser.error(f"--baseline: {options.baseline} is no checkout of ermas")
    parts = {part.__name__: part for part in (peers, economy, pandemic, scaling, design, cuda)}
    parts |= {part.__name__: part for part in (default_run, audits, optima, nmatrix)}
    parts |= {part.__name__: partial(part, options.baseline) for part in (training, python)}
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part called {unknown.pop()}")
    print(
        f"Threads: {machine()['numba_threads']} for Numba, {machine()['torch_threads']} for torch. "
        f"Matrix-multiply peak: {2 * machine()['multiply_adds_per_s'] / 1e9:.0f} GFLOP/s."
    )
    failures = []
    for name in options.parts or usual:
        try:
            parts[name]()
        except MeasurementError as error:
            failures.append(f"The part {name} is incomplete: {error}.")
    print(f"\nThis took {time.monotonic() - started:.0f} s.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
