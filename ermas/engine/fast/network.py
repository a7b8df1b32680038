"""Passes of a dense network or a table, on activations laid out as [units, states]."""

from typing import NamedTuple

import numpy as np

from ermas.models.base import Model
from ermas.models.dense import Dense
from ermas_envs.device import Array
from ermas_envs.kernels import rule, vector_rule

ZERO = np.float32(0.0)


class Network(NamedTuple):
    layers: Array
    """[layers, (first input unit, inputs, first output unit, outputs, first weight, ReLU)].
    A table has none."""
    features: int
    logits_at: int
    values_at: int
    units: int
    table: Array
    """[features, states]: the observation in each state."""


def describe(model: Model, table: Array) -> Network:
    """Lay the model's layers out in the order of its flat weights."""
    if not isinstance(model, Dense):
        logits = model.role.logits
        return Network(np.zeros((0, 6), np.int64), 0, 0, logits, logits + model.value_heads, table)
    layers: list[tuple[int, ...]] = []
    unit, weight = model.role.features, 0

    def add(names: list[str], source: int) -> int:
        nonlocal unit, weight
        for name in names:
            inputs, outputs = model.parameters[f"{name}/kernel"].shape
            layers.append((source, inputs, unit, outputs, weight, name not in ("logits", "values")))
            source, unit, weight = unit, unit + outputs, weight + (inputs + 1) * outputs
        return source

    trunk = add(list(model.trunk), 0)
    logits_at = add([*model.actor, "logits"], trunk)
    values_at = add([*model.critic, "values"], trunk)
    rows = np.array(layers, np.int64)
    return Network(rows, model.role.features, logits_at, values_at, unit, table)


@vector_rule
def _add_scaled(target: Array, source: Array, scale: float, count: int) -> None:
    for k in range(count):
        target[k] += scale * source[k]


@vector_rule
def _dot(left: Array, right: Array, count: int) -> np.float32:
    total = ZERO
    for k in range(count):
        total += left[k] * right[k]
    return total


@vector_rule
def fill(target: Array, value: np.float32, count: int) -> None:
    for k in range(count):
        target[k] = value


@rule
def _table_entry(network: Network, unit: int, states: int) -> tuple[int, int]:
    """Where a table keeps a unit's weight for state 0, and how far apart the states' are."""
    if unit < network.values_at:
        return unit, network.values_at
    return states * network.values_at + unit - network.values_at, network.units - network.values_at


@vector_rule
def forward(
    network: Network, weights: Array, features: Array, states: Array, activations: Array
) -> None:
    """Fill every unit's first columns, one for each of `states`. Features: [features, states]."""
    count = states.shape[0]
    for index in range(network.units if network.layers.shape[0] == 0 else 0):
        first, stride = _table_entry(network, index, activations.shape[1])
        for k in range(count):
            activations[index, k] = weights[np.uint64(first + states[k] * stride)]
    for index in range(network.features):
        for k in range(count):
            activations[index, k] = features[index, states[k]]
    for layer in range(network.layers.shape[0]):
        source, inputs, target, outputs, first, relu = network.layers[layer]
        for output in range(outputs):
            unit = activations[target + output]
            fill(unit, weights[first + inputs * outputs + output], count)
            for index in range(inputs):
                weight = weights[first + index * outputs + output]
                _add_scaled(unit, activations[source + index], weight, count)
            if relu:
                for k in range(count):
                    unit[k] = ZERO if unit[k] < ZERO else unit[k]


@vector_rule
def backward(
    network: Network,
    weights: Array,
    activations: Array,
    gradients: Array,
    states: Array,
    weight_gradient: Array,
) -> None:
    """From the gradients at the logits and values (zero elsewhere) to those of the weights."""
    count = states.shape[0]
    fill(weight_gradient, ZERO, weight_gradient.shape[0])
    for index in range(network.units if network.layers.shape[0] == 0 else 0):
        first, stride = _table_entry(network, index, activations.shape[1])
        for k in range(count):
            weight_gradient[np.uint64(first + states[k] * stride)] = gradients[index, k]
    for layer in range(network.layers.shape[0] - 1, -1, -1):
        source, inputs, target, outputs, first, relu = network.layers[layer]
        for output in range(outputs):
            gradient, unit = gradients[target + output], activations[target + output]
            total = ZERO
            for k in range(count):
                gradient[k] = ZERO if relu and unit[k] <= ZERO else gradient[k]
                total += gradient[k]
            weight_gradient[first + inputs * outputs + output] = total
            for index in range(inputs):
                at = first + index * outputs + output
                weight_gradient[at] = _dot(activations[source + index], gradient, count)
                if source > 0:
                    _add_scaled(gradients[source + index], gradient, weights[at], count)
