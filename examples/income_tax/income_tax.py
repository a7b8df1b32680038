"""A reform of the US income tax that keeps its budget. See docs/design-examples.md."""

from importlib.metadata import distribution

import numpy as np
import pandas as pd

import ermas

# The federal schedule of 2024 for a single filer, with the standard deduction as its first bracket.
EDGES = np.array([0, 14_600, 26_200, 61_750, 115_125, 206_550, 258_325, 623_950, 1e12])
CURRENT_RATES = np.array([0, 0.10, 0.12, 0.22, 0.24, 0.32, 0.35, 0.37])
STEP = 1.03
EFFORTS = np.append(0, STEP ** np.arange(-30, 10))  # Shares of today's earnings. 0 is not to work.


def tax(rates, income):
    return np.interp(income, EDGES, np.cumsum([0, *np.diff(EDGES) * rates]))


def outcome(policy, people, effort):
    earnings, effort = people["earnings"], effort * people["offset"]
    power = 1 + 1 / policy["elasticity"]
    cost = people["net_wage"] * effort**power / power + people["fixed_cost"] * (effort > 0)
    paid = tax(policy["rate"], earnings * effort)
    gain, revenue = earnings * effort - paid - cost, paid - policy["transfer"]
    welfare = 25_000 * np.arcsinh((gain + policy["transfer"]) / 5_000) + revenue
    return gain / np.maximum(earnings, 1), welfare[..., 0], {"revenue": revenue[..., 0]}


def schedule(policy):
    incomes = np.minimum(EDGES, 800_000).repeat(2)[1:-1] / 1000
    return {"Earnings ($1000)": incomes, "Marginal rate": policy["rate"].repeat(2)}


def made_up(count):
    """Log-normal with a median of $50,000, and Pareto with a = 2 on top. 15% earn nothing."""
    earnings, top = np.geomspace(2e3, 5e7, count - 1), 50_000 * np.exp(2 * 0.75**2)
    density = np.exp(-(np.log(np.minimum(earnings, top) / 50_000) ** 2) / (2 * 0.75**2))
    density *= np.maximum(earnings / top, 1) ** -2
    return np.append(0, earnings), np.append(0.15, 0.85 * density / density.sum())


def from_cps():
    """Heads of tax units aged 25 to 61, with their wages of 2014 grown to 2024."""
    path = distribution("taxcalc").locate_file("taxcalc/cps.csv.gz")
    heads = pd.read_csv(path, usecols=["age_head", "e00200p", "s006"]).query("25 <= age_head <= 61")
    return 1.485 * heads["e00200p"].to_numpy(), heads["s006"].to_numpy()


def income_tax(cps=False, count=1000, elasticities=(0.15, 0.3, 0.5)):
    earnings, weights = from_cps() if cps else made_up(count)
    spread = np.arange(len(earnings))[:, None] * np.sqrt([2, 3]) % 1  # Even, from 0 to 1.
    people = {
        "earnings": earnings,
        "net_wage": earnings * (1 - CURRENT_RATES[np.searchsorted(EDGES, earnings, "right") - 1]),
        "fixed_cost": spread[:, 0] * np.minimum(earnings / 2, 15_000),
        "offset": STEP ** (spread[:, 1] - 0.5),  # On one grid, all would change effort at once.
    }
    raised_today = np.average(tax(CURRENT_RATES, earnings), weights=weights)
    return ermas.Mechanism(
        outcome,
        {"rate": (0, 0.8, 8), "transfer": (0, 30_000)},
        people,
        weights,
        EFFORTS,
        regret="each_type",
        schedule=schedule,
        constraints={"revenue": (round(raised_today), None)},
        scenarios={"elasticity": elasticities},
        baselines={"current law": {"rate": CURRENT_RATES, "transfer": 0}},
    )
