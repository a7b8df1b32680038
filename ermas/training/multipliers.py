"""The arithmetic of ERMAS (Zhao, Trott, Xiong and Zheng, 2023). Shapes: [runs, teams, agents]."""

from collections.abc import Sequence

import numpy as np

from ermas.engine.interface import Floats

MAX_MULTIPLIER = 100.0
MAX_META_STEP = 2.0


def estimate_regret(returns: Floats, probed: Sequence[int]) -> tuple[Floats, Floats]:
    """Each probe's mean gain over its agent in paired episodes, and the standard error of that.

    `returns` is [runs, teams, 1 + probes, episodes, players]. Agents without a probe get NaN.
    """
    runs, teams, _, episodes, players = returns.shape
    regret, error = np.full((2, runs, teams, players - 1), np.nan)
    for member, agent in enumerate(probed, start=1):
        gains = returns[:, :, member, :, agent] - returns[:, :, 0, :, agent]
        regret[..., agent] = gains.mean(axis=-1)
        if episodes > 1:
            error[..., agent] = gains.std(axis=-1, ddof=1) / np.sqrt(episodes)
    return regret, error


def update_multipliers(
    multipliers: Floats, regret: Floats, epsilon: Floats, step_size: Floats
) -> Floats:
    """Dual ascent: λ ← clip(λ + α·(regret − ε), 0, λ_max). A NaN regret or α leaves λ as it is."""
    updated = np.clip(multipliers + step_size * (regret - epsilon), 0.0, MAX_MULTIPLIER)
    return np.where(np.isnan(updated), multipliers, updated)


def meta_step_size(multipliers: Floats, metascale: Floats) -> Floats:
    """β = min(metascale·λ, 2)."""
    return np.minimum(metascale * multipliers, MAX_META_STEP)


def probed_agents(iteration: int, agents: int, probes: int) -> list[int]:
    """The agents whose turn it is. All are probed equally often."""
    return sorted((iteration * probes + offset) % agents for offset in range(probes))
