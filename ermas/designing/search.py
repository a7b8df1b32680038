"""A global search over a mechanism's parameters: a scan, differential evolution, then a polish.

Ties go against the planner, so the worst case jumps where a parameter crosses a type. The search
therefore uses no derivatives, and tries only numbers with few digits: a design that is copied from
a table is then the very one that was checked, and not its neighbour across a jump.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import differential_evolution
from scipy.stats import qmc

from ermas.runs.cache import read_cached
from ermas.runs.files import strict_json, write_atomically
from ermas_envs.mechanism.definition import Parameters
from ermas_envs.mechanism.population import Floats

DIGITS = 4
"""Parameters are rounded to this many digits after the first one of their range's width."""
SCAN_SIZES = (21, 51, 101, 201)
SECONDS_BETWEEN_SAVES = 1.0

Point = tuple[float, ...]


class Landscape:
    """A function of the parameters, with every value that is known. The file keeps them."""

    def __init__(
        self,
        function: Callable[[Parameters], float],
        ranges: Mapping[str, tuple[float, float]],
        file: Path,
        on_value: Callable[[int], None],
    ):
        self._function, self._file, self._on_value = function, file, on_value
        self.names = list(ranges)
        self.low, self.high = np.array(list(ranges.values())).T
        self._decimals = [DIGITS - math.floor(math.log10(b - a) + 1e-9) for a, b in ranges.values()]
        self.step = 10.0 ** -np.array(self._decimals)
        self.seen: dict[Point, float] = {}
        """What this process has asked for, in order. A resumed search asks for the same."""
        self._stored, self._saved_at = _read_values(file), time.monotonic()

    def __call__(self, values: Iterable[float]) -> float:
        point = self.rounded(values)
        if point not in self._stored:
            self._stored[point] = self._function(self.parameters(point))
            if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                self.save()
        if point not in self.seen:
            self.seen[point] = self._stored[point]
            self._on_value(len(self.seen))
        return self.seen[point]

    def rounded(self, values: Iterable[float]) -> Point:
        short = [round(float(x), digits) for x, digits in zip(values, self._decimals, strict=True)]
        return tuple((np.clip(short, self.low, self.high) + 0.0).tolist())

    def parameters(self, point: Point) -> dict[str, float]:
        return dict(zip(self.names, point, strict=True))

    def save(self) -> None:
        rows = [[*point, value] for point, value in self._stored.items()]
        write_atomically(self._file, strict_json({"format_version": 1, "values": rows}))
        self._saved_at = time.monotonic()

    @contextmanager
    def saving(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.save()


def _read_values(file: Path) -> dict[Point, float]:
    """A damaged file only costs the time to compute its values again."""
    try:
        return {tuple(row[:-1]): float(row[-1]) for row in read_cached(file)["values"]}
    except (TypeError, KeyError, ValueError, IndexError):
        return {}


def maximise(landscape: Landscape, budget: int, seed: int, starts: Iterable[Point] = ()) -> Point:
    """The best point among about `budget` of them."""
    dimensions, generator = len(landscape.names), np.random.default_rng(seed)
    size = min(max(5 * dimensions, 10), max(budget // 8, 5))
    for point in [*starts, *_scan(landscape, budget, generator)]:
        landscape(point)
    population = np.array(_ranked(landscape)[:size])
    differential_evolution(
        lambda values: -landscape(values),
        list(zip(landscape.low, landscape.high, strict=True)),
        init=np.resize(population, (size, dimensions)),
        maxiter=max(int(0.75 * budget) - len(landscape.seen), size) // size,
        recombination=0.9,
        tol=0,
        polish=False,
        rng=generator,
    )
    _polish(landscape, _ranked(landscape)[0], max(budget, len(landscape.seen) + budget // 5))
    return _middle_of_the_best(landscape)


def line(landscape: Landscape, through: Point, axis: int, size: int) -> list[Point]:
    """Evenly spaced points along one parameter."""
    values = np.linspace(landscape.low[axis], landscape.high[axis], size)
    return [landscape.rounded([*through[:axis], value, *through[axis + 1 :]]) for value in values]


def scan_size(budget: int) -> int:
    return max(size for size in SCAN_SIZES if size == SCAN_SIZES[0] or 5 * size <= budget)


def _scan(landscape: Landscape, budget: int, generator: np.random.Generator) -> Floats:
    """Jumps often lie at round numbers, so a single parameter is also tried on both their sides."""
    low, high, dimensions = landscape.low, landscape.high, len(landscape.names)
    if dimensions == 1:
        grid = np.array(line(landscape, (0.0,), 0, scan_size(budget)))
        return np.concatenate([grid, grid - landscape.step, grid + landscape.step])
    spread = qmc.Halton(dimensions, rng=generator).random(budget // 5)
    diagonal = np.linspace(0, 1, 11)[:, None].repeat(dimensions, axis=1)
    return np.asarray(low + np.concatenate([diagonal, spread]) * (high - low))


def _ranked(landscape: Landscape) -> list[Point]:
    return sorted(landscape.seen, key=lambda point: -landscape.seen[point])


def _polish(landscape: Landscape, point: Point, budget: int) -> None:
    """Compass search: step along each parameter, and halve the step when none is better."""
    steps = (landscape.high - landscape.low) / 50
    while len(landscape.seen) < budget and (steps >= landscape.step / 2).any():
        before = point
        for move, sign in product(np.diag(np.maximum(steps, landscape.step)), (-1, 1)):
            if landscape(point + sign * move) > landscape(point):
                point = landscape.rounded(point + sign * move)
        steps = steps / 2 if point == before else steps


def _middle_of_the_best(landscape: Landscape) -> Point:
    """Where a whole range of parameters is equally good, its middle leaves room for error."""
    values = np.array(list(landscape.seen.values()))
    least = values.max() - 1e-9 * (values.max() - np.median(values)) - 1e-14 * abs(values.max())
    best = np.array(list(landscape.seen))[values >= least]
    middle = (best.min(axis=0) + best.max(axis=0)) / 2
    if landscape(middle) >= least:
        return landscape.rounded(middle)
    distances = np.abs((best - middle) / (landscape.high - landscape.low)).sum(axis=1)
    return landscape.rounded(best[distances.argmin()])
