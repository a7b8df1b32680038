"""Which actions are allowed. Masks start as ones, and no rule touches their no-ops."""

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present
from ermas_envs.economy.auction import order_choices, order_start
from ermas_envs.economy.building import can_build
from ermas_envs.economy.gathering import can_enter
from ermas_envs.economy.roles import MOVES
from ermas_envs.economy.taxes import day, rate_start
from ermas_envs.kernels import Kernel, rule


@rule
def _mask_orders(env: int, economy: Economy, agent: int, mask: Array) -> None:
    for good in range(at.N_GOODS):
        for side in range(2):
            allowed = order_choices(env, economy, agent, good, side)
            by_price = mask[order_start(economy, good, side) :]
            for price in range(economy.history.shape[2]):
                by_price[price] = price < allowed


@rule
def _mask_agents(env: int, economy: Economy, masks: Array) -> None:
    rules = economy.rules
    for agent in range(present(env, economy)):
        mask = masks[env, agent]
        if rules.build.number >= 0:
            mask[rules.build.start] = can_build(env, economy, agent)
        if rules.auction.number >= 0:
            _mask_orders(env, economy, agent, mask)
        if rules.gather.number >= 0:
            for move in range(MOVES):
                target = economy.neighbours[economy.agents[env, agent, at.CELL], move]
                mask[rules.gather.start + move] = can_enter(env, economy, agent, target)


@rule
def _mask_planner(env: int, economy: Economy, masks: Array) -> None:
    if economy.rules.tax_model != at.PLANNER_RATES:
        return
    grid, decides = economy.rate_grid, day(env, economy) == 1
    limit = economy.ledger[env, at.ANNEALED] * grid[grid.shape[0] - 1]
    for bracket in range(economy.brackets.shape[1]):
        for choice in range(grid.shape[0]):
            masks[env, 0, rate_start(economy, bracket) + choice] = decides and grid[choice] <= limit


KERNELS = {"agent": Kernel(_mask_agents), "planner": Kernel(_mask_planner)}
