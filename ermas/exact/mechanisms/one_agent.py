"""The exact worst case when agents do not affect each other, in time linear in types × actions.

With average regret, one multiplier λ links the types, and duality gives

    worst case = max_λ≥0  Σ_t p(t)·min_a [objective(t, a) + λ·regret(t, a)] − λ·ε.

With regret for each type, every member of the population takes an action within ε of its best.
"""

from typing import NamedTuple

import numpy as np

from ermas.exact.mechanisms.witness import Witness
from ermas_envs.mechanism.definition import CALL_SIZE, Mechanism, Parameters
from ermas_envs.mechanism.population import Floats, Ints

TIE = 1e-12
"""Utilities that differ by less than this share of their size count as equal."""
MOST_STEPS = 200


class Tables(NamedTuple):
    """[types, actions]"""

    objective: Floats
    regret: Floats
    rounding: Floats
    """[types, 1]: the regret that may be due to rounding alone."""


def tabulate(mechanism: Mechanism, parameters: Parameters) -> Tables:
    types, count = len(mechanism.population), len(mechanism.actions)
    utility, objective = np.empty((2, types, count))
    step = max(CALL_SIZE // count, 1)
    for start in range(0, types, step):
        own = np.arange(start, min(start + step, types))
        cells = own.repeat(count)[:, None], np.tile(mechanism.actions, len(own))[:, None]
        results = mechanism.play(parameters, *cells)
        utility[start : start + step] = results[0].reshape(-1, count)
        objective[start : start + step] = results[1].reshape(-1, count)
    best = utility.max(axis=1, keepdims=True)
    rounding = TIE * (np.abs(best) + mechanism.population.weights @ np.abs(best))
    regret = np.subtract(best, utility, out=utility)
    regret[regret <= rounding] = 0.0
    return Tables(objective, regret, rounding)


def solve(
    tables: Tables, weights: Floats, epsilon: float, each_type: bool
) -> tuple[Witness, float, float]:
    """The worst play, its value, and a lower bound that meets it."""
    objective, regret, rounding = tables
    within = regret <= (epsilon + rounding if each_type else 0.0)
    safe = np.where(within, objective, np.inf).argmin(axis=1)
    if each_type or epsilon == 0:
        value = _mean(objective, safe, weights)
        return Witness(np.ones(1), safe[None, None]), value, value
    bold = objective.argmin(axis=1)
    if _mean(regret, bold, weights) <= epsilon:
        value = _mean(objective, bold, weights)
        return Witness(np.ones(1), bold[None, None]), value, value
    multiplier = _narrow(tables, weights, epsilon, safe, bold)
    low, high = _mean(regret, safe, weights), _mean(regret, bold, weights)
    share = (epsilon - low) / (high - low)
    value = (1 - share) * _mean(objective, safe, weights) + share * _mean(objective, bold, weights)
    bound = weights @ (objective + multiplier * regret).min(axis=1) - multiplier * epsilon
    witness = Witness(np.array([1 - share, share]), np.stack([safe, bold])[:, None])
    return witness, value, float(bound)


def _narrow(tables: Tables, weights: Floats, epsilon: float, safe: Ints, bold: Ints) -> float:
    """Move two policies, within ε and beyond it, towards each other until one λ makes both best.

    Each step tries the λ at which they tie. A type on which they agree is settled, and drops out.
    """
    objective, regret, _ = tables
    types, multiplier = np.arange(len(weights)), 0.0
    room = epsilon - _mean(regret, safe, weights)
    for _ in range(MOST_STEPS):
        if (unsettled := safe[types] != bold[types]).mean() < 0.8:
            types, objective, regret = types[unsettled], objective[unsettled], regret[unsettled]
        own, start = weights[types], safe[types]
        harm = -_change(objective, start, bold[types], own)
        multiplier = max(harm / _change(regret, start, bold[types], own), 0.0)
        best = (objective + multiplier * regret).argmin(axis=1)
        cost = _change(regret, start, best, own)
        if _change(objective, start, best, own) + multiplier * cost >= -TIE * harm:
            break
        if cost <= room:
            safe[types], room = best, room - cost
        else:
            bold[types] = best
    return multiplier


def _mean(table: Floats, policy: Ints, weights: Floats) -> float:
    return float(weights @ table[np.arange(len(policy)), policy])


def _change(table: Floats, before: Ints, after: Ints, weights: Floats) -> float:
    rows = np.arange(len(before))
    return float(weights @ (table[rows, after] - table[rows, before]))
