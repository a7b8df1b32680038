"""Moves near the best point: to improve it, to see how well it is determined, and to shorten it.

Under a constraint that binds, such as a budget, no parameter can move alone. So every move is
followed by one of a *lever*, a direction along which the slack changes most evenly, such as that of
a lump sum.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import product

import numpy as np
from scipy.linalg import qr

from ermas.exact.mechanisms.search.trials import Trial, Trials
from ermas_envs.mechanism.population import Floats

PROBE = 0.02
"""The first step of a refinement, and the one that measures slopes, in directions' lengths."""
FEWEST_DIGITS, MOST_DIGITS = 3, 14


class LocalSearch:
    """`directions` [directions, numbers] are as long as the region that matters is wide."""

    def __init__(self, trials: Trials, directions: Floats):
        self._trials, self._directions = trials, directions
        self.current = trials.best()
        constraints = len(self.current.values) - 1
        self._slopes = np.zeros((len(directions), constraints))
        self._evenness = np.zeros_like(self._slopes)
        self._binds = np.zeros(constraints, bool)

    def find_levers(self, centre: Trial) -> None:
        for number, direction in enumerate(self._directions if len(self._binds) else ()):
            below, above = (self._trials(centre.point + s * PROBE * direction) for s in (-1, 1))
            rises = above.values[1:] - centre.values[1:], centre.values[1:] - below.values[1:]
            self._slopes[number] = np.mean(rises, axis=0) / PROBE
            self._evenness[number] = np.abs(np.subtract(*rises)) / PROBE
        steepest = np.abs(self._slopes).max(axis=0)
        self._evenness = self._slopes / (self._evenness + 1e-3 * steepest + 1e-300)
        self._binds = centre.values[1:] < steepest * PROBE / 4

    def restored(self, point: Floats, fixed: Collection[int] = (), attempts: int = 3) -> Trial:
        """The point, or a better one where levers make the binding constraints just hold."""
        best = trial = self._trials(point)
        free = np.delete(np.arange(len(self._directions)), list(fixed))
        for attempt in range(attempts):
            slacks = trial.values[1:]
            active = (self._binds | (slacks < 0)) & self._slopes[free].any(axis=0)
            if not active.any() or (attempt and not trial.violation):
                break
            order = qr(self._evenness[free][:, active].T, mode="r", pivoting=True)[1]
            levers = free[order[: active.sum()]]
            slopes = self._slopes[levers][:, active]
            margins = 1e-9 * np.abs(slopes).max(axis=0) + (2**attempt - 1) / 4 * abs(slacks[active])
            distances = np.linalg.lstsq(slopes.T, margins - slacks[active])[0]
            trial = self._trials(trial.point + distances @ self._directions[levers])
            best = max(best, trial, key=_rank)
        return best

    def shake(self, generator: np.random.Generator) -> None:
        """Jump along one direction after another, by distances of all sizes, until the stage ends.

        A grid of types or actions makes the worst case a sawtooth, and this finds higher teeth.
        """
        best = self._trials.best()
        for _, number in product(range(10_000), range(len(self._directions))):
            distance = generator.choice([-1, 1]) * 10 ** generator.uniform(-2.7, -0.2)
            best = max(best, self._step(best, number, distance), key=_rank)

    def refine(self, best: Trial, precision: float) -> None:
        """Compass search, until shorter steps could gain less than `precision`."""
        steps, calm = np.full(len(self._directions), PROBE), np.zeros(len(self._directions))
        while len(unsettled := np.flatnonzero((calm < 2) & (steps > 1e-14))):
            for number in unsettled.tolist():
                both = [self._step(best, number, sign * steps[number]) for sign in (-1, 1)]
                found = max((each for each in both if each is not best), key=_rank, default=best)
                if best.is_within(precision, found):
                    steps[number] /= 3
                    calm[number] += found.is_within(precision, best)
                else:
                    steps[number] *= 1.5
                    calm[number] = 0
                best = max(best, found, key=_rank)

    def explore(self, tolerance: float) -> None:
        """Find how far each direction leads before the value falls by more than `tolerance`.

        The edge of a plateau is found closely, since a narrow peak often lies there.
        """
        best, space = self._trials.best(), self._trials.space
        for (number, direction), sign in product(enumerate(self._directions), (-1, 1)):
            room = (space.high - best.point if sign > 0 else best.point - space.low)[direction > 0]
            near, far = 0.0, float((room / direction[direction > 0]).max())
            distance, is_level = far, False
            for attempt in range(24):
                trial = self._step(best, number, sign * distance)
                if trial.is_within(tolerance, best):
                    near, is_level = distance, trial.is_within(1e-9 * tolerance, best)
                else:
                    far = distance
                if far - near <= (1e-6 if is_level else 0.1) * far or (attempt > 7 and not near):
                    break
                distance = (near + far) / 2 if near else far / 5

    def settle(self, tolerance: float) -> None:
        """Where a whole range is equally good, take its middle, which leaves room for error."""
        self.current = best = self._trials.best()
        low, high = self.ranges(1e-6 * tolerance)
        if (middle := self._trials((low + high) / 2)).is_within(1e-6 * tolerance, best):
            self.current = middle

    def shorten(self, precision: float, numbers: Iterable[int]) -> None:
        """Round these directions to as few digits as lose at most `precision` between them.

        The worst case jumps where a parameter crosses a type. A design that is copied from a table
        must be the very one that was checked, and not its neighbour across a jump.
        """
        best = self.current
        order = sorted(numbers, key=lambda number: np.abs(self._evenness[number]).sum())
        fixed = set(range(len(self._directions))) - set(order)
        for place, number in enumerate(order, 1):
            fixed.add(number)
            direction, point = self._directions[number], self.current.point
            first = FEWEST_DIGITS - int(np.floor(np.log10(direction.max()) + 1e-9))
            for decimals, shift in product(range(first, first + MOST_DIGITS), (0.0, -0.5, 0.5)):
                rounded = [round(x + shift * 10.0**-decimals, decimals) for x in point.tolist()]
                trial = self.restored(np.where(direction > 0, rounded, point), fixed)
                if trial.is_within(precision * place / len(order), best):
                    self.current = trial
                    break

    def mend(self, precision: float, others: Sequence[Trial]) -> None:
        """Meet the constraints again, now that the trials judge them more strictly.

        If no lever helps, fall back on `others`, which are ranked, in ever longer strides.
        """
        before = self.current.point
        self.current = self.restored(before, attempts=10)
        for place in (2**power for power in range(len(others).bit_length())):
            if self.current.violation:
                self.current = max(self.current, self._trials(others[place - 1].point), key=_rank)
        self.shorten(precision, np.flatnonzero(self._directions @ (self.current.point != before)))

    def ranges(self, tolerance: float) -> tuple[Floats, Floats]:
        """Each number's least and greatest value among points within `tolerance` of the best."""
        best = self._trials.best()
        points = [t.point for t in self._trials.seen.values() if t.is_within(tolerance, best)]
        return np.min(points, axis=0), np.max(points, axis=0)

    def _step(self, start: Trial, number: int, distance: float) -> Trial:
        return self.restored(start.point + distance * self._directions[number], [number])


def _rank(trial: Trial) -> tuple[float, float]:
    return trial.rank
