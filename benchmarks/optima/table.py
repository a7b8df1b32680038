"""Train each method at its defaults, and give its exact worst case beside the best possible."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import ermas
from benchmarks.optima.suite import HELD_OUT, Case, suite
from benchmarks.tables import table

METHODS, SEEDS = ("ermas", "ermas_paper", "ppo"), 5


def worst_cases(case: Case, method: str, folder: Path) -> list[float]:
    """One for each seed."""
    result = ermas.train(folder, case.config | {"method": method}, seeds=SEEDS, progress=False)
    return [case.score(ermas.load_planner(run.path)) for run in result.runs]


def row(name: str, cases: Sequence[Case], folder: Path) -> list[str]:
    """A share is the part of the way from the uniform planner's worst case to the best."""
    uniform, constant, best = (
        np.mean([getattr(case, key) for case in cases])
        for key in ("uniform", "best_constant", "best")
    )
    cells = [f"{value:.4g}" for value in (uniform, constant, best)]
    for method in METHODS:
        runs = [worst_cases(c, method, folder / f"{method}-{k}") for k, c in enumerate(cases)]
        by_seed = np.mean(runs, axis=0)
        median, least = np.median(by_seed), by_seed.min()
        share = (median - uniform) / (best - uniform)
        cells.append(f"{median:.4g}" + f" ({share:.0%})" * bool(share > 0))
        cells += [f"{least:.4g}"] * (method == "ermas")
    return [name + " (held out)" * (name in HELD_OUT), *cells]


def optima() -> None:
    header = ["Game", "Uniform", "Best constant", "Best", "`ermas`", "its worst seed"]
    with tempfile.TemporaryDirectory() as folder:
        games = suite(Path(folder)).items()
        rows = (row(name, cases, Path(folder, name)) for name, cases in games)
        title = f"Exact worst cases: the median of {SEEDS} seeds, and its share of the best gain"
        table(title, [*header, "`ermas_paper`", "`ppo`"], rows)
