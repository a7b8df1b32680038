"""Adam (Kingma and Ba, 2015) and gradient clipping, separate for each policy."""

import torch
from torch import Tensor

from ermas.engine.bank import Bank, Hyper, Statistic

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
NEGLIGIBLE = 1e-24
"""Moments below this become zero, since arithmetic on denormal floats is very slow."""


def adam_step(bank: Bank, slots: Tensor, gradient: Tensor, learns: Tensor) -> Tensor:
    """Step the policies for which `learns` holds, and return the gradients' norms."""
    hyper = bank.hyper[slots]
    norm = torch.linalg.vector_norm(gradient, dim=1)
    gradient = gradient * (hyper[:, Hyper.grad_clip] / (norm + 1e-6)).clamp(max=1.0)[:, None]
    bank.steps[slots] += learns
    steps, moves = bank.steps[slots].clamp(min=1)[:, None].double(), learns[:, None].float()
    momentum = bank.momentum[slots].lerp_(gradient, moves * (1 - BETA_1))
    variance = bank.variance[slots].lerp_(gradient.square(), moves * (1 - BETA_2))
    bank.momentum[slots] = torch.nn.functional.hardshrink(momentum, NEGLIGIBLE)
    bank.variance[slots] = torch.nn.functional.hardshrink(variance, NEGLIGIBLE)
    step_size = moves * hyper[:, Hyper.lr, None] / (1 - BETA_1**steps).float()
    scale = (variance / (1 - BETA_2**steps).float()).sqrt_().add_(EPSILON)
    bank.weights[slots] -= step_size * momentum / scale
    return norm  # type: ignore[no-any-return]


def adapt_kl(bank: Bank, slots: Tensor) -> None:
    """Raise the KL penalty by half above twice the target, and halve it below half the target."""
    kl, target = bank.statistics[slots, Statistic.kl], bank.hyper[slots, Hyper.kl_target]
    factor = torch.where(kl > 2 * target, 1.5, torch.where(kl < 0.5 * target, 0.5, 1.0))
    bank.hyper[slots, Hyper.kl_coeff] *= factor
