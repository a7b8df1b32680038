"""One sweep over a Markov game's states for each kind of opponent that a planner can meet.

A sweep improves the opponents' play, and takes one step of value iteration. Values are discounted
by γ. An occupancy is the share of steps in each state if episodes restart with some probability.
Where that is 1 − γ, repeated sweeps converge on the policy gradient (Sutton et al., 2000).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled
from ermas.exact.markov.lookahead import Lookahead, look, new_lookahead
from ermas.exact.markov.security import stage_strategies
from ermas.exact.markov.tables import fix_planner
from ermas_envs.markov import MarkovGame

UNLIKELY = 1e-6
"""Joint actions that are less likely than this are left out of occupancies and gradients."""
LEAST_LOGIT = -8.0
"""A selfish agent's logits stay this near their largest, so that no action is lost for good."""


class Team(NamedTuple):
    """Selfish agents who learn side by side."""

    rewards: Floats
    """[N, S]"""
    values: Floats
    """[N, S]"""
    logits: Floats
    """[N, S, A]"""
    influence: Floats
    """[S, N]: what the planner gains, through the team's learning, from a unit of V_i(s)."""
    temperature: float


class Sweeper:
    """Sweeps against one planner. Each changes the arrays that it is given, and returns the joint
    play [S, J] that it arrived at."""

    def __init__(self, game: MarkovGame, discount: float, restart: float):
        self.game, self.discount, self.restart = game, discount, restart
        actions, shape = game.next_state.shape[-1], game.next_state.shape[1:-1]
        self.policy: Floats = np.full((game.states, actions), 1 / actions)
        self.tables = fix_planner(game, self.policy)
        self._shares = self.tables.chance[0].reshape(-1, actions).sum(axis=1)
        """The chances of the game's ordinary moves and, if it has them, of its overridden ones."""
        self._choices = np.indices(shape, np.uint32).reshape(len(shape), -1)

    def set_planner(self, policy: Floats) -> None:
        """[S, A_p]"""
        self.policy = policy
        self.tables.chance[:] = np.hstack([share * policy for share in self._shares])

    def hostile(self, rewards: Floats, values: Floats, temperature: float) -> Floats:
        """V = min Q over joint actions, whose play is smoothed to exp(−Q/τ). Shapes: [S], [S]."""
        play = self._new_play()
        _soft_minimum(self._lookahead(rewards[None], values[None]), temperature, play)
        return play

    def defence(self, agent: int, rewards: Floats, values: Floats) -> Floats:
        """The agent maximises its `rewards`, and the others jointly minimise them."""
        play, stage = self._new_play(), self.tables.stage(agent)
        ahead = self._lookahead(rewards[None], values[None])
        defence, attack, values[:] = stage_strategies(ahead, stage)
        play[:, stage] = defence[:, :, None] * attack[:, None, :]
        return play

    def selfish(self, team: Team, step: float) -> Floats:
        """Multiplicative weights, logits ← logits + step·(Q − τ·logits), which can come to rest
        only where each agent plays softmax(Q/τ)."""
        play, ahead = self._new_play(), self._lookahead(team.rewards, team.values)
        policies, worth = np.empty((2, self.game.n_agents, self.tables.actions))
        _reweigh(ahead, self._choices, team, step, policies, worth, play)
        return play

    def shaping(
        self, team: Team, play: Floats, rewards: Floats, values: Floats, occupancy: Floats
    ) -> Floats:
        """[S, A_p]: what the planner, whose `rewards` and `values` these are, gains by an action's
        effect on what the team learns, as in LOLA (Foerster et al., 2018).

        If each agent's logits rise with its Q_i(s, a_i), the planner gains
        Σ d(s)·π_i(a_i|s)·A_p(s, a_i)·ΔQ_i(s, a_i). This is that sum's policy gradient, with the
        agents' play held fixed, and without their slips.
        """
        tables, moved = self.tables, np.zeros_like(team.influence)
        reached = np.vstack([team.rewards, rewards]) + self.discount * np.vstack(
            [team.values, values]
        )
        worth, sums = np.zeros_like(tables.chance), np.empty((2, len(team.values), tables.actions))
        arrays = tables.successor, tables.chance, self._choices, play, reached.T.copy()
        _shape(*arrays, occupancy, team.influence, sums[0], sums[1], worth, moved)
        team.influence[:] = self.discount * moved
        return self._by_action(worth)

    def follow(self, play: Floats, rewards: Floats, values: Floats, occupancy: Floats) -> Floats:
        """Move `occupancy` one step on under `play`. Returns the planner's Q(s, a), [S, A_p]."""
        game, tables = self.game, self.tables
        if game.slip:
            play = play.reshape(game.next_state.shape[:-1])
            for axis in range(1, play.ndim):
                play = (1 - game.slip) * play + game.slip * play.mean(axis, keepdims=True)
            play = play.reshape(game.states, -1)
        worth, moved = np.zeros_like(tables.chance), np.zeros(game.states)
        reached = rewards + self.discount * values
        _follow(tables.successor, tables.chance, play, reached, occupancy, worth, moved)
        occupancy[:] = self.restart * game.start + (1 - self.restart) * moved / moved.sum()
        return self._by_action(worth)

    def mean_rewards(self, occupancy: Floats) -> Floats:
        """[N + 1]: everyone's reward for a step, which is paid for the state that it reaches."""
        reached = (occupancy - self.restart * self.game.start) / (1 - self.restart)
        return reached @ self.game.rewards

    def _by_action(self, worth: Floats) -> Floats:
        """From the chance outcomes to the planner's actions."""
        parts = zip(self._shares, np.hsplit(worth, len(self._shares)), strict=True)
        return np.asarray(sum(share * part for share, part in parts))

    def _new_play(self) -> Floats:
        return np.empty(self.tables.successor.shape[::2])

    def _lookahead(self, rewards: Floats, values: Floats) -> Lookahead:
        ahead = new_lookahead(self.tables, rewards)
        return ahead._replace(values=values, reached=rewards + self.discount * values)


@compiled
def _soft_minimum(ahead: Lookahead, temperature: float, play: Floats) -> None:
    worth, (states, joint_actions) = ahead.worth, play.shape
    for state in range(states):
        look(ahead, state)
        least, total = np.inf, 0.0
        for joint in range(joint_actions):
            least = min(least, worth[0, joint])
        for joint in range(joint_actions):
            exponent = (least - worth[0, joint]) / temperature
            play[state, joint] = math.exp(exponent) if exponent > -20 else 0.0
            total += play[state, joint]
        for joint in range(joint_actions):
            play[state, joint] /= total
        ahead.values[0, state] = least


@compiled
def _reweigh(
    ahead: Lookahead,
    choices: NDArray[np.uint32],
    team: Team,
    step: float,
    policies: Floats,
    worth: Floats,
    play: Floats,
) -> None:
    """`choices[i, j]` is agent i's part of the joint action j."""
    logits, (agents, actions) = team.logits, policies.shape
    for state in range(len(play)):
        look(ahead, state)
        for joint in range(play.shape[1]):
            play[state, joint] = 1.0
        for agent in range(agents):
            total = 0.0
            for action in range(actions):
                policies[agent, action] = math.exp(logits[agent, state, action])
                total += policies[agent, action]
            for action in range(actions):
                policies[agent, action] /= total
                worth[agent, action] = 0.0
            for joint in range(play.shape[1]):
                play[state, joint] *= policies[agent, choices[agent, joint]]
        for agent in range(agents):
            for joint in range(play.shape[1]):
                worth[agent, choices[agent, joint]] += (
                    play[state, joint] * ahead.worth[agent, joint]
                )
            value, best = 0.0, -np.inf
            for action in range(actions):
                value += worth[agent, action]
                own = worth[agent, action] / policies[agent, action]
                logits[agent, state, action] += step * (
                    own - team.temperature * logits[agent, state, action]
                )
                best = max(best, logits[agent, state, action])
            ahead.values[agent, state] = value
            for action in range(actions):
                logits[agent, state, action] = max(logits[agent, state, action] - best, LEAST_LOGIT)


@compiled
def _shape(
    successor: NDArray[np.uint32],
    chance: Floats,
    choices: NDArray[np.uint32],
    play: Floats,
    reached: Floats,
    occupancy: Floats,
    influence: Floats,
    policies: Floats,
    weights: Floats,
    worth: Floats,
    moved: Floats,
) -> None:
    """`reached` is [S, N + 1]. `weights[i, a]` becomes the planner's gain from a unit of Q_i(s, a),
    divided by π_i(a|s)."""
    (states, outcomes, joint_actions), (agents, actions) = successor.shape, policies.shape
    for state in range(states):
        value = 0.0
        for agent in range(agents):
            for action in range(actions):
                policies[agent, action], weights[agent, action] = 1e-300, 0.0
        for joint in range(joint_actions):
            share, gain = play[state, joint], 0.0
            if share > UNLIKELY:
                for outcome in range(outcomes):
                    gain += (
                        chance[state, outcome] * reached[successor[state, outcome, joint], agents]
                    )
                gain = share * (gain - reached[state, agents])
                value += gain
                for agent in range(agents):
                    policies[agent, choices[agent, joint]] += share
                    weights[agent, choices[agent, joint]] += gain
        for agent in range(agents):
            for action in range(actions):
                advantage = weights[agent, action] / policies[agent, action] - value
                weights[agent, action] = influence[state, agent] + occupancy[state] * advantage
        for joint in range(joint_actions):
            if play[state, joint] > UNLIKELY:
                for outcome in range(outcomes):
                    target, gain = successor[state, outcome, joint], 0.0
                    for agent in range(agents):
                        weight = play[state, joint] * weights[agent, choices[agent, joint]]
                        gain += weight * (reached[target, agent] - reached[state, agent])
                        moved[target, agent] += weight * chance[state, outcome]
                    worth[state, outcome] += gain


@compiled
def _follow(
    successor: NDArray[np.uint32],
    chance: Floats,
    play: Floats,
    reached: Floats,
    occupancy: Floats,
    worth: Floats,
    moved: Floats,
) -> None:
    states, outcomes, joint_actions = successor.shape
    for state in range(states):
        for joint in range(joint_actions):
            share = play[state, joint]
            if share > UNLIKELY:
                for outcome in range(outcomes):
                    target = successor[state, outcome, joint]
                    worth[state, outcome] += share * reached[target]
                    moved[target] += occupancy[state] * share * chance[state, outcome]
