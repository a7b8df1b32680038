"""Masking, sampling and recording of actions, in one kernel."""

import math
from typing import NamedTuple

import numpy as np

from ermas.engine.recording import open_row
from ermas.engine.softmax import softmax_weights
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.streams import uniform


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
    cursor: Array
    """[1]: the row of the trajectory to fill."""


@rule
def sample_head(logits: Array, mask: Array, draw: float) -> tuple[int, float]:
    """An allowed index and its log-probability. Overwrites the logits."""
    _, total = softmax_weights(logits, mask, logits)
    left = np.float32(draw) * total
    for index in range(logits.shape[0]):
        left -= logits[index]
        if left < 0:
            return index, math.log(logits[index] / total)
    chosen = 0  # Rounding has left a sliver over. It goes to the likeliest action.
    for index in range(logits.shape[0]):
        chosen = index if logits[index] > logits[chosen] else chosen
    return chosen, math.log(logits[chosen] / total)


@rule
def _sample(lane: int, choice: Choice, logits: Array, masks: Array, rows: Rows) -> None:
    seats, row = choice.actions.shape[1], choice.cursor[0]
    env, seat = choice.lanes[lane] // seats, choice.lanes[lane] % seats
    player = choice.first + seat
    start, log_prob = 0, 0.0
    for head in range(choice.heads.shape[0]):
        draw = uniform(choice.streams, env * choice.active.shape[1] + player)
        stop = start + choice.heads[head]
        mask = masks[env, seat, start:stop]
        action, head_log_prob = sample_head(logits[lane, start:stop], mask, draw)
        choice.actions[env, seat, head] = action
        if choice.learns:
            rows.actions[lane, row, head] = action
        start, log_prob = stop, log_prob + head_log_prob
    if choice.learns:
        open_row(rows, lane, row, choice.active[env, player])
        rows.log_probs[lane, row] = log_prob


sample_actions = Kernel(_sample)
