"""Keras's LSTM: gates in the order input, forget, cell, output, and clip(0.2x + 0.5, 0, 1).

Both versions take inputs [networks, sequences, steps, in], a state [networks, sequences, 2, width]
of outputs and cells, and `keep` [networks, sequences, steps], which is 0 where the state is cleared
before the step. They return the outputs [networks, sequences, steps, width] and the last state.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ermas_envs.device import CPU, Array
from ermas_envs.kernels import Kernel, rule

_SLOPE, _HALF, _ZERO, _ONE, _TANH_RANGE = np.array([0.2, 0.5, 0, 1, 9], np.float32)
_ODD = tuple(np.array([135135, 17325, 378, 1], np.float32))
_EVEN = tuple(np.array([135135, 62370, 3150, 28], np.float32))


def plain_lstm(
    inputs: Tensor, state: Tensor, keep: Tensor, kernel: Tensor, recurrent: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The LSTM in torch operations, for any device and precision."""
    driven = torch.baddbmm(bias.unsqueeze(1), inputs.flatten(1, 2), kernel)
    output, cell = state.unbind(2)
    outputs = []
    steps = driven.unflatten(1, keep.shape[1:]).unbind(2), keep.unsqueeze(-1).unbind(2)
    for drive, kept in zip(*steps, strict=True):
        gates = torch.baddbmm(drive, output * kept, recurrent)
        admit, forget, _, emit = (0.2 * gates + 0.5).clamp(0, 1).chunk(4, -1)
        cell = torch.addcmul(forget * cell * kept, admit, gates.chunk(4, -1)[2].tanh())
        output = emit * cell.tanh()
        outputs.append(output)
    return torch.stack(outputs, 2), torch.stack([output, cell], 2)


@rule
def _clip(x: Array, low: Array, high: Array) -> Array:
    """Unlike `min` and `max`, this keeps NaN."""
    x = low if x < low else x
    return high if x > high else x


@rule
def _tanh(x: Array) -> Array:
    """Lambert's continued fraction for tanh(x/2), doubled. It vectorises, and errs under 1e-6."""
    half = _HALF * _clip(x, -_TANH_RANGE, _TANH_RANGE)
    square = half * half
    odd = half * (_ODD[0] + square * (_ODD[1] + square * (_ODD[2] + square)))
    even = _EVEN[0] + square * (_EVEN[1] + square * (_EVEN[2] + square * _EVEN[3]))
    return (odd + odd) * even / (odd * odd + even * even)


@rule
def _gate(x: Array) -> Array:
    return _clip(_SLOPE * x + _HALF, _ZERO, _ONE)


@rule
def _gate_derivative(gate: Array) -> Array:
    return _SLOPE if (gate > _ZERO) & (gate < _ONE) else _ZERO


@rule
def _quarters(gates: Array) -> tuple[Array, Array, Array, Array]:
    width = len(gates) // 4
    return gates[:width], gates[width:], gates[2 * width :], gates[3 * width :]


@rule
def _step_forward(
    index: int,
    step: int,
    keep: Array,
    bias: Array,
    fed_back: Array,
    all_gates: Array,
    cells: Array,
    outputs: Array,
) -> None:
    """One step of one sequence. `all_gates` holds inputs·kernel, and receives the gates."""
    network, sequence = divmod(index, keep.shape[1])
    kept, gates = keep[network, sequence, step], all_gates[network, sequence, step]
    offsets, feedback = bias[network], fed_back[network, sequence]
    for unit in range(len(gates)):
        gates[unit] += offsets[unit] + kept * feedback[unit]
    admit, forget, candidate, emit = _quarters(gates)
    before, cell = cells[network, sequence, step], cells[network, sequence, step + 1]
    output = outputs[network, sequence, step]
    for unit in range(len(cell)):
        admit[unit], forget[unit] = _gate(admit[unit]), _gate(forget[unit])
    for unit in range(len(cell)):
        candidate[unit] = _tanh(candidate[unit])
    for unit in range(len(cell)):
        cell[unit] = kept * forget[unit] * before[unit] + admit[unit] * candidate[unit]
    for unit in range(len(cell)):
        emit[unit] = _gate(emit[unit])
        output[unit] = emit[unit] * _tanh(cell[unit])


@rule
def _step_backward(
    index: int,
    step: int,
    keep: Array,
    all_gates: Array,
    cells: Array,
    d_outputs: Array,
    d_fed_back: Array,
    d_cells: Array,
    d_gates: Array,
) -> None:
    """The gradient of `_step_forward`. `d_cells` moves from after the step to before it."""
    network, sequence = divmod(index, keep.shape[1])
    kept = keep[network, sequence, step]
    kept_next = keep[network, sequence, step + 1] if step + 1 < keep.shape[2] else _ONE
    admit, forget, candidate, emit = _quarters(all_gates[network, sequence, step])
    d_admit, d_forget, d_candidate, d_emit = _quarters(d_gates[network, sequence, step])
    before, cell = cells[network, sequence, step], cells[network, sequence, step + 1]
    d_output, d_later = d_outputs[network, sequence, step], d_fed_back[network, sequence]
    d_cell = d_cells[network, sequence]
    for unit in range(len(cell)):
        total, squashed = d_output[unit] + kept_next * d_later[unit], _tanh(cell[unit])
        gate = emit[unit]
        d_emit[unit] = total * squashed * _gate_derivative(gate)
        d_cell[unit] += total * gate * (_ONE - squashed * squashed)
    for unit in range(len(cell)):
        total, gate, value = d_cell[unit], admit[unit], candidate[unit]
        d_admit[unit] = total * value * _gate_derivative(gate)
        d_candidate[unit] = total * gate * (_ONE - value * value)
    for unit in range(len(cell)):
        total, gate = kept * d_cell[unit], forget[unit]
        d_forget[unit] = total * before[unit] * _gate_derivative(gate)
        d_cell[unit] = total * gate


_ADVANCE = Kernel(_step_forward)
_RETREAT = Kernel(_step_backward)


class _FusedLstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        inputs, state, keep, kernel, recurrent, bias = tensors
        networks, sequences, steps = keep.shape
        width = state.shape[-1]
        gates = torch.bmm(inputs.flatten(1, 2), kernel).unflatten(1, (sequences, steps))
        fed_back = inputs.new_empty(networks, sequences, 4 * width)
        cells = inputs.new_empty(networks, sequences, steps + 1, width)
        outputs = inputs.new_empty(networks, sequences, steps, width)
        output, cells[:, :, 0] = state.unbind(2)
        arrays = [CPU.array(t) for t in (keep, bias.contiguous(), fed_back, gates, cells, outputs)]
        for step in range(steps):
            torch.bmm(output, recurrent, out=fed_back)
            _ADVANCE(CPU, networks * sequences, step, *arrays)
            output = outputs[:, :, step]
        ctx.save_for_backward(inputs, state, keep, kernel, recurrent, gates, cells, outputs)
        return outputs, torch.stack([output, cells[:, :, -1]], 2)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, d_state: Tensor) -> tuple[Tensor | None, ...]:
        inputs, state, keep, kernel, recurrent, gates, cells, outputs = ctx.saved_tensors
        networks, sequences, steps = keep.shape
        d_fed_back, d_cells = torch.stack(d_state.unbind(2))
        d_gates = torch.empty_like(gates)
        tensors = keep, gates, cells, d_outputs.contiguous(), d_fed_back, d_cells, d_gates
        arrays = [CPU.array(tensor) for tensor in tensors]
        transposed = recurrent.mT.contiguous()
        for step in reversed(range(steps)):
            _RETREAT(CPU, networks * sequences, step, *arrays)
            torch.bmm(d_gates[:, :, step], transposed, out=d_fed_back)
        d_rows = d_gates.flatten(1, 2)
        fed = torch.cat([state[:, :, :1], outputs[:, :, :-1]], 2).mul_(keep.unsqueeze(-1))
        return (
            torch.bmm(d_rows, kernel.mT).view_as(inputs),
            torch.stack([d_fed_back * keep[:, :, :1], d_cells], 2),
            None,
            torch.bmm(inputs.flatten(1, 2).mT, d_rows),
            torch.bmm(fed.flatten(1, 2).mT, d_rows),
            d_rows.sum(1),
        )


def fused_lstm(
    inputs: Tensor, state: Tensor, keep: Tensor, kernel: Tensor, recurrent: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The LSTM for float32 on the CPU, with one matrix product and one kernel a step."""
    tensors = inputs, state, keep.contiguous(), kernel, recurrent, bias
    outputs, last = _FusedLstm.apply(*tensors)  # type: ignore[no-untyped-call]
    return outputs, last
