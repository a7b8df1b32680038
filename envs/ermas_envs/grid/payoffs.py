"""Payoff tables of the grid games, after spite and risk aversion."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ermas_envs.grid.keys import OFF, GridSettings

Table = NDArray[np.float64]

RUIN = -0.9999
RUIN_UTILITY = -10.0


def isoelastic(reward: Table, eta: float) -> Table:
    """((1 + x)^(1−η) − 1)/(1 − η), or ln(1 + x) at η = 1, and −10 where x ≤ −0.9999."""
    wealth = 1 + np.maximum(reward, RUIN)
    utility = np.log(wealth) if eta == 1 else (wealth ** (1 - eta) - 1) / (1 - eta)
    return np.where(reward <= RUIN, RUIN_UTILITY, utility)


def payoff_table(
    settings: GridSettings, draw: Callable[[np.random.RandomState, int], Table], own_share: float
) -> Table:
    """[cells, agents + 1]: agent i is paid own_share·A_i − Q·P, and the last column is P.

    The order of the draws makes `env.seed` name the same game as in the paper.
    """
    generator = np.random.RandomState(settings.seed)
    planner = draw(generator, settings.cells)
    own = np.stack([draw(generator, settings.cells) for _ in range(settings.n_agents)], axis=1)
    if settings.table_noise:
        noise = np.random.default_rng(settings.table_noise_seed).normal(size=own.shape)
        own = own + settings.table_noise * noise
    agents = own_share * own - settings.spite * planner[:, None]
    if settings.concav != OFF:
        agents = isoelastic(agents, settings.concav)
    return np.column_stack([agents, planner])
