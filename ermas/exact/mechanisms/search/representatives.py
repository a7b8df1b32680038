"""A small population that stands in for a large one during the search."""

import heapq
from itertools import count

import numpy as np

from ermas_envs.mechanism.population import Ints, Population


def representatives(population: Population, size: int) -> Population:
    """Split the group with the most variance until there are `size`, and keep each one's most
    central type. Unlike a random sample, this gives a long tail the detail that it needs."""
    weights, columns = population.weights, []
    for column in population.columns.values():
        is_word = column.dtype.kind == "U"
        values = (np.unique(column, return_inverse=True)[1] if is_word else column).astype(float)
        centred = values - weights @ values
        # Words are told apart first, since no word stands for another.
        columns.append(centred / (np.sqrt(weights @ centred**2) or 1.0) * (1e3 if is_word else 1))
    points, order = np.column_stack(columns), count()
    heap: list[tuple[float, int, int, Ints, Ints]] = []

    def add(group: Ints) -> None:
        own = weights[group]
        offsets = points[group] - own @ points[group] / own.sum()
        variances = own @ offsets**2
        centre = int(group[(offsets**2).sum(axis=1).argmin()])
        upper = offsets[:, variances.argmax()] > 0
        priority = -variances.sum() if 0 < upper.sum() < len(group) else 0.0
        heapq.heappush(heap, (priority, next(order), centre, group[upper], group[~upper]))

    add(np.arange(len(weights)))
    while len(heap) < size and heap[0][0] < 0:
        for half in heapq.heappop(heap)[3:]:
            add(half)
    groups = sorted((centre, weights[a].sum() + weights[b].sum()) for *_, centre, a, b in heap)
    return population.subset(*map(np.array, zip(*groups, strict=True)))
