"""Short observations for a network without memory or convolutions. Entries lie within [-1, 1].

The fields are those of `roles`, and do not depend on the tax model.
"""

from typing import NamedTuple

from ermas_envs.device import Array, Device
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import N_GOODS, NOBODY, Economy, present, wealth
from ermas_envs.economy.auction import best_agent, market_rate, price_of
from ermas_envs.economy.building import can_build, is_site
from ermas_envs.economy.gathering import can_enter
from ermas_envs.economy.keys import EconomyKeys
from ermas_envs.economy.maps import LAND, Terrain
from ermas_envs.economy.roles import MOVES
from ermas_envs.economy.routes import DISTANCE, FIRST_MOVES, TARGET, route_table
from ermas_envs.economy.taxes import day, income, insert_sorted, marginal_rate, rate_cap
from ermas_envs.economy.welfare import equality, productivity
from ermas_envs.kernels import Kernel, rule

# Where an agent's fields begin.
_NEIGHBOURS, _ROUTES, _MARKET, _INCOME, _RATES = 14, 30, 45, 59, 62
_PER_GOOD = 7
_ORDERS = 5
"""The reference limit. Agents who see their incentives may train under a higher one."""
# The amounts that `_squash` maps to one half.
_PURSE, _UNITS, _STEPS_AWAY, _HOUSES, _PERIOD_INCOME, _FORTUNE = 10.0, 3.0, 5.0, 40.0, 50.0, 500.0


class CompactConstants(NamedTuple):
    """What compact observations need to know of the map and the pay, computed once."""

    routes: Array
    """See `route_table`."""
    height: int
    width: int
    least_pay: float
    pay_range: float
    most_orders: int
    """An agent's open orders are shown as a share of so many, and up to 1."""


def compact_constants(settings: EconomyKeys, terrain: Terrain, device: Device) -> CompactConstants:
    build = settings.build
    least = int(build.payment) if build else 0
    spread = least * (int(build.payment_max_skill_multiplier) - 1) if build else 0
    routes = device.put(route_table(terrain))
    orders = settings.auction.order_limit if settings.auction else 1
    orders = min(orders, _ORDERS) if settings.observe_incentives else orders
    pay = float(least), float(max(spread, 1))
    return CompactConstants(routes, *settings.world_size, *pay, orders)


@rule
def _squash(value: float, half: float) -> float:
    return value / (abs(value) + half)


@rule
def _write_self(
    env: int, economy: Economy, constants: CompactConstants, agent: int, out: Array
) -> None:
    own, account = economy.agents[env, agent], economy.accounts[env, agent]
    cell = own[at.CELL]
    out[0] = _squash(account[at.COIN], _PURSE)
    out[1] = _squash(wealth(env, economy, agent), _FORTUNE)
    for good in range(N_GOODS):
        out[2 + good] = _squash(own[at.HELD + good], _UNITS)
        out[4 + good] = own[at.HELD + good] > 0
    out[6] = can_build(env, economy, agent)
    out[7] = is_site(env, economy, cell)
    out[8] = economy.terrain[cell] < LAND
    out[9] = 2 * (account[at.PAY] - constants.least_pay) / constants.pay_range - 1
    out[10] = account[at.BONUS]
    out[11] = _squash(own[at.HOUSES], _HOUSES)
    row = int((cell + 0.5) / constants.width)
    out[12] = (2 * row + 1) / constants.height - 1
    out[13] = (2 * (cell - row * constants.width) + 1) / constants.width - 1


@rule
def _offers(env: int, economy: Economy, cell: int, kind: int) -> bool:
    """Whether a cell of this kind of terrain has a unit to collect, or room for a house."""
    if kind == LAND:
        return is_site(env, economy, cell)
    return bool(economy.grid[env, cell, at.STOCK] != 0)


@rule
def _write_neighbours(env: int, economy: Economy, agent: int, out: Array) -> int:
    """For each move: stone, wood, a site, blocked. Returns the open moves' bits."""
    open_moves = 0
    for index in range(4 * MOVES):
        out[index] = 0.0
    for move in range(MOVES):
        cell = economy.neighbours[economy.agents[env, agent, at.CELL], move]
        if can_enter(env, economy, agent, cell):
            open_moves |= 1 << move
            kind = economy.terrain[cell]
            out[4 * move + kind] = _offers(env, economy, cell, kind)
        else:
            out[4 * move + 3] = 1.0
    return open_moves


@rule
def _write_route(
    env: int, economy: Economy, routes: Array, kind: int, open_moves: int, out: Array
) -> None:
    """The open moves that lead to the nearest cell with something to offer, and how near it is."""
    moves, nearness = 0, 0.0
    for index in range(routes.shape[0]):
        target, distance = routes[index, TARGET], routes[index, DISTANCE]
        if target < 0:
            break
        if _offers(env, economy, target, kind):
            towards = routes[index, FIRST_MOVES] & open_moves
            if distance == 0 or (towards and economy.grid[env, target, at.OCCUPANT] == NOBODY):
                moves, nearness = towards, _STEPS_AWAY / (distance + _STEPS_AWAY)
                break
    for move in range(MOVES):
        out[move] = (moves >> move) & 1
    out[MOVES] = nearness


@rule
def _write_market(env: int, economy: Economy, good: int, most_orders: int, features: Array) -> None:
    """For every agent and side: others' best order if any, its price, own orders. Then the rate."""
    per_coin, per_order = 1 / (economy.history.shape[2] - 1), 1 / most_orders
    rate, start = market_rate(economy.history[env, good]) * per_coin, _MARKET + _PER_GOOD * good
    for side in range(2):
        book = economy.orders[env, good, side]
        best = best_agent(book, NOBODY)
        second = best_agent(book, best)
        for agent in range(present(env, economy)):
            other, out = second if agent == best else best, features[agent, start + 3 * side :]
            out[0] = other != NOBODY
            out[1] = price_of(side, book[other, 0]) * per_coin if other != NOBODY else 0.0
            own = economy.agents[env, agent, at.OPEN_ORDERS + 2 * good + side]
            out[2] = min(own, most_orders) * per_order
    for agent in range(present(env, economy)):
        features[agent, start + _PER_GOOD - 1] = rate


@rule
def _write_rates_and_clock(env: int, economy: Economy, out: Array) -> None:
    brackets = economy.brackets.shape[1]
    for bracket in range(brackets):
        out[bracket] = economy.brackets[env, bracket, at.RATE]
    out[brackets] = economy.counters[env, at.STEP] / economy.rules.episode_length
    out[brackets + 1] = day(env, economy) / economy.rules.period
    out[brackets + 2] = economy.ledger[env, at.LABOUR_WEIGHT]


@rule
def _mean(table: Array, column: int, rows: int) -> float:
    total = 0.0
    for row in range(rows):
        total += table[row, column]
    return float(total / rows)


@rule
def _observe_agents(
    env: int, economy: Economy, constants: CompactConstants, features: Array
) -> None:
    count = present(env, economy)
    transfer = _squash(_mean(economy.accounts[env], at.LAST_PAID, count), _PERIOD_INCOME)
    for agent in range(count):
        out, cell = features[env, agent], economy.agents[env, agent, at.CELL]
        _write_self(env, economy, constants, agent, out)
        open_moves = _write_neighbours(env, economy, agent, out[_NEIGHBOURS:])
        for kind in range(LAND + 1):
            part = out[_ROUTES + kind * (MOVES + 1) :]
            _write_route(env, economy, constants.routes[cell, kind], kind, open_moves, part)
        earned = income(env, economy, agent)
        out[_INCOME] = _squash(earned, _PERIOD_INCOME)
        out[_INCOME + 1] = marginal_rate(env, economy, earned)
        out[_INCOME + 2] = transfer
        _write_rates_and_clock(env, economy, out[_RATES:])
    for good in range(N_GOODS):
        _write_market(env, economy, good, constants.most_orders, features[env])


@rule
def _observe_planner(env: int, economy: Economy, features: Array) -> None:
    count, out, accounts = present(env, economy), features[env, 0], economy.accounts[env]
    seats = economy.rules.seats
    for agent in range(count):
        out[agent] = _squash(accounts[agent, at.SORTED_INCOME], _PERIOD_INCOME)
        insert_sorted(out[seats:], agent, _squash(wealth(env, economy, agent), _FORTUNE))
    society = out[2 * seats :]
    society[0] = equality(env, economy)
    society[1] = _squash(productivity(env, economy) / count, _FORTUNE)
    society[2] = _squash(economy.ledger[env, at.OBJECTIVE], _FORTUNE)
    society[3] = _squash(_mean(accounts, at.LABOUR, count), _FORTUNE)
    society[4] = _squash(_mean(economy.agents[env], at.HOUSES, count), _HOUSES)
    society[5] = _squash(_mean(accounts, at.LAST_PAID, count), _PERIOD_INCOME)
    society[6] = rate_cap(env, economy)
    for good in range(N_GOODS):
        society[7 + good] = market_rate(economy.history[env, good]) / (economy.history.shape[2] - 1)
    _write_rates_and_clock(env, economy, society[7 + N_GOODS :])


observe_agents = Kernel(_observe_agents)
observe_planner = Kernel(_observe_planner)
