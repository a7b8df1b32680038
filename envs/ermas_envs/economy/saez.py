"""Rates by the formula of Saez (2001), estimated from recent incomes.

The formula needs only sums over the sample of (income, marginal rate) pairs. So a member's
environments share one summary of all their buffers, and its cost does not grow with their number.
"""

import math
from typing import NamedTuple

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present
from ermas_envs.economy.keys import SAEZ_BUFFER
from ermas_envs.economy.taxes import CUTOFFS, rate_cap
from ermas_envs.kernels import Kernel, rule

BINS = 100
"""Equal bins up to the last cutoff. Bin `BINS` holds higher incomes."""
STARTING_ELASTICITY = 0.5
_TINY = 1e-9

# Columns of a summary, after the count in each bin. The regression is of y = ln z on x = ln(1 − τ).
_SIZE, _NEGATIVE, _TOP_INCOME, _TOP_WEIGHT = range(BINS + 1, BINS + 5)
_PAIRS, _X, _Y, _XX, _XY, _RATE, _RATE_SQUARED = range(BINS + 5, BINS + 12)
SUMMARY_COLUMNS = BINS + 12


class Saez(NamedTuple):
    envs: int
    """Environments per member."""
    uniform_weights: bool
    samples: Array
    """float64 [environments, SAEZ_BUFFER, 2]: a ring of (income, marginal rate)"""
    shared: Array
    """float64 [members, columns]: the summary of the member's buffers when last synchronised"""
    summary: Array
    """float64 [environments, columns]: scratch"""
    bin_rates: Array
    """float64 [environments, BINS + 1]: scratch"""


@rule
def _weight(saez: Saez, income: float) -> float:
    return 1.0 if saez.uniform_weights else 1.0 / max(1.0, income)


@rule
def _top_cutoff(economy: Economy) -> float:
    return float(economy.schedule[CUTOFFS, economy.schedule.shape[1] - 1])


@rule
def _add_income(summary: Array, saez: Saez, income: float, top: float) -> None:
    summary[_SIZE] += 1
    if income < 0:
        summary[_NEGATIVE] += 1
    elif income > top:
        summary[BINS] += 1
        summary[_TOP_INCOME] += income
        summary[_TOP_WEIGHT] += _weight(saez, income)
    else:
        width = top / BINS
        nearest_edge = int(income / width + 0.5)
        index = nearest_edge - 1 if income < nearest_edge * width else nearest_edge
        summary[min(index, BINS - 1)] += 1


@rule
def _add_pair(summary: Array, income: float, rate: float) -> None:
    x, y = math.log(max(1 - rate, _TINY)), math.log(max(income, _TINY))
    summary[_PAIRS] += 1
    summary[_X] += x
    summary[_Y] += y
    summary[_XX] += x * x
    summary[_XY] += x * y
    summary[_RATE] += rate
    summary[_RATE_SQUARED] += rate * rate


@rule
def _summarise(env: int, economy: Economy, saez: Saez) -> None:
    """Summarise this environment's own buffer."""
    summary = saez.summary[env]
    for column in range(SUMMARY_COLUMNS):
        summary[column] = 0.0
    for sample in range(min(economy.counters[env, at.SAEZ_SAMPLES], SAEZ_BUFFER)):
        income, rate = saez.samples[env, sample, 0], saez.samples[env, sample, 1]
        _add_income(summary, saez, income, _top_cutoff(economy))
        if income > 0 and rate < 1:
            _add_pair(summary, income, rate)


@rule
def _update_elasticity(ledger: Array, summary: Array) -> None:
    ledger[at.EARLIER_ELASTICITY] = ledger[at.ELASTICITY]
    pairs = summary[_PAIRS]
    if pairs >= 10 and summary[_RATE_SQUARED] / pairs - (summary[_RATE] / pairs) ** 2 >= 1e-12:
        covariance = summary[_XY] - summary[_X] * summary[_Y] / pairs
        variance = summary[_XX] - summary[_X] * summary[_X] / pairs
        slope = max(covariance / variance, 0.0)
        ledger[at.ELASTICITY] = 0.98 * ledger[at.ELASTICITY] + 0.02 * slope


@rule
def _optimal_rate(welfare: float, pareto: float, elasticity: float) -> float:
    return (1 - welfare) / (1 - welfare + pareto * elasticity + _TINY)


@rule
def _rate_bins(rates: Array, summary: Array, saez: Saez, top: float, elasticity: float) -> None:
    """r = (1 − g)/(1 − g + a·e) in each bin, from the top down."""
    width, size = top / BINS, summary[_SIZE]
    total_mass = summary[_TOP_WEIGHT] + summary[_NEGATIVE] + _TINY
    for index in range(BINS):
        total_mass += summary[index] * _weight(saez, (index + 0.5) * width)
    mass, share = summary[_TOP_WEIGHT], summary[BINS] / size
    welfare = mass / total_mass / (share + _TINY)
    mean = summary[_TOP_INCOME] / max(summary[BINS], 1.0)
    rates[BINS] = _optimal_rate(welfare, mean / (mean - top + _TINY) if mean else 0.0, elasticity)
    for index in range(BINS - 1, -1, -1):
        middle, density, welfare_above = (index + 0.5) * width, summary[index] / size, welfare
        pareto = middle * density / (width * (min(share + density / 2, 1.0) + _TINY))
        mass += summary[index] * _weight(saez, middle)
        share += density
        welfare = mass / total_mass / (share + _TINY)
        rates[index] = _optimal_rate((welfare + welfare_above) / 2, pareto, elasticity)


@rule
def _interpolate_empty_bins(rates: Array, summary: Array) -> None:
    known, known_rate = -1, 0.0
    for index in range(BINS + 1):
        if index == BINS or summary[index] > 0:
            slope = (rates[index] - known_rate) / (index - known)
            for empty in range(known + 1, index):
                rates[empty] = known_rate + slope * (empty - known)
            known, known_rate = index, rates[index]


@rule
def _due(rates: Array, width: float, income: float) -> float:
    due = 0.0
    for index in range(BINS):
        due += rates[index] * max(0.0, min(income - index * width, width))
    return max(0.0, due)


@rule
def _rate_brackets(env: int, economy: Economy, rates: Array) -> None:
    """Each bracket gets the mean rate of the bins that it covers."""
    cutoffs, width = economy.schedule[CUTOFFS], _top_cutoff(economy) / BINS
    for bracket in range(cutoffs.shape[0]):
        rate = rates[BINS]
        if bracket + 1 < cutoffs.shape[0]:
            low, high = cutoffs[bracket], cutoffs[bracket + 1]
            rate = (_due(rates, width, high) - _due(rates, width, low)) / (high - low)
        row = economy.brackets[env, bracket]
        row[at.RATE] = min(max(rate, economy.rules.rate_min), rate_cap(env, economy))
        row[at.SAEZ_AVERAGE] = 0.99 * row[at.SAEZ_AVERAGE] + 0.01 * row[at.RATE]


@rule
def _set_rates(env: int, economy: Economy, saez: Saez, draws: Array) -> None:
    """Until the sample is large enough, rates are random: `draws` [environments, brackets]."""
    summary, rates = saez.summary[env], saez.bin_rates[env]
    _summarise(env, economy, saez)
    for column in range(SUMMARY_COLUMNS):
        summary[column] += saez.shared[env // saez.envs, column]
    if summary[_SIZE] < SAEZ_BUFFER:
        low, cap = economy.rules.rate_min, rate_cap(env, economy)
        for bracket in range(draws.shape[1]):
            rate = low + (cap - low) * draws[env, bracket]
            economy.brackets[env, bracket, at.RATE] = min(rate, cap)
        return
    _update_elasticity(economy.ledger[env], summary)
    fixed = economy.parameters[env, at.FIXED_ELASTICITY]
    elasticity = fixed if fixed >= 0 else economy.ledger[env, at.ELASTICITY]
    _rate_bins(rates, summary, saez, _top_cutoff(economy), elasticity)
    _interpolate_empty_bins(rates, summary)
    _rate_brackets(env, economy, rates)


@rule
def _remember_incomes(env: int, economy: Economy, saez: Saez) -> None:
    for agent in range(present(env, economy)):
        slot = economy.counters[env, at.SAEZ_SAMPLES] % SAEZ_BUFFER
        saez.samples[env, slot, 0] = economy.accounts[env, agent, at.LAST_INCOME]
        saez.samples[env, slot, 1] = economy.accounts[env, agent, at.LAST_MARGINAL]
        economy.counters[env, at.SAEZ_SAMPLES] += 1


@rule
def _pool(member: int, saez: Saez) -> None:
    for column in range(SUMMARY_COLUMNS):
        total = 0.0
        for env in range(member * saez.envs, (member + 1) * saez.envs):
            total += saez.summary[env, column]
        saez.shared[member, column] = total


set_rates = Kernel(_set_rates)
remember_incomes = Kernel(_remember_incomes)
summarise = Kernel(_summarise)
pool = Kernel(_pool)
