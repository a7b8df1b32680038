"""The default run: its worst case, and what that costs with selfish agents."""

import tempfile
from pathlib import Path

import numpy as np

import ermas
from benchmarks.optima.table import SEEDS
from benchmarks.tables import table
from ermas.config import DEFAULT_PRESET, load_config
from ermas.display.intervals import estimate

ROWS = [(0, 0.8), (1, 0.8), (2, 0.8), (0, 0.2)]
"""The payoff table, and `ermas.robustness`."""


def selfish_returns(folder: Path, planners: Path, game: dict[str, int]) -> np.ndarray:
    """For each seed's planner, with fresh selfish agents that learn as the default run says."""
    options = {"config": DEFAULT_PRESET, "overrides": game, "progress": False}
    rows = ermas.evaluate(folder, {"planner": planners}, **options).rows
    return np.array([row["planner_return"] for row in sorted(rows, key=lambda row: row["seed"])])


def row(folder: Path, payoffs: int, robustness: float) -> list[str]:
    game, options = {"env.seed": payoffs}, {"seeds": SEEDS, "progress": False}
    own, ppo = folder / f"{payoffs}-{robustness}", folder / f"{payoffs}-ppo"
    changes = game | {"ermas.robustness": robustness}
    shares = []
    for run in ermas.train(own, DEFAULT_PRESET, overrides=changes, **options).runs:
        worst = {name: each["value"] for name, each in run.summary["standing"].items()}
        gain, most = (worst[name] - worst["uniform"] for name in ("planner", "best_possible"))
        shares.append(gain / most)
    episodes = load_config(DEFAULT_PRESET).points[0].config.general.episodes
    changes = game | {"general.episodes": episodes}
    ermas.train(ppo, "coop_bimatrix_3/ppo", overrides=changes, **options)
    returns, plain = (selfish_returns(Path(f"{each}-test"), each, game) for each in (own, ppo))
    share = f"{np.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
    cells = [share, estimate(returns).text(), estimate(returns - plain).text("+")]
    return [str(payoffs), f"{robustness:g}", *cells]


def nmatrix() -> None:
    header = ["Payoff table", "`robustness`", "Share of the best gain in the worst case"]
    header += ["Return with selfish agents", "Less PPO's"]
    with tempfile.TemporaryDirectory() as folder:
        rows = (row(Path(folder), *each) for each in ROWS)
        table(f"The default run, over {SEEDS} seeds", header, rows)
