"""First-price and second-price auctions with a reserve. See docs/design-examples.md."""

import numpy as np

import ermas


def first_price(parameters, values, bids):
    return sell(parameters["reserve"], values, bids, bids.max(axis=-1, keepdims=True))


def second_price(parameters, values, bids):
    reserve, second_bid = parameters["reserve"], np.sort(bids, axis=-1)[..., -2:-1]
    return sell(reserve, values, bids, np.maximum(second_bid, reserve))


def sell(reserve, values, bids, price):
    """The highest bid at or above the reserve wins, with ties split. The objective is revenue."""
    wins = (bids == bids.max(axis=-1, keepdims=True)) & (bids >= reserve)
    chance = wins / np.maximum(wins.sum(axis=-1, keepdims=True), 1)
    return chance * (values - price), (chance * price).sum(axis=-1)


def auction(rule="second", values=10, bidders=2):
    grid = np.arange(values + 1) / values
    return ermas.Mechanism(
        {"first": first_price, "second": second_price}[rule],
        parameters={"reserve": (0, 1)},
        types=grid[1:],
        actions=grid,
        agents=bidders,
        intended=(lambda parameters, values: values) if rule == "second" else None,
    )
