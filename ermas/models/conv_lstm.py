"""The AI Economist's network: convolutions, dense layers, layer normalisation and an LSTM.

The policy and the critic are towers of the same shape. They run side by side, so most tensors here
have a first axis of `networks`: policies × towers. In float32 on the CPU, the first convolution and
the LSTM use the kernels of `conv_lstm_maps` and `conv_lstm_cell`.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import layer_norm

from ermas.models import conv_lstm_maps as maps
from ermas.models.base import Model, Output, Parameter, linear
from ermas.models.conv_lstm_cell import fused_lstm, plain_lstm
from ermas_envs.errors import InputError
from ermas_envs.protocol import Role

MAP, INDEX_MAP = "world-map", "world-idx_map"
LATER_FILTERS = 32
NORM_EPSILON = 1e-3
TOWERS = ("pol", "val")
_OUTPUT_LAYERS = ("logits/", "value/")

Shapes = dict[str, tuple[int, ...]]


class ConvLstm(Model):
    """`keras_conv_lstm`, with the published parameter names and shapes.

    The memory holds the policy's output and cell, then the critic's. `indices` is how many values
    the index maps take (agents + 2); by default, the whole vocabulary.
    """

    def __init__(
        self,
        role: Role,
        value_heads: int,
        *,
        num_conv: int,
        num_fc: int,
        fc_dim: int,
        lstm_cell_size: int,
        idx_emb_dim: int,
        input_emb_vocab: int,
        indices: int | None = None,
    ):
        fields, slices = {field.name: field.shape for field in role.fields}, role.slices()
        self._wiring: maps.Wiring | None = None
        self._grids: list[tuple[int, int]] = []
        """The size of the image before each convolution, and after the last."""
        self._num_fc, self._width = num_fc, lstm_cell_size
        self.memory_size = 4 * lstm_cell_size
        shapes: Shapes = {}
        self._seen = 0
        """How many features the convolutions give."""
        if MAP in fields:
            self._grids = _grids(fields[MAP][1], fields[MAP][2], num_conv)
            self._wiring = _wire(role, num_conv, _checked_indices(indices, input_emb_vocab))
            shapes["embedding/embeddings"] = (input_emb_vocab, idx_emb_dim)
            channels = fields[MAP][0] + fields[INDEX_MAP][0] * idx_emb_dim
            for layer in range(1, num_conv + 1):
                filters = maps.FILTERS if layer == 1 else LATER_FILTERS
                shapes |= _layer(f"conv2D_{layer}", maps.SIDE, maps.SIDE, channels, filters)
                channels = filters
            self._seen = math.prod(self._grids[-1]) * channels
        self._others = [part for name, part in slices.items() if name not in (MAP, INDEX_MAP)]
        size = self._seen + sum(part.stop - part.start for part in self._others)
        for layer in range(1, num_fc + 1):
            shapes |= _layer(f"dense{layer}", size, fc_dim)
            size = fc_dim
        shapes |= {"layer_norm/gamma": (size,), "layer_norm/beta": (size,)}
        shapes |= _layer("lstm", size, 4 * lstm_cell_size)
        shapes["lstm/recurrent_kernel"] = (lstm_cell_size, 4 * lstm_cell_size)
        self._tower = shapes
        policy = _in_tower(shapes, "pol") | _layer("logits", lstm_cell_size, role.outputs)
        critic = _in_tower(shapes, "val") | _layer("value", lstm_cell_size, value_heads)
        parameters = {
            name: Parameter(shape, name in critic) for name, shape in (policy | critic).items()
        }
        super().__init__(role, value_heads, parameters)

    @property
    def activations(self) -> int:
        dense = (self._num_fc + 2) * self._tower["layer_norm/gamma"][0]
        images = 0
        if self._wiring is not None:
            taps = math.prod(self._tower["conv2D_1/kernel"][:-1])
            images = math.prod(self._grids[1]) * (taps + 6 * maps.FILTERS)
            images += math.prod(self._grids[0]) * self._wiring.indices
        return self.role.features + 2 * (images + dense + 14 * self._width) + self.role.outputs

    @property
    def input_layers(self) -> tuple[list[str], list[int]]:
        features = [k for part in self._others for k in range(part.start, part.stop)]
        return ([f"dense1_{tower}" for tower in TOWERS], features) if self._num_fc else ([], [])

    def initial(self, name: str, generator: np.random.Generator) -> NDArray[np.float64]:
        """Keras's defaults: small embeddings, orthogonal recurrence, forget gates biased open."""
        shape = self.parameters[name].shape
        if name.endswith("/embeddings"):
            return generator.uniform(-0.05, 0.05, shape)
        if name.endswith("/gamma"):
            return np.ones(shape)
        if name.endswith("/recurrent_kernel"):
            basis, triangle = np.linalg.qr(generator.normal(size=shape[::-1]))
            return np.asarray(basis * np.sign(np.diag(triangle))).T
        if name.startswith("lstm_") and name.endswith("/bias"):
            return np.repeat([0.0, 1.0, 0.0, 0.0], self._width)
        return super().initial(name, generator)

    def prepared(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Weights in the form that `forward` works with, to reuse while they do not change.

        The first axis is still the policy. Tower layers gain a second axis, the tower.
        """
        if "lstm/kernel" in weights:
            return weights
        ready = {
            name: torch.stack([weights[_tagged(name, tower)] for tower in TOWERS], 1)
            for name in self._tower
        }
        gamma, beta = ready.pop("layer_norm/gamma"), ready.pop("layer_norm/beta")
        kernel = ready["lstm/kernel"]
        ready["lstm/bias"] = ready["lstm/bias"] + (beta.unsqueeze(-2) @ kernel).squeeze(-2)
        ready["lstm/kernel"] = gamma.unsqueeze(-1) * kernel
        if self._wiring is not None:
            embeddings = ready.pop("embedding/embeddings")[:, :, : self._wiring.indices]
            if _has_kernels(kernel):
                first = ready.pop("conv2D_1/kernel"), ready.pop("conv2D_1/bias")
                folded = maps.fold_embedding(*first, embeddings, self._wiring.map_channels)
                ready["sparse/table"], ready["sparse/bias"] = folded
            else:
                ready["embeddings"] = embeddings
        return ready | {name: weights[name] for name in weights if name.startswith(_OUTPUT_LAYERS)}

    def forward(
        self,
        weights: Mapping[str, Tensor],
        features: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
        critic: bool = True,
    ) -> Output:
        policies, sequences, steps, _ = features.shape
        towers = 2 if critic else 1
        layers = {
            name: (value if critic else value[:, :1]).flatten(0, 1)
            for name, value in self.prepared(weights).items()
            if not name.startswith(_OUTPUT_LAYERS)
        }
        if memory is None:
            memory = features.new_zeros(policies, sequences, self.memory_size)
        states = memory.reshape(policies, sequences, len(TOWERS), 2, self._width).transpose(1, 2)
        keep = features.new_ones(features.shape[:3]) if starts is None else starts.logical_not()
        inputs = self._encode(layers, features.flatten(1, 2), towers)
        outputs, state = (fused_lstm if _has_kernels(features) else plain_lstm)(
            inputs.view(policies * towers, sequences, steps, -1),
            states[:, :towers].flatten(0, 1),
            _for_each_tower(keep.to(features.dtype), towers),
            *(layers[f"lstm/{name}"] for name in ("kernel", "recurrent_kernel", "bias")),
        )
        by_tower = outputs.view(policies, towers, sequences * steps, self._width).unbind(1)
        results = [
            linear(weights, layer, rows).view(policies, sequences, steps, -1)
            for layer, rows in zip(("logits", "value"), by_tower, strict=False)
        ]
        after = (*state.view_as(states[:, :towers]).unbind(1), *states.unbind(1)[towers:])
        return Output(results[0], results[1] if critic else None, torch.cat(after, 2).flatten(2))

    def _encode(self, layers: Mapping[str, Tensor], rows: Tensor, towers: int) -> Tensor:
        """Observations [policies, rows, features] → the LSTM's inputs [networks, rows, size]."""
        others = torch.cat([rows[..., :0], *(rows[..., part] for part in self._others)], -1)
        hidden, done = _for_each_tower(others, towers), 0
        if self._wiring is not None:
            seen = self._convolve(layers, rows, towers, self._wiring)
            if self._num_fc:  # Two products spare the gradient of the observations.
                sizes = [self._seen, others.shape[-1]]
                for_seen, for_others = torch.split(layers["dense1/kernel"], sizes, 1)
                hidden = torch.baddbmm(layers["dense1/bias"].unsqueeze(1), hidden, for_others)
                hidden, done = hidden.baddbmm_(seen, for_seen).relu_(), 1
            else:
                hidden = torch.cat([seen, hidden], -1)
        for layer in range(done + 1, self._num_fc + 1):
            hidden = linear(layers, f"dense{layer}", hidden).relu_()
        return layer_norm(hidden, hidden.shape[-1:], eps=NORM_EPSILON)

    def _convolve(
        self, layers: Mapping[str, Tensor], rows: Tensor, towers: int, wiring: maps.Wiring
    ) -> Tensor:
        """The flattened result of the convolutions: [networks, rows, self._seen]."""
        networks, count = len(rows) * towers, rows.shape[1]
        sparse = "sparse/table" in layers
        if sparse:
            table, bias = (
                torch.unflatten(layers[f"sparse/{name}"], 0, (-1, towers))
                for name in ("table", "bias")
            )
            images = maps.sparse_convolution(table, bias, rows, wiring)
        else:
            images = self._embed(layers["embeddings"], _for_each_tower(rows, towers))
        for layer in range(2 if sparse else 1, len(self._grids)):
            kernel = layers[f"conv2D_{layer}/kernel"]
            if not (sparse and layer == 2):  # The sparse convolution writes patches itself.
                grid = self._grids[layer - 1]
                images = maps.patches(images.reshape(networks, count, *grid, kernel.shape[-2]))
            kernel, bias = kernel.flatten(1, 3), layers[f"conv2D_{layer}/bias"].unsqueeze(1)
            images = torch.baddbmm(
                bias, images.reshape(networks, -1, kernel.shape[1]), kernel
            ).relu_()
        return images.view(networks, count, self._seen)

    def _embed(self, embeddings: Tensor, rows: Tensor) -> Tensor:
        """Map channels, then embedded indices: [networks, rows, pixels, channels].

        A product with one-hot indices has a gradient that needs no sorting or scattering.
        """
        slices, pixels = self.role.slices(), math.prod(self._grids[0])
        planes, indices = (
            torch.unflatten(rows[..., slices[name]], -1, (-1, pixels)).mT
            for name in (MAP, INDEX_MAP)
        )
        values = torch.arange(embeddings.shape[1], device=rows.device)
        one_hot = (indices.unsqueeze(-1) == values).to(rows.dtype)
        embedded = torch.bmm(one_hot.flatten(1, 3), embeddings)
        return torch.cat([planes, embedded.view(*planes.shape[:3], -1)], -1)


def _has_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and not torch.compiler.is_exporting()


def _for_each_tower(tensor: Tensor, towers: int) -> Tensor:
    """[policies, ...] → [networks, ...]. One policy needs no copy."""
    return tensor.unsqueeze(1).expand(-1, towers, *tensor.shape[1:]).flatten(0, 1)


def _layer(name: str, *shape: int) -> Shapes:
    return {f"{name}/kernel": shape, f"{name}/bias": shape[-1:]}


def _tagged(name: str, tower: str) -> str:
    return name.replace("/", f"_{tower}/")


def _in_tower(shapes: Shapes, tower: str) -> Shapes:
    return {_tagged(name, tower): shape for name, shape in shapes.items()}


def _grids(height: int, width: int, num_conv: int) -> list[tuple[int, int]]:
    most = (min(height, width) + 1).bit_length() - 2
    if not 1 <= num_conv <= most:
        advice = f"Set num_conv between 1 and {most}, or use" if most >= 1 else "Use"
        raise InputError(
            f"num_conv is {num_conv}, which does not fit observed maps of {height}×{width} cells. "
            f"{advice} a larger world_size or mobile_agent_observation_range."
        )
    grids = [(height, width)]
    for _ in range(num_conv):
        height, width = ((side - maps.SIDE) // maps.STRIDE + 1 for side in (height, width))
        grids.append((height, width))
    return grids


def _checked_indices(indices: int | None, vocabulary: int) -> int:
    if indices is not None and indices > vocabulary:
        raise InputError(
            f"input_emb_vocab is {vocabulary}, too small for {indices - 2} agents. "
            f"Set it to {indices} or more."
        )
    return vocabulary if indices is None else indices


def _wire(role: Role, num_conv: int, indices: int) -> maps.Wiring:
    shapes, slices = {field.name: field.shape for field in role.fields}, role.slices()
    channels, height, width = shapes[MAP]
    index_maps = slices[INDEX_MAP].start, shapes[INDEX_MAP][0], indices
    links = maps.link_pixels(height, width, as_patches=num_conv > 1)
    return maps.Wiring(slices[MAP].start, channels, *index_maps, *links)
