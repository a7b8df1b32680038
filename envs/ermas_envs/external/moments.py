"""From the observations of a trial to the normalisation of each feature."""

import numpy as np
from numpy.typing import NDArray

from ermas_envs.external.actions import LARGEST_BOUND
from ermas_envs.protocol import Normalisation

ORDINARY = 5
"""Features up to this size stay as they are, if they vary enough. One-hots always do."""


class Moments:
    """Running statistics [seats, features] of one role's observations (Welford's algorithm)."""

    def __init__(self, bounds: NDArray[np.float64]):
        """`bounds` [seats, (lowest, highest), features] are those of the players' spaces."""
        self._bounds = np.where(np.abs(bounds) < LARGEST_BOUND, bounds, np.nan)
        self.counts = np.zeros((len(bounds), 1))
        self.mean, self.squares = np.zeros((2, *bounds[:, 0].shape))
        self._low, self._high = np.full_like(self.mean, np.inf), np.full_like(self.mean, -np.inf)

    def add(self, features: NDArray[np.float32], active: NDArray[np.uint8]) -> None:
        acts = active[:, None] != 0
        self.counts += acts
        deviation = (features - self.mean) * acts
        self.mean += deviation / np.maximum(self.counts, 1)
        self.squares += deviation * (features - self.mean)
        np.minimum(self._low, features, out=self._low, where=acts)
        np.maximum(self._high, features, out=self._high, where=acts)

    def normalisation(self, pooled: bool) -> Normalisation | None:
        """A seat in which nobody has acted gets that of all seats together."""
        if not (total := self.counts.sum()):
            return None
        all_mean = (self.counts * self.mean).sum(axis=0) / total
        all_squares = (self.squares + self.counts * (self.mean - all_mean) ** 2).sum(axis=0)
        own = (self.counts > 0) & (not pooled)
        lowest, highest = self._bounds.swapaxes(0, 1)
        mean, scale = _standardising(
            np.where(own, self.mean, all_mean),
            np.where(own, self.squares / np.maximum(self.counts, 1), all_squares / total) ** 0.5,
            np.where(own, self._low, self._low.min(axis=0)),
            np.where(own, self._high, self._high.max(axis=0)),
            np.where(own, highest - lowest, (highest - lowest).max(axis=0)),
        )
        if not mean.any() and (scale == 1).all():
            return None
        return Normalisation(mean.astype(np.float32), scale.astype(np.float32))


def _standardising(
    mean: NDArray[np.float64],
    std: NDArray[np.float64],
    low: NDArray[np.float64],
    high: NDArray[np.float64],
    width: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`low` and `high` were seen. `width` is that of the declared bounds, or NaN without any."""
    size, width = np.maximum(np.abs(low), np.abs(high)), np.nan_to_num(width)
    # A rare spike must not become huge, nor a feature that random play happens to leave tiny.
    scale = np.max([std, (high - low) / 8, np.minimum(width / 100, 1)], axis=0)
    is_ordinary = (size <= ORDINARY) & (high - low >= np.maximum(size, 1) / 4)
    # Of a feature that has not varied, only its size or its bounds say how it may.
    is_constant, reach = low == high, np.maximum(size, np.where(size > ORDINARY, 0, width / 2))
    scale = np.where(is_constant, reach, scale)
    is_ordinary |= is_constant & (reach <= ORDINARY)
    return np.where(is_ordinary, 0, mean), np.where(is_ordinary, 1, scale)
