"""Each policy's own order of minibatches, as a keyed permutation that needs no state."""

import numpy as np
import torch

from ermas.engine.bank import Bank
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.streams import mix

_ROUNDS = 3
_MULTIPLIER = 0x2C1B3C6D


@rule
def permutation_key(seed: int, steps: int, count: int) -> tuple[int, int, int]:
    """Names a permutation of 0…count−1: a random key, and the bit mask and shift for the count."""
    key = np.int64(mix(mix(np.uint64(np.int64(seed))) + np.uint64(steps)) >> np.uint64(2))
    bits = 1
    while (1 << bits) < count:
        bits += 1
    return int(key), (1 << bits) - 1, (bits + 1) // 2


@rule
def place_of(item: int, count: int, permutation: tuple[int, int, int]) -> int:
    """Where the permutation puts `item`.

    Rounds of multiply, add and shift are a bijection on a power-of-two range, and repeating them
    until the result is below `count` restricts it to ours (cycle walking).
    """
    key, mask, shift = permutation
    while True:
        for turn in range(_ROUNDS):
            item = (item * _MULTIPLIER + (key >> (20 * turn))) & mask
            item ^= item >> shift
        if item < count:
            return item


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
