"""One sweep over a Markov game's states for each kind of opponent that a planner can meet.

A sweep improves the opponents' play, and takes one step of value iteration. Values are discounted
by γ. An occupancy is the share of steps in each state if episodes restart with some probability.
Where that is 1 − γ, repeated sweeps converge on the policy gradient (Sutton et al., 2000).
"""

import math

import numpy as np
from numpy.typing import NDArray

from ermas.exact.compiled import compiled
from ermas.exact.lookahead import Lookahead, look, new_lookahead
from ermas.exact.security import choose_strategies, stage_game
from ermas.exact.simplex import Program, new_program
from ermas.exact.tables import Floats, fix_planner
from ermas_envs.markov import MarkovGame

UNLIKELY = 1e-8
"""Joint actions that are less likely than this are left out of occupancies and gradients."""
EXPLORATION = 1e-3
"""The share of uniform play that a selfish step mixes in, so that no action is lost for good."""


class Sweeper:
    """Sweeps against one planner. Each changes the arrays that it is given, and returns the joint
    play [S, J] that it arrived at."""

    def __init__(self, game: MarkovGame, discount: float, restart: float):
        self.game, self.discount, self.restart = game, discount, restart
        actions, shape = game.next_state.shape[-1], game.next_state.shape[1:-1]
        self.tables = fix_planner(game, np.full((game.states, actions), 1 / actions))
        self._shares = self.tables.chance[0].reshape(-1, actions).sum(axis=1)
        """The chances of the game's ordinary moves and, if it has them, of its overridden ones."""
        self._choices = np.indices(shape, np.uint32).reshape(len(shape), -1)

    def set_planner(self, policy: Floats) -> None:
        """[S, A_p]"""
        self.tables.chance[:] = np.hstack([share * policy for share in self._shares])

    def hostile(self, rewards: Floats, values: Floats, temperature: float) -> Floats:
        """V = min Q over joint actions, whose play is smoothed to exp(−Q/τ). Shapes: [S], [S]."""
        play = self._new_play()
        _soft_minimum(self._lookahead(rewards[None], values[None]), temperature, play)
        return play

    def defence(self, agent: int, rewards: Floats, values: Floats) -> Floats:
        """The agent maximises its `rewards`, and the others jointly minimise them."""
        play, stage = self._new_play(), stage_game(self.tables, agent)
        ahead, program = self._lookahead(rewards[None], values[None]), new_program(1, *stage.shape)
        _max_min(ahead, program, stage, np.empty(len(stage)), play)
        return play

    def selfish(self, rewards: Floats, values: Floats, policies: Floats, step: float) -> Floats:
        """Each agent takes a multiplicative-weights step, π ← π·exp(step·Q) renormalised.

        Shapes: [N, S], [N, S] and [N, S, A].
        """
        play, spare = self._new_play(), np.empty(self.tables.actions)
        _reweigh(self._lookahead(rewards, values), self._choices, policies, step, spare, play)
        return play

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
        parts = zip(self._shares, np.hsplit(worth, len(self._shares)), strict=True)
        return np.asarray(sum(share * part for share, part in parts))

    def mean_rewards(self, occupancy: Floats) -> Floats:
        """[N + 1]: everyone's reward for a step, which is paid for the state that it reaches."""
        reached = (occupancy - self.restart * self.game.start) / (1 - self.restart)
        return reached @ self.game.rewards

    def _new_play(self) -> Floats:
        return np.empty(self.tables.successor.shape[::2])

    def _lookahead(self, rewards: Floats, values: Floats) -> Lookahead:
        ahead = new_lookahead(self.tables, [0] * len(values))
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
def _max_min(
    ahead: Lookahead, program: Program, stage: NDArray[np.uint32], defence: Floats, play: Floats
) -> None:
    for state in range(len(play)):
        look(ahead, state)
        choose_strategies(ahead.worth, 0, program, stage, defence)
        value = 0.0
        for action in range(stage.shape[0]):
            for reply in range(stage.shape[1]):
                joint = stage[action, reply]
                play[state, joint] = defence[action] * program.x[reply]
                value += play[state, joint] * ahead.worth[0, joint]
        ahead.values[0, state] = value


@compiled
def _reweigh(
    ahead: Lookahead,
    choices: NDArray[np.uint32],
    policies: Floats,
    step: float,
    worth: Floats,
    play: Floats,
) -> None:
    """`choices[i, j]` is agent i's part of the joint action j."""
    agents, states, actions = policies.shape
    for state in range(states):
        look(ahead, state)
        for joint in range(play.shape[1]):
            chance = 1.0
            for agent in range(agents):
                chance *= policies[agent, state, choices[agent, joint]]
            play[state, joint] = chance
        for agent in range(agents):
            worth[:] = 0.0
            for joint in range(play.shape[1]):
                worth[choices[agent, joint]] += play[state, joint] * ahead.worth[agent, joint]
            value, best, total = 0.0, -np.inf, 0.0
            for action in range(actions):
                value += worth[action]
                worth[action] /= policies[agent, state, action]
                best = max(best, worth[action])
            ahead.values[agent, state] = value
            for action in range(actions):
                policies[agent, state, action] *= math.exp(step * (worth[action] - best))
                total += policies[agent, state, action]
            for action in range(actions):
                policies[agent, state, action] *= (1 - EXPLORATION) / total
                policies[agent, state, action] += EXPLORATION / actions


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
