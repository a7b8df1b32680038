"""Gradients through any NumPy outcome function, from few calls of it.

A *cell* is one type with one action. The gradient of a smoothed worst case is a weighted sum of the
cells' own gradients, so differences are taken only on a sample of the cells with much weight.
Numbers that never affect the same action, such as the prices of a menu, move together in one call.
So do numbers that never affect the same type.
"""

from collections.abc import Sequence

import numpy as np

from ermas.exact.mechanisms.search.smoothing import Smoothed
from ermas_envs.mechanism.definition import Mechanism, Parameters
from ermas_envs.mechanism.population import Floats, Ints

CELLS = 4096
STEP = 1e-7
"""Of a difference, as a share of the number's scale."""
FEWEST_TO_GROUP = 12
ACTIONS, TYPES = 0, 1


class Differences:
    def __init__(self, mechanism: Mechanism, generator: np.random.Generator):
        self._mechanism, count = mechanism, len(mechanism.space)
        self._key = ACTIONS
        self._owners = np.arange(count)[:, None].repeat(len(mechanism.actions), axis=1)
        """[groups, actions or types]: the one number of each group that affects it, or −1."""
        sizes = len(mechanism.actions), len(mechanism.population)
        for key in (ACTIONS, TYPES):
            if len(self._owners) >= FEWEST_TO_GROUP and sizes[key] <= CELLS:
                first, second = (self._affected(key, generator) for _ in range(2))
                # If what a number affects depends on the point, it may affect anything.
                first[(first != second).any(axis=1) | ~first.any(axis=1)] = True
                if len(owners := _grouped(first)) < len(self._owners):
                    self._key, self._owners = key, owners

        self.calls = 1 + len(self._owners)
        self.has_own_numbers = self._key == ACTIONS and len(self._owners) < count

    def numbers_of(self, actions: Ints) -> Ints:
        """Those that affect one of these actions, and no other action."""
        owners = self._owners
        own = np.setdiff1d(owners[:, actions], np.delete(owners, actions, axis=1))
        return own[own >= 0]

    def gradients(
        self,
        point: Floats,
        scale: Floats,
        scenario: Parameters,
        types: Ints,
        smoothed: Sequence[Smoothed],
        rows: Sequence[int],
        generator: np.random.Generator,
    ) -> Floats:
        """[smoothed, numbers]. Each of `smoothed` is about that row of the outcome's values."""
        cells, counts = _sampled_cells(smoothed, generator)
        actions, places = np.divmod(cells, len(types))
        by_utility = np.array([each.by_utility.ravel()[cells] for each in smoothed]) * counts
        by_value = np.array([each.by_value.ravel()[cells] for each in smoothed]) * counts
        keys, space = (actions, types[places]), self._mechanism.space
        before = self._play(point, scenario, *keys)
        steps = np.where(point + STEP * scale > space.high, -STEP, STEP) * scale
        steps = (point + steps) - point
        gradients = np.zeros((len(smoothed), 1 + len(point)))
        for owners in self._owners:
            moved = point + steps * np.isin(np.arange(len(point)), owners, kind="table")
            change = self._play(moved, scenario, *keys) - before
            effects = by_utility * change[0] + by_value * change[1:][rows]
            for gradient, effect in zip(gradients, effects, strict=True):
                gradient += np.bincount(1 + owners[keys[self._key]], effect, len(gradient))
        return np.asarray(gradients[:, 1:] / np.where(steps, steps, 1.0))

    def _play(self, point: Floats, scenario: Parameters, actions: Ints, types: Ints) -> Floats:
        """[1 + values, cells]: the utility, the objective and the figures."""
        mechanism = self._mechanism
        parameters = mechanism.space.named(point) | dict(scenario)
        played = mechanism.play_all(parameters, types[:, None], mechanism.actions[actions, None])
        return np.vstack([played[0].T, played[1]])

    def _affected(self, key: int, generator: np.random.Generator) -> np.ndarray:
        """[numbers, actions or types]: what changes with each number, at a random point."""
        mechanism, space = self._mechanism, self._mechanism.space
        sizes = len(mechanism.actions), len(mechanism.population)
        cells = [generator.permutation(np.arange(4 * CELLS) % size) for size in sizes]
        point, other = generator.uniform(space.low, space.high, (2, len(space)))
        before = self._play(point, mechanism.scenarios[0], *cells)
        affected = np.zeros((len(space), sizes[key]), bool)
        for number, row in enumerate(affected):
            moved = np.where(np.arange(len(space)) == number, other, point)
            changed = self._play(moved, mechanism.scenarios[0], *cells) != before
            row[cells[key][changed.any(axis=0)]] = True
        return affected


def _grouped(affected: np.ndarray) -> Ints:
    """Put each number into the first group in which it affects nothing that another one does."""
    owners, groups = np.full(affected.shape, -1), 0
    for number, own in enumerate(affected):
        group = int((owners[: groups + 1, own] < 0).all(axis=1).argmax())
        owners[group, own], groups = number, max(groups, group + 1)
    return owners[:groups]


def _sampled_cells(
    smoothed: Sequence[Smoothed], generator: np.random.Generator
) -> tuple[Ints, Floats]:
    """About `CELLS` cells, numbered action × types + type, and how many cells each stands for.

    Half are spread evenly over the actions, so that one which nobody takes has a gradient too.
    """
    if (size := smoothed[0].by_value.size) <= CELLS:
        return np.arange(size), np.ones(size)
    parts = (np.abs(part) for each in smoothed for part in each[1:])
    importance = np.asarray(sum(part / (part.sum() or 1.0) for part in parts))
    totals = importance.sum(axis=1, keepdims=True) + 1e-300
    chances = (importance * (CELLS / 2 * (1 / totals.sum() + 1 / totals / len(totals)))).ravel()
    cells = np.flatnonzero(generator.random(size) < chances)
    return cells, 1 / np.minimum(chances[cells], 1.0)
