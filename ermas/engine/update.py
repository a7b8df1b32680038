"""The PPO update in torch: any model, any device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ermas.engine.loss import Minibatch, ppo_loss
from ermas.engine.optimiser import adam_step
from ermas.engine.shuffling import shuffled
from ermas.engine.trajectory import Trajectory


@dataclass(frozen=True)
class UpdatePlan:
    """How one role's policies go through their rows."""

    epochs: int
    minibatches: int
    max_seq_len: int
    adapts_kl: bool = False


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

    def loss(
        self, weights: Tensor, hyper: Tensor, lane: Tensor, row: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        trajectory, model = self.trajectory, self.trajectory.bank.model
        rows = trajectory.tensors
        if self.table is None:
            features = _take(trajectory.features, lane, row)
        else:
            features = self.table[_take(rows.states, lane, row)]
        memory = starts = None
        if model.memory_size:
            memory = _take(trajectory.memories, lane[..., 0], row[..., 0] // trajectory.sequence)
            starts = _take(trajectory.starts, lane, row)
        logits, values, _ = model.forward(model.named(weights), features, memory, starts)
        assert values is not None
        recorded = (rows.actions, rows.log_probs, rows.values, rows.objective, rows.targets)
        actions, log_probs, old_values, objective, targets = (
            _take(tensor, lane, row).flatten(1, 2) for tensor in recorded
        )
        masks = _take(trajectory.masks, lane, row).flatten(1, 2) if model.role.masked else None
        batch = Minibatch(
            actions, log_probs, old_values, objective, targets, shares.flatten(1), masks
        )
        return ppo_loss(logits.flatten(1, 2), values.flatten(1, 2), batch, hyper, model.role.heads)


def _take(tensor: Tensor, lane: Tensor, row: Tensor) -> Tensor:
    """tensor[lane, row], by the fastest gather that torch has."""
    index = lane * tensor.shape[1] + row
    return (
        tensor.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, *tensor.shape[2:])
    )


def _learn_minibatch(sequences: _Sequences, slots: Tensor, chosen: Tensor) -> Tensor:
    """One Adam step. Returns the statistics [policies, len(Statistic)]."""
    bank = sequences.trajectory.bank
    lane, row = sequences.locate(chosen)
    counted = sequences.counted(lane, row)
    rows = counted.sum((1, 2))
    shares = counted / rows.clamp(min=1)[:, None, None]
    weights, hyper = bank.weights[slots].requires_grad_(), bank.hyper[slots]
    # On the CPU, passes that fit in the cache are faster than one large one.
    per_pass = max(1, bank.model.rows_per_pass // (len(slots) * sequences.length))
    size = chosen.shape[1] if weights.is_cuda else per_pass
    terms = weights.new_zeros(())
    for parts in zip(lane.split(size, 1), row.split(size, 1), shares.split(size, 1), strict=True):
        loss, part_terms = sequences.loss(weights, hyper, *parts)
        torch.autograd.backward(loss.sum())
        terms = terms + part_terms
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
                statistics.append(_learn_minibatch(sequences, slots, chosen))
    bank.statistics[slots] = torch.stack(statistics).mean(0)
