"""Continuous actions for one row of a dense network: `ermas.engine.distributions`, as rules.

`outputs` starts at the row's first continuous output. Where `bounds` is None the role has no such
actions, and the compiler leaves all of this out.
"""

import math
from typing import Any

import numpy as np

from ermas.engine.distributions import CERTAIN, EDGE, LEAST_SHAPE, LOG_CONCENTRATIONS, beta_logit
from ermas_envs.device import Array
from ermas_envs.kernels import rule
from ermas_envs.streams import uniform

LOWEST, HIGHEST = LOG_CONCENTRATIONS


@rule
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-np.float64(x)))


@rule
def _shapes(outputs: Array, action: int) -> tuple[float, float]:
    """α and β."""
    mean_logit, log_concentration = outputs[2 * action], np.float64(outputs[2 * action + 1])
    concentration = 2 * math.exp(min(max(log_concentration, LOWEST), HIGHEST))
    alpha, beta = concentration * _sigmoid(mean_logit), concentration * _sigmoid(-mean_logit)
    return max(alpha, LEAST_SHAPE), max(beta, LEAST_SHAPE)


@rule
def _inside(share: float) -> float:
    return np.float64(min(max(np.float32(share), np.float32(EDGE)), np.float32(1 - EDGE)))


@rule
def digammas(x: float) -> tuple[float, float]:
    """ψ(x) and ψ′(x): ψ(x) = ψ(x + 1) − 1/x up to 8, and from there the asymptotic series."""
    value = slope = 0.0
    while x < 8:
        value, slope, x = value - 1 / x, slope + 1 / (x * x), x + 1
    r = 1 / (x * x)
    value += math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))
    return value, slope + 0.5 * r + (1 + r * (1 / 6 - r * (1 / 30 - r * (1 / 42 - r / 30)))) / x


@rule
def _log_density(alpha: float, beta: float, share: Any) -> tuple[float, float]:
    """At `share`. The second result is ln B(α, β)."""
    x, log_beta = _inside(share), math.lgamma(alpha) + math.lgamma(beta) - math.lgamma(alpha + beta)
    return (alpha - 1) * math.log(x) + (beta - 1) * math.log(1 - x) - log_beta, log_beta


@rule
def sample(bounds: Array, outputs: Array, streams: Array, stream: int, actions: Array) -> float:
    """Fill `actions`, and put each one's share of its range in place of its first output.

    Returns their log-density.
    """
    log_density = 0.0
    if bounds is not None:
        for action in range(bounds.shape[0]):
            alpha, beta = _shapes(outputs, action)
            seed = np.int64(uniform(streams, stream) * 2.0**53)
            state, streams[stream] = streams[stream], seed
            share = np.float32(_inside(_sigmoid(beta_logit(alpha, beta, streams, stream))))
            streams[stream] = state
            if outputs[2 * action + 1] >= CERTAIN:
                share = np.float32(_sigmoid(outputs[2 * action]))
            low, high = bounds[action]
            actions[action] = min(max((1.0 - share) * low + np.float64(share) * high, low), high)
            outputs[2 * action] = share
            log_density += _log_density(alpha, beta, share)[0]
    return log_density


@rule
def log_density_and_entropy(bounds: Array, outputs: Array, shares: Array) -> tuple[float, float]:
    log_density = entropy = 0.0
    if bounds is not None:
        for action in range(bounds.shape[0]):
            alpha, beta = _shapes(outputs, action)
            own, log_beta = _log_density(alpha, beta, shares[action])
            log_density += own
            entropy += log_beta + (alpha + beta - 2) * digammas(alpha + beta)[0]
            entropy -= (alpha - 1) * digammas(alpha)[0] + (beta - 1) * digammas(beta)[0]
    return log_density, entropy


@rule
def gradients(
    bounds: Array, outputs: Array, shares: Array, factors: tuple[float, float], deltas: Array
) -> None:
    """Fill `deltas` with the derivatives of pull·(log-density) − bonus·entropy by the outputs."""
    pull, bonus = factors
    if bounds is not None:
        for action in range(bounds.shape[0]):
            (alpha, beta), x = _shapes(outputs, action), _inside(shares[action])
            both, both_slope = digammas(alpha + beta)
            by_mean = by_concentration = 0.0
            for shape, side, sign in ((alpha, x, 1.0), (beta, 1 - x, -1.0)):
                own, own_slope = digammas(shape)
                by_entropy = (alpha + beta - 2) * both_slope - (shape - 1) * own_slope
                by_shape = pull * (math.log(side) - own + both) - bonus * by_entropy
                by_log_shape = by_shape * shape * (shape > LEAST_SHAPE)
                by_mean += by_log_shape * sign * _sigmoid(-sign * outputs[2 * action])
                by_concentration += by_log_shape
            deltas[2 * action] = by_mean
            deltas[2 * action + 1] = by_concentration * (
                LOWEST <= outputs[2 * action + 1] <= HIGHEST
            )
