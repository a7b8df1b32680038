"""One step of each architecture, written once in operations that torch and Keras both have.

The models that train are built for speed, with a policy axis and compiled kernels, so they cannot
be saved for another program. Every array here has a leading batch axis.
"""

from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from typing import Any, Protocol

from ermas.export.policy import Policy
from ermas.models.conv_lstm import INDEX_MAP, MAP

Array = Any


class Operations(Protocol):
    """A library's version of each step. A `layer` is the first part of its weights' names."""

    def dense(self, layer: str, inputs: Array) -> Array:
        """inputs·kernel + bias."""

    def project(self, name: str, inputs: Array) -> Array:
        """The product with the weights called `name`."""

    def convolve(self, layer: str, images: Array) -> Array:
        """Channels come last, in and out."""

    def normalise(self, layer: str, inputs: Array) -> Array: ...

    def look_up(self, name: str, indices: Array) -> Array:
        """Rows of the weights called `name`, along a new last axis."""

    def number(self, inputs: Array, strides: Sequence[int]) -> Array:
        """Each row's dot product with `strides`, in integers."""

    def zeros(self, inputs: Array, width: int) -> Array:
        """One row for each row of `inputs`."""

    def reshape(self, inputs: Array, shape: Sequence[int]) -> Array:
        """`shape` leaves out the batch axis."""

    def channels_last(self, images: Array) -> Array: ...

    def join(self, parts: Sequence[Array]) -> Array:
        """Along the last axis."""

    def relu(self, inputs: Array) -> Array: ...

    def tanh(self, inputs: Array) -> Array: ...

    def clip(self, inputs: Array, low: float, high: float) -> Array: ...


def step(ops: Operations, policy: Policy, observation: Array, memory: Array = None) -> Array:
    """The logits before masking, or for a recurrent policy (logits, next memory)."""
    if policy.architecture == "random":
        return ops.zeros(observation, policy.role.outputs)
    if policy.architecture == "ppo_table":
        return ops.look_up("logits/table", ops.number(observation, policy.role.strides))
    if policy.memory_size:
        output, cell = _lstm(ops, policy, _encode(ops, policy, observation), memory)
        return ops.dense("logits", output), ops.join([output, cell])
    hidden = observation
    for layer in (*_layers(policy, "shared{}", 0), *_layers(policy, "pre_logits{}", 0)):
        hidden = ops.relu(ops.dense(layer, hidden))
    return ops.dense("logits", hidden)


def _layers(policy: Policy, pattern: str, first: int) -> Iterator[str]:
    names = map(pattern.format, count(first))
    return takewhile(lambda layer: f"{layer}/kernel" in policy.weights, names)


def _encode(ops: Operations, policy: Policy, observation: Array) -> Array:
    fields = {name: observation[:, part] for name, part in policy.role.slices().items()}
    planes, indices = fields.pop(MAP, None), fields.pop(INDEX_MAP, None)
    seen = [] if planes is None else [_see(ops, policy, planes, indices)]
    hidden = ops.join([*seen, *fields.values()])
    for layer in _layers(policy, "dense{}_pol", 1):
        hidden = ops.relu(ops.dense(layer, hidden))
    return ops.normalise("layer_norm_pol", hidden)


def _see(ops: Operations, policy: Policy, planes: Array, indices: Array) -> Array:
    """Convolve the map's channels, followed by the embedding of each index map."""
    shapes = {field.name: field.shape for field in policy.role.fields}
    planes = ops.channels_last(ops.reshape(planes, shapes[MAP]))
    indices = ops.channels_last(ops.reshape(indices, shapes[INDEX_MAP]))
    embedded = ops.look_up("embedding_pol/embeddings", indices)
    images = ops.join([planes, ops.reshape(embedded, (*shapes[MAP][1:], -1))])
    for layer in _layers(policy, "conv2D_{}_pol", 1):
        images = ops.relu(ops.convolve(layer, images))
    return ops.reshape(images, (-1,))


def _lstm(ops: Operations, policy: Policy, inputs: Array, memory: Array) -> tuple[Array, Array]:
    """The new output and cell. No stock LSTM layer has the gate clip(0.2x + 0.5, 0, 1)."""
    width = policy.memory_size // 2
    output, cell = memory[:, :width], memory[:, width:]
    drive = ops.dense("lstm_pol", inputs) + ops.project("lstm_pol/recurrent_kernel", output)
    parts = [drive[:, start : start + width] for start in range(0, 4 * width, width)]
    admit, forget, emit = (ops.clip(parts[gate] * 0.2 + 0.5, 0.0, 1.0) for gate in (0, 1, 3))
    cell = forget * cell + admit * ops.tanh(parts[2])
    return emit * ops.tanh(cell), cell
