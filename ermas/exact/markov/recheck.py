"""Exact returns and regrets of any profile or witness.

Every figure of a witness comes from here. It works from the game's own tables, and relies on none
of the code that builds profiles. A deviator may use the full state, the time, its
memory and the lottery's draw, but not the joint action drawn for the current step.
"""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ermas.exact.arrays import Bools, Floats, distributions
from ermas.exact.compiled import compiled, in_threads
from ermas.exact.markov.profiles import JointPolicy, PolicyArrays, Profile, Witness
from ermas.exact.markov.tables import without_offsets
from ermas_envs.errors import InputError
from ermas_envs.markov import MarkovGame

FREE, PUNISHED = 0, 1


class _Rules(NamedTuple):
    moves: NDArray[np.uint32]
    """[S, J, outcomes]"""
    chances: Floats
    """[S, outcomes]"""
    slips: Floats
    """[J, J]: the chance of each joint action given the intended one. Empty without slips."""


def witness_regret(
    game: MarkovGame, witness: Witness, planner_policy: ArrayLike
) -> tuple[Floats, Floats]:
    """Returns [N + 1] and regrets [N] of a lottery, against a deviator who sees its draw."""
    weights = distributions(witness.weights, (len(witness.profiles),), "the lottery's weights")
    results = in_threads(lambda each: profile_regret(game, each, planner_policy), witness.profiles)
    returns, regrets = zip(*results, strict=True)
    return weights @ np.array(returns), weights @ np.array(regrets)


def profile_regret(
    game: MarkovGame, profile: Profile, planner_policy: ArrayLike
) -> tuple[Floats, Floats]:
    """Returns [N + 1] and regrets [N]. Correlation can make a regret negative."""
    game, offsets = without_offsets(game)
    returns, regrets = Recheck(game, planner_policy).of_profile(profile)
    return returns + offsets, regrets


class Recheck:
    """Of one game, with one planner."""

    def __init__(self, game: MarkovGame, planner_policy: ArrayLike):
        *shape, actions = game.next_state.shape[1:]
        chances = distributions(planner_policy, (game.states, actions), "the planner's policy")
        moves = game.next_state
        if game.override > 0 and game.overridden_next_state is not None:
            moves = np.concatenate([moves, game.overridden_next_state], axis=-1)
            chances = np.hstack([(1 - game.override) * chances, game.override * chances])
        slips = [(1 - game.slip) * np.eye(count) + game.slip / count for count in shape]
        self._rules = _Rules(
            np.array(moves, np.uint32, order="C").reshape(game.states, -1, chances.shape[1]),
            np.ascontiguousarray(chances),
            np.asarray(reduce(np.kron, slips), np.float64) if game.slip > 0 else np.zeros((0, 0)),
        )
        joint = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
        self._game, self._obeying = game, joint.reshape(1, -1)
        self._choices = [
            np.array([np.broadcast_to(joint.take([a], agent), shape).ravel() for a in range(count)])
            for agent, count in enumerate(shape)
        ]

    def of_profile(self, profile: Profile) -> tuple[Floats, Floats]:
        game, at_end = self._game, np.zeros(self._game.states)
        _check_fits(profile, game, self._obeying.size)
        players, best = range(game.n_agents + 1), []
        returns = np.array([game.start @ self.obeying(k, profile.policy, at_end) for k in players])
        for agent, choices in enumerate(self._choices):
            punished = None
            if profile.threats:
                punished = self._carry_back(agent, profile.threats[agent], at_end, choices, None)
            values = self.deviating(agent, profile.policy, at_end, punished)
            best.append(game.start @ values)
        return returns, best - returns[:-1]

    def obeying(self, player: int, policy: JointPolicy, afterwards: Floats) -> Floats:
        """The return from each state, over the steps of `policy` and with `afterwards` [S]."""
        return np.asarray(self._carry_back(player, policy, afterwards, self._obeying, None)[0])

    def deviating(
        self, agent: int, policy: JointPolicy, afterwards: Floats, punished: Floats | None
    ) -> Floats:
        """The same for its best response. A noticed move is worth `punished` [steps + 1, S]."""
        choices = self._choices[agent]
        return np.asarray(self._carry_back(agent, policy, afterwards, choices, punished)[0])

    @cached_property
    def _noticed(self) -> list[Bools]:
        moves = self._rules.moves
        return [(moves[:, own] != moves[:, None]).any(axis=-1).copy() for own in self._choices]

    def _carry_back(
        self,
        player: int,
        policy: JointPolicy,
        afterwards: Floats,
        choices: NDArray[np.uint32],
        punished: Floats | None,
    ) -> Floats:
        """The player's values at each time, [steps + 1, S]."""
        values = np.empty((len(policy.schedule) + 1, len(afterwards)))
        values[-1], rewards = afterwards, self._game.rewards[:, player].copy()
        noticed = np.zeros((0, 0, 0), np.bool_) if punished is None else self._noticed[player]
        threat = values if punished is None else punished, noticed
        space = np.empty((2, len(afterwards))), np.empty(self._obeying.size)
        _backward(self._rules, policy.arrays, rewards, choices, *threat, *space, values)
        return values


def _check_fits(profile: Profile, game: MarkovGame, joint_actions: int) -> None:
    if profile.threats and (len(profile.threats) != game.n_agents or game.slip):
        raise InputError("a profile with threats needs one for each agent, and no slips.")
    for policy in (profile.policy, *profile.threats):
        policy.validate()
        sizes = (len(policy.schedule), policy.counts.shape[1])
        if sizes != (game.horizon, game.states) or policy.actions.max() >= joint_actions:
            raise InputError(
                f"a policy for {sizes[0]} steps and {sizes[1]} states does not fit a game with "
                f"{game.horizon} steps, {game.states} states and {joint_actions} joint actions."
            )


@compiled
def _backward(
    rules: _Rules,
    policy: PolicyArrays,
    rewards: Floats,
    choices: NDArray[np.uint32],
    punished: Floats,
    noticed: Bools,
    arrivals: Floats,
    by_joint: Floats,
    values: Floats,
) -> None:
    """The best values of a player whose choice c turns the joint action j into `choices[c, j]`.

    Where `noticed[state, c, j]`, it is punished from then on.
    """
    moves, chances, slips = rules
    for time in range(len(policy.schedule), 0, -1):
        for state in range(len(rewards)):
            arrivals[FREE, state] = rewards[state] + values[time, state]
            arrivals[PUNISHED, state] = rewards[state] + punished[time, state]
        table = policy.schedule[time - 1]
        last = policy.starts[table]
        for state in range(len(rewards)):
            first, last, best = last, last + policy.counts[table, state], -np.inf
            for joint in range(len(slips)):
                by_joint[joint] = 0.0
                for outcome in range(chances.shape[1]):
                    arrival = arrivals[FREE, moves[state, joint, outcome]]
                    by_joint[joint] += chances[state, outcome] * arrival
            for choice in range(len(choices)):
                total = 0.0
                for entry in range(first, last):
                    drawn, worth = policy.actions[entry], 0.0
                    played = choices[choice, drawn]
                    if len(slips):
                        for joint in range(len(slips)):
                            worth += slips[played, joint] * by_joint[joint]
                    else:
                        fate = PUNISHED if len(noticed) and noticed[state, choice, drawn] else FREE
                        for outcome in range(chances.shape[1]):
                            arrival = arrivals[fate, moves[state, played, outcome]]
                            worth += chances[state, outcome] * arrival
                    total += policy.probabilities[entry] * worth
                best = max(best, total)
            values[time - 1, state] = best
