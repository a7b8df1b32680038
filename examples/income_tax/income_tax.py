"""Seven marginal tax rates for the households of a CSV file. See docs/design-income-tax.md."""

import numpy as np

import ermas

EDGES = np.array([0, 15_000, 30_000, 60_000, 120_000, 240_000, 480_000, 1e12])


def outcome(rates, types, hours):
    full_time = 2000 * types["wage"]  # Hours and utility are shares of full-time work and pay.
    owed_at_edges = np.cumsum([0, *np.diff(EDGES) * list(rates.values())])
    tax = np.interp(full_time * hours, EDGES, owed_at_edges)
    utility = hours - tax / full_time - hours**3 / 3
    return utility, (tax + 40_000 * utility).sum(axis=-1)


def schedule(rates):
    incomes = np.minimum(EDGES, 600_000).repeat(2)[1:-1] / 1000
    return {"Income ($1000)": incomes, "Marginal rate": np.repeat(list(rates.values()), 2)}


def income_tax(wages="wages.csv", weights="weight", regret="each_type"):
    rates, hours = {f"rate_{k}": (0, 0.9) for k in range(1, 8)}, np.linspace(0.3, 1.1, 41)
    return ermas.Mechanism(outcome, rates, wages, weights, hours, regret=regret, schedule=schedule)
