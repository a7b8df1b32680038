"""The stages of a search: a scan, restarts from its best points, and a refinement of the best.

The worst case jumps, so exact values decide at every stage. With one agent, some restarts climb a
smoothed worst case first. Beyond `FEW` numbers, all of them do.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution, minimize

from ermas.exact.mechanisms.assessment import MOST_DRAWS, Assessor, assessed_types
from ermas.exact.mechanisms.search.climbing import Climber
from ermas.exact.mechanisms.search.local import LocalSearch
from ermas.exact.mechanisms.search.representatives import representatives
from ermas.exact.mechanisms.search.trials import Journal, Trial, Trials, name_of
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.parameters import Space
from ermas_envs.mechanism.population import Floats

EFFORTS = {"quick": 0.25, "standard": 1.0, "thorough": 5.0}
"""Multiples of the standard search's work."""
FEW = 30
TRIALS_COST, CLIMBS_COST = 8.0, 8.0
"""Of one search, in the units of `Solver.cost`."""
FEWEST_TYPES, MOST_TYPES = 700, 8000
"""Of the representatives that stand in for a larger population."""
TOLERANCE = 1e-3
"""A design is as good as the best within this share of its value."""
PRECISION = 0.05
"""Refinement ends, and rounding may cost, this share of the tolerance."""
DECADES = 12
"""The scan looks at sizes down to this many powers of ten below a range's own."""
MOST_SLICES = 4


@dataclass(frozen=True, eq=False)
class Found:
    point: Floats
    tolerance: float
    low: Floats
    high: Floats
    """The ends of each number, among the points tried that were within `tolerance` of the best."""
    slices: list[dict[str, Any]]
    """The values along each of the first parameters, through `point`."""


class Searcher:
    """Searches of one mechanism at any ε. Each takes `budget` trials, and one for each start."""

    def __init__(self, mechanism: Mechanism, effort: float, seed: int, with_slices: bool = False):
        self._space, self._seed = mechanism.space, seed
        size, generator = len(self._space), np.random.default_rng([seed, 0])
        self._has_few = size <= FEW
        if mechanism.agents > 1 and not self._has_few:
            raise InputError(
                f"parameters: they hold {size:,} numbers. With several agents, at most {FEW} may."
            )
        self._everyone = Assessor(assessed_types(mechanism, generator))
        pool = mechanism.drawn(generator, MOST_DRAWS) if mechanism.distribution else mechanism
        wanted = 1200 * size if self._has_few else 300
        self.assessor = self._standing_in(pool, math.sqrt(effort) * TRIALS_COST / wanted)
        trials = effort * min(wanted, max(TRIALS_COST / self.assessor.cost, 100 * min(size, FEW)))
        self._climbs = self._steps = 0
        if mechanism.agents == 1 and size > 1:
            self._climber = Climber(self.assessor, None if self._has_few else pool, generator)
            steps = effort * CLIMBS_COST / self._climber.cost / (2 if self._has_few else 1)
            self._climbs = int(np.clip(steps // 900, 1, 2 + 2 * effort))
            self._steps = int(np.clip(steps / self._climbs, 200, 500 if self._has_few else 3000))
        owners = np.arange(size) if self._has_few else self._space.owners
        self._directions = 1.0 * (owners == np.unique(owners)[:, None])
        """Each number alone, or beyond a few, all numbers of each parameter together."""
        scalars = [name for name, shape in self._space.shapes.items() if not shape]
        self._sliced = scalars[: MOST_SLICES * (with_slices and not mechanism.schedule)]
        self._stages = self._plan(math.ceil(trials))
        self.budget = sum(self._stages.values())

    def _standing_in(self, pool: Mechanism, affordable: float) -> Assessor:
        """On fewer types, if a trial on all would cost more than is `affordable`."""
        everyone, types = self._everyone, len(pool.population)
        size = affordable / everyone.cost * len(everyone.mechanism.population)
        size = int(np.clip(size, FEWEST_TYPES, MOST_TYPES))
        if pool.agents > 1 or types <= 1.5 * size:
            return everyone
        return Assessor(pool.among(representatives(pool.population, size)))

    def _plan(self, trials: int) -> dict[str, int]:
        """Each stage's budget. A move that levers follow takes about three trials."""
        mechanism, directions = self._everyone.mechanism, len(self._directions)
        has_constraints = bool(mechanism.constraints)
        moves = directions * (3 if has_constraints and directions > 1 else 1)
        is_estimate = mechanism.agents > 1 or self.assessor is not self._everyone
        # A climb has seen more types than stand in for them, so the latter must not correct it.
        refines = self._has_few or self.assessor is self._everyone
        share = trials // 8 * self._has_few
        relies_on_climbs = self._climbs and len(self._space) > 5
        line = max(size for size in (21, 51, 101, 201) if size == 21 or 5 * size <= trials)
        self._line = line if len(self._space) == 1 else min(line, 51)
        return {
            "scan": line + 4 * DECADES if len(self._space) == 1 else max(trials // 8, 30),
            "growth": 30 + 4 * len(self._space.ranges),
            "grid": 2 * line * (len(self._space) == 1),
            "climbs": self._climbs * (self._steps + 1 + (2 * directions + 6) * has_constraints),
            "evolution": share if relies_on_climbs else 2 * share,
            "restart": 0 if relies_on_climbs else share,
            "levers": 2 * directions * has_constraints,
            "nearby": (3 if relies_on_climbs else 2) * share * (len(self._space) > 1),
            "simplex": 2 * share * (1 < len(self._space) <= 5),
            "shake": share,
            "refine": 30 * moves * refines,
            "peaks": share * (len(self._space) <= 2),
            "explore": 20 * moves + 40,
            "polish": (10 * moves + 30) * refines,
            "shorten": 20 * moves + 1,
            "slices": len(self._sliced) * self._line,
            "mend": 40 * (has_constraints and is_estimate),
        }

    def run(
        self,
        epsilon: float | None,
        starts: Iterable[Floats] = (),
        journal: Journal | None = None,
        show: Callable[[int], None] = lambda _: None,
    ) -> Found:
        """The best point that is found. An ε of None asks for the nominal design."""
        space, stages, starts = self._space, self._stages, list(starts)
        generator = np.random.default_rng([self._seed, 1])
        estimate = partial(self.assessor.estimate, epsilon=epsilon)
        trials = Trials(estimate, space, journal or Journal(), show)
        low, high = self._scan(trials, starts, generator)
        scanned = trials.ranked()
        local = LocalSearch(trials, self._directions * (high - low))
        with trials.stage(stages["climbs"]):
            # A climb ends near the constraints, on either side of them.
            for trial in self._climb(trials, epsilon, high - low):
                local.find_levers(trial)
                local.restored(trial.point, attempts=6)
        size = min(max(4 * len(space), 10), max(stages["evolution"] // 8, 5))
        with trials.stage(stages["evolution"]):
            _evolve(trials, space, [trial.point for trial in trials.ranked()[:size]], generator)
        with trials.stage(stages["restart"]):
            _evolve(trials, space, generator.uniform(low, high, (size, len(space))), generator)

        with trials.stage(stages["levers"]):
            local.find_levers(trials.best())
        with trials.stage(stages["nearby"]):
            cloud = generator.normal(0, 0.02, (size, len(space))) * (high - low)
            _evolve(local.restored, space, trials.best().point + cloud, generator)
        with trials.stage(stages["simplex"]):
            for _ in range(stages["simplex"]):
                _follow_ridge(local.restored, trials.best().point, high - low, generator)
        with trials.stage(stages["shake"]):
            local.shake(generator)
        tolerance = _tolerance(trials.best(), scanned)
        precision = PRECISION * tolerance
        with trials.stage(stages["refine"]):
            local.refine(trials.best(), precision)
        with trials.stage(stages["peaks"]):
            for peak in _peaks(trials.ranked(), high - low):
                local.refine(peak, precision)
        local.current = trials.best()
        with trials.stage(stages["explore"]):
            local.explore(tolerance)
        tolerance = _tolerance(trials.best(), scanned)
        with trials.stage(stages["polish"]):
            local.refine(trials.best(), PRECISION * tolerance)
        with trials.stage(stages["shorten"]):
            if stages["refine"]:
                local.settle(tolerance)
            local.shorten(PRECISION * tolerance, range(len(self._directions)))
        least, most = local.ranges(tolerance)

        slices = []
        with trials.stage(stages["slices"]):
            slices = [self._slice(trials, local.current, n, low, high) for n in self._sliced]
        feasible = [trial for trial in trials.ranked() if not trial.violation]
        with trials.stage(stages["mend"]):
            trials.judge_by(partial(self._everyone.guarantee, epsilon=epsilon), "everyone ")
            local.mend(PRECISION * tolerance, feasible)
        point = local.current.point
        return Found(point, tolerance, np.minimum(least, point), np.maximum(most, point), slices)

    def _scan(
        self, trials: Trials, starts: list[Floats], generator: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Try the whole ranges, and ever smaller values. Returns the region that matters.

        That is the whole ranges, unless only a small part of one holds anything of worth.
        """
        space, origin, count = self._space, self._space.origin, self._stages["scan"]
        if len(space) == 1:
            even = np.linspace(space.low, space.high, self._line)
            sizes = np.geomspace(10.0**-DECADES, 0.03, 2 * DECADES)[:, None]
            small = origin + np.vstack([sizes * (end - origin) for end in (space.low, space.high)])
        else:
            even, small = np.split(generator.random((count, len(space))), [count // 2])
            if self._has_few:
                even[:5] = np.linspace(0, 1, 5)[:, None]
            even, small = (space.low + each * (space.high - space.low) for each in (even, small))
            sizes = 10 ** (-DECADES * np.linspace(0, 1, len(small))[:, None] ** 2)
            shrinks = generator.random((len(small), len(space.ranges)))[:, space.owners] < 0.7
            small = origin + np.where(shrinks, sizes, 1.0) * (small - origin)
        with trials.stage(len(starts) + count):
            for point in [*starts, *even, *small]:
                trials(point)
        usual = sorted(map(trials, even), key=lambda trial: trial.rank)[len(even) // 2]
        with trials.stage(self._stages["growth"]):
            for grows in [True, *(space.owners == np.unique(space.owners)[:, None])]:
                trial, before = trials.best(), None
                while trial.rank > usual.rank and trial is not before:
                    larger = origin + np.where(grows, 3, 1) * (trial.point - origin)
                    trial, before = trials(larger), trial
        good = [trial.point for trial in trials.seen.values() if trial.rank > usual.rank]
        reach = 4 * space.largest(np.abs(np.array(good or [origin]) - origin).max(axis=0))
        reach = np.where((reach > 0) & (reach < (space.high - space.low) / 4), reach, np.inf)
        low, high = np.maximum(space.low, origin - reach), np.minimum(space.high, origin + reach)
        # Jumps often lie at round numbers, so a single number is tried on both their sides.
        with trials.stage(self._stages["grid"]):
            for point in np.linspace(low, high, self._line):
                trials(point - 1e-6 * (high - low))
                trials(point + 1e-6 * (high - low))
        return low, high

    def _climb(self, trials: Trials, epsilon: float | None, widths: Floats) -> list[Trial]:
        """From the best points so far. An array's own size tells how far it may have to move."""
        space, ends = self._space, []
        for number, start in enumerate(trial.point for trial in trials.ranked()[: self._climbs]):
            scale = widths
            if not self._has_few:
                largest = space.largest(np.abs(start - space.origin))
                is_array = np.bincount(space.owners)[space.owners] > 1
                scale = np.where(is_array & (largest > 0), np.minimum(2 * largest, widths), widths)
            generator = np.random.default_rng([self._seed, 2, number])
            arguments = start, scale, epsilon, self._steps, number, generator, trials.spend
            name = f"climb {number} from {name_of(np.append(start, scale))}"
            ends.append(
                trials(trials.journal.result(name, partial(self._climber.climb, *arguments)))
            )
        return ends

    def _slice(
        self, trials: Trials, through: Trial, name: str, low: Floats, high: Floats
    ) -> dict[str, Any]:
        """A value is None where a constraint is broken."""
        axis = int(np.searchsorted(self._space.owners, list(self._space.ranges).index(name)))
        places = sorted({*np.linspace(low[axis], high[axis], self._line), through.point[axis]})
        line = (trials(np.where(np.arange(len(low)) == axis, x, through.point)) for x in places)
        values = [None if trial.violation else trial.value for trial in line]
        return {"parameter": name, "at": places, "values": values}


def best_parameters(
    mechanism: Mechanism, epsilon: float, effort: str = "standard", seed: int = 0
) -> dict[str, Any]:
    """One search, with no files and no progress bar."""
    found = Searcher(mechanism, EFFORTS[effort], seed).run(epsilon, mechanism.baselines.values())
    return mechanism.space.named(found.point)


def _evolve(
    attempt: Callable[[Floats], Trial], space: Space, points: Any, generator: np.random.Generator
) -> None:
    """Differential evolution from these points, until they agree or the stage ends."""
    bounds = list(zip(space.low, space.high, strict=True))
    population = np.resize(points, (max(len(points), 5), len(space)))
    options = {"recombination": 0.9, "tol": 0, "polish": False, "rng": generator}
    differential_evolution(partial(_loss, attempt), bounds, init=population, **options)


def _follow_ridge(
    attempt: Callable[[Floats], Trial],
    start: Floats,
    widths: Floats,
    generator: np.random.Generator,
) -> None:
    """Nelder-Mead from a random simplex, which stretches along the edge of a cliff.

    The best design often lies on one, where some type is just willing to take part.
    """
    offsets = generator.normal(0, 10 ** generator.uniform(-2.5, -1), (len(start), len(start)))
    options = {"initial_simplex": [start, *(start + offsets * widths)], "maxfev": 50 * len(start)}
    minimize(partial(_loss, attempt), start, method="Nelder-Mead", options=options | {"xatol": 0})


def _loss(attempt: Callable[[Floats], Trial], point: Floats) -> float:
    trial = attempt(point)
    return 1e50 * min(trial.violation, 1e50) if trial.violation else -trial.value


def _peaks(ranked: list[Trial], widths: Floats) -> Iterable[Trial]:
    """After the best, the points that have no better one near them."""
    points = np.array([trial.point for trial in ranked]) / widths
    for place, trial in enumerate(ranked[1:], 1):
        if np.abs(points[:place] - points[place]).max(axis=1).min() > 0.006:
            yield trial


def _tolerance(best: Trial, scanned: list[Trial]) -> float:
    """A large constant in the objective must not hide what the parameters change."""
    losses = [best.value - trial.value for trial in scanned if trial.value < best.value]
    spread = 10 * float(np.median(losses)) if losses else 0.0
    return TOLERANCE * min(abs(best.value), spread)
