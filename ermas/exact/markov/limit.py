"""How much there is to win in a Markov game: a worst case that no planner can beat.

A limit at ε is proven by play that is within ε whoever the planner is, and by the return of the
planner's best reply to that play. It holds for planners that know the time and remember the past.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled, in_threads
from ermas.exact.markov.audit import audit_markov, in_solver_units
from ermas.exact.markov.lookahead import Lookahead, look, new_lookahead, step_back
from ermas.exact.markov.profiles import JointPolicy
from ermas.exact.markov.recipes import Effort
from ermas.exact.markov.security import Security, max_min, stage_game
from ermas.exact.markov.tables import Tables, free_planner, rounding_share
from ermas_envs.markov import MarkovGame

PATIENCE, THREAT_PATIENCE = 32, 2


class MaxMin(NamedTuple):
    """The best worst case over all joint play, at any regret, lies between two figures."""

    attained: float
    limit: float
    policy: Floats
    """[S, A_p]: how the planner who attains it opens. Kept all episode, that loses a little."""


def best_worst_case(game: MarkovGame) -> MaxMin:
    scaled, units, offsets = in_solver_units(game)
    attack = _attack(free_planner(scaled))
    ends = np.array([attack.guaranteed, game.start @ attack.punished[0]]) * units[-1] + offsets[-1]
    return MaxMin(float(ends[0]), float(ends[1]), attack.defence)


def ignores_planner(game: MarkovGame) -> bool:
    """Whether the planner affects neither what the agents see nor what they are paid."""
    views, first = _views(game)
    moves = [
        views[table] for table in (game.next_state, game.overridden_next_state) if table is not None
    ]
    same_moves = all((seen == seen[first[views], ..., :1]).all() for seen in moves)
    return same_moves and bool((game.rewards[:, :-1] == game.rewards[first[views], :-1]).all())


def upper_limits(
    game: MarkovGame, epsilons: Sequence[float], effort: Effort = "standard"
) -> list[float | None]:
    """For each ε, a proven limit on every planner's worst case. There is none below ε = 0."""
    asked = sorted({epsilon for epsilon in epsilons if epsilon >= 0})
    if not asked:
        return [None] * len(epsilons)
    scaled, units, offsets = in_solver_units(game)
    tables, targets = free_planner(scaled), [epsilon / float(units[0]) for epsilon in asked]
    if ignores_planner(game):
        limits = _by_witnesses(tables, targets, effort)
    else:
        limits = _by_attack(tables, targets)
    rounding = rounding_share(game) * game.horizon * np.abs(scaled.rewards[:, -1]).max()
    limits = (np.minimum.accumulate(limits) + rounding) * units[-1] + offsets[-1]
    return [dict(zip(asked, limits.tolist(), strict=True)).get(epsilon) for epsilon in epsilons]


def _views(game: MarkovGame) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The number of what the agents see in each state, and the first state with each number."""
    _, first, views = np.unique(game.seen[:, 0], return_index=True, return_inverse=True)
    return views, first


def _by_witnesses(tables: Tables, epsilons: list[float], effort: Effort) -> Floats:
    """The agents play a game of their own, so an ε-CCE of that game is one for every planner.

    They aim at the most that the planner could be paid beside what they see.
    """
    game, (views, first) = tables.game, _views(tables.game)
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
    points = audit_markov(own, np.ones((len(first), 1)), epsilons, effort=effort)
    witnesses = [point.witness for point in points if point.witness]
    policies = {profile.policy for witness in witnesses for profile in witness.profiles}
    replies = {policy: _best_reply(tables, policy, views)[0] for policy in policies}
    return np.array(
        [
            witness.weights @ [replies[profile.policy] for profile in witness.profiles]
            if (witness := point.witness)
            else _cooperative_return(tables)
            for point in points
        ]
    )


def _by_attack(tables: Tables, epsilons: list[float]) -> Floats:
    """A public lottery between the max-min attack, whose regret is bounded over all planners, and
    an exact equilibrium, which every planner has and which pays at most the cooperative return."""
    game = tables.game
    agents = () if game.slip or game.override else range(game.n_agents)  # Noise hides deviations.
    threats = in_threads(lambda agent: _punished(tables, agent), agents)
    attacked, regrets = _best_reply(tables, _attack(tables).threat, np.arange(game.states), threats)
    regret = regrets.max() * (1 + 1e-9)
    shares = np.array([epsilon / regret if epsilon < regret else 1.0 for epsilon in epsilons])
    return np.asarray(shares * attacked + (1 - shares) * _cooperative_return(tables))


def _attack(tables: Tables) -> Security:
    """The zero-sum game of the planner against all agents together."""
    joint = np.arange(tables.successor.shape[2], dtype=np.uint32)
    stage = joint.reshape(tables.game.next_state.shape[-1], -1)
    return max_min(tables, tables.game.rewards[:, -1], stage, PATIENCE)


def _punished(tables: Tables, agent: int) -> Floats:
    """[T + 1, S]: the most that the other agents let this one earn, with the planner's help."""
    stage = stage_game(tables, agent).reshape(tables.actions * tables.game.next_state.shape[-1], -1)
    return max_min(tables, tables.game.rewards[:, agent], stage, THREAT_PATIENCE).punished


def _cooperative_return(tables: Tables) -> float:
    """The planner's return if every agent served it."""
    ahead = new_lookahead(tables, [tables.game.n_agents])
    for _ in range(tables.game.horizon):
        _maximise(ahead, np.ones((tables.game.states, 1)))
    return float(ahead.values[0] @ tables.game.start)


def _best_reply(
    tables: Tables, policy: JointPolicy, rows: NDArray[np.intp], threats: Sequence[Floats] = ()
) -> tuple[float, Floats]:
    """The most that any planner earns against `policy`, whose row in each state is in `rows`, and
    the most regret that any planner can give each agent. Without `threats` that is trivial."""
    game, agents = tables.game, list(range(len(threats)))
    ahead = new_lookahead(tables, [*agents, game.n_agents])
    ahead.rewards[agents] *= -1
    regrets = np.zeros((len(threats), game.states))
    for time in reversed(range(game.horizon)):
        play = policy.dense(time, tables.actions**game.n_agents)[rows]
        _maximise(ahead, play)
        for agent, threat in enumerate(threats):
            punished = game.rewards[:, agent] + threat[time + 1]
            _regret_step(ahead, agent, play, punished, regrets[agent].copy(), regrets[agent])
    most = regrets @ game.start if threats else game.horizon * np.ptp(game.rewards[:, :-1], axis=0)
    return float(ahead.values[-1] @ game.start), most


@compiled
def _maximise(ahead: Lookahead, play: Floats) -> None:
    """One step back. The last digits of the joint action follow `play`, and the rest are chosen."""
    step_back(ahead)
    width = play.shape[1]
    for state in range(len(play)):
        look(ahead, state)
        for row in range(len(ahead.values)):
            best = -np.inf
            for first in range(0, ahead.worth.shape[1], width):
                worth = 0.0
                for joint in range(width):
                    worth += play[state, joint] * ahead.worth[row, first + joint]
                best = max(best, worth)
            ahead.values[row, state] = best


@compiled
def _regret_step(
    ahead: Lookahead, agent: int, play: Floats, punished: Floats, later: Floats, regret: Floats
) -> None:
    """A move that is noticed gains at most the punished return, less the least that obeying pays,
    which is −`ahead.reached`. One that is not leaves the regret of the steps to come."""
    width = play.shape[1]
    for state in range(len(play)):
        best = -np.inf
        for first in range(0, ahead.worth.shape[1], width):
            for action in range(ahead.switched.shape[1]):
                gain = 0.0
                for joint in range(first, first + width):
                    share = play[state, joint - first]
                    if share > 0:
                        obeyed = ahead.successor[state, 0, joint]
                        moved = ahead.successor[state, 0, ahead.switched[agent, action, joint]]
                        noticed = punished[moved] + ahead.reached[agent, obeyed]
                        gain += share * (later[moved] if moved == obeyed else noticed)
                best = max(best, gain)
        regret[state] = best
