"""Foundation's observations. Each writer takes a position in `out` and returns the next one."""

from typing import NamedTuple

import numpy as np

from ermas_envs.device import Array, Device
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import ASK, BID, N_GOODS, Economy, present
from ermas_envs.economy.auction import market_rate, price_of
from ermas_envs.economy.keys import EconomyKeys
from ermas_envs.economy.maps import LAND, WATER
from ermas_envs.economy.taxes import day, income, marginal_rate
from ermas_envs.kernels import Kernel, rule
from ermas_envs.protocol import RoleName

PLANNER = -2
"""Stands for an agent's index when the planner observes."""
_HOUSE, _WATER, _SOURCE, _IN_BOUNDS = 2, 3, 4, 6
"""Channels of the map. Each good's stock comes first, and `_SOURCE` is followed by the good."""


class Layout(NamedTuple):
    """Where the parts of one role's observation begin. -1 marks a part that it lacks."""

    time: int
    flat_time: int
    """Where `time` is repeated within `flat`."""
    holdings: int
    index_map: int
    world_map: int
    about_agents: Array
    """int32 [agents]: what the planner sees of each"""
    has_locations: bool
    has_whole_map: bool
    sees_agents_holdings: bool
    height: int
    width: int
    reach: int
    scale: float
    episode_scale: float
    payment: float


def layout(settings: EconomyKeys, role: RoleName, device: Device) -> Layout:
    slices = settings.spec().role(role).slices()
    starts = {name: part.start for name, part in slices.items()}
    is_local = not settings.full_observability
    has_locations = is_local and (role == "agent" or settings.planner_gets_spatial_info)
    if settings.flatten_observations:
        holdings = slices["flat"].stop - (5 if has_locations and role == "agent" else 3)
    else:
        holdings = starts["world-inventory-Coin"]
    groups = {name.split("/")[0]: start for name, start in reversed(starts.items())}
    about = [groups.get(f"p{agent}", -1) for agent in range(settings.n_agents)]
    is_scaled = settings.allow_observation_scaling
    return Layout(
        time=starts["time"],
        flat_time=holdings - 1 if settings.flatten_observations else starts["time"],
        holdings=holdings,
        index_map=starts.get("world-idx_map", -1),
        world_map=starts.get("world-map", -1),
        about_agents=device.put(np.array(about, np.int32)),
        has_locations=has_locations,
        has_whole_map=role == "planner" or not is_local,
        sees_agents_holdings=is_local,
        height=settings.world_size[0],
        width=settings.world_size[1],
        reach=settings.mobile_agent_observation_range,
        scale=0.01 if is_scaled else 1.0,
        episode_scale=float(settings.episode_length if is_scaled else 1),
        payment=float(max(1, int(settings.build.payment)) if settings.build else 1),
    )


@rule
def _zero(out: Array) -> None:
    for index in range(out.shape[0]):
        out[index] = 0.0


@rule
def _write_orders(
    env: int, economy: Economy, observer: int, own: bool, out: Array, position: int
) -> int:
    """Counts by price of the observer's own orders, or of everyone else's. Asks come first."""
    prices: int = economy.history.shape[2]
    _zero(out[position : position + 2 * N_GOODS * prices])
    for side in (ASK, BID):
        for good in range(N_GOODS):
            for agent in range(present(env, economy)):
                if (agent == observer) == own:
                    for slot in range(economy.agents[env, agent, at.OPEN_ORDERS + 2 * good + side]):
                        order = economy.orders[env, good, side, agent, slot]
                        out[position + price_of(side, order)] += 1
            position += prices
    return position


@rule
def _write_market(
    env: int, economy: Economy, observer: int, scale: float, out: Array, position: int
) -> int:
    position = _write_orders(env, economy, observer, False, out, position)
    for good in range(N_GOODS):
        out[position] = market_rate(economy.history[env, good])
        position += 1
    if observer != PLANNER:
        position = _write_orders(env, economy, observer, True, out, position)
    for good in range(N_GOODS):
        for price in range(economy.history.shape[2]):
            out[position] = scale * economy.history[env, good, price]
            position += 1
    return position


@rule
def _write_taxes(env: int, economy: Economy, observer: int, out: Array, position: int) -> None:
    period, today = economy.rules.period, day(env, economy)
    for bracket in range(economy.brackets.shape[1]):
        out[position] = economy.brackets[env, bracket, at.SHOWN_RATE]
        position += 1
    out[position] = today == 1
    out[position + 1] = today == period
    position += 2
    for rank in range(economy.rules.seats):
        out[position] = economy.accounts[env, rank, at.SORTED_INCOME] / period
        position += 1
    if observer != PLANNER:
        out[position] = marginal_rate(env, economy, income(env, economy, observer))
        position += 1
    out[position] = today / period


@rule
def _write_holdings(env: int, economy: Economy, layout: Layout, agent: int, out: Array) -> None:
    out[0] = layout.scale * economy.accounts[env, agent, at.COIN]
    for good in range(N_GOODS):
        out[1 + good] = layout.scale * economy.agents[env, agent, at.HELD + good]
    if layout.has_locations:
        cell = economy.agents[env, agent, at.CELL]
        out[3] = cell % layout.width / layout.width
        out[4] = cell // layout.width / layout.height


@rule
def _write_about_agent(env: int, economy: Economy, layout: Layout, agent: int, out: Array) -> None:
    position = layout.about_agents[agent] + 0
    if economy.rules.has_tax:
        out[position] = marginal_rate(env, economy, income(env, economy, agent))
        out[position + 1] = economy.accounts[env, agent, at.LAST_INCOME] / economy.rules.period
        out[position + 2] = economy.accounts[env, agent, at.LAST_MARGINAL]
        position += 3
    if layout.sees_agents_holdings:
        _write_holdings(env, economy, layout, agent, out[position:])


@rule
def _write_maps(env: int, economy: Economy, layout: Layout, observer: int, out: Array) -> None:
    top, left, rows, columns, channels = 0, 0, layout.height, layout.width, _IN_BOUNDS
    if not layout.has_whole_map:
        centre = economy.agents[env, observer, at.CELL]
        top, left = centre // layout.width - layout.reach, centre % layout.width - layout.reach
        rows, columns, channels = 2 * layout.reach + 1, 2 * layout.reach + 1, _IN_BOUNDS + 1
    area = rows * columns
    indices = out[layout.index_map : layout.index_map + 2 * area]
    world = out[layout.world_map : layout.world_map + channels * area]
    _zero(indices)
    _zero(world)
    for row in range(max(top, 0), min(top + rows, layout.height)):
        for column in range(max(left, 0), min(left + columns, layout.width)):
            cell, pixel = row * layout.width + column, (row - top) * columns + column - left
            kind = int(economy.terrain[cell])
            owner, occupant = (
                economy.grid[env, cell, at.OWNER],
                economy.grid[env, cell, at.OCCUPANT],
            )
            if channels > _IN_BOUNDS:
                world[_IN_BOUNDS * area + pixel] = 1.0
            if kind < LAND:
                world[kind * area + pixel] = economy.grid[env, cell, at.STOCK]
                world[(_SOURCE + kind) * area + pixel] = 1.0
            elif kind == WATER:
                world[_WATER * area + pixel] = 1.0
            if owner != at.NOBODY:
                world[_HOUSE * area + pixel] = 1.0
                indices[pixel] = 1 if owner == observer else owner + 2
            if occupant != at.NOBODY:
                indices[area + pixel] = 1 if occupant == observer else occupant + 2


@rule
def _observe(env: int, economy: Economy, layout: Layout, is_planner: bool, features: Array) -> None:
    rules = economy.rules
    for seat in range(1 if is_planner else present(env, economy)):
        out, observer, position = features[env, seat], PLANNER if is_planner else seat, 0
        if rules.build.number >= 0 and not is_planner:
            out[0] = economy.accounts[env, seat, at.PAY] / layout.payment
            out[1] = economy.accounts[env, seat, at.SKILL]
            position = 2
        if rules.auction.number >= 0:
            position = _write_market(env, economy, observer, layout.scale, out, position)
        if rules.gather.number >= 0 and not is_planner:
            out[position] = economy.accounts[env, seat, at.BONUS]
            position += 1
        if rules.has_tax:
            _write_taxes(env, economy, observer, out, position)
        out[layout.time] = economy.counters[env, at.STEP] / layout.episode_scale
        out[layout.flat_time] = out[layout.time]
        if is_planner:
            for agent in range(present(env, economy)):
                _write_about_agent(env, economy, layout, agent, out)
        else:
            _write_holdings(env, economy, layout, seat, out[layout.holdings :])
        if layout.world_map >= 0:
            _write_maps(env, economy, layout, observer, out)


observe = Kernel(_observe)
