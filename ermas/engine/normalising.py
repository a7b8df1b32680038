"""Normalised observations, for games whose features are far from ±1.

Inside an engine, networks take (features − mean) / scale. Weights that enter or leave it take raw
features, because the first layer absorbs the difference. So checkpoints, evaluations and exported
models need to know nothing of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.models.base import Model
from ermas_envs.protocol import GameSettings, Normalisation, RoleName

Flat = NDArray[np.float32]


@dataclass(frozen=True)
class Normaliser:
    """For one role of a batch of runs."""

    model: Model
    statistics: Flat | None
    """[runs, (mean, scale), seats, the game's features], or None if features stay raw."""

    @classmethod
    def of(cls, model: Model, games: Sequence[GameSettings], role: RoleName, shared: bool) -> Self:
        """`games` has one for each run. `shared` says that all seats have one policy."""
        read = model.input_layers[1]
        found = [game.normalisation(role, shared) if read else None for game in games]
        if (example := next(filter(None, found), None)) is None:
            return cls(model, None)
        raw = np.stack([np.zeros_like(example.mean), np.ones_like(example.scale)])
        is_read = np.isin(np.arange(raw.shape[-1]), read)
        return cls(model, np.where(is_read, np.array([each or raw for each in found]), raw))

    def by_member(self, members: int) -> Normalisation | None:
        """For a game in which each run has equally many members."""
        if self.statistics is None:
            return None
        repeated = self.statistics.repeat(members // len(self.statistics), axis=0)
        return Normalisation(repeated[:, 0], repeated[:, 1])

    def for_raw_features(self, run: int, weights: Flat, policies: int) -> Flat:
        """The same networks as `weights` [teams · policies, size], for use outside the engine."""
        if self.statistics is None:
            return weights
        mean, scale = self.statistics[run, :, :policies].astype(np.float64)
        return self._absorbing(weights, 1 / scale, -mean / scale)

    def for_normalised_features(self, run: int, weights: Flat, policies: int) -> Flat:
        """The inverse of `for_raw_features`."""
        if self.statistics is None:
            return weights
        mean, scale = self.statistics[run, :, :policies].astype(np.float64)
        return self._absorbing(weights, scale, mean)

    def _absorbing(
        self, weights: Flat, factor: NDArray[np.float64], shift: NDArray[np.float64]
    ) -> Flat:
        """Weights that give for x what `weights` give for x·factor + shift [policies, features]."""
        layers, read = self.model.input_layers
        # Features that follow the game's, such as an agent's index, are never normalised.
        padding = ((0, 0), (0, self.model.role.features - factor.shape[1]))
        teams = (len(weights) // len(factor), 1)
        factor = np.tile(np.pad(factor, padding, constant_values=1), teams)[:, read, None]
        shift = np.tile(np.pad(shift, padding), teams)[:, read, None]
        flat = torch.tensor(weights, dtype=torch.float64)
        named = {name: view.numpy() for name, view in self.model.named(flat).items()}
        for layer in layers:
            kernel = named[f"{layer}/kernel"][:, -len(read) :]
            named[f"{layer}/bias"] += (shift * kernel).sum(axis=1)
            kernel *= factor
        return flat.float().numpy()
