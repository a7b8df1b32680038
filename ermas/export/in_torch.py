"""A policy as a plain torch module, and as a `torch.export` program."""

import io
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ermas.export.network import Array, step
from ermas.export.policy import Policy
from ermas.models.conv_lstm import NORM_EPSILON
from ermas.models.conv_lstm_maps import STRIDE


class TorchNetwork(torch.nn.Module):
    """The `Operations` of `network`, on weights that it holds as buffers."""

    def __init__(self, policy: Policy):
        super().__init__()
        self.policy = policy
        for name, array in policy.weights.items():
            self.register_buffer(name.replace("/", "_"), torch.tensor(array, dtype=torch.float32))

    def forward(self, observation: Tensor, memory: Tensor | None = None) -> Array:
        return step(self, self.policy, observation, memory)

    def _weights(self, *name: str) -> Tensor:
        return self.get_buffer("_".join(name).replace("/", "_"))

    def dense(self, layer: str, inputs: Tensor) -> Tensor:
        return torch.addmm(self._weights(layer, "bias"), inputs, self._weights(layer, "kernel"))

    def project(self, name: str, inputs: Tensor) -> Tensor:
        return inputs @ self._weights(name)

    def convolve(self, layer: str, images: Tensor) -> Tensor:
        kernel = self._weights(layer, "kernel").permute(3, 2, 0, 1)
        bias = self._weights(layer, "bias")
        return functional.conv2d(images.movedim(3, 1), kernel, bias, STRIDE).movedim(1, 3)

    def normalise(self, layer: str, inputs: Tensor) -> Tensor:
        gamma, beta = self._weights(layer, "gamma"), self._weights(layer, "beta")
        return functional.layer_norm(inputs, gamma.shape, gamma, beta, NORM_EPSILON)

    def look_up(self, name: str, indices: Tensor) -> Tensor:
        return functional.embedding(indices.long(), self._weights(name))

    def number(self, inputs: Tensor, strides: Sequence[int]) -> Tensor:
        whole = inputs.long()
        return (whole * whole.new_tensor(strides)).sum(1)

    def zeros(self, inputs: Tensor, width: int) -> Tensor:
        return inputs.new_zeros(inputs.shape[0], width)

    def reshape(self, inputs: Tensor, shape: Sequence[int]) -> Tensor:
        return torch.unflatten(inputs.flatten(1), 1, shape)

    def channels_last(self, images: Tensor) -> Tensor:
        return images.movedim(1, 3)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), -1)

    def relu(self, inputs: Tensor) -> Tensor:
        return inputs.relu()

    def tanh(self, inputs: Tensor) -> Tensor:
        return inputs.tanh()

    def clip(self, inputs: Tensor, low: float, high: float) -> Tensor:
        return inputs.clamp(low, high)


def save_program(policy: Policy, path: Path) -> None:
    # Traced on one row, the program would take no other number of rows.
    examples = tuple(torch.zeros(2, width, dtype=torch.float32) for width in policy.inputs.values())
    batch = torch.export.Dim("batch")
    shapes = tuple({0: batch} for _ in examples)
    program = torch.export.export(TorchNetwork(policy), examples, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds paths on this machine.
    content = io.BytesIO()
    torch.export.save(program, content)  # Its own writer aborts the process if a file fails.
    path.write_bytes(content.getvalue())
