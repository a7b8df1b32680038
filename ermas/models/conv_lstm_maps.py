"""The conv-LSTM's first convolution on the CPU, at a cost that follows the non-zero pixels.

Maps are nearly empty. Each non-zero pixel adds rows of a table to the outputs that see it, and the
embedding is folded into that table. The outputs are written in whatever order the next layer
reads them, so no patches are ever copied.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from ermas_envs.device import CPU, Array
from ermas_envs.kernels import Kernel, rule

SIDE = 3
STRIDE = 2
TAPS = SIDE * SIDE
FILTERS = 16
_PARTS = 8
"""Rows are summed in this many parts, so that gradients do not depend on the thread count."""


class Wiring(NamedTuple):
    """Where the maps lie in an observation, and which outputs each pixel feeds."""

    map_start: int
    map_channels: int
    index_start: int
    index_channels: int
    indices: int
    slots: int
    """Output positions per row. A position may fill several slots."""
    first_link: NDArray[np.uint32]
    """[pixels + 1]: pixel p has links first_link[p] to first_link[p + 1]."""
    links: NDArray[np.uint32]
    """[links, 2]: the offsets, in floats, of a slot and of the kernel tap that feeds it."""


def patches(images: Tensor) -> Tensor:
    """[..., H, W, C] → [..., H′, W′, 9·C]: what a 3×3 kernel of stride 2 sees, row by row."""
    return images.unfold(-3, SIDE, STRIDE).unfold(-3, SIDE, STRIDE).movedim(-3, -1).flatten(-3)


def link_pixels(height: int, width: int, as_patches: bool) -> tuple[int, Array, Array]:
    """`slots`, `first_link` and `links`, for outputs in image order or as the next patches."""
    seen = patches(torch.arange(height * width).view(height, width, 1))
    pixels = (patches(seen) if as_patches else seen).flatten().numpy()
    order = np.argsort(pixels, kind="stable")
    first_link = np.searchsorted(pixels[order], np.arange(height * width + 1))
    links = FILTERS * np.stack(np.divmod(order, TAPS), axis=1)
    return len(pixels) // TAPS, first_link.astype(np.uint32), links.astype(np.uint32)


def fold_embedding(
    kernel: Tensor, bias: Tensor, embeddings: Tensor, map_channels: int
) -> tuple[Tensor, Tensor]:
    """The table and bias of the same convolution over map channels and one-hot indices.

    Index 0 moves into the bias, so empty pixels cost nothing. Shapes, after any leading axes:
    kernel [3, 3, in, 16] and embeddings [indices, size] give a table [channels, 9, 16].
    """
    by_channel = kernel.flatten(-4, -3).transpose(-3, -2).flatten(-2)
    by_index_map = by_channel[..., map_channels:, :].unflatten(-2, (-1, embeddings.shape[-1]))
    by_index = embeddings.unsqueeze(-3) @ by_index_map
    empty = by_index[..., :1, :]
    table = torch.cat([by_channel[..., :map_channels, :], (by_index - empty).flatten(-3, -2)], -2)
    background = empty.unflatten(-1, (TAPS, FILTERS)).sum((-4, -3, -2))
    return table.unflatten(-1, (TAPS, FILTERS)), bias + background


@intrinsic  # type: ignore[untyped-decorator]
def _add_filters(_: Any, target: Any, at: Any, source: Any, start: Any, scale: Any) -> Any:
    """target[at:][:16] += scale·source[start:][:16], as one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), FILTERS)

        def address(position: int) -> Any:
            array = context.make_array(signature.args[position])
            data = array(context, builder, arguments[position]).data
            return builder.bitcast(
                builder.gep(data, [arguments[position + 1]]), vector.as_pointer()
            )

        scales = ir.Constant(vector, None)
        for lane in range(FILTERS):
            scales = builder.insert_element(scales, arguments[4], ir.IntType(32)(lane))
        term = builder.fmul(scales, builder.load(address(2), align=4, typ=vector))
        total = builder.fadd(builder.load(address(0), align=4, typ=vector), term)
        builder.store(total, address(0), align=4)

    return types.void(target, types.intp, source, types.intp, types.float32), generate


@rule
def _pass_pixel(
    wiring: Wiring, pixel: int, value: float, slots: Array, taps: Array, backward: bool
) -> None:
    """Add a pixel's taps to its slots or, for the gradient, its slots to its taps. [towers, ·]"""
    for link in range(wiring.first_link[pixel], wiring.first_link[pixel + 1]):
        slot, tap = wiring.links[link, 0], wiring.links[link, 1]
        for tower in range(len(slots)):
            if backward:
                _add_filters(taps[tower], tap, slots[tower], slot, value)
            else:
                _add_filters(slots[tower], slot, taps[tower], tap, value)


@rule
def _pass_row(wiring: Wiring, row: Array, slots: Array, table: Array, backward: bool) -> None:
    """Visit the non-zero pixels of one observation. The table is [towers, channels, 9·16]."""
    pixels = len(wiring.first_link) - 1
    for channel in range(wiring.map_channels):
        plane = row[wiring.map_start + channel * pixels :]
        for pixel in range(pixels):
            if plane[pixel] != 0:
                _pass_pixel(wiring, pixel, plane[pixel], slots, table[:, channel], backward)
    for channel in range(wiring.index_channels):
        plane = row[wiring.index_start + channel * pixels :]
        for pixel in range(pixels):
            if 0 < plane[pixel] < wiring.indices:
                entry = wiring.map_channels + channel * wiring.indices + int(plane[pixel])
                _pass_pixel(wiring, pixel, 1.0, slots, table[:, entry], backward)


@rule
def _convolve(
    index: int, wiring: Wiring, features: Array, table: Array, bias: Array, outputs: Array
) -> None:
    policy, row = divmod(index, features.shape[1])
    for tower in range(outputs.shape[1]):
        output = outputs[policy, tower, row]
        output[:] = 0
        for slot in range(wiring.slots):
            _add_filters(output, slot * FILTERS, bias[policy, tower], 0, 1.0)
    _pass_row(wiring, features[policy, row], outputs[policy, :, row], table[policy], False)
    for tower in range(outputs.shape[1]):
        output = outputs[policy, tower, row]
        for unit in range(len(output)):
            output[unit] = np.float32(0) if output[unit] < 0 else output[unit]


@rule
def _accumulate(
    index: int,
    wiring: Wiring,
    features: Array,
    outputs: Array,
    gradient: Array,
    scratch: Array,
    table: Array,
    bias: Array,
) -> None:
    """Sum the gradients of the table and the bias over one part of one policy's rows."""
    policy, part = divmod(index, _PARTS)
    rows = features.shape[1]
    for row in range(part * rows // _PARTS, (part + 1) * rows // _PARTS):
        for tower in range(outputs.shape[1]):
            output, incoming = outputs[policy, tower, row], gradient[policy, tower, row]
            active = scratch[index, tower]
            for unit in range(len(output)):
                active[unit] = incoming[unit] * np.float32(output[unit] > 0)
            for slot in range(wiring.slots):
                _add_filters(bias[index, tower], 0, active, slot * FILTERS, 1.0)
        _pass_row(wiring, features[policy, row], scratch[index], table[index], True)


_CONVOLVE = Kernel(_convolve)
_ACCUMULATE = Kernel(_accumulate)


class _SparseConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, bias: Tensor, features: Tensor, wiring: Wiring) -> Tensor:
        policies, rows, _ = features.shape
        outputs = features.new_empty(policies, table.shape[1], rows, wiring.slots * FILTERS)
        arrays = map(CPU.array, (features, table, bias, outputs))
        _CONVOLVE(CPU, policies * rows, wiring, *arrays)
        ctx.save_for_backward(features, outputs)
        ctx.wiring, ctx.table_shape = wiring, table.shape
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        features, outputs = ctx.saved_tensors
        policies, towers, _, width = outputs.shape
        parts = policies * _PARTS
        scratch = outputs.new_empty(parts, towers, width)
        table = outputs.new_zeros(parts, *ctx.table_shape[1:])
        bias = outputs.new_zeros(parts, towers, FILTERS)
        tensors = features, outputs, gradient.contiguous(), scratch, table, bias
        _ACCUMULATE(CPU, parts, ctx.wiring, *map(CPU.array, tensors))
        by_part = (policies, _PARTS)
        return table.unflatten(0, by_part).sum(1), bias.unflatten(0, by_part).sum(1), None, None


def sparse_convolution(table: Tensor, bias: Tensor, features: Tensor, wiring: Wiring) -> Tensor:
    """The rectified convolution of float32 observations [policies, rows, features].

    `table` and `bias` come from `fold_embedding`, with leading axes [policies, towers]. The result
    is [policies, towers, rows, slots·16].
    """
    tensors = table.flatten(-2).contiguous(), bias.contiguous(), features.contiguous()
    outputs: Tensor = _SparseConvolution.apply(*tensors, wiring)  # type: ignore[no-untyped-call]
    return outputs
