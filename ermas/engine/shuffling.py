"""Each policy's own order of minibatches, as a keyed permutation that needs no state."""

import numpy as np
import torch

from ermas.engine.bank import Bank
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.streams import mix

MAX_SHARDS = 16
_ROUNDS = 3
_MULTIPLIER = 0x2C1B3C6D


def shard_count(most: int) -> int:
    """Into how many shards to cut rows: a power of two, which threads can share out evenly."""
    return 1 << (min(max(most, 1), MAX_SHARDS).bit_length() - 1)


@rule
def permutation_key(seed: int, steps: int, count: int) -> tuple[int, int, int]:
    """Names a permutation of 0…count−1: a random key, and the bit mask and shift for the count."""
    key = np.int64(mix(mix(np.uint64(np.int64(seed))) + np.uint64(steps)) >> np.uint64(2))
    bits = 1
    while (1 << bits) < count:
        bits += 1
    return int(key), (1 << bits) - 1, (bits + 1) // 2


@rule
def _scrambled(item: int, permutation: tuple[int, int, int]) -> int:
    """Rounds of multiply, add and shift: a bijection on a power-of-two range."""
    (key, mask, shift), value = permutation, np.int64(item)
    for turn in range(_ROUNDS):
        value = (value * _MULTIPLIER + (key >> (20 * turn))) & mask
        value ^= value >> shift
    return int(value)


@rule
def place_of(item: int, count: int, permutation: tuple[int, int, int]) -> int:
    """Where the permutation puts `item`: scramble it until it is below `count` (cycle walking)."""
    item = _scrambled(item, permutation)
    while item >= count:
        item = _scrambled(item, permutation)
    return item


@rule
def assign_minibatches(
    assigned: Array, pending: Array, sizes: tuple[int, int, int], permutation: tuple[int, int, int]
) -> None:
    """Fill `assigned` with the minibatch that `place_of` puts each of some items in.

    `sizes` are the first of these items, the count of all items, and the number of minibatches.
    No pass has an unpredictable branch.
    """
    first, count, minibatches = sizes
    waiting = assigned.shape[0]
    for item in range(waiting):
        assigned[item], pending[item] = _scrambled(first + item, permutation), item
    while waiting:
        left = np.uint64(0)
        for index in range(waiting):
            item = pending[left] = pending[index]
            left += np.uint64(assigned[item] >= count)
        waiting = np.int64(left)
        for index in range(waiting):
            assigned[pending[index]] = _scrambled(assigned[pending[index]], permutation)
    per_place = minibatches / count
    for item in range(assigned.shape[0]):
        assigned[item] = np.int32((assigned[item] + 1.0) * per_place - 0.5 / count)


@rule
def _shuffle(index: int, slots: Array, seeds: Array, steps: Array, orders: Array) -> None:
    count = orders.shape[1]
    policy, item = index // count, index % count
    permutation = permutation_key(seeds[slots[policy]], steps[slots[policy]], count)
    orders[policy, place_of(item, count, permutation)] = item


_shuffle_kernel = Kernel(_shuffle)


def shuffled(bank: Bank, slots: Array, count: int) -> torch.Tensor:
    """[policies, count]: a permutation for each policy, new after each of its Adam steps."""
    device, policies = bank.device, slots.shape[0]
    orders = torch.empty(policies, count, dtype=torch.int64, device=device.torch_name)
    arrays = map(device.array, (bank.seeds, bank.steps, orders))
    _shuffle_kernel(device, policies * count, slots, *arrays)
    return orders
