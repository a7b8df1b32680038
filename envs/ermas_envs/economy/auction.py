"""The continuous double auction.

An order is one integer that is lower the better the order: how bad its price is, then the step at
which it was placed. Each agent's orders on a side are kept sorted, and `EMPTY` fills the rest.
"""

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.actions import NO_CHOICE, chosen
from ermas_envs.economy.arrays import ASK, BID, N_GOODS, NOBODY, Economy, log_event, present
from ermas_envs.kernels import rule

EMPTY = 2**31 - 1
HISTORY_DECAY = 0.995
_STEP_BITS = 20
_TOP_PRICE = 1023


@rule
def _order(side: int, price: int, step: int) -> int:
    return ((price if side == ASK else _TOP_PRICE - price) << _STEP_BITS) | step


@rule
def price_of(side: int, order: int) -> int:
    return order >> _STEP_BITS if side == ASK else _TOP_PRICE - (order >> _STEP_BITS)


@rule
def placed_at(order: int) -> int:
    return order & ((1 << _STEP_BITS) - 1)


@rule
def trade_price(bid: int, ask: int) -> int:
    """The older order's price, or the ask's when they are equally old."""
    return price_of(BID, bid) if placed_at(bid) < placed_at(ask) else price_of(ASK, ask)


@rule
def market_rate(history: Array) -> float:
    """The mean price of one good's recent trades."""
    coin, trades = 0.0, 0.0
    for price in range(history.shape[0]):
        coin += price * history[price]
        trades += history[price]
    return coin / max(0.001, trades)


@rule
def order_choices(env: int, economy: Economy, agent: int, good: int, side: int) -> int:
    """The agent may place an order at any price below this."""
    own, prices = economy.agents[env, agent], economy.history.shape[2]
    column = at.OPEN_ORDERS + 2 * good
    if own[column + BID] + own[column + ASK] >= economy.rules.order_limit:
        return 0
    if side == BID:
        return int(min(economy.accounts[env, agent, at.COIN], prices - 1.0)) + 1
    return int(prices) if own[at.HELD + good] > 0 else 0


@rule
def order_start(economy: Economy, good: int, side: int) -> int:
    """The index in a mask of the order at price 0."""
    stride: int = economy.history.shape[2] + economy.rules.multi_action_agents
    return economy.rules.auction.start + (2 * good + side) * stride


@rule
def best_agent(book: Array, excluded: int) -> int:
    """Who has the best order in `book` [agents, slots], or `NOBODY`. Ties go to the first."""
    best, order = NOBODY, EMPTY
    for agent in range(book.shape[0]):
        if (book[agent, 0] < order) & (agent != excluded):
            best, order = agent, book[agent, 0]
    return best


@rule
def _escrow(
    env: int, economy: Economy, agent: int, good: int, side: int, order: int, sign: int
) -> None:
    """Move what backs an order into escrow, or with a `sign` of -1 out of it."""
    if side == BID:
        economy.accounts[env, agent, at.COIN] -= sign * price_of(BID, order)
        economy.accounts[env, agent, at.ESCROW] += sign * price_of(BID, order)
    else:
        economy.agents[env, agent, at.HELD + good] -= sign


@rule
def _place(env: int, economy: Economy, agent: int, good: int, side: int, price: int) -> None:
    own = economy.orders[env, good, side, agent]
    order = _order(side, price, economy.counters[env, at.STEP])
    slot = economy.agents[env, agent, at.OPEN_ORDERS + 2 * good + side] + 0
    while slot > 0 and own[slot - 1] > order:
        own[slot] = own[slot - 1]
        slot -= 1
    own[slot] = order
    economy.agents[env, agent, at.OPEN_ORDERS + 2 * good + side] += 1
    economy.accounts[env, agent, at.LABOUR] += economy.parameters[env, at.ORDER_LABOUR]
    _escrow(env, economy, agent, good, side, order, 1)


@rule
def _remove(env: int, economy: Economy, agent: int, good: int, side: int, slot: int) -> None:
    own = economy.orders[env, good, side, agent]
    last = economy.agents[env, agent, at.OPEN_ORDERS + 2 * good + side] - 1
    for later in range(slot, last):
        own[later] = own[later + 1]
    own[last] = EMPTY
    economy.agents[env, agent, at.OPEN_ORDERS + 2 * good + side] = last


@rule
def _place_orders(env: int, economy: Economy, actions: Array, good: int) -> None:
    rules, prices = economy.rules, economy.history.shape[2]
    for agent in range(present(env, economy)):
        for side in range(2):
            head, start = rules.auction.number + 2 * good + side, order_start(economy, good, side)
            price = chosen(actions[env, agent], rules.multi_action_agents, head, start, prices)
            if price != NO_CHOICE and price < order_choices(env, economy, agent, good, side):
                _place(env, economy, agent, good, side, price)


@rule
def _next_match(bids: Array, asks: Array) -> tuple[int, int]:
    """The buyer with the best bid that meets another agent's ask, and the best such seller."""
    buyer, seller, best_bid = NOBODY, NOBODY, EMPTY
    cheapest = best_agent(asks, NOBODY)
    if cheapest == NOBODY:
        return buyer, seller
    for agent in range(bids.shape[0]):
        bid = bids[agent, 0]
        if bid < best_bid:
            other = best_agent(asks, agent) if agent == cheapest else cheapest
            if other != NOBODY and price_of(ASK, asks[other, 0]) <= price_of(BID, bid):
                buyer, seller, best_bid = agent, other, bid
    return buyer, seller


@rule
def _trade(env: int, economy: Economy, good: int, buyer: int, seller: int) -> None:
    bid = economy.orders[env, good, BID, buyer, 0] + 0
    ask = economy.orders[env, good, ASK, seller, 0] + 0
    price = trade_price(bid, ask)
    economy.accounts[env, buyer, at.ESCROW] -= price_of(BID, bid)
    economy.accounts[env, buyer, at.COIN] += price_of(BID, bid) - price
    economy.accounts[env, seller, at.COIN] += price
    economy.agents[env, buyer, at.HELD + good] += 1
    economy.history[env, good, price] += 1
    for side in range(2):
        agent = buyer if side == BID else seller
        _remove(env, economy, agent, good, side, 0)
        economy.agents[env, agent, at.TRADES + 2 * good + side] += 1
        economy.accounts[env, agent, at.TRADED_COIN + 2 * good + side] += price
    log_event(env, economy, at.AUCTION, buyer, (good, seller, bid, ask))


@rule
def _expire(env: int, economy: Economy, good: int) -> None:
    """An agent places at most one order a step on each side, so at most one expires."""
    oldest = economy.counters[env, at.STEP] - economy.rules.order_duration
    for side in range(2):
        for agent in range(present(env, economy)):
            for slot in range(economy.agents[env, agent, at.OPEN_ORDERS + 2 * good + side]):
                order = economy.orders[env, good, side, agent, slot]
                if placed_at(order) == oldest:
                    _remove(env, economy, agent, good, side, slot)
                    _escrow(env, economy, agent, good, side, order, -1)
                    break


@rule
def trade(env: int, economy: Economy, actions: Array) -> None:
    """Place this step's orders, match them, and return the escrow of those that expire."""
    for good in range(N_GOODS):
        for price in range(economy.history.shape[2]):
            economy.history[env, good, price] *= HISTORY_DECAY
        _place_orders(env, economy, actions, good)
    for good in range(N_GOODS):
        book = economy.orders[env, good]
        while True:
            buyer, seller = _next_match(book[BID], book[ASK])
            if buyer == NOBODY:
                break
            _trade(env, economy, good, buyer, seller)
    for good in range(N_GOODS):
        _expire(env, economy, good)
