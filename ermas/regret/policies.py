"""Policies that need no training: constant ones, and a given one made more or less random."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ermas.engine.distributions import constant_outputs
from ermas.models.base import Model
from ermas_envs.protocol import Role

DO_NOTHING = "do nothing"
FEW_CONSTANTS = 32
"""With at most this many constant actions, each is tried. With more, only doing nothing is."""
CONTINUOUS_LEVELS = (0.0, 0.25, 0.5, 0.75, 1.0)


def constant_actions(role: Role) -> dict[str, tuple[float, ...]]:
    """Doing nothing, and every other constant action if there are few, by name.

    Continuous actions are shares of their ranges. Doing nothing is action 0, or the nearest to it.
    """
    idle = [np.clip(-low / (high - low), 0, 1) if high > low else 0.0 for low, high in role.bounds]
    found = {DO_NOTHING: (*[0.0] * len(role.heads), *map(float, idle))}
    levels: list[Sequence[float]] = [*map(range, role.heads), *[CONTINUOUS_LEVELS] * len(idle)]
    if math.prod(map(len, levels)) <= FEW_CONSTANTS:
        for action in itertools.product(*levels):
            shares = zip(action[len(role.heads) :], role.bounds, strict=True)
            shown = [*action[: len(role.heads)], *(a + x * (b - a) for x, (a, b) in shares)]
            if action != found[DO_NOTHING]:
                found["always " + ", ".join(f"{value:g}" for value in shown)] = action
    return found


def constant_policy(model: Model, weights: Tensor, action: tuple[float, ...]) -> Tensor:
    """`weights` [..., size], changed so that they take `action` wherever its mask allows."""
    flat = weights.reshape(-1, model.size).clone()
    for name, tensor in _output_layer(model, flat).items():
        tensor[:] = 0 if name.endswith("kernel") else constant_outputs(model.role, action)
    return flat.view_as(weights)


def scaled_policy(model: Model, weights: Tensor, factor: float) -> Tensor:
    """The same policy, made less or more random. A continuous action keeps its mean."""
    flat, first = weights.reshape(-1, model.size).clone(), model.role.logits
    for name, tensor in _output_layer(model, flat).items():
        tensor[..., :first] *= factor
        if factor < 1:
            tensor[..., first + 1 :: 2] *= factor
        elif not name.endswith("kernel"):
            tensor[..., first + 1 :: 2] += 2 * math.log(factor)
    return flat.view_as(weights)


def _output_layer(model: Model, flat: Tensor) -> dict[str, Tensor]:
    """Views of the parameters whose last axis is the role's outputs."""
    return {name: view for name, view in model.named(flat).items() if name.startswith("logits/")}
