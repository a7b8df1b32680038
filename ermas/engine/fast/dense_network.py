"""Passes of a dense network over a few rows at a time, so that everything stays in the cache.

A row of activations holds the features and then each layer's outputs, each padded to whole vectors.
The weights are packed to match. No sum runs over padding, so what it holds does not matter.
"""

from typing import NamedTuple

import numpy as np

from ermas.engine.fast.vectors import (
    NO_FLOOR,
    TILE_ROWS,
    WIDTH,
    Matrix,
    aligned_zeros,
    if_less,
    lane_numbers,
    largest_of,
    load,
    multiply,
    padded,
    repeated,
    store,
    sum_of,
)
from ermas.engine.softmax import EXCLUDED, LOWEST_LOGIT, exp_series
from ermas.models.base import Model
from ermas.models.dense import Dense
from ermas_envs.device import Array
from ermas_envs.kernels import rule

ROWS = 32
"""In one pass."""
ZERO = np.float32(0.0)
TOP, TOTAL, SPREAD = range(3)
"""Of a head in a row: the top logit, Σ w, and Σ w·(logit − top), where w = e^(logit − top)."""


class Layer(NamedTuple):
    source: int
    """The column of the activations at which its inputs start."""
    inputs: int
    target: int
    outputs: int
    kernel: int
    """Where its kernel starts in the packed weights."""
    bias: int
    transposed: int
    relu: int


class DenseNetwork(NamedTuple):
    layers: Array
    """[layers, the fields of `Layer`]: the trunk, the actor, and then the critic."""
    actor_layers: int
    """How many layers the logits need."""
    logits_at: int
    values_at: int
    units: int
    """The length of a row of activations."""
    heads: Array
    """[heads, (first logit, choices, first column in `Scratch.weights`)]"""
    bounds: Array
    """[continuous actions, (lowest, highest)], or None without any."""
    continuous_at: int
    places: Array
    """[flat weights, 2]: where each is packed, and where in its transposed kernel."""
    gradient_size: int
    """A gradient is laid out like the start of the packed weights."""
    packed_size: int


class Scratch(NamedTuple):
    """One thread's arrays [ROWS, …]."""

    activations: Array
    masks: Array
    weights: Array
    """e^(logit − top), or 0 where masked. Each head is padded to whole vectors."""
    summaries: Array
    """[ROWS, heads, (TOP, TOTAL, SPREAD)]"""


def _layer_groups(model: Model) -> list[list[list[str]]]:
    """The layers of the trunk, actor and critic. Layers in one list are computed as one."""
    if not isinstance(model, Dense):
        return [[], [], []]
    trunk, actor, critic = (
        [[n] for n in part] for part in (model.trunk, model.actor, model.critic)
    )
    if not actor and not critic:
        return [trunk, [["logits", "values"]], []]
    return [trunk, [*actor, ["logits"]], [*critic, ["values"]]]


def describe(model: Model) -> DenseNetwork:
    """Lay out a `Dense` model, or a `Random` one, whose outputs are never written and stay 0."""
    role, groups = model.role, _layer_groups(model)
    flat = np.split(np.arange(model.size), np.cumsum([p.size for p in model.parameters.values()]))
    index = {name: flat[k].reshape(p.shape) for k, (name, p) in enumerate(model.parameters.items())}
    layers: list[Layer] = []
    places, kernels = np.zeros((model.size, 2), np.uint32), []
    unit = padded(role.features)
    starts = {"logits": unit, "values": unit}
    at = trunk_end = 0
    for group in groups:
        source = trunk_end
        for names in group:
            kernel = np.hstack([index[f"{name}/kernel"] for name in names])
            bias = np.hstack([index[f"{name}/bias"] for name in names])
            (inputs, outputs), width = kernel.shape, padded(len(bias))
            bias_at = at + padded(inputs, TILE_ROWS) * width
            places[kernel] = (at + width * np.arange(inputs)[:, None] + np.arange(outputs))[
                ..., None
            ]
            places[bias] = bias_at + np.arange(outputs)[:, None]
            starts[names[-1]] = unit + outputs - len(index[f"{names[-1]}/bias"])
            starts[names[0]] = unit
            relu = names[0] not in ("logits", "values")
            layers.append(Layer(source, inputs, unit, outputs, at, bias_at, 0, relu))
            kernels.append(kernel)
            source, unit, at = unit, unit + width, bias_at + width
        trunk_end = source if group is groups[0] else trunk_end
    gradient_size = at
    for k, (layer, kernel) in enumerate(zip(layers, kernels, strict=True)):
        if layer.source:  # No gradient flows back to the features.
            inputs, outputs = np.indices(kernel.shape)
            places[kernel, 1] = at + outputs * padded(layer.inputs) + inputs
            layers[k], at = layer._replace(transposed=at), at + layer.outputs * padded(layer.inputs)
    choices = np.array(role.heads, np.int64)
    widths = -(-choices // WIDTH) * WIDTH
    return DenseNetwork(
        layers=np.array(layers, np.int64).reshape(-1, len(Layer._fields)),
        actor_layers=len(groups[0]) + len(groups[1]),
        logits_at=starts["logits"],
        values_at=starts["values"],
        units=max(unit, starts["logits"] + padded(role.outputs)) + WIDTH,
        heads=np.stack([choices.cumsum() - choices, choices, widths.cumsum() - widths], axis=1),
        bounds=np.array(role.bounds, np.float32) if role.bounds else None,
        continuous_at=starts["logits"] + role.logits,
        places=places,
        gradient_size=gradient_size,
        packed_size=at,
    )


def new_scratch(network: DenseNetwork, count: int) -> Scratch:
    """`count` of them, along a first axis. The masks start by allowing everything."""
    width = sum(padded(choices) for choices in network.heads[:, 1])
    return Scratch(
        activations=aligned_zeros(count, ROWS, network.units),
        masks=np.ones((count, ROWS, width + WIDTH), np.uint8),
        weights=aligned_zeros(count, ROWS, width),
        summaries=aligned_zeros(count, ROWS, len(network.heads), 3),
    )


@rule
def own_scratch(scratch: Scratch, index: int) -> Scratch:
    activations, masks, weights, summaries = scratch
    return Scratch(activations[index], masks[index], weights[index], summaries[index])


@rule
def pack(network: DenseNetwork, weights: Array, packed: Array) -> None:
    for k in range(weights.shape[0]):
        packed[network.places[k, 0]] = packed[network.places[k, 1]] = weights[k]


@rule
def forward(
    network: DenseNetwork, packed: Array, activations: Array, rows: int, critic: bool
) -> None:
    """From the features in the first `rows` rows of `activations`, fill in the rest."""
    units = network.units
    for layer in range(network.layers.shape[0] if critic else network.actor_layers):
        source, inputs, target, outputs, kernel, bias, _, relu = network.layers[layer]
        width = (outputs + WIDTH - 1) & -WIDTH
        multiply(
            Matrix(activations, target, units, 1),
            Matrix(packed, bias, 0, 1),
            Matrix(activations, source, units, 1),
            Matrix(packed, kernel, width, 1),
            (rows, width, inputs),
            ZERO if relu else NO_FLOOR,
        )


@rule
def backward(
    network: DenseNetwork, packed: Array, activations: Array, deltas: Array, rows: int, sums: Array
) -> None:
    """Add the weights' gradient to `sums`. `deltas` has those of the logits and the values.

    It is laid out like the activations, with one more row, of zeros.
    """
    units, layers = network.units, network.layers
    for layer in range(layers.shape[0] - 1, -1, -1):
        source, inputs, target, outputs, kernel, bias, transposed, relu = layers[layer]
        width = (outputs + WIDTH - 1) & -WIDTH
        for column in range(0, width, WIDTH):
            total = repeated(ZERO)
            for row in range(rows):
                at = row * units + target + column
                delta = load(deltas, at)
                if relu:
                    delta = if_less(ZERO, load(activations, at), delta, ZERO)
                    store(deltas, at, delta)
                total += delta
            store(sums, bias + column, load(sums, bias + column) + total)
        gradient = Matrix(sums, kernel, width, 1)
        outgoing = Matrix(deltas, target, units, 1)
        incoming = Matrix(activations, source, 1, units)
        multiply(gradient, gradient, incoming, outgoing, (inputs, width, rows), NO_FLOOR)
        if source:
            below, width = Matrix(deltas, source, units, 1), (inputs + WIDTH - 1) & -WIDTH
            # Where the actor leaves the trunk, the critic has already put its part.
            critic = network.actor_layers
            joins = layer < critic < layers.shape[0] and layers[critic, 0] == source
            base = below if joins else Matrix(deltas, ROWS * units, 0, 1)
            weights = Matrix(packed, transposed, width, 1)
            multiply(below, base, outgoing, weights, (rows, width, outputs), NO_FLOOR)


@rule
def softmax(network: DenseNetwork, scratch: Scratch, rows: int) -> None:
    """Fill `weights` and `summaries`. A mask that allows nothing counts as allowing everything."""
    activations, masks, weights, summaries = scratch
    for head in range(network.heads.shape[0]):
        first, choices, column = network.heads[head]
        for row in range(rows):
            logits_at = row * network.units + network.logits_at + first
            mask_at, weights_at = row * masks.shape[1] + first, row * weights.shape[1] + column
            top = EXCLUDED
            for least in range(1, -1, -1):  # The least entry of the mask that allows a choice.
                tops = repeated(EXCLUDED)
                for k in range(0, choices, WIDTH):
                    logits = load(activations, logits_at + k)
                    logits = if_less(load(masks, mask_at + k), least, EXCLUDED, logits)
                    logits = if_less(lane_numbers(), choices - k, logits, EXCLUDED)
                    store(weights, weights_at + k, logits)
                    tops = if_less(tops, logits, logits, tops)
                top = largest_of(tops)
                if top > EXCLUDED:
                    break
            summaries[row, head, TOP] = top
        for row in range(rows):
            weights_at = row * weights.shape[1] + column
            totals = spreads = repeated(ZERO)
            for at in range(weights_at, weights_at + choices, WIDTH):
                logits = load(weights, at)
                gaps = logits - summaries[row, head, TOP]
                gaps = if_less(gaps, LOWEST_LOGIT, LOWEST_LOGIT, gaps)
                powers = if_less(logits, EXCLUDED / 2, ZERO, exp_series(gaps))
                store(weights, at, powers)
                totals, spreads = totals + powers, spreads + powers * gaps
            summaries[row, head, TOTAL] = sum_of(totals)
            summaries[row, head, SPREAD] = sum_of(spreads)
