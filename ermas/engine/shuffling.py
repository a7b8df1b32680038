"""Each policy's own order of minibatches, as a keyed permutation that needs no state."""

import numpy as np
import torch

from ermas.engine.bank import Bank
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.streams import mix

_ROUNDS = 3
_MULTIPLIER = 0x2C1B3C6D
_SPAN = 32
"""Positions that one kernel call handles."""


@rule
def shuffle_span(order: Array, seed: int, steps: int, start: int, stop: int, count: int) -> None:
    """Write places start…stop−1 of the permutation of 0…count−1 named by (seed, steps).

    Rounds of multiply, add and shift are a bijection on a power-of-two range, and repeating them
    until the result is below `count` restricts it to ours (cycle walking).
    """
    key = np.int64(mix(mix(np.uint64(np.int64(seed))) + np.uint64(steps)) >> np.uint64(2))
    bits = 1
    while (1 << bits) < count:
        bits += 1
    mask, shift = (1 << bits) - 1, (bits + 1) // 2
    for place in range(start, stop):
        value = np.int64(place)
        while True:
            for turn in range(_ROUNDS):
                value = (value * _MULTIPLIER + (key >> (20 * turn))) & mask
                value ^= value >> shift
            if value < count:
                break
        order[place] = value


@rule
def _shuffle(index: int, slots: Array, seeds: Array, steps: Array, orders: Array) -> None:
    policy, count = index % slots.shape[0], orders.shape[1]
    start, slot = index // slots.shape[0] * _SPAN, slots[policy]
    shuffle_span(orders[policy], seeds[slot], steps[slot], start, min(start + _SPAN, count), count)


_shuffle_kernel = Kernel(_shuffle)


def shuffled(bank: Bank, slots: Array, count: int) -> torch.Tensor:
    """[policies, count]: a permutation for each policy, new after each of its Adam steps."""
    device, policies = bank.device, slots.shape[0]
    orders = torch.empty(policies, count, dtype=torch.int64, device=device.torch_name)
    arrays = map(device.array, (bank.seeds, bank.steps, orders))
    _shuffle_kernel(device, policies * -(-count // _SPAN), slots, *arrays)
    return orders
