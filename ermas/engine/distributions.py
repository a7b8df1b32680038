"""Action distributions: how a network's outputs become actions, and their log-probabilities.

A role's discrete actions come first. Each is categorical, with one logit for each choice. Each
continuous action then follows a Beta distribution that is stretched over its bounds, so that it
never leaves them (Chou, Maturana and Scherer, 2017). It has two outputs: the logit of its mean, and
ln(concentration / 2). Outputs of zero therefore give the uniform distribution for both kinds.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Beta

from ermas.engine.recording import open_row
from ermas.engine.softmax import softmax_weights
from ermas.engine.trajectory import Rows
from ermas_envs.device import Array, Device
from ermas_envs.kernels import Kernel, rule
from ermas_envs.protocol import Role
from ermas_envs.streams import fill_uniform, uniform

MASKED = 1e7
"""Subtracted from the logits of actions that are not allowed."""
CERTAIN = 20.0
"""From this second output on, a continuous action is exactly its mean."""
LOG_CONCENTRATIONS = (-2.0, 10.0)
LEAST_SHAPE = 0.05
"""Of the Beta distribution's α and β."""
EDGE = 1e-6
"""Samples keep this share of the range from its ends, where the density may be infinite."""


def masked(logits: Tensor, masks: Tensor | None) -> Tensor:
    return logits if masks is None else torch.add(logits, 1 - masks, alpha=-MASKED)


def beta_of(outputs: Tensor) -> Beta:
    """The distributions [..., n] over [0, 1], from the continuous actions' outputs [..., 2n]."""
    mean_logit, log_concentration = outputs.double().unflatten(-1, (-1, 2)).unbind(-1)
    concentration = 2 * log_concentration.clamp(*LOG_CONCENTRATIONS).exp()
    alpha, beta = concentration * mean_logit.sigmoid(), concentration * (-mean_logit).sigmoid()
    return Beta(alpha.clamp(min=LEAST_SHAPE), beta.clamp(min=LEAST_SHAPE), validate_args=False)


def log_prob_and_entropy(
    outputs: Tensor, actions: Tensor, masks: Tensor | None, role: Role
) -> tuple[Tensor, Tensor]:
    """Of all of a role's actions, which are independent. […, outputs], […, actions] → […].

    Continuous actions are given as shares of their ranges.
    """
    log_prob = entropy = outputs.new_zeros(())
    logits = masked(outputs[..., : role.logits], masks)
    for head, part in enumerate(logits.split(list(role.heads), dim=-1)):
        log_probs = part.log_softmax(-1)
        log_prob = log_prob + log_probs.gather(-1, actions[..., head, None].long()).squeeze(-1)
        entropy = entropy - (part.softmax(-1) * log_probs).sum(-1)
    if role.bounds:
        beta = beta_of(outputs[..., role.logits :])
        shares = actions[..., len(role.heads) :].clamp(EDGE, 1 - EDGE).double()
        log_prob = log_prob + beta.log_prob(shares).sum(-1).to(outputs.dtype)
        entropy = entropy + beta.entropy().sum(-1).to(outputs.dtype)
    return log_prob, entropy


def log_barrier(outputs: Tensor, masks: Tensor | None, role: Role) -> Tensor:
    """−mean ln π over each head's allowed choices, summed over the heads. […, outputs] → […].

    From Agarwal, Kakade, Lee and Mahajan (2021). Its gradient does not vanish with π.
    """
    logits, total = masked(outputs[..., : role.logits], masks), outputs.new_zeros(())
    for part in logits.split(list(role.heads), dim=-1):
        log_probs = part.log_softmax(-1)
        is_allowed = log_probs > -MASKED / 2
        total = total - log_probs.where(is_allowed, 0.0).sum(-1) / is_allowed.sum(-1)
    return total


def constant_outputs(role: Role, actions: tuple[float, ...]) -> Tensor:
    """The outputs [role.outputs] of a policy that always takes these actions, where allowed.

    Continuous actions are given as shares of their ranges.
    """
    parts = [
        2 * CERTAIN * (torch.arange(choices) == action)
        for choices, action in zip(role.heads, actions, strict=False)
    ]
    for share in actions[len(role.heads) :]:
        mean_logit = torch.tensor(float(share)).logit().clamp(-2 * CERTAIN, 2 * CERTAIN)
        parts.append(torch.tensor([mean_logit, 2 * CERTAIN]))
    return torch.cat(parts)


class Choice(NamedTuple):
    """What one block of policies needs to choose its actions."""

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
def _sample_discrete(lane: int, choice: Choice, logits: Array, masks: Array, rows: Rows) -> None:
    """Mask, sample and record one lane's discrete actions."""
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


@rule
def _draw(lane: int, streams: Array, indices: Array, draws: Array) -> None:
    fill_uniform(streams, indices[lane], draws[lane])


@rule
def _log_gamma_variate(shape: float, streams: Array, index: int) -> float:
    """ln of a draw from Gamma(shape), by the method of Marsaglia and Tsang (2000).

    It draws from Gamma(shape + 1) and scales that down, which also works for shapes below 1.
    """
    d = shape + 1 - 1 / 3
    log_scale = math.log(1 - uniform(streams, index)) / shape
    for _ in range(100):  # A try succeeds 19 times in 20. Only a NaN uses them all.
        radius = math.sqrt(-2 * math.log(1 - uniform(streams, index)))
        normal = radius * math.cos(2 * math.pi * uniform(streams, index))
        cube = (1 + normal / math.sqrt(9 * d)) ** 3
        log_draw = math.log(1 - uniform(streams, index))
        if cube > 0 and log_draw < normal * normal / 2 + d - d * cube + d * math.log(cube):
            return math.log(d * cube) + log_scale
    return 0.0


@rule
def beta_logit(alpha: float, beta: float, streams: Array, index: int) -> float:
    """The logit of X/(X + Y). With X from Gamma(α) and Y from Gamma(β), that follows Beta(α, β)."""
    start = streams[index]
    first = _log_gamma_variate(alpha, streams, index)
    streams[index] = ~start  # Y's draws do not depend on how many tries X took.
    return first - _log_gamma_variate(beta, streams, index)


@rule
def _sample_beta(index: int, alpha: Array, beta: Array, streams: Array, logits: Array) -> None:
    logits[index] = beta_logit(alpha[index], beta[index], streams, index)


sample_discrete = Kernel(_sample_discrete)
_draw_kernel = Kernel(_draw)
_beta_kernel = Kernel(_sample_beta)


def uniform_draws(device: Device, streams: Array, indices: Tensor, count: int) -> Tensor:
    """[indices, count]: the next draws in [0, 1) of these streams."""
    draws = torch.empty(len(indices), count, dtype=torch.float64, device=indices.device)
    _draw_kernel(device, len(indices), streams, device.array(indices), device.array(draws))
    return draws


def sample_continuous(device: Device, outputs: Tensor, draws: Tensor) -> Tensor:
    """Actions [rows, n] as shares of their ranges, from outputs [rows, 2n] and one draw each.

    Each draw seeds a stream of its own. So a player uses equally many draws under any policy,
    which keeps the random numbers of paired episodes in step.
    """
    distribution, streams = beta_of(outputs), (draws * 2.0**53).long()
    logits = torch.empty_like(draws, memory_format=torch.contiguous_format)
    tensors = (distribution.concentration1, distribution.concentration0, streams, logits)
    _beta_kernel(device, draws.numel(), *(device.array(t.contiguous().view(-1)) for t in tensors))
    is_certain = outputs[:, 1::2] >= CERTAIN
    samples = logits.sigmoid().float().clamp(EDGE, 1 - EDGE)
    return torch.where(is_certain, outputs[:, ::2].sigmoid(), samples)
