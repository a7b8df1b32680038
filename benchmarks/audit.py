"""The figures of docs/audit.md: `python benchmarks/audit.py nmatrix|bimatrix|samplers`."""

import argparse
import resource
import sys
import time

import numpy as np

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
    parser.add_argument("what", choices=[*GAMES, "samplers"])
    parser.add_argument("--effort", choices=list(BUDGETS), default="standard")
    arguments = parser.parse_args()
    wall, cpu = time.perf_counter(), time.process_time()
    if arguments.what == "samplers":
        compare_samplers()
    else:
        audit_uniform_planner(arguments.what, arguments.effort)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"\n{wall:.1f} s, {cpu:.1f} s of CPU time, peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()
