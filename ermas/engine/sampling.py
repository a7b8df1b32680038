"""Masking, sampling and recording of actions, in one kernel."""

import math
from typing import NamedTuple

import numpy as np

from ermas.engine.recording import open_row
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.streams import uniform

LOWEST_LOGIT = np.float32(-80.0)
"""Keeps exponentials clear of denormal floats."""


class Choice(NamedTuple):
    """What one block needs to choose its actions."""

    lanes: Array
    """[lanes]: indices into the role's flattened [environments, seats]."""
    heads: Array
    actions: Array
    streams: Array
    active: Array
    first: int
    """The player index of the role's first seat."""
    learns: bool


@rule
def sample_head(
    logits: Array, mask: Array, start: int, stop: int, draw: float
) -> tuple[int, float]:
    """An index in start…stop−1 and its log-probability. Overwrites those logits.

    An empty mask allows everything, and so does one that allows nothing in this head.
    """
    allowed = 0
    for index in range(start, min(stop, mask.shape[0])):
        allowed += int(mask[index])
    top = np.float32(-np.inf)
    for index in range(start, stop):
        if allowed == 0 or mask[index]:
            top = max(top, logits[index])
    total = 0.0
    for index in range(start, stop):
        if allowed == 0 or mask[index]:
            logits[index] = math.exp(max(logits[index] - top, LOWEST_LOGIT))
            total += logits[index]
        else:
            logits[index] = 0.0
    chosen, left = start, draw * total
    for index in range(start, stop):
        if logits[index] > 0:
            chosen = index
            left -= logits[index]
            if left < 0:
                break
    return chosen, math.log(logits[chosen] / total)


@rule
def _sample(lane: int, choice: Choice, logits: Array, masks: Array, rows: Rows, row: int) -> None:
    seats = choice.actions.shape[1]
    env, seat = choice.lanes[lane] // seats, choice.lanes[lane] % seats
    player = choice.first + seat
    start, log_prob = 0, 0.0
    for head in range(choice.heads.shape[0]):
        draw = uniform(choice.streams, env * choice.active.shape[1] + player)
        stop = start + choice.heads[head]
        index, head_log_prob = sample_head(logits[lane], masks[env, seat], start, stop, draw)
        choice.actions[env, seat, head] = index - start
        if choice.learns:
            rows.actions[lane, row, head] = index - start
        start, log_prob = stop, log_prob + head_log_prob
    if choice.learns:
        open_row(rows, lane, row, choice.active[env, player])
        rows.log_probs[lane, row] = log_prob


sample_actions = Kernel(_sample)
