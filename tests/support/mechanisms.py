"""Textbook mechanisms, and a brute-force worst case that shares no code with the solvers."""

from itertools import product

import numpy as np
from scipy.optimize import linprog

from ermas import Mechanism


def sale(parameters, types, actions):
    price = parameters["price"]
    return actions * (types - price), (actions * price).sum(axis=-1)


def posted_price(values=201, **options):
    arguments = {"types": np.linspace(0, 1, values), "actions": [0, 1]} | options
    return Mechanism(sale, {"price": (0, 1)}, **arguments)


def counted_sales(values=201, **options):
    """A posted price with the figures `sales` and `surplus`. A scenario may set a unit `cost`."""

    def outcome(parameters, types, buys):
        surplus, revenue = sale(parameters, types, buys)
        sales = buys.sum(axis=-1)
        profit = revenue - parameters.get("cost", 0) * sales
        return surplus, profit, {"sales": sales, "surplus": surplus.sum(axis=-1)}

    arguments = {"types": np.linspace(0, 1, values), "actions": [0, 1]} | options
    return Mechanism(outcome, {"price": (0, 1)}, **arguments)


def auction(rule, **options):
    def outcome(parameters, values, bids):
        reserve, top = parameters["reserve"], bids.max(axis=-1, keepdims=True)
        wins = (bids == top) & (bids >= reserve)
        share = wins / np.maximum(wins.sum(axis=-1, keepdims=True), 1)
        price = top if rule == "first" else np.maximum(np.sort(bids)[..., -2:-1], reserve)
        return share * (values - price), (share * price).sum(axis=-1)

    arguments = {"types": np.arange(1, 11) / 10, "actions": np.arange(11) / 10, "agents": 2}
    return Mechanism(outcome, {"reserve": (0, 1)}, **arguments | options)


def roads(drivers=4):
    def outcome(parameters, _, takes_bridge):
        time = np.where(takes_bridge, takes_bridge.sum(axis=-1, keepdims=True) / drivers, 1.0)
        return -time - parameters["toll"] * takes_bridge, -time.sum(axis=-1)

    return Mechanism(outcome, {"toll": (0, 1)}, actions=[0, 1], agents=drivers)


def random_mechanism(seed, agents, types, actions, regret, identical=False):
    """Small whole payoffs, so that there are many ties."""
    random, cells = np.random.default_rng(seed), types * actions
    utility = random.integers(0, 5, (agents, *[cells] * agents)) / 4
    objective = random.normal(size=[cells] * agents)

    def outcome(_, own_types, own_actions):
        rows = own_types * actions + own_actions
        if not identical:
            return utility[(slice(None), *rows.T)].T, objective[tuple(rows.T)]
        seen = [(rows[:, i], *np.sort(np.delete(rows, i, axis=1)).T) for i in range(agents)]
        return np.stack([utility[0][each] for each in seen], -1), objective[tuple(np.sort(rows).T)]

    weights = random.random(types) + 0.1
    return Mechanism(outcome, {"x": (0, 1)}, range(types), weights, range(actions), agents, regret)


def brute_force(mechanism, parameters, epsilon):
    """One variable for each joint policy, and one row for each map that an agent could play."""
    agents, weights = mechanism.agents, mechanism.population.weights
    maps = np.array(list(product(mechanism.actions, repeat=len(weights))))
    joint = np.array(list(product(range(len(maps)), repeat=agents)))
    objective, by_type = np.zeros(len(joint)), np.zeros((agents, len(weights), len(joint)))
    for types in map(np.array, product(range(len(weights)), repeat=agents)):
        actions = maps[joint, types]
        values = np.broadcast_to(mechanism.population.take(types), actions.shape)
        utilities, outcome = mechanism.outcome(parameters, values, actions)
        objective += weights[types].prod() * outcome
        by_type[range(agents), types] += weights[types].prod() * utilities.T
    rows, limits = [], []
    for agent, other_map in product(range(agents), range(len(maps))):
        deviated = np.where(np.arange(agents) == agent, other_map, joint)
        gains = by_type[agent][:, np.ravel_multi_index(deviated.T, [len(maps)] * agents)]
        gains = gains - by_type[agent]
        each = mechanism.regret == "each_type"
        rows += list(gains / weights[:, None]) if each else [gains.sum(axis=0)]
    limits = np.full(len(rows), epsilon)
    return linprog(objective, rows, limits, np.ones((1, len(joint))), [1]).fun
