"""Exact returns and regrets of independent stationary policies, fast enough for training.

An agent's regret is the return of its best response, which may use the full state and the time,
minus its own return.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ermas.exact.arrays import NEGLIGIBLE, Floats, distributions
from ermas.exact.compiled import compiled, in_threads
from ermas.exact.markov.tables import Tables, fix_planner, joint_distribution, without_offsets
from ermas_envs.markov import MarkovGame

EXTRAPOLATION_ERROR = 1e-9
"""A pass stops early only once the rest of it is proven to be known within this."""


def independent_regret(
    game: MarkovGame, agent_policies: ArrayLike, planner_policy: ArrayLike
) -> tuple[Floats, Floats]:
    """Returns [N + 1], planner last, and regrets [N], for probabilities [N, S, A] and [S, A_p].

    Rows are the game's states: index a table of observations by `game.seen` first.
    """
    game, offsets = without_offsets(game)
    tables = fix_planner(game, planner_policy)
    shape = (game.n_agents, game.states, tables.actions)
    intended = distributions(agent_policies, shape, "the agents' policies")
    policies = (1 - game.slip) * intended + game.slip / tables.actions

    def one_pass(agent: int) -> Floats:
        if agent == game.n_agents:
            return _returns(tables, policies)
        return _best_return(tables, policies, agent)

    *best, returns = in_threads(one_pass, range(game.n_agents + 1))
    return returns + offsets, np.maximum(np.array(best) - returns[:-1], 0.0)


def _weights(tables: Tables, policies: Floats) -> Floats:
    """[S, K, J]: the probability of each chance outcome and joint action."""
    return tables.chance[:, :, None] * joint_distribution(policies)[:, None, :]


def _returns(tables: Tables, policies: Floats) -> Floats:
    game = tables.game
    visits, flat = np.zeros(game.states), (game.states, -1)
    _count_visits(
        tables.successor.reshape(flat),
        _weights(tables, policies).reshape(flat),
        game.horizon,
        EXTRAPOLATION_ERROR / max(float(np.abs(game.rewards).max()), 1.0),
        np.array(game.start, np.float64),
        np.empty(game.states),
        visits,
    )
    return np.asarray((visits[:, None] * game.rewards).sum(axis=0))


def _best_return(tables: Tables, policies: Floats, agent: int) -> Floats:
    game = tables.game
    others = policies.copy()
    others[agent] = 1

    def by_own_action(table: NDArray[np.generic]) -> NDArray[np.generic]:
        split = table.reshape(game.states, -1, tables.actions, tables.actions ** (last - agent))
        return np.ascontiguousarray(split.swapaxes(1, 2)).reshape(game.states, tables.actions, -1)

    last = game.n_agents - 1
    values = np.zeros(game.states)
    _respond(
        by_own_action(tables.successor),
        by_own_action(_weights(tables, others)),
        np.ascontiguousarray(game.rewards[:, agent]),
        float(game.slip),
        game.horizon,
        np.empty(game.states),
        values,
    )
    return np.asarray(game.start @ values)


@compiled
def _count_visits(
    successor: NDArray[np.uint32],
    weight: Floats,
    horizon: int,
    tolerance: float,
    now: Floats,
    then: Floats,
    visits: Floats,
) -> None:
    """Add up the distributions of the states reached. A step never changes them more than the
    step before, which bounds the error of stopping."""
    for remaining in range(horizon - 1, -1, -1):
        then[:] = 0.0
        for state in range(len(now)):
            mass = now[state]
            if mass > NEGLIGIBLE:
                for entry in range(weight.shape[1]):
                    then[successor[state, entry]] += mass * weight[state, entry]
        change = 0.0
        for state in range(len(now)):
            change += abs(then[state] - now[state])
            now[state] = then[state]
            visits[state] += now[state]
        if change * remaining * remaining <= tolerance:
            for state in range(len(now)):
                visits[state] += remaining * now[state]
            return


@compiled
def _respond(
    successor: NDArray[np.generic],
    weight: NDArray[np.generic],
    reward: Floats,
    slip: float,
    horizon: int,
    reached: Floats,
    values: Floats,
) -> None:
    """Backward induction. Every later step's gains lie between this step's least and greatest."""
    states, actions, entries = weight.shape
    offset = 0.0
    for remaining in range(horizon - 1, -1, -1):
        shift = values[0]
        offset += shift
        for state in range(states):
            values[state] -= shift
            reached[state] = reward[state] + values[state]
        least, greatest = np.inf, -np.inf
        for state in range(states):
            best, total = -np.inf, 0.0
            for action in range(actions):
                worth = 0.0
                for entry in range(entries):
                    worth += weight[state, action, entry] * reached[successor[state, action, entry]]
                best, total = max(best, worth), total + worth
            value = (1 - slip) * best + slip * total / actions
            least, greatest = (
                min(least, value - values[state]),
                max(greatest, value - values[state]),
            )
            values[state] = value
        if (greatest - least) * remaining <= EXTRAPOLATION_ERROR:
            offset += remaining * (least + greatest) / 2
            break
    for state in range(states):
        values[state] += offset
