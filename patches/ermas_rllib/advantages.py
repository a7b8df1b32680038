"""The learner connector that turns two advantages into the objective that the method has set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets
from torch import Tensor

from ermas.engine.advantages import MIN_DEVIATION
from ermas_rllib.episodes import ACTIVE, NEXT_VALUES, PLANNER_REWARDS, environment_of
from ermas_rllib.module import Batch

Array = NDArray[Any]
Objectives = Mapping[str, tuple[float, float]]
"""The weights on the own and on the planner's advantage: by agent id, or for the planner, whose
weight depends on the team, by `environment_key`."""
_REWARDS = (Columns.REWARDS, PLANNER_REWARDS)
_READ = (*_REWARDS, Columns.LOSS_MASK, Columns.TERMINATEDS, Columns.VF_PREDS, NEXT_VALUES, ACTIVE)


def value_targets(steps: Mapping[str, Array], hyper: Mapping[str, float], period: int) -> Array:
    """RLlib's generalised advantage estimation, once for each value head: [rows, heads].

    The chunks lie end to end. Each ends with a masked step, which stands for what follows it.
    """
    stepped = steps[Columns.LOSS_MASK]
    values = np.where(stepped[:, None], steps[Columns.VF_PREDS], steps[NEXT_VALUES])
    # Rewards pass straight through a step that the player sits out, so λ differs between rows.
    # It enters as the part of the trace that is truncated.
    traces = np.roll(np.where(steps[ACTIVE], hyper["gae_lambda"], 1.0) * stepped, -1)
    ends = steps[Columns.TERMINATEDS].astype(float), 1 - traces
    gamma, scale = hyper["gamma"] ** period, hyper["reward_scale"]
    heads = zip(values.T, _REWARDS, strict=False)
    return np.column_stack(
        [compute_value_targets(own, scale * steps[key], *ends, gamma, 1.0) for own, key in heads]
    )


def mix(advantages: Array, weights: Array, counted: Array, raw: bool) -> Array:
    """The weighted sum of each row's advantages. Both arrays are [rows, (own, planner's)].

    The advantages are standardised over the counted rows, or with `raw` their sum is.
    """

    def standardised(values: Array) -> Array:
        mean, deviation = values[counted].mean(axis=0), values[counted].std(axis=0)
        return np.asarray((values - mean) / np.maximum(deviation, MIN_DEVIATION))

    own, planners = (advantages if raw else standardised(advantages)).T[[0, -1]]
    mixed = weights[:, 0] * own + weights[:, 1] * planners
    return standardised(mixed) if raw else mixed


class CostSharingAdvantages(ConnectorV2):  # type: ignore[misc]
    """Stands in for `GeneralAdvantageEstimation`, which has one γ, one λ and one value head.

    It reads the learner's two mappings, by module, whenever it is called.
    """

    def __init__(
        self,
        hyperparameters: Mapping[str, Mapping[str, float]],
        objectives: Mapping[str, Objectives],
    ):
        super().__init__()
        self._hyperparameters, self._objectives = hyperparameters, objectives

    def __call__(self, *, rl_module: Any, batch: Batch, episodes: Sequence[Any], **_: Any) -> Batch:
        chunks = list(self.single_agent_episode_iterator(episodes, agents_that_stepped_only=False))
        for name, rows in batch.items():
            own = [chunk for chunk in chunks if chunk.module_id == name]
            self._add_columns(name, rl_module[name].model_config["period"], rows, own)
        return batch

    def _add_columns(self, name: str, period: int, rows: Batch, chunks: list[Any]) -> None:
        hyper, real = self._hyperparameters[name], _unpadded(rows)
        steps = {key: rows[key][real].numpy() for key in _READ if key in rows}
        targets = value_targets(steps, hyper, period)
        known = self._objectives.get(name, {})
        keys = [
            chunk.agent_id if chunk.agent_id in known else environment_of(chunk) for chunk in chunks
        ]
        by_chunk = [known.get(key, (1.0, 0.0)) for key in keys]
        weights = np.repeat(by_chunk, [len(chunk) for chunk in chunks], axis=0)
        counted, objective = steps[Columns.LOSS_MASK] & (steps[ACTIVE] != 0), np.zeros(len(targets))
        if counted.any():
            advantages = (targets - steps[Columns.VF_PREDS]).astype(float)
            objective = mix(advantages, weights, counted, bool(hyper["raw_mix"]))
        rows[Columns.VALUE_TARGETS] = _padded(targets, real)
        rows[Columns.ADVANTAGES] = _padded((objective * counted).astype(np.float32), real)
        rows[Columns.LOSS_MASK] = _padded(counted, real)


def _unpadded(rows: Batch) -> Tensor:
    """Which rows belong to a chunk, the masked step that RLlib adds to each included."""
    mask = rows[Columns.LOSS_MASK]
    if Columns.SEQ_LENS not in rows:
        return torch.ones_like(mask)
    lengths: Tensor = rows[Columns.SEQ_LENS]
    return torch.arange(mask.shape[1]) < lengths[:, None]


def _padded(column: Array, real: Tensor) -> Tensor:
    values = torch.from_numpy(column)
    return values.new_zeros(*real.shape, *values.shape[1:]).index_put_((real,), values)
