"""The PPO loss (Schulman et al., 2017), for many policies at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from ermas.engine.bank import Hyper

MASKED = 1e7
"""Subtracted from the logits of actions that are not allowed."""


class Minibatch(NamedTuple):
    """Tensors [policies, rows, …], recorded when the actions were taken."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor
    objective: Tensor
    targets: Tensor
    weights: Tensor
    """Each row's share of its policy's loss: 0 for padding and for players who sat out."""
    masks: Tensor | None


def log_prob_and_entropy(
    logits: Tensor, actions: Tensor, masks: Tensor | None, heads: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Of independent categorical heads. Shapes: […, Σ heads], […, heads] → […]."""
    if masks is not None:
        logits = torch.add(logits, 1 - masks, alpha=-MASKED)
    log_prob = entropy = logits.new_zeros(())
    for head, part in enumerate(logits.split(list(heads), dim=-1) if heads[1:] else [logits]):
        log_probs = part.log_softmax(-1)
        log_prob = log_prob + log_probs.gather(-1, actions[..., head, None].long()).squeeze(-1)
        entropy = entropy - (part.softmax(-1) * log_probs).sum(-1)
    return log_prob, entropy


def ppo_loss(
    logits: Tensor, values: Tensor, batch: Minibatch, hyper: Tensor, heads: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Each policy's loss [policies], and its terms [policies, (policy, value, entropy, KL)].

    loss = −min(ρ·A, clip(ρ)·A) + c_v·max((V − R)², (clip(V) − R)²) − c_e·H + c_k·KL, where clip(V)
    limits the change in value, and KL is estimated from the sampled action as ρ − 1 − ln ρ.
    """
    setting = hyper[:, None, :].unbind(-1)
    log_prob, entropy = log_prob_and_entropy(logits, batch.actions, batch.masks, heads)
    log_ratio = torch.where(batch.weights > 0, log_prob - batch.log_probs, 0.0)
    ratio, clip = log_ratio.exp(), setting[Hyper.clip_param]
    clipped = ratio.clamp(1 - clip, 1 + clip)
    policy_loss = -torch.minimum(ratio * batch.objective, clipped * batch.objective)
    limit = setting[Hyper.vf_clip_param][..., None]
    limited = batch.values + (values - batch.values).clamp(-limit, limit)
    errors = torch.maximum((values - batch.targets) ** 2, (limited - batch.targets) ** 2)
    terms = torch.stack([policy_loss, errors.sum(-1), entropy, ratio - 1 - log_ratio], dim=1)
    means = (terms * batch.weights[:, None]).sum(-1)
    loss = (
        means[:, 0]
        + hyper[:, Hyper.vf_loss_coeff] * means[:, 1]
        - hyper[:, Hyper.entropy_coeff] * means[:, 2]
        + hyper[:, Hyper.kl_coeff] * means[:, 3]
    )
    return loss, means.detach()
