"""The PPO update in torch: any model, any device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ermas.engine.loss import Minibatch, ppo_loss
from ermas.engine.optimiser import adam_step
from ermas.engine.shuffling import shuffled
from ermas.engine.slopes import Pass, row_slopes
from ermas.engine.trajectory import Trajectory
from ermas_envs.device import CPU

LOSS_TERMS = 4
Outputs = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class UpdatePlan:
    """How one role's policies go through their rows."""

    epochs: int
    minibatches: int
    max_seq_len: int
    adapts_kl: bool = False
    fused_loss: bool = False
    """Differentiate the loss in a kernel. Only on the CPU, and not with tables."""


class _Sequences:
    """The complete rows of a trajectory, cut into sequences that minibatches draw from."""

    def __init__(self, trajectory: Trajectory, table: Tensor | None):
        self.trajectory = trajectory
        self.table = table
        self.length = min(trajectory.sequence, trajectory.complete)
        self.per_lane = -(-trajectory.complete // self.length)
        policies = trajectory.slots.shape[0]
        lanes = trajectory.rows.policy.shape[0] // policies
        self.count = lanes * self.per_lane
        where = trajectory.bank.weights.device
        self._first_lane = torch.arange(policies, device=where)[:, None] * lanes
        self._offsets = torch.arange(self.length, device=where)

    def locate(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The lanes [policies, sequences, 1] and rows [policies, sequences, length]."""
        lane = self._first_lane + chosen // self.per_lane
        return lane[..., None], (chosen % self.per_lane * self.length)[..., None] + self._offsets

    def counted(self, lane: Tensor, row: Tensor) -> Tensor:
        """Which rows are real decisions."""
        active = _take(self.trajectory.tensors.active, lane, row)
        return (active != 0) & (row < self.trajectory.complete)

    def forward(self, weights: Tensor, lane: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values, [policies, rows, …]."""
        trajectory, model = self.trajectory, self.trajectory.bank.model
        if self.table is None:
            features = _take(trajectory.features, lane, row)
        else:
            features = self.table[_take(trajectory.tensors.states, lane, row)]
        memory = starts = None
        if model.memory_size:
            memory = _take(trajectory.memories, lane[..., 0], row[..., 0] // trajectory.sequence)
            starts = _take(trajectory.starts, lane, row)
        logits, values, _ = model.forward(model.named(weights), features, memory, starts)
        assert values is not None
        return logits.flatten(1, 2), values.flatten(1, 2)


def _take(tensor: Tensor, lane: Tensor, row: Tensor) -> Tensor:
    """tensor[lane, row], by the fastest gather that torch has."""
    index = lane * tensor.shape[1] + row
    taken = tensor.flatten(0, 1).index_select(0, index.flatten())
    return taken.view(*index.shape, *tensor.shape[2:])


def _plain_backward(
    trajectory: Trajectory, outputs: Outputs, lane: Tensor, row: Tensor, shares: Tensor
) -> Tensor:
    """Add the loss's gradient to that of the weights, and return its terms [policies, 4]."""
    bank, rows, role = trajectory.bank, trajectory.tensors, trajectory.bank.model.role
    recorded = (rows.actions, rows.log_probs, rows.values, rows.objective, rows.targets)
    actions, log_probs, values, objective, targets = (
        _take(tensor, lane, row).flatten(1, 2) for tensor in recorded
    )
    masks = _take(trajectory.masks, lane, row).flatten(1, 2) if role.masked else None
    batch = Minibatch(actions, log_probs, values, objective, targets, shares.flatten(1), masks)
    hyper = bank.hyper[bank.device.tensor(trajectory.slots)]
    loss, terms = ppo_loss(*outputs, batch, hyper, role.heads)
    torch.autograd.backward(loss.sum())
    return terms


def _fused_backward(
    trajectory: Trajectory, outputs: Outputs, lane: Tensor, row: Tensor, shares: Tensor
) -> Tensor:
    """The same on the CPU, with one kernel in place of the loss's dozens of tensor operations."""
    heads, count = np.array(trajectory.bank.model.role.heads), row.numel()
    slopes = [torch.empty(output.shape) for output in outputs]
    terms = torch.empty(*outputs[0].shape[:2], LOSS_TERMS + len(heads))
    places = (tensor.expand_as(row).flatten() for tensor in (lane, row, shares))
    tables = (tensor.flatten(0, 1) for tensor in (*outputs, *slopes, terms))
    batch = Pass(*(CPU.array(tensor.contiguous()) for tensor in (*places, *tables)))
    row_slopes(CPU, count, batch, trajectory.rows, CPU.array(trajectory.masks), heads)
    torch.autograd.backward(outputs, slopes)
    return terms[..., :LOSS_TERMS].sum(1)


def _learn_minibatch(sequences: _Sequences, slots: Tensor, chosen: Tensor, fused: bool) -> Tensor:
    """One Adam step. Returns the statistics [policies, len(Statistic)]."""
    bank = sequences.trajectory.bank
    lane, row = sequences.locate(chosen)
    counted = sequences.counted(lane, row)
    rows = counted.sum((1, 2))
    shares = counted / rows.clamp(min=1)[:, None, None]
    weights = bank.weights[slots].requires_grad_()
    backward = _fused_backward if fused else _plain_backward
    # On the CPU, passes that fit in the cache are faster than one large one.
    per_pass = max(1, bank.model.rows_per_pass // (len(slots) * sequences.length))
    size = chosen.shape[1] if weights.is_cuda else per_pass
    terms = weights.new_zeros(())
    for parts in zip(lane.split(size, 1), row.split(size, 1), shares.split(size, 1), strict=True):
        outputs = sequences.forward(weights, *parts[:2])
        terms = terms + backward(sequences.trajectory, outputs, *parts)
    assert weights.grad is not None
    norm = adam_step(bank, slots, weights.grad, rows > 0)
    return torch.cat([terms, norm[:, None]], dim=1)


def update(trajectory: Trajectory, plan: UpdatePlan, table: Tensor | None = None) -> None:
    """Train a trajectory's policies on it. `table` holds the features, if it recorded states."""
    bank, sequences = trajectory.bank, _Sequences(trajectory, table)
    slots = bank.device.tensor(trajectory.slots)
    minibatches = min(plan.minibatches, sequences.count)
    edges = [k * sequences.count // minibatches for k in range(1, minibatches)]
    statistics = []
    with torch.enable_grad():
        for _ in range(plan.epochs):
            order = shuffled(bank, trajectory.slots, sequences.count)
            for chosen in order.tensor_split(edges, dim=1):
                statistics.append(_learn_minibatch(sequences, slots, chosen, plan.fused_loss))
    bank.statistics[slots] = torch.stack(statistics).mean(0)
