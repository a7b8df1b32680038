"""Textbook mechanisms, and a brute-force worst case that shares no code with the solvers."""

from functools import reduce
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


def random_mechanism(seed, agents, types, actions, regret, identical=False, joint=False, **options):
    """Small whole payoffs, so that there are many ties. Some `joint` types never occur."""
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
    if joint:
        weights = random.integers(3, size=[types] * agents)
        weights[(np.arange(types),) * agents] += 1
        weights = weights[*np.sort(np.indices(weights.shape), axis=0)] if identical else weights
    arguments = range(types), weights, range(actions), agents, regret
    return Mechanism(outcome, {"x": (0, 1)}, *arguments, **options)


def written_out(mechanism, parameters, number=np.asarray):
    """The objective of each joint policy, and its gains under every deviation of a whole policy.

    `number` converts arrays of floats, for example to fractions.
    """
    agents, weights, count = mechanism.agents, mechanism.population.weights, len(mechanism.actions)
    kinds = len(weights)
    chances = reduce(np.multiply.outer, [number(weights)] * agents)
    chances = chances if mechanism.joint is None else number(mechanism.joint)
    maps = np.array(list(product(range(count), repeat=kinds)))
    joint = maps[np.array(list(product(range(len(maps)), repeat=agents)))]
    objective = number(np.zeros(len(joint)))
    gains = number(np.zeros((agents, kinds, count, len(joint))))
    for types in product(range(kinds), repeat=agents):
        actions = mechanism.actions[joint[:, range(agents), types]]
        values = np.broadcast_to(mechanism.population.take(np.array(types)), actions.shape)
        utilities, outcome = map(number, mechanism.outcome(parameters, values, actions)[:2])
        objective += chances[types] * outcome
        for agent, action in product(range(agents), range(count)):
            other = np.where(np.arange(agents) == agent, mechanism.actions[action], actions)
            gain = number(mechanism.outcome(parameters, values, other)[0]) - utilities
            gains[agent, types[agent], action] += chances[types] * gain[:, agent]
    swaps = np.arange(count)[:, None].repeat(count, axis=1)
    if mechanism.concept == "correlated":
        swaps = np.array(list(product(range(count), repeat=count)))
    rows = []
    for agent in range(agents):
        by_type = [
            gains[agent, own, swaps[:, joint[:, agent, own]], range(len(joint))]
            for own in range(kinds)
        ]
        if mechanism.regret == "average":
            rows += map(sum, product(*by_type))
        else:
            shares = np.moveaxis(chances, agent, 0).reshape(kinds, -1).sum(axis=1)
            rows += [row / p for own, p in zip(by_type, shares, strict=True) for row in own if p]
    return objective, np.array(rows)


def brute_force(mechanism, parameters, epsilon):
    objective, gains = written_out(mechanism, parameters)
    return linprog(objective, gains, np.full(len(gains), epsilon), [objective * 0 + 1], [1]).fun
