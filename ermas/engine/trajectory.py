"""What learning policies saw and did in a rollout, with one row per decision."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.engine.bank import Bank
from ermas.engine.cuda_graphs import Replays
from ermas.engine.seating import Block
from ermas.engine.states import below
from ermas_envs.device import Array, Device
from ermas_envs.protocol import State

MOMENTS = 3


class Rows(NamedTuple):
    """Arrays [lanes, rows, …]. The last axis of values and rewards is (own, target)."""

    states: Array
    """The observation's row in the policy tables, where there are tables."""
    actions: Array
    """Continuous ones as shares of their ranges."""
    log_probs: Array
    values: Array
    """One row longer, for the bootstrap value."""
    rewards: Array
    """The discounted sum until the next decision."""
    discounts: Array
    """γ to the power of the steps until the next decision, or 0 if the episode ended."""
    active: Array
    advantages: Array
    targets: Array
    objective: Array
    """The advantage that the policy maximises."""
    policy: Array
    """[lanes]: the slot in the bank."""
    objective_weights: Array
    """[lanes, 2]: the weights of the two advantages, which the method sets."""
    hyper: Array
    """The bank's hyperparameters."""


def _large_zeros(device: Device, shape: tuple[int, ...], dtype: Any) -> torch.Tensor:
    """On the CPU the memory is NumPy's, which asks for huge pages: rows are read out of order."""
    if device.name == "cuda":
        return torch.zeros(shape, dtype=getattr(torch, dtype.__name__), device="cuda")
    return torch.from_numpy(np.zeros(shape, dtype))


class Trajectory:
    """Buffers for a role's learning policies. The lanes of one block follow those of the last."""

    def __init__(
        self, bank: Bank, blocks: Sequence[Block], decisions: int, max_seq_len: int, tabular: bool
    ):
        model, device, none = bank.model, bank.device, np.zeros(0, np.int64)
        self.bank = bank
        self.blocks = blocks
        self.lanes = np.concatenate([none, *(block.lanes.ravel() for block in blocks)])
        """Each lane's index into the role's flattened [environments, seats]."""
        self.sequence = min(max_seq_len, decisions) if model.memory_size else 1
        """The length of back-propagation through time."""
        self.capacity = -(-decisions // self.sequence) * self.sequence
        self.filled = 0
        """Rows written so far."""
        self.complete = 0
        """Rows whose rewards are all known, and that the next update learns from."""
        self.updates = Replays()
        """On a GPU, the graphs of the updates that read these buffers."""
        lanes, heads = len(self.lanes), model.value_heads
        shape = (lanes, self.capacity)
        self.slots = device.put(np.concatenate([none, *(block.policies for block in blocks)]))
        policies = [block.policies.repeat(block.lanes.shape[1]) for block in blocks]
        self.rows = Rows(
            states=device.zeros(shape, np.int32),
            actions=device.zeros(
                (*shape, model.role.action_size), np.float32 if model.role.bounds else np.int32
            ),
            log_probs=device.zeros(shape, np.float32),
            values=device.zeros((lanes, self.capacity + 1, heads), np.float32),
            rewards=device.zeros((*shape, heads), np.float32),
            discounts=device.zeros(shape, np.float32),
            active=device.zeros(shape, np.uint8),
            advantages=device.zeros((*shape, heads), np.float32),
            targets=device.zeros((*shape, heads), np.float32),
            objective=device.zeros(shape, np.float32),
            policy=device.put(np.concatenate([none, *policies])),
            objective_weights=device.put(np.tile(np.array([1, 0], np.float32), (lanes, 1))),
            hyper=device.array(bank.hyper),
        )
        self.lane_moments = device.zeros((lanes, heads, MOMENTS), np.float64)
        self.policy_moments = device.zeros((bank.count, heads, 2), np.float64)
        self.tensors = Rows(*map(device.tensor, self.rows))
        where = device.torch_name
        observed = (0, 0) if tabular else shape
        self.features = _large_zeros(device, (*observed, model.role.features), np.float32)
        mask_size = model.role.logits * model.role.masked
        self.masks = _large_zeros(device, (*observed, mask_size), np.uint8).fill_(1)
        self.starts = torch.zeros(observed, dtype=torch.bool, device=where)
        sequences = self.capacity // self.sequence
        self.memories = torch.zeros(observed[0], sequences, model.memory_size, device=where)
        """The memory before each sequence's first row."""
        self.latest_memory = torch.zeros(observed[0], model.memory_size, device=where)
        """The memory before the latest row."""
        self._waiting: dict[str, torch.Tensor] = {}
        """For each lane, the row of a decision that an earlier rollout left open, if `active`."""
        ends = np.cumsum([block.lanes.size for block in blocks]).tolist()
        self._parts = [
            self._part(block, slice(end - block.lanes.size, end))
            for block, end in zip(blocks, ends, strict=True)
        ]

    def parts(self) -> list["Trajectory"]:
        """A trajectory for each block, on the same memory. Learners take one at a time."""
        for part in self._parts:
            part.complete = self.complete
        return self._parts

    def _part(self, block: Block, lanes: slice) -> "Trajectory":
        part, device = copy.copy(self), self.bank.device
        part.blocks, part.lanes, part.updates = [block], self.lanes[lanes], Replays()
        part.slots = device.put(block.policies)
        part.tensors = Rows(*(each[lanes] for each in self.tensors))._replace(hyper=self.bank.hyper)
        part.rows = Rows(*map(device.array, part.tensors))
        for name in ("lane_moments", "features", "masks", "starts", "memories", "latest_memory"):
            setattr(part, name, getattr(self, name)[lanes])
        return part

    def _recorded(self) -> dict[str, torch.Tensor]:
        names = ("actions", "log_probs", "values", "rewards", "discounts", "active")
        observed = {"features": self.features, "masks": self.masks, "starts": self.starts}
        return {name: getattr(self.tensors, name) for name in names} | observed

    def begin(self) -> None:
        """Empty the buffers, but for a last decision that is still collecting its rewards."""
        if self.filled > self.complete > 0:
            for tensor in self._recorded().values():
                tensor[:, 0] = tensor[:, self.complete]
            self.memories[:, 0] = self.latest_memory
        self.filled -= self.complete
        self.complete = 0

    def carry_decisions(self, sits_out: torch.Tensor) -> None:
        """Keep the last decision of each lane that `sits_out` the next step for a later update.

        Nothing can estimate the rewards that it has yet to collect. It comes back in the first row
        of the next rollout, which is free, since its player sits that step out.
        """
        rows, count = self._recorded(), self.complete
        rewards, discounts, active = (
            rows[n][:, :count] for n in ("rewards", "discounts", "active")
        )
        if waiting := self._waiting:
            waiting["rewards"] += waiting["discounts"][:, None] * rewards[:, 0]
            waiting["discounts"] *= discounts[:, 0]
            returns = waiting["active"] != 0
            for name, tensor in rows.items():
                tensor[returns, 0] = waiting[name][returns]
        self._waiting = {}
        if not sits_out.any():
            return
        steps = torch.arange(count, device=active.device)
        last = (active * steps).argmax(dim=1)
        is_later = steps >= last[:, None]
        factors = discounts.where(is_later, 1.0).cumprod(dim=1)
        lanes = torch.arange(len(last), device=last.device)
        is_open = sits_out & (active[lanes, last] != 0) & (discounts != 0).ge(is_later).all(dim=1)
        weights = is_later * factors.roll(1, dims=1).where(steps > last[:, None], 1.0)
        self._waiting = {name: tensor[lanes, last] for name, tensor in rows.items()} | {
            "rewards": (weights[..., None] * rewards).sum(dim=1),
            "discounts": factors[:, -1].clone(),
            "active": is_open.to(active.dtype),
        }
        # Here the decision only passes its value on to those before it.
        at = lanes[is_open], last[is_open]
        rewards[at], discounts[at], active[at] = rows["values"][at], 0.0, 0

    def drop_decisions(self, lanes: slice = slice(None)) -> None:
        """Forget the decisions that these lanes carry."""
        if self._waiting:
            self._waiting["active"][lanes] = 0

    def keep_open_decisions(self) -> None:
        """For a planner that commits, and has just written a row because some episodes start.

        Rewards go to the newest row, so the commitments of the other episodes move up into it.
        """
        old, new = self.filled - 2, self.filled - 1
        if old >= 0 and (goes_on := self.tensors.active[:, new] == 0).any():
            for tensor in self._recorded().values():
                tensor[goes_on, new] = tensor[goes_on, old]
            self.tensors.active[goes_on, old] = 0

    def complete_finished_episodes(self) -> None:
        """For a planner that commits: the last row stays open until all its episodes end."""
        is_open = self.filled and bool(self.tensors.discounts[:, self.filled - 1].any())
        self.complete = self.filled - is_open

    def state(self) -> State:
        """The decisions that are still open, if any."""
        self.begin()
        if not self.filled:
            return {
                f"waiting/{name}": row.cpu().numpy().copy() for name, row in self._waiting.items()
            }
        tensors = self._recorded() | {"memories": self.memories}
        return {name: tensor[:, 0].cpu().numpy().copy() for name, tensor in tensors.items()}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        waiting = below("waiting", state).items()
        self._waiting = {n: torch.tensor(row, device=self.starts.device) for n, row in waiting}
        self.filled, self.complete = int("rewards" in state), 0
        if self.filled:
            for name, tensor in (self._recorded() | {"memories": self.memories}).items():
                tensor[:, 0] = torch.tensor(state[name])
            self.latest_memory.copy_(self.memories[:, 0])
