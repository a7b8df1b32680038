"""A menu of lotteries over several goods, for one buyer. See docs/design-examples.md."""

import numpy as np

import ermas


def outcome(menu, values, item):
    """Item 0 is to buy nothing. Each other one has a price, and a chance of each good."""
    price = np.append(0, menu["price"])[item]
    chances = [np.append(0, column)[item] for column in menu["chance"].T]
    worth = sum(chance * values[f"good {k}"] for k, chance in enumerate(chances))
    return worth - price, price.sum(axis=-1), {"goods sold": sum(chances).sum(axis=-1)}


def schedule(menu):
    """What a buyer pays who values one good at 1, and all the others equally."""
    others = np.linspace(0, 1, 201)
    chance = np.vstack([np.zeros_like(menu["chance"][0]), menu["chance"]])
    price = np.append(0, menu["price"])
    utility = chance[:, 0] + np.outer(others, chance[:, 1:].sum(axis=1)) - price
    return {
        "Value of each good but the first, which is 1": others,
        "Payment": price[utility.argmax(1)],
    }


def menu(goods=2, items=12):
    def values(generator, n):
        return {f"good {k}": generator.random(n) for k in range(goods)}

    ranges = {"chance": (0, 1, (items, goods)), "price": (0, goods, items)}
    return ermas.Mechanism(outcome, ranges, values, actions=range(items + 1), schedule=schedule)
