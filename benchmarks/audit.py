"""The figures of docs/audit.md: `python -m benchmarks.audit nmatrix|bimatrix|samplers|audits`."""

import argparse
import resource
import sys
import tempfile
import time
from typing import Any

import numpy as np

from benchmarks.isolated import isolated
from benchmarks.tables import table
from ermas.exact.markov.audit import audit_markov
from ermas.exact.markov.recipes import BUDGETS, Effort
from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form.no_regret import sample_decoupled, sample_per_deviation
from ermas_envs.registry import parse_settings

GAMES = {
    "nmatrix": {"env_name": "cooptoy3", "env_width": 7, "max_time": 500},
    "bimatrix": {"env_name": "toy", "env_width": 4, "max_time": 5000, "officer_weight": 3},
    "bimatrix-default": {"env_name": "toy"},
}
EPSILONS = (0, 10, 25, 50, 100)
ROAD = {"env": {"factory": "benchmarks.python_games:TollRoad", "planner": "city"}}
TOLLS = ["uniform", "constant:3", "constant:0"]


def quick_audit(targets: list[str], options: dict[str, Any]) -> dict[str, Any]:
    import ermas

    curve = ermas.audit(targets, effort="quick", progress=False, **options).curve
    return {"curve": curve, "ended_at": time.time()}


def audits() -> None:
    """Whole processes, with their start and their plots. Kernels are compiled beforehand."""

    def timed(name: str, targets: list[str], **options: Any) -> tuple[list[str], list[Any]]:
        result = isolated("benchmarks.audit:quick_audit", targets, options)
        seconds = result["ended_at"] - result["started_at"]
        return [name, f"{seconds:.1f}", f"{result['peak_gb']:.2f}"], result["curve"]

    def row(point: dict[str, Any]) -> list[str]:
        ends = (point.get(key) for key in ("interval", "difference_interval"))
        cells = ["{:.1f} to {:.1f}".format(*each) if each else "-" for each in ends]
        return [point["planner"], *cells]

    with tempfile.TemporaryDirectory() as folder:
        isolated("benchmarks.default_run:train", run := f"{folder}/run")
        timed("Compiling", [run], out=f"{folder}/first")
        timed("Compiling", ["uniform"], config=ROAD, episodes=1, probe_iterations=1)
        exact, _ = timed("Exact: the default run, three values of ε", [run])
        road = {"config": ROAD, "epsilon": 1, "out": f"{folder}/road"}
        estimated, curve = timed("Estimated: three planners of the road game", TOLLS, **road)
    table("Quick audits", ["Audit", "Seconds", "Peak GB"], [exact, estimated])
    header = ["Planner", "95% interval", "Less the first, paired"]
    table("The road game at ε = 1", header, map(row, curve))


def audit_uniform_planner(name: str, effort: Effort) -> None:
    game = parse_settings(GAMES[name]).markov()
    actions = game.next_state.shape[-1]
    points = audit_markov(
        game, np.full((game.states, actions), 1 / actions), EPSILONS, effort=effort
    )
    print(
        "| ε | Witness without threats | Witness | Lower bound | Distance |\n|---|---|---|---|---|"
    )
    for point in points:
        figures = (point.without_threats.worst_case, point.worst_case, point.lower_bound)
        cells = [f"{value:.1f}" for value in (*figures, point.worst_case - point.lower_bound)]
        print(f"| {point.epsilon:g} | {' | '.join(cells)} |")


def compare_samplers() -> None:
    """Payoffs are uniform in [0, 1], so gaps are shares of one player's payoff range."""
    epsilons = np.array([0, 0.05, 0.1])
    print("| Games | Sampler | Mean gap | Largest gap | Mean excess | Largest excess |")
    print("|---|---|---|---|---|---|")
    for shape in [(4, 4), (3, 3, 3)]:
        games = np.random.default_rng(0).uniform(size=(100, *shape, len(shape)))
        best = [[point.worst_case for point in audit_normal_form(game, epsilons)] for game in games]
        for name, sampler in [
            ("Per deviation", sample_per_deviation),
            ("Decoupled", sample_decoupled),
        ]:
            samples = sampler(games, epsilons)
            gap = np.abs(samples.value - best)
            excess = np.maximum(samples.regrets.max(axis=-1) - epsilons, 0)
            cells = [f"{each:.4f}" for each in (gap.mean(), gap.max(), excess.mean(), excess.max())]
            print(f"| {'×'.join(map(str, shape))} | {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*GAMES, "samplers", "audits"])
    parser.add_argument("--effort", choices=list(BUDGETS), default="standard")
    arguments = parser.parse_args()
    wall, cpu = time.perf_counter(), time.process_time()
    if arguments.what == "samplers":
        compare_samplers()
    elif arguments.what == "audits":
        audits()
    else:
        audit_uniform_planner(arguments.what, arguments.effort)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"\n{wall:.1f} s, {cpu:.1f} s of CPU time, peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()
