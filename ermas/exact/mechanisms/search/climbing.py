"""Gradient ascent on one agent's smoothed worst case, by Adam on batches of types.

The temperature falls as it goes, so the climb first follows the broad shape of the worst case, and
then its detail. Constraints enter through an augmented Lagrangian.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from ermas.exact.mechanisms.assessment import Assessor
from ermas.exact.mechanisms.search import smoothing
from ermas.exact.mechanisms.search.differences import CELLS, Differences
from ermas.exact.mechanisms.search.smoothing import Smoothed
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.population import Floats, Ints

BATCH_CELLS, FEWEST_TYPES = 30_000, 512
HOT, WARM, COOL, COLD = 0.15, 0.03, 0.007, 0.0005
"""Temperatures, as shares of a typical regret. Restarts begin hot and warm in turn: heat evens out
a grid's teeth, but hides narrow peaks and draws a menu's items together. A climb ends cool, or cold
if it sees all types and no evolution follows."""
LEARNING_RATE = 0.02
"""The first step, as a share of each number's scale."""
RENEWAL_STEPS, RENEWING = 25, 0.6
"""Idle actions are renewed once in so many steps, during this share of a climb."""
IDLE = 0.02
"""An action is idle if the types would miss it less than this share of an average one."""
PENALTY = 20.0
"""On a constraint's violation, which is measured by the distance that would mend it."""


class Climber:
    """It climbs what `assessor` estimates: on the types of `pool`, or else on its own."""

    def __init__(self, assessor: Assessor, pool: Mechanism | None, generator: np.random.Generator):
        self._assessor, self._mechanism = assessor, pool or assessor.mechanism
        mechanism, types = self._mechanism, len(self._mechanism.population)
        self._differences = Differences(mechanism, generator)
        size = max(BATCH_CELLS // len(mechanism.actions), FEWEST_TYPES)
        self._batch_size = types if types <= 2 * size else size
        self._first_heats = (HOT, WARM) if pool else (WARM, HOT)
        if self._differences.has_own_numbers:
            self._first_heats = (WARM, WARM)
        self._last_heat = COLD if pool and self._batch_size == types else COOL
        self._cumulative = np.cumsum(mechanism.population.weights)[:-1]
        cells = self._batch_size * len(mechanism.actions)
        differences = self._differences.calls * (1e-4 + 4e-8 * min(cells, CELLS))
        table = cells * 4e-8 * (1 + len(assessor.rows))
        self.cost = len(mechanism.scenarios) * (3e-4 + table + differences)
        """About how many seconds a step takes."""

    def climb(
        self,
        start: Floats,
        scale: Floats,
        epsilon: float | None,
        steps: int,
        restart: int,
        generator: np.random.Generator,
        on_step: Callable[[], None],
    ) -> Floats:
        """`scale` says how far each number may have to move. An ε of None is nominal play."""
        space, point, widest = self._mechanism.space, start, scale
        first_unit, *value_units = self._units(start, generator)
        self._regret_unit, ratios = first_unit, np.array(value_units) / first_unit
        self._first_multipliers = np.tile(ratios, (len(self._mechanism.scenarios), 1))
        self._multipliers = self._first_multipliers.copy()
        renewals = range(RENEWAL_STEPS, int(RENEWING * steps), RENEWAL_STEPS)
        heats = np.geomspace(self._first_heats[restart % 2], self._last_heat, steps)
        lagrangian = _Lagrangian()
        momentum, square = np.zeros((2, len(point)))
        for step, heat in enumerate(heats):
            values, gradients = self._smoothed(point, scale, epsilon, heat, generator)
            if epsilon is None:
                values, gradients = values.mean(0, keepdims=True), gradients.mean(0, keepdims=True)
            is_free = (space.low < point) & (point < space.high)
            rate = LEARNING_RATE * (1 - step / steps) * (heat / heats[0]) ** 0.5
            gradient = lagrangian.gradient(values, gradients * scale, is_free, rate)
            momentum += (gradient - momentum) / min(step + 1, 10)
            square += (gradient**2 - square) / min(step + 1, 100)
            move = rate * scale * momentum / (np.sqrt(square) + 1e-30)
            point = np.clip(point + move, space.low, space.high)
            if step in renewals and self._differences.has_own_numbers:
                renewed, reach, spread = self._renewed(point, generator)
                # Ranges that are far too wide made the first measures too large.
                scale = np.minimum(widest, 2 * reach)
                self._regret_unit = min(first_unit, spread) or first_unit
                momentum[renewed != point], square[renewed != point] = 0.0, 0.0
                point = renewed
            on_step()
        return point

    def _units(self, point: Floats, generator: np.random.Generator) -> list[float]:
        """Typical differences between actions, in utility and in each value."""
        utility, values = self._tabulate(point, 0, self._batch(generator)[0])
        best = utility.argmax(axis=0)[None]
        return [_typical(each - np.take_along_axis(each, best, 0)) for each in (utility, *values)]

    def _renewed(
        self, point: Floats, generator: np.random.Generator
    ) -> tuple[Floats, Floats, float]:
        """Draw new numbers for actions that nobody would miss, such as a menu's idle items.

        Without this, they end as copies of the most popular one, in a poor local optimum. Also
        returns how far from the origin the numbers in use reach, and how far apart the utilities of
        the actions in use lie, both with a margin.
        """
        space, (types, weights) = self._mechanism.space, self._batch(generator)
        utility = self._tabulate(point, 0, types)[0]
        second, first = np.partition(utility, -2, axis=0)[-2:]
        missed = np.bincount(utility.argmax(axis=0), weights * (first - second), len(utility))
        idle = generator.permutation(np.flatnonzero(missed < IDLE * missed.mean()))
        sizes = np.abs(point - space.origin)
        sizes[self._differences.numbers_of(np.flatnonzero(missed == 0))] = 0.0
        reach = 1.5 * space.largest(sizes)
        reach = np.where(reach > 0, reach, space.high - space.low)
        low, high = np.clip([space.origin - reach, space.origin + reach], space.low, space.high)
        point, idle = point.copy(), idle[: len(idle) // 3]
        # Draws favour the ends. One that many types would take upsets the rest, so it is redone.
        for _ in range(4):
            numbers, trial = self._differences.numbers_of(idle), point.copy()
            trial[numbers] = (low + (high - low) * generator.beta(0.3, 0.3, len(point)))[numbers]
            is_popular = (self._tabulate(trial, 0, types)[0][idle] > first) @ weights > 0.02
            kept = self._differences.numbers_of(idle[~is_popular])
            point[kept], idle = trial[kept], idle[is_popular]
        least = np.vstack([first, utility[missed > 0]]).min(axis=0)
        return point, reach, 1.5 * float(np.median(first - least))

    def _batch(self, generator: np.random.Generator) -> tuple[Ints, Floats]:
        size, population = self._batch_size, self._mechanism.population
        if size == len(population):
            return np.arange(size), population.weights
        evenly_spread = (np.arange(size) + generator.random(size)) / size
        return np.searchsorted(self._cumulative, evenly_spread), np.full(size, 1 / size)

    def _tabulate(self, point: Floats, scenario: int, types: Ints) -> tuple[Floats, Floats]:
        """The utility [actions, types], and such a table for the objective and each constraint."""
        mechanism, assessor = self._mechanism, self._assessor
        parameters = mechanism.space.named(point) | mechanism.scenarios[scenario]
        shape = (len(mechanism.actions), len(types))
        cells = np.tile(types, shape[0])[:, None], mechanism.actions.repeat(shape[1])[:, None]
        utility, values = mechanism.play_all(parameters, *cells)
        signed = values[assessor.rows] * assessor.signs[:, None]
        return utility.reshape(shape), signed.reshape(-1, *shape)

    def _smoothed(
        self,
        point: Floats,
        scale: Floats,
        epsilon: float | None,
        heat: float,
        generator: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """The objective and the slacks [scenarios, values], and their gradients [..., numbers]."""
        (types, weights), assessor = self._batch(generator), self._assessor
        means, gradients = [], []
        for number, scenario in enumerate(self._mechanism.scenarios):
            utility, values = self._tabulate(point, number, types)
            smoothed = [
                self._smooth(utility, value, weights, heat, epsilon, (number, place))
                for place, value in enumerate(values)
            ]
            signed = [
                each._replace(by_value=sign * each.by_value) if sign < 0 else each
                for each, sign in zip(smoothed, assessor.signs, strict=True)
            ]
            means.append([each.mean for each in smoothed])
            gradients.append(
                self._differences.gradients(
                    point, scale, scenario, types, signed, assessor.rows, generator
                )
            )
        return np.array(means) - assessor.limits, np.array(gradients)

    def _smooth(
        self,
        utility: Floats,
        value: Floats,
        weights: Floats,
        heat: float,
        epsilon: float | None,
        place: tuple[int, int],
    ) -> Smoothed:
        temperature = heat * self._regret_unit
        has_own_limits = self._mechanism.regret == "each_type"
        if not epsilon or (has_own_limits and epsilon < temperature / 2):
            return smoothing.rational(utility, value, weights, temperature)
        if has_own_limits:
            width = min(epsilon, 20 * temperature)
            return smoothing.regret_of_each_type(utility, value, weights, width, epsilon)
        multiplier, first = self._multipliers[place], self._first_multipliers[place]
        smoothed, regret = smoothing.average_regret(
            utility, value, weights, temperature, epsilon, multiplier
        )
        multiplier *= np.exp(0.1 * np.clip(regret / epsilon - 1, -1, 3))
        self._multipliers[place] = np.clip(multiplier, 1e-6 * first, 1e6 * first)
        return smoothed


class _Lagrangian:
    """Each value is divided by the length of its gradient, so that its units do not matter."""

    def __init__(self) -> None:
        self._lengths, self._multipliers = np.zeros(()), np.zeros(())

    def gradient(self, values: Floats, gradients: Floats, is_free: Floats, rate: float) -> Floats:
        lengths = np.linalg.norm(gradients * np.where(is_free, 1, 0.1), axis=-1).mean(axis=0)
        self._lengths = 0.95 * self._lengths + 0.05 * lengths if self._lengths.any() else lengths
        distances = values / (self._lengths + 1e-300)
        slopes = gradients / (self._lengths[:, None] + 1e-300)
        # Scenarios within a step of the worst one share the objective's weight.
        shares = softmax(-(distances[:, 0] - distances[:, 0].min()) / (rate + 1e-4))
        forces = np.clip(self._multipliers - PENALTY * distances[:, 1:], 0, 1e3)
        self._multipliers = 0.95 * self._multipliers + 0.05 * forces
        return np.asarray(shares @ slopes[:, 0] + np.tensordot(forces, slopes[:, 1:]))


def _typical(differences: Floats) -> float:
    """A low quantile, which penalties on some actions do not move."""
    sizes = np.abs(differences[differences != 0])
    return float(np.quantile(sizes, 0.25)) if len(sizes) else 1.0
