"""How much there is to win in a Markov game: a worst case that no planner can beat.

A limit at ε is proven by play that is within ε whoever the planner is, and by the return of the
planner's best reply to that play. It holds for planners that know the time and remember the past.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.markov.audit import audit_markov, proven_floors
from ermas.exact.markov.bound import least_return
from ermas.exact.markov.lookahead import Stage, new_lookahead, reply
from ermas.exact.markov.profiles import JointPolicy
from ermas.exact.markov.recipes import Effort
from ermas.exact.markov.security import max_min
from ermas.exact.markov.tables import Scaled, Tables, free_planner, rounding_errors
from ermas_envs.markov import MarkovGame

PATIENCE = 32


class MaxMin(NamedTuple):
    """The best worst case over all joint play, at any regret, lies between two figures."""

    attained: float
    limit: float
    policy: Floats
    """[S, A_p]: how the planner who attains it opens. Kept all episode, that loses a little."""


def best_worst_case(game: MarkovGame) -> MaxMin:
    """The zero-sum game of the planner against all agents together."""
    scaled = Scaled(game)
    tables = free_planner(scaled.game)
    found = max_min(tables, scaled.game.rewards[:, -1], _planners_stage(tables), PATIENCE)
    limit = game.start @ found.punished[0]
    return MaxMin(scaled.restored(found.guaranteed), scaled.restored(limit), found.defence)


def ignores_planner(game: MarkovGame) -> bool:
    """Whether the planner affects neither what the agents see nor what they are paid."""
    views, first = _views(game)
    moves = [
        views[table] for table in (game.next_state, game.overridden_next_state) if table is not None
    ]
    same_moves = all((seen == seen[first[views], ..., :1]).all() for seen in moves)
    return same_moves and bool((game.rewards[:, :-1] == game.rewards[first[views], :-1]).all())


def attainable(game: MarkovGame, epsilons: Sequence[float], best: MaxMin) -> list[float]:
    """For each ε ≥ 0, a worst case that some planner is proven to attain.

    Where the agents ignore the planner, ε binds, and a floor is far above the max-min value.
    """
    if not ignores_planner(game):
        return [best.attained] * len(epsilons)
    return [max(floor, best.attained) for floor in proven_floors(game, best.policy, epsilons)]


def upper_limits(
    game: MarkovGame, epsilons: Sequence[float], best: MaxMin, effort: Effort = "standard"
) -> list[float]:
    """For each ε ≥ 0, in rising order, a proven limit on every planner's worst case.

    Every planner has an exact equilibrium, which pays it at most the cooperative return. In general
    the limit is a public lottery between that and the max-min attack, whose regret is at most the
    range of an agent's return.
    """
    scaled = Scaled(game)
    tables = free_planner(scaled.game)
    cooperative = scaled.restored(-least_return(tables, -scaled.game.rewards[:, -1])[0])
    if ignores_planner(game):
        replies = _by_witnesses(tables, scaled.epsilons(epsilons), effort)
        limits = [cooperative if each is None else scaled.restored(each) for each in replies]
    else:
        regret = game.horizon * np.ptp(game.rewards[:, :-1], axis=0).max() * (1 + 1e-9)
        shares = [epsilon / regret if epsilon < regret else 1.0 for epsilon in epsilons]
        limits = [share * best.limit + (1 - share) * cooperative for share in shares]
    rounding = rounding_errors(scaled.game)[-1] * scaled.units[-1]
    return [float(limit + rounding) for limit in np.minimum.accumulate(limits)]


def _views(game: MarkovGame) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The number of what the agents see in each state, and the first state with each number."""
    _, first, views = np.unique(game.seen[:, 0], return_index=True, return_inverse=True)
    return views, first


def _planners_stage(tables: Tables) -> Stage:
    joint = np.arange(tables.joint_actions, dtype=np.uint32)
    return joint.reshape(tables.game.next_state.shape[-1], -1)


def _by_witnesses(tables: Tables, epsilons: list[float], effort: Effort) -> list[float | None]:
    """The agents play a game of their own, so an ε-CCE of that game is one for every planner.

    They aim at the most that the planner could be paid beside what they see.
    """
    game, (views, first), stage = tables.game, _views(tables.game), _planners_stage(tables)
    rewards = game.rewards[first]
    np.maximum.at(rewards[:, -1], views, game.rewards[:, -1])
    moves, overridden = (
        None if table is None else views[table[first, ..., :1]].astype(np.int32)
        for table in (game.next_state, game.overridden_next_state)
    )
    assert moves is not None
    start, seen = np.bincount(views, game.start).astype(float), game.seen[first]
    own = MarkovGame(
        moves, rewards, start, game.horizon, seen, game.slip, game.override, overridden
    )

    def best_reply(policy: JointPolicy) -> float:
        ahead = new_lookahead(tables, game.rewards[:, -1])
        for time in reversed(range(game.horizon)):
            reply(ahead, stage, policy.dense(time, stage.shape[1])[views])
        return float(game.start @ ahead.values[0])

    points = audit_markov(own, np.ones((len(first), 1)), epsilons, effort=effort)
    witnesses = [point.witness for point in points]
    policies = {profile.policy for each in witnesses if each for profile in each.profiles}
    replies = {policy: best_reply(policy) for policy in policies}
    return [
        float(each.weights @ [replies[one.policy] for one in each.profiles]) if each else None
        for each in witnesses
    ]
