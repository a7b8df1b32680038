"""ε-rational play of a mechanism, and its value and regret straight from the outcome function."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import marginal
from ermas_envs.mechanism.definition import Mechanism, Parameters
from ermas_envs.mechanism.population import Floats, Ints

Distribution = tuple[Ints, NDArray[Any], Floats]
"""Type numbers and action values, each [rows, agents], and the probability of each row."""

CANCELLATION, MOST_CANCELLATION = 1e-12, 1e-6
"""The error of a difference such as value − price, as a share of a usual utility, and at most."""
LAST_DIGITS = 1e-15


def rounding(best: Floats) -> Floats:
    """How far a utility may be below the `best` action's, and still be equal but for rounding."""
    sizes = np.abs(best)
    positive = sizes[sizes > 0]
    usual = np.quantile(positive[:: len(positive) // 10_000 + 1], 0.25) if len(positive) else 0.0
    cancelled = np.minimum(CANCELLATION * (sizes + usual), MOST_CANCELLATION)
    return np.asarray(cancelled + LAST_DIGITS * sizes)


@dataclass(frozen=True, eq=False)
class Witness:
    """A lottery over joint policies, drawn before the agents learn their types."""

    probabilities: Floats
    policies: Ints
    """[draws, agents, types]: the number of each action."""
    shuffled: bool = False
    """Whether each draw's policies are dealt to the agents in a random order."""

    def distribution(self, mechanism: Mechanism) -> Distribution:
        """Shuffled agents come in one order only."""
        cells, chance = _cells(mechanism, self)
        types, actions = np.divmod(cells, len(mechanism.actions))
        return types, mechanism.actions[actions], chance


def replay(mechanism: Mechanism, parameters: Parameters, witness: Witness) -> tuple[float, Floats]:
    """The objective, and each type's regret [roles, types]. It shares no table with the solvers."""
    count, kinds = len(mechanism.actions), len(mechanism.population)
    cells, chance = _cells(mechanism, witness)
    types, actions = cells // count, mechanism.actions[cells % count]
    utilities, objective = mechanism.play(parameters, types, actions)
    # With one agent, knowing the action that it was about to take is of no use.
    knows_action = mechanism.concept == "correlated" and mechanism.agents > 1
    decisions, size = (cells, kinds * count) if knows_action else (types, kinds)
    roles = 1 if witness.shuffled else mechanism.agents
    gains = np.zeros((roles, count, size))
    for agent in range(mechanism.agents):
        deviation = actions.copy()
        for number, action in enumerate(mechanism.actions):
            deviation[:, agent] = action
            gain = mechanism.play(parameters, types, deviation)[0][:, agent] - utilities[:, agent]
            gains[agent % roles, number] += np.bincount(decisions[:, agent], chance * gain, size)
    regrets = gains.max(axis=1).reshape(roles, kinds, -1).sum(axis=-1) * roles / mechanism.agents
    own = marginals(mechanism)[:roles]
    return float(chance @ objective), np.divide(regrets, own, out=0 * own, where=own > 0)


def mean_actions(mechanism: Mechanism, play: Distribution | None, counted: bool) -> Floats:
    """Each type's mean action, [roles, types]. Agents who are `counted` share one role."""
    if play is None:
        return np.full((1, len(mechanism.population)), np.nan)
    types, actions, chances = play
    roles = np.arange(mechanism.agents) * (not counted)
    sums, own = np.zeros((2, roles[-1] + 1, len(mechanism.population)))
    np.add.at(sums, (roles, types), chances[:, None] * mechanism.levels(actions))
    np.add.at(own, (roles, types), chances[:, None])
    return np.asarray(np.divide(sums, own, out=0 * own, where=own > 0))


def marginals(mechanism: Mechanism) -> Floats:
    """[agents, types]: how often each agent has each type."""
    if mechanism.joint is None:
        return np.tile(mechanism.population.weights, (mechanism.agents, 1))
    return np.array([marginal(mechanism.joint, agent) for agent in range(mechanism.agents)])


def likelihood(mechanism: Mechanism, types: Ints) -> Floats:
    """How much likelier each row of `types` is than if the agents drew theirs independently."""
    if mechanism.joint is None:
        return np.ones(len(types))
    return np.asarray(mechanism.joint[*types.T] / mechanism.population.weights[types].prod(axis=1))


def joint_distribution(
    mechanism: Mechanism, policy: Ints, actions: int, unordered: bool
) -> tuple[Ints, Floats]:
    """The agents' cells, type × `actions` + action, as rows, and the probability of each row."""
    rows, chance, weights = np.zeros((1, 0), np.int64), np.ones(1), mechanism.population.weights
    for own in policy:
        cells = np.arange(len(weights)) * actions + own
        rows = np.column_stack([rows.repeat(len(cells), axis=0), np.tile(cells, len(rows))])
        chance = np.outer(chance, weights).ravel()
        if unordered:
            rows, chance = _merged(np.sort(rows, axis=1), chance)
    return rows, chance * likelihood(mechanism, rows // actions)


def _cells(mechanism: Mechanism, witness: Witness) -> tuple[Ints, Floats]:
    count, unordered = len(mechanism.actions), witness.shuffled
    draws = [joint_distribution(mechanism, each, count, unordered) for each in witness.policies]
    chances = [draw[1] * share for draw, share in zip(draws, witness.probabilities, strict=True)]
    return _merged(np.concatenate([draw[0] for draw in draws]), np.concatenate(chances))


def _merged(rows: Ints, chance: Floats) -> tuple[Ints, Floats]:
    order = np.lexsort(rows.T)
    rows = rows[order]
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return rows[starts], np.add.reduceat(chance[order], starts)
