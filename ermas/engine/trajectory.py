"""What learning policies saw and did in a rollout, with one row per decision."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.engine.bank import Bank
from ermas.engine.cuda_graphs import Replays
from ermas.engine.seating import Block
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
    """Buffers for one block of learning policies. Without a block they have no lanes."""

    def __init__(
        self, bank: Bank, block: Block | None, decisions: int, max_seq_len: int, tabular: bool
    ):
        model, device = bank.model, bank.device
        self.bank = bank
        self.block = block
        self.sequence = min(max_seq_len, decisions) if model.memory_size else 1
        """The length of back-propagation through time."""
        self.capacity = -(-decisions // self.sequence) * self.sequence
        self.filled = 0
        """Rows written so far."""
        self.complete = 0
        """Rows whose rewards are all known, and that the next update learns from."""
        self.updates = Replays()
        """On a GPU, the graphs of the updates that read these buffers."""
        policies, per_policy = block.lanes.shape if block else (0, 0)
        lanes, heads = policies * per_policy, model.value_heads
        shape = (lanes, self.capacity)
        self.slots = device.put(block.policies if block else np.zeros(0, np.int64))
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
            policy=device.put(np.repeat(device.get(self.slots), per_policy)),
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
        """The decision that is still open, if any."""
        self.begin()
        if not self.filled:
            return {}
        tensors = self._recorded() | {"memories": self.memories}
        return {name: tensor[:, 0].cpu().numpy().copy() for name, tensor in tensors.items()}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.filled, self.complete = int(bool(state)), 0
        if state:
            for name, tensor in (self._recorded() | {"memories": self.memories}).items():
                tensor[:, 0] = torch.tensor(state[name])
            self.latest_memory.copy_(self.memories[:, 0])
