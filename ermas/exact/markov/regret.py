"""Exact returns and regrets of independent stationary policies, fast enough for training.

An agent's regret is the return of its best response, which may use the full state and the time,
minus its own return.
"""

import numpy as np
from numpy.typing import ArrayLike

from ermas.exact.arrays import Floats, distributions
from ermas.exact.compiled import in_threads
from ermas.exact.markov.lookahead import occupancy
from ermas.exact.markov.profiles import JointPolicy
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
    policies = distributions(agent_policies, shape, "the agents' policies")

    def one_pass(agent: int) -> Floats:
        if agent == game.n_agents:
            policy = JointPolicy.stationary(joint_distribution(policies), game.horizon)
            tolerance = EXTRAPOLATION_ERROR / max(float(np.abs(game.rewards).max()), 1.0)
            return occupancy(tables, policy, tolerance)[1] @ game.rewards
        return _best_return(tables, policies, agent)

    *best, returns = in_threads(one_pass, range(game.n_agents + 1))
    return returns + offsets, np.maximum(np.array(best) - returns[:-1], 0.0)


def _best_return(tables: Tables, policies: Floats, agent: int) -> Floats:
    """Backward induction. Every later step's gains lie between this step's least and greatest."""
    game, slipping = (
        tables.game,
        (1 - tables.game.slip) * policies + tables.game.slip / tables.actions,
    )
    others = joint_distribution(np.delete(slipping, agent, axis=0))
    moves, rewards = tables.moves(tables.stage(agent), others), game.rewards[:, agent].copy()
    values, offset = np.zeros(game.states), 0.0
    for remaining in reversed(range(game.horizon)):
        worth = (moves @ (rewards + values)).reshape(tables.actions, -1)
        best = worth.max(axis=0)
        if game.slip:
            best += game.slip * (worth.mean(axis=0) - best)
        gains = best - values
        least, greatest = gains.min(), gains.max()
        values, offset = best - best[0], offset + best[0]  # Values near 0 keep their precision.
        if (greatest - least) * remaining <= EXTRAPOLATION_ERROR:
            break
    return np.asarray(game.start @ values + offset + remaining * (least + greatest) / 2)
