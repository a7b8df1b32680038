"""A policy as a Keras 3 model of stock layers, and as a TensorFlow SavedModel."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ermas.export.network import Array, step
from ermas.export.policy import Policy
from ermas.models.conv_lstm import NORM_EPSILON
from ermas.models.conv_lstm_maps import STRIDE

layers = keras.layers


@contextmanager
def _eagerly() -> Iterator[None]:
    """Importing `ray.rllib` puts TensorFlow into graph mode, where variables have no values."""
    with tf.__internal__.eager_context.eager_mode():
        yield


class KerasOperations:
    """The `Operations` of `network`. Each adds a layer, whatever the user's Keras defaults are."""

    def __init__(self, policy: Policy):
        self._weights = policy.weights

    def _add(
        self, kind: Any, inputs: Array, names: Sequence[str], *arguments: Any, **options: Any
    ) -> Array:
        """Apply a new layer that holds the weights called `names`."""
        name = names[0].removesuffix("/kernel").removesuffix("/gamma").replace("/", "_")
        layer = kind(*arguments, name=f"{name}_layer", dtype="float32", **options)
        outputs = layer(inputs)
        layer.set_weights([self._weights[each] for each in names])
        return outputs

    def dense(self, layer: str, inputs: Array) -> Array:
        names = f"{layer}/kernel", f"{layer}/bias"
        return self._add(layers.Dense, inputs, names, len(self._weights[names[1]]))

    def project(self, name: str, inputs: Array) -> Array:
        return self._add(layers.Dense, inputs, [name], self._weights[name].shape[1], use_bias=False)

    def convolve(self, layer: str, images: Array) -> Array:
        names = f"{layer}/kernel", f"{layer}/bias"
        side, _, _, filters = self._weights[names[0]].shape
        return self._add(
            layers.Conv2D, images, names, filters, side, STRIDE, data_format="channels_last"
        )

    def normalise(self, layer: str, inputs: Array) -> Array:
        names = f"{layer}/gamma", f"{layer}/beta"
        return self._add(layers.LayerNormalization, inputs, names, epsilon=NORM_EPSILON)

    def look_up(self, name: str, indices: Array) -> Array:
        whole = keras.ops.cast(indices, "int32")
        return self._add(layers.Embedding, whole, [name], *self._weights[name].shape)

    def number(self, inputs: Array, strides: Sequence[int]) -> Array:
        return keras.ops.sum(keras.ops.cast(inputs, "int32") * np.array(strides, np.int32), axis=1)

    def zeros(self, inputs: Array, width: int) -> Array:
        return keras.ops.tile(keras.ops.zeros_like(inputs[:, :1], "float32"), (1, width))

    def reshape(self, inputs: Array, shape: Sequence[int]) -> Array:
        return layers.Reshape(shape, dtype="float32")(inputs)

    def channels_last(self, images: Array) -> Array:
        return layers.Permute((2, 3, 1), dtype="float32")(images)

    def join(self, parts: Sequence[Array]) -> Array:
        return layers.Concatenate(dtype="float32")(list(parts)) if len(parts) > 1 else parts[0]

    def relu(self, inputs: Array) -> Array:
        return layers.ReLU(dtype="float32")(inputs)

    def tanh(self, inputs: Array) -> Array:
        return layers.Activation("tanh", dtype="float32")(inputs)

    def clip(self, inputs: Array, low: float, high: float) -> Array:
        return keras.ops.clip(inputs, low, high)


def build_model(policy: Policy) -> Any:
    inputs = [keras.Input((width,), name=n, dtype="float32") for n, width in policy.inputs.items()]
    results = keras.tree.flatten(step(KerasOperations(policy), policy, *inputs))
    outputs = [
        layers.Identity(name=name, dtype="float32")(result)
        for name, result in zip(policy.outputs, results, strict=True)
    ]
    if policy.memory_size:
        return keras.Model(inputs, outputs, name="planner")
    return keras.Model(inputs[0], outputs[0], name="planner")


@_eagerly()
def save_keras(policy: Policy, path: Path) -> None:
    build_model(policy).save(path)


@_eagerly()
def save_saved_model(policy: Policy, path: Path) -> None:
    """The loaded object is callable. Its `serving_default` takes and gives tensors by name."""
    model = build_model(policy)
    inputs = [tf.TensorSpec((None, width), tf.float32, n) for n, width in policy.inputs.items()]

    def call(*arrays: Array) -> Array:
        return model(list(arrays) if policy.memory_size else arrays[0])

    def serve(*arrays: Array) -> dict[str, Array]:
        return dict(zip(policy.outputs, keras.tree.flatten(module.__call__(*arrays)), strict=True))

    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.__call__ = tf.function(call, input_signature=inputs, autograph=False)
    signature = tf.function(serve, input_signature=inputs, autograph=False)
    tf.get_logger().setLevel("ERROR")  # On a full disk, it would first warn about its own caches.
    # Without a root handler, TensorFlow installs one that repeats each of our messages.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        tf.saved_model.save(module, str(path), signatures=signature)
    except tf.errors.OpError as error:
        raise OSError(f"TensorFlow reports {type(error).__name__}") from error
    finally:
        logging.root.removeHandler(placeholder)
