"""Search for the nominal design and one for each ε, then prove every design under every ε."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ermas.designing.sample import representatives
from ermas.designing.search import Landscape, Point, line, maximise, scan_size
from ermas.exact.mechanisms.solvers import OneAgent, Solver, WorstCase
from ermas.runs.progress import Progress, counting
from ermas_envs.mechanism.definition import Parameters
from ermas_envs.mechanism.population import Floats

EFFORTS = {"quick": 0.25, "standard": 1.0, "thorough": 5.0}
"""Multiples of the standard search's work."""
SEARCH_COST = 15.0
"""Of one search, in the units of `Solver.cost`."""
SAMPLE_COST, SMALLEST_SAMPLE = 5.0, 500
MOST_SLICES = 4


@dataclass(frozen=True, eq=False)
class Design:
    parameters: dict[str, float]
    nominal: float
    nominal_actions: Floats
    """[roles, types]"""
    points: list[WorstCase]
    """One for each ε."""


@dataclass(frozen=True)
class Designs:
    nominal: Design
    robust: list[Design]
    """One for each ε."""
    slices: list[dict[str, Any]]
    """The search's values along a parameter through a design. `epsilon` is None for the nominal."""
    notes: list[str]


def find_designs(
    solver: Solver, epsilons: Sequence[float], effort: str, seed: int, folder: Path, progress: bool
) -> Designs:
    """`folder` keeps the searches' values. The proofs are never taken from it."""
    searcher, budget = _searcher(solver, EFFORTS[effort])
    points: list[Point] = []
    slices: list[dict[str, Any]] = []
    for epsilon in [None, *epsilons]:
        name = "nominal" if epsilon is None else f"epsilon={epsilon!r}"
        label = "The nominal design" if epsilon is None else f"The design for ε = {epsilon:g}"
        value: Callable[[Parameters], float] = searcher.nominal
        if epsilon is not None:
            value = partial(searcher.estimate, epsilon=epsilon)
        with Progress(budget, None, label, progress, "trials") as bar:
            ranges, file = solver.mechanism.parameters, folder / f"{name}.json"
            landscape = Landscape(value, ranges, file, partial(_show, bar, budget))
            with landscape.saving():
                points.append(maximise(landscape, budget, seed, points[:1]))
                if not solver.mechanism.schedule:
                    slices += _slices(landscape, points[-1], budget, epsilon)
            _show(bar, budget, budget)
    distinct = [[point] for point in dict.fromkeys(points)]
    proven = {
        point: _prove(solver, landscape.parameters(point), epsilons)
        for (point,) in counting(distinct, len(distinct), "Proofs", "designs", progress)
    }
    found = [proven[point] for point in points]
    # A search may miss what another one met, so each ε takes the best of all. Its own wins a tie.
    robust = [_best([found[1 + k], *found], k) for k in range(len(epsilons))]
    nominal = max(found, key=lambda design: design.nominal)
    notes = list(solver.notes)
    if searcher is not solver:
        sample, everyone = len(searcher.mechanism.population), len(solver.mechanism.population)
        notes.append(
            f"The search used {sample:,} representative types. The tables are for all {everyone:,}."
        )
    return Designs(nominal, robust, slices, notes)


def _show(bar: Progress, budget: int, trials: int) -> None:
    bar.update({"episodes_total": min(trials, budget)})


def _searcher(solver: Solver, effort: float) -> tuple[Solver, int]:
    """The solver to search with, on fewer types if need be, and how many points it may try."""
    mechanism = solver.mechanism
    dimensions, types = len(mechanism.parameters), len(mechanism.population)
    wanted = 700 + 400 * dimensions
    sample = max(int(effort**0.5 * types * SAMPLE_COST / (wanted * solver.cost)), SMALLEST_SAMPLE)
    if mechanism.agents == 1 and 1.5 * sample < types:
        solver = OneAgent(mechanism.among(representatives(mechanism.population, sample)))
    affordable = max(SEARCH_COST / solver.cost, 100 * dimensions)
    return solver, math.ceil(effort * min(wanted, affordable))


def _slices(
    landscape: Landscape, through: Point, budget: int, epsilon: float | None
) -> list[dict[str, Any]]:
    size = scan_size(budget if len(through) == 1 else budget // 5)
    slices = []
    for axis, name in enumerate(landscape.names[:MOST_SLICES]):
        points = sorted({*line(landscape, through, axis, size), through})
        curve = {"at": [point[axis] for point in points], "values": list(map(landscape, points))}
        slices.append({"epsilon": epsilon, "parameter": name, **curve})
    return slices


def _prove(solver: Solver, parameters: dict[str, float], epsilons: Sequence[float]) -> Design:
    return Design(parameters, *solver.nominal_play(parameters), solver.prove(parameters, epsilons))


def _best(designs: Sequence[Design], index: int) -> Design:
    def value(design: Design) -> float:
        point = design.points[index]
        return (point.lower_bound or 0.0) if point.worst_case is None else point.worst_case

    least = max(map(value, designs)) - designs[0].points[index].tolerance
    return next(design for design in designs if value(design) >= least)
