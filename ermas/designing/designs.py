"""Search for the nominal design and one for each ε, then prove every design under every ε."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ermas.designing.holdout import out_of_sample
from ermas.exact.mechanisms.assessment import Assessor, Design
from ermas.exact.mechanisms.search.searcher import EFFORTS, Found, Searcher
from ermas.exact.mechanisms.search.trials import Journal
from ermas.runs.progress import Progress, counting
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.population import Floats


@dataclass(frozen=True)
class Designs:
    nominal: Design
    robust: list[Design]
    """One for each ε."""
    baselines: dict[str, Design]
    searches: list[Found]
    """The nominal design's, then one for each ε."""
    held_out: list[dict[str, Any]]
    """For each ε, the entries of its row that come from types which the search did not see."""
    notes: list[str]


@dataclass(frozen=True)
class Plan:
    """What a user asks for, and what searches and proves it."""

    mechanism: Mechanism
    epsilons: Sequence[float]
    baselines: Mapping[str, Floats]
    effort: str
    seed: int
    searcher: Searcher
    prover: Assessor


def find_designs(plan: Plan, folder: Path, progress: bool) -> Designs:
    """`folder` keeps the searches' values. The proofs are never taken from it."""
    mechanism, epsilons, prover = plan.mechanism, plan.epsilons, plan.prover
    searches = _search(plan, folder, progress)
    held_out: list[dict[str, Any]] = [{} for _ in epsilons]
    if mechanism.sample:
        starts, effort = list(plan.baselines.values()), EFFORTS[plan.effort]
        held_out = out_of_sample(mechanism, epsilons, starts, effort, plan.seed, folder, progress)
    points = [*(each.point for each in searches), *plan.baselines.values()]
    distinct = [[point] for point in {point.tobytes(): point for point in points}.values()]
    proven = {
        point.tobytes(): prover.prove(point, epsilons)
        for (point,) in counting(distinct, len(distinct), "Proofs", "designs", progress)
    }
    found = [proven[point.tobytes()] for point in points]
    nominal, robust = found[0], found[1 : len(searches)]
    # A search may miss what another one met, so each takes the best of all. Not so on drawn types,
    # where that choice would flatter the estimates.
    if not mechanism.distribution:
        nominal = max(found, key=lambda each: (each.is_nominally_feasible, each.nominal))
        robust = [_best([own, *found], k) for k, own in enumerate(robust)]
    notes = list(prover.solver.notes)
    if not nominal.is_nominally_feasible:
        notes.append("The search found no design that meets the constraints under nominal play.")
    used, everyone = (len(a.mechanism.population) for a in (plan.searcher.assessor, prover))
    if used < everyone and not mechanism.distribution:
        notes.append(
            f"The search used {used:,} representative types. The tables are for all {everyone:,}."
        )
    baselines = dict(zip(plan.baselines, found[len(searches) :], strict=True))
    return Designs(nominal, robust, baselines, searches, held_out, notes)


def _search(plan: Plan, folder: Path, progress: bool) -> list[Found]:
    """Each search starts from the baselines, and from the designs before it."""
    goals = [None, *plan.epsilons]
    budgets = [plan.searcher.budget + len(plan.baselines) + k for k in range(len(goals))]
    searches: list[Found] = []
    with Progress(sum(budgets), None, "Searches", progress, "trials") as bar:

        def show(trials: int) -> None:
            bar.update({"episodes_total": sum(budgets[: len(searches)]) + trials})

        for epsilon in goals:
            name = "nominal" if epsilon is None else f"epsilon={epsilon!r}"
            starts = [*plan.baselines.values(), *(each.point for each in searches)]
            with closing(Journal(folder / f"{name}.json")) as journal:
                searches.append(plan.searcher.run(epsilon, starts, journal, show))
    return searches


def _best(designs: Sequence[Design], index: int) -> Design:
    """The first one wins a tie, and stays if none meets the constraints."""

    def value(design: Design) -> float:
        case = design.cases[index]
        if not design.details[index].get("feasible", True):
            return -math.inf
        return (case.lower_bound or 0.0) if case.worst_case is None else case.worst_case

    least = max(map(value, designs)) - designs[0].cases[index].tolerance
    return next(design for design in designs if value(design) >= least)
