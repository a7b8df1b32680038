"""The exact worst case when agents do not affect each other, in time linear in types × actions.

With average regret, one multiplier λ links the types, and duality gives

    worst case = max_λ≥0  Σ_t p(t)·min_a [objective(t, a) + λ·regret(t, a)] − λ·ε.

With regret for each type, every member of the population takes an action within ε of its best.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ermas.exact.mechanisms.witness import Witness, rounding
from ermas_envs.mechanism.definition import CALL_SIZE, Mechanism, Parameters
from ermas_envs.mechanism.population import Floats, Ints

TIE = 1e-12
"""A step that gains less than this share of the harm at stake is the last."""
MOST_STEPS = 200


class Tables(NamedTuple):
    """[types, actions]"""

    objective: Floats
    regret: Floats
    rounding: Floats
    """[types, 1]: the regret that may be due to rounding alone."""


def tabulate(mechanism: Mechanism, parameters: Parameters) -> Tables:
    row, sign = mechanism.measured
    return tabulate_each(mechanism, parameters, [row], np.array([sign]))[0]


def tabulate_each(
    mechanism: Mechanism, parameters: Parameters, rows: Sequence[int], signs: Floats
) -> list[Tables]:
    """Tables whose objectives are these rows of the outcome's values, times these signs."""
    types, count = len(mechanism.population), len(mechanism.actions)
    utility, *objectives = np.empty((1 + len(rows), types, count))
    step = max(CALL_SIZE // count, 1)
    for start in range(0, types, step):
        own = np.arange(start, min(start + step, types))
        cells = own.repeat(count)[:, None], np.tile(mechanism.actions, len(own))[:, None]
        utilities, values = mechanism.play_all(parameters, *cells)
        utility[start : start + step] = utilities.reshape(-1, count)
        for objective, row, sign in zip(objectives, rows, signs, strict=True):
            np.multiply(values[row].reshape(-1, count), sign, out=objective[start : start + step])
    best = utility.max(axis=1, keepdims=True)
    regret, ties = np.subtract(best, utility, out=utility), rounding(best)
    regret[regret <= ties] = 0.0
    return [Tables(objective, regret, ties) for objective in objectives]


def solve(
    tables: Tables, weights: Floats, epsilon: float, each_type: bool
) -> tuple[Witness, float, float]:
    """The worst play, its value, and a lower bound that meets it."""
    objective, regret, ties = tables
    within = regret <= (epsilon + ties if each_type else 0.0)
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


def standard_error(
    mechanism: Mechanism, parameters: Parameters, witness: Witness, regrets: Floats
) -> float:
    """Of the worst case, if the types are independent draws. `regrets` are the types' own.

    By duality the worst case is the mean of objective + λ·regret, less a constant. λ is the rate at
    which the witness's two policies trade one for the other.
    """
    types = np.arange(len(regrets))[:, None]
    plays = [mechanism.play(parameters, types, mechanism.actions[p.T]) for p in witness.policies]
    utilities, objectives = map(np.array, zip(*plays, strict=True))
    cost, harm = (each[0].mean() - each[-1].mean() for each in (utilities, objectives))
    terms = witness.probabilities @ objectives + (harm / cost if cost else 0.0) * regrets
    return float(terms.std() / np.sqrt(len(terms)))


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
