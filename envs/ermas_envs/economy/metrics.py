"""Foundation's metrics, from each environment's latest finished episode."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.economy import arrays as at
from ermas_envs.economy import episode
from ermas_envs.economy.components import TaxSettings
from ermas_envs.economy.episode import Outcome
from ermas_envs.economy.keys import EconomyKeys
from ermas_envs.economy.roles import GOODS

Figures = dict[str, NDArray[Any]]
"""One value per environment under each name."""


def member_metrics(
    settings: EconomyKeys, outcome: Outcome, ledger: NDArray[np.float64]
) -> dict[str, float]:
    """Means over a member's environments. Until an episode ends there are only the schedules."""
    tax, count = settings.tax, settings.agents_present()
    outcome = outcome._replace(
        accounts=outcome.accounts[:, :count], agents=outcome.agents[:, :count]
    )
    figures = {"schedule/labor_weight": ledger[:, at.LABOUR_WEIGHT]}
    if tax and not tax.disable_taxes:
        figures["schedule/tax_cap"] = ledger[:, at.ANNEALED] * tax.rate_max
    if outcome.summary[:, episode.FINISHED].all():
        figures |= _social(settings, outcome) | _holdings(outcome)
        figures |= _builds(outcome) if settings.build else {}
        figures |= _trades(outcome) if settings.auction else {}
        figures |= _taxes(tax, settings.episode_length // tax.period, outcome) if tax else {}
    table = np.array(list(figures.values()), np.float64)
    means = _ratio(np.nansum(table, axis=1), (~np.isnan(table)).sum(axis=1))
    return dict(zip(figures, means.tolist(), strict=True))


def _ratio(total: NDArray[Any], count: Any) -> NDArray[np.float64]:
    """NaN where the count is 0."""
    return np.where(count > 0, total / np.maximum(count, 1), np.nan)


def _wealth(outcome: Outcome) -> NDArray[np.float64]:
    return np.asarray(outcome.accounts[..., at.COIN] + outcome.accounts[..., at.ESCROW])


def _social(settings: EconomyKeys, outcome: Outcome) -> Figures:
    summary = outcome.summary.T
    return {
        "social/productivity": _wealth(outcome).sum(axis=1),
        "social/equality": summary[episode.EQUALITY],
        "social_welfare/coin_eq_times_productivity": summary[at.EQUALITY_TIMES_COIN],
        "social_welfare/inv_income_weighted_coin_endow": summary[at.WEIGHTED_COIN],
        "social_welfare/inv_income_weighted_utility": summary[at.WEIGHTED_UTILITY],
        "labor/weighted_cost": settings.energy_cost * summary[episode.FINAL_WEIGHT],
        "labor/warmup_integrator": summary[episode.FINAL_GOOD_STEPS],
        "util/p": outcome.ledger[:, at.OBJECTIVE],
    }


def _holdings(outcome: Outcome) -> Figures:
    figures: Figures = {f"endow/p/{n}": np.zeros(len(outcome.ledger)) for n in ("Coin", *GOODS)}
    for agent, coin in enumerate(_wealth(outcome).T):
        own, account = outcome.agents[:, agent].T, outcome.accounts[:, agent].T
        figures[f"endow/{agent}/Coin"] = coin
        for good, name in enumerate(GOODS):
            on_sale = own[at.OPEN_ORDERS + 2 * good + at.ASK]
            figures[f"endow/{agent}/{name}"] = own[at.HELD + good] + on_sale
        figures[f"endogenous/{agent}/Labor"] = account[at.LABOUR]
        figures[f"util/{agent}"] = account[at.UTILITY]
    return figures


def _builds(outcome: Outcome) -> Figures:
    houses = outcome.agents[..., at.HOUSES]
    figures = {f"Build/{agent}/n_builds": built for agent, built in enumerate(houses.T)}
    by_skill = np.take_along_axis(houses, outcome.accounts[..., at.PAY].argsort(axis=1), axis=1)
    figures |= {f"Build/skill_rank_{rank}/n_builds": n for rank, n in enumerate(by_skill.T)}
    return figures | {"Build/total_builds": houses.sum(axis=1)}


def _trades(outcome: Outcome) -> Figures:
    counts = outcome.agents[..., at.TRADES : at.TRADES + 2 * at.N_GOODS]
    prices = _ratio(outcome.accounts[..., at.TRADED_COIN : at.TRADED_COIN + 2 * at.N_GOODS], counts)
    figures = {"Trade/n_trades": counts.sum(axis=(1, 2)) / 2}
    for agent in range(counts.shape[1]):
        for column, name in enumerate(side + good for good in GOODS for side in ("Buy", "Sell")):
            for synonym in ("price", "cost", "income"):
                figures[f"Trade/{agent}/{name}/{synonym}"] = prices[:, agent, column]
            figures[f"Trade/{agent}/{name}/n_sales"] = counts[:, agent, column]
    return figures


def _taxes(tax: TaxSettings, periods: int, outcome: Outcome) -> Figures:
    returns = periods * outcome.accounts.shape[1]
    figures: Figures = {}
    for bracket, label in enumerate(tax.labels()):
        row = outcome.brackets[:, bracket].T
        figures[f"avg_bracket_rate/{label}"] = _ratio(row[at.RATE_SUM], periods)
        figures[f"bracket_occupancy/{label}"] = row[at.OCCUPANCY] / max(returns, 1)
    if not tax.disable_taxes:
        ledger, accounts, wealth = outcome.ledger.T, outcome.accounts, _wealth(outcome)
        figures["avg_effective_tax_rate"] = _ratio(ledger[at.EFFECTIVE_RATE_SUM], returns)
        figures["total_collected_taxes"] = ledger[at.REVENUE]
        rates = accounts[..., at.TOTAL_PAID] / np.maximum(0.001, accounts[..., at.TOTAL_INCOME])
        for name, agents in ("poorest", wealth.argmin(axis=1)), ("richest", wealth.argmax(axis=1)):
            figures[f"avg_tax_rate/{name}"] = rates[np.arange(len(rates)), agents]
        if tax.tax_model == "saez":
            figures["saez/estimated_elasticity"] = ledger[at.EARLIER_ELASTICITY]
    return {f"PeriodicTax/{name}": values for name, values in figures.items()}
