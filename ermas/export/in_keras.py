"""A policy as a Keras 3 model of stock layers, and as a TensorFlow SavedModel.

Each layer states its type and layout, so that the user's Keras defaults change nothing.
"""

import logging
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from ermas.export.policy import Policy
from ermas.models.conv_lstm import INDEX_MAP, MAP, NORM_EPSILON
from ermas.models.conv_lstm_maps import STRIDE

FLOAT = {"dtype": "float32"}
# Importing `ray.rllib` puts TensorFlow into graph mode, where variables have no values.
_eager_mode = tf.__internal__.eager_context.eager_mode


class Network:
    """One step of each architecture of `ermas.models`, on tensors with a leading batch axis."""

    def __init__(self, policy: Policy):
        self._policy, self._role, self._weights = policy, policy.role, policy.weights

    def step(self, observation: Any, memory: Any = None) -> list[Any]:
        """The logits before masking, and a recurrent policy's next memory."""
        if self._policy.architecture == "random":
            zeros = ops.zeros_like(observation[:, :1], "float32")
            return [ops.tile(zeros, (1, self._role.outputs))]
        if self._policy.architecture == "ppo_table":
            terms = ops.cast(observation, "int32") * np.array(self._role.strides, np.int32)
            return [self._look_up("logits/table", ops.sum(terms, axis=1))]
        if memory is not None:
            output, cell = self._lstm(self._encode(observation), memory)
            return [self._dense("logits", output), _join([output, cell])]
        for layer in (*self._layers("shared{}", 0), *self._layers("pre_logits{}", 0)):
            observation = self._dense(layer, observation, "relu")
        return [self._dense("logits", observation)]

    def _encode(self, observation: Any) -> Any:
        fields = {name: observation[:, part] for name, part in self._role.slices().items()}
        seen = [self._see(fields.pop(MAP), fields.pop(INDEX_MAP))] if MAP in fields else []
        hidden = _join([*seen, *fields.values()])
        for layer in self._layers("dense{}_pol", 1):
            hidden = self._dense(layer, hidden, "relu")
        normalise = layers.LayerNormalization(epsilon=NORM_EPSILON, **FLOAT)
        return self._apply(normalise, hidden, "layer_norm_pol/gamma", "layer_norm_pol/beta")

    def _see(self, planes: Any, indices: Any) -> Any:
        """Convolve the map's channels, followed by the embedding of each index map."""
        (sides,) = (field.shape[1:] for field in self._role.fields if field.name == MAP)
        planes, indices = (
            layers.Permute((2, 3, 1), **FLOAT)(layers.Reshape((-1, *sides), **FLOAT)(flat))
            for flat in (planes, indices)
        )
        embedded = self._look_up("embedding_pol/embeddings", indices)
        images = _join([planes, layers.Reshape((*sides, -1), **FLOAT)(embedded)])
        for layer in self._layers("conv2D_{}_pol", 1):
            side, _, _, filters = self._weights[f"{layer}/kernel"].shape
            options = {"activation": "relu", "data_format": "channels_last", **FLOAT}
            convolve = layers.Conv2D(filters, side, STRIDE, **options)
            images = self._apply(convolve, images, f"{layer}/kernel", f"{layer}/bias")
        return layers.Reshape((-1,), **FLOAT)(images)

    def _lstm(self, inputs: Any, memory: Any) -> tuple[Any, Any]:
        """The new output and cell. No stock LSTM layer has the gate clip(0.2x + 0.5, 0, 1)."""
        output, cell = ops.split(memory, 2, axis=1)
        project = layers.Dense(4 * cell.shape[1], use_bias=False, **FLOAT)
        recurrent = self._apply(project, output, "lstm_pol/recurrent_kernel")
        parts = ops.split(self._dense("lstm_pol", inputs) + recurrent, 4, axis=1)
        admit, forget, emit = (ops.clip(parts[gate] * 0.2 + 0.5, 0.0, 1.0) for gate in (0, 1, 3))
        cell = forget * cell + admit * ops.tanh(parts[2])
        return emit * ops.tanh(cell), cell

    def _dense(self, layer: str, inputs: Any, activation: str | None = None) -> Any:
        dense = layers.Dense(len(self._weights[f"{layer}/bias"]), activation, **FLOAT)
        return self._apply(dense, inputs, f"{layer}/kernel", f"{layer}/bias")

    def _look_up(self, name: str, indices: Any) -> Any:
        embedding = layers.Embedding(*self._weights[name].shape, **FLOAT)
        return self._apply(embedding, ops.cast(indices, "int32"), name)

    def _apply(self, layer: Any, inputs: Any, *weights: str) -> Any:
        """Call a new layer, and give it the weights of these names."""
        layer.name = f"{weights[0].removesuffix('/kernel').replace('/', '_')}_layer"
        outputs = layer(inputs)
        layer.set_weights([self._weights[name] for name in weights])
        return outputs

    def _layers(self, pattern: str, first: int) -> Iterator[str]:
        names = map(pattern.format, count(first))
        return takewhile(lambda layer: f"{layer}/kernel" in self._weights, names)


def _join(parts: list[Any]) -> Any:
    return layers.Concatenate(**FLOAT)(parts) if len(parts) > 1 else parts[0]


def build_model(policy: Policy) -> Any:
    inputs = [keras.Input((width,), name=name, **FLOAT) for name, width in policy.inputs.items()]
    results = zip(policy.outputs, Network(policy).step(*inputs), strict=True)
    outputs = [layers.Identity(name=name, **FLOAT)(result) for name, result in results]
    if policy.memory_size:
        return keras.Model(inputs, outputs, name="planner")
    return keras.Model(inputs[0], outputs[0], name="planner")


def save_keras(policy: Policy, path: Path) -> None:
    with _eager_mode():
        build_model(policy).save(path)


def save_saved_model(policy: Policy, path: Path) -> None:
    """The loaded object is callable. Its `serving_default` takes and gives tensors by name."""

    def call(*arrays: Any) -> Any:
        return model(list(arrays) if policy.memory_size else arrays[0])

    def serve(*arrays: Any) -> dict[str, Any]:
        return dict(zip(policy.outputs, keras.tree.flatten(module.__call__(*arrays)), strict=True))

    inputs = [tf.TensorSpec((None, width), tf.float32, n) for n, width in policy.inputs.items()]
    tf.get_logger().setLevel("ERROR")  # On a full disk, it would first warn about its own caches.
    # Without a root handler, TensorFlow installs one that repeats each of our messages.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        with _eager_mode():
            model, module = build_model(policy), tf.Module()
            module.weights = [variable.value for variable in model.variables]
            module.__call__ = tf.function(call, input_signature=inputs, autograph=False)
            signature = tf.function(serve, input_signature=inputs, autograph=False)
            tf.saved_model.save(module, str(path), signatures=signature)
    except tf.errors.OpError as error:
        raise OSError(f"TensorFlow reports {type(error).__name__}") from error
    finally:
        logging.root.removeHandler(placeholder)
