"""Paths around the water, worked out once per map so that no rule has to search."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from ermas_envs.economy.maps import LAND, STONE, WATER, WOOD, Terrain
from ermas_envs.economy.roles import MOVES

NEAREST = 96
"""How many targets of each kind are kept for each cell."""
TARGET, FIRST_MOVES, DISTANCE = range(3)
"""Columns of a route."""


def neighbour_table(terrain: Terrain) -> NDArray[np.int32]:
    """[cells, moves]: the cell to the left, right, above and below, or -1 if it is not dry."""
    cells = np.where(terrain == WATER, -1, np.arange(terrain.size).reshape(terrain.shape))
    padded = np.pad(cells, 1, constant_values=-1)
    shifted = [padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]]
    return np.stack(shifted, -1).reshape(-1, MOVES).astype(np.int32)


def route_table(terrain: Terrain) -> NDArray[np.int16]:
    """[cells, kinds, NEAREST, columns]: the nearest cells of stone, of wood and of plain land.

    `FIRST_MOVES` has bit m set if move m begins a shortest path. A `TARGET` of -1 ends a list.
    """
    neighbours = neighbour_table(terrain)
    origins, moves = np.nonzero(neighbours >= 0)
    edges = origins.astype(np.int32), neighbours[origins, moves]
    graph = coo_array((np.ones(len(origins)), edges), shape=(terrain.size, terrain.size))
    distances = shortest_path(graph.tocsr(), "D", unweighted=True).astype(np.float32)
    table = np.full((terrain.size, 3, NEAREST, 3), -1, np.int16)
    for kind in (STONE, WOOD, LAND):
        cells = np.flatnonzero(terrain == kind)
        targets = cells[np.argsort(distances[:, cells], axis=1, kind="stable")[:, :NEAREST]]
        distance = np.take_along_axis(distances, targets, axis=1)
        steps = neighbours[:, None, :]
        is_closer = (steps >= 0) & (distances[steps, targets[..., None]] < distance[..., None])
        routes = np.stack([targets, is_closer @ (1 << np.arange(MOVES)), distance], axis=-1)
        table[:, kind, : targets.shape[1]] = np.where(np.isfinite(distance)[..., None], routes, -1)
    return table
