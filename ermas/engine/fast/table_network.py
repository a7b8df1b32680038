"""Passes of a small dense network or a table over many states at once.

Activations are laid out as [units, columns], with a column for each state, so that even the
narrowest layer fills whole vectors. A row of ones follows each layer's inputs. The bias, which
follows the kernel in the flat weights, is then just one more row of the kernel.
"""

from typing import Any, NamedTuple

import numpy as np

from ermas.engine.fast.vectors import (
    NO_FLOOR,
    TILE_ROWS,
    WIDTH,
    Matrix,
    copy,
    if_less,
    load,
    multiply,
    padded,
    repeated,
    store,
    sum_of,
)
from ermas.models.base import Model
from ermas.models.dense import Dense
from ermas_envs.device import Array
from ermas_envs.kernels import rule

ZERO = np.float32(0.0)


class Network(NamedTuple):
    layers: Array
    """[layers, (first input unit, inputs, first output unit, outputs, first weight, ReLU, whether
    a later layer has the same inputs)]. A table has none."""
    logits_at: int
    actions: int
    values_at: int
    value_heads: int
    units: int
    features: Array
    """[features, states]"""
    masks: Array
    """[actions, states], with no rows if every action is allowed."""


class Columns(NamedTuple):
    """One thread's scratch for a pass."""

    states: Array
    """Each column's state."""
    used: int
    stride: int
    """The distance between two units' rows: `used` and padding."""
    activations: Array
    gradients: Array
    """The derivative of the loss by each activation."""
    weights: Array
    """A copy with padding."""
    zeros: Array


def describe(model: Model, features: Array, masks: Array) -> Network:
    """Lay the model's layers out in the order of its flat weights."""
    layers: list[list[int]] = []
    actions, heads = model.role.logits, model.value_heads
    logits_at, values_at, unit, weight = 0, actions, actions + heads, 0

    def add(names: list[str], source: int) -> int:
        nonlocal unit, weight
        for name in names:
            inputs, outputs = model.parameters[f"{name}/kernel"].shape
            for earlier in layers:
                earlier[-1] |= earlier[0] == source
            relu = name not in ("logits", "values")
            layers.append([source, inputs, unit, outputs, weight, relu, False])
            source, unit = unit, unit + padded(outputs + 1, TILE_ROWS)
            weight += (inputs + 1) * outputs
        return source

    if isinstance(model, Dense):
        unit = padded(model.role.features + 1, TILE_ROWS)
        trunk = add(list(model.trunk), 0)
        logits_at = add([*model.actor, "logits"], trunk)
        values_at = add([*model.critic, "values"], trunk)
    table = np.array(layers, np.int64).reshape(-1, 7)
    return Network(table, logits_at, actions, values_at, heads, unit, features, masks)


@rule
def stride_for(count: int) -> int:
    """An odd number of vectors, so that the rows do not compete for the same places in a cache."""
    return ((count + WIDTH - 1) & -WIDTH) | WIDTH


@rule
def fill_row(array: Array, unit: int, stride: int, value: Any) -> None:
    for at in range(unit * stride, (unit + 1) * stride, WIDTH):
        store(array, at, repeated(value))


@rule
def _table_entry(network: Network, unit: int) -> tuple[int, int]:
    """Where a table keeps a unit's weight for state 0, and how far apart the states' are."""
    if unit < network.actions:
        return unit, network.actions
    return (network.features.shape[1] - 1) * network.actions + unit, network.value_heads


@rule
def forward(network: Network, weights: Array, columns: Columns) -> None:
    """Fill every unit's row. The columns past those `used` get finite values too."""
    states, count, stride, activations, _, padded_weights, zeros = columns
    is_table = network.layers.shape[0] == 0
    for unit in range(network.units if is_table else network.features.shape[0]):
        first, step = _table_entry(network, unit) if is_table else (0, 1)
        values, row = weights if is_table else network.features[unit], activations[unit * stride :]
        for k in range(count):
            row[k] = values[np.uint64(first + states[k] * step)]
        for k in range(count, stride):
            row[k] = ZERO
    copy(padded_weights, 0, weights, 0, 0 if is_table else weights.shape[0])
    for layer in range(network.layers.shape[0]):
        source, inputs, target, outputs, first, relu, _ = network.layers[layer]
        fill_row(activations, source + inputs, stride, 1.0)
        multiply(
            Matrix(activations, target * stride, stride, 1),
            Matrix(zeros, 0, 0, 1),
            Matrix(padded_weights, first, 1, outputs),
            Matrix(activations, source * stride, stride, 1),
            (outputs, stride, inputs + 1),
            ZERO if relu else NO_FLOOR,
        )


@rule
def _kernel_gradient(columns: Columns, layer: Array, weight_gradient: Array) -> None:
    """Each weight's is the sum over the columns of its input times its output's gradient."""
    source, inputs, target, outputs, first, _, _ = layer
    stride, activations = columns.stride, columns.activations
    for index in range(0, inputs + 1, 4):
        rows = (source + index) * stride
        for output in range(outputs):
            a = b = c = d = repeated(ZERO)
            for k in range(0, stride, WIDTH):
                gradient = load(columns.gradients, (target + output) * stride + k)
                a += gradient * load(activations, rows + k)
                b += gradient * load(activations, rows + stride + k)
                c += gradient * load(activations, rows + 2 * stride + k)
                d += gradient * load(activations, rows + 3 * stride + k)
            sums = sum_of(a), sum_of(b), sum_of(c), sum_of(d)
            for k in range(min(4, inputs + 1 - index)):
                weight_gradient[first + (index + k) * outputs + output] = sums[k]


@rule
def backward(network: Network, columns: Columns, weight_gradient: Array) -> None:
    """From the gradients at the logits and values, zero in the padding, to the weights'."""
    states, count, stride, activations, gradients, weights, zeros = columns
    if network.layers.shape[0] == 0:
        for k in range(weight_gradient.shape[0]):
            weight_gradient[k] = ZERO
        for unit in range(network.units):
            first, step = _table_entry(network, unit)
            for k in range(count):
                weight_gradient[np.uint64(first + states[k] * step)] = gradients[unit * stride + k]
    for layer in range(network.layers.shape[0] - 1, -1, -1):
        source, inputs, target, outputs, first, relu, joins = network.layers[layer]
        for at in range(target * stride, (target + outputs * relu) * stride, WIDTH):
            store(gradients, at, if_less(ZERO, load(activations, at), load(gradients, at), ZERO))
        _kernel_gradient(columns, network.layers[layer], weight_gradient)
        if source:
            below = Matrix(gradients, source * stride, stride, 1)
            multiply(
                below,
                below if joins else Matrix(zeros, 0, 0, 1),
                Matrix(weights, first, outputs, 1),
                Matrix(gradients, target * stride, stride, 1),
                (inputs, stride, outputs),
                NO_FLOOR,
            )
