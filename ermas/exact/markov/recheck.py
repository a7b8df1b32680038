"""Exact returns and regrets of any profile or witness.

This is the second opinion on every witness. It works from the game's own tables, and shares no
arithmetic with the code that builds witnesses. A deviator may use the full state, the time, its
memory and the lottery's draw, but not the joint action drawn for the current step.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ermas.exact.arrays import Floats, distributions
from ermas.exact.compiled import compiled, in_threads
from ermas.exact.markov.profiles import JointPolicy, Profile, SparseTable, Witness
from ermas.exact.markov.tables import without_offsets
from ermas_envs.errors import InputError
from ermas_envs.markov import MarkovGame


class _Rules(NamedTuple):
    moves: NDArray[np.uint32]
    """[branches, S, J, A_p]"""
    branch_chance: Floats
    planner: Floats
    carried_out: Floats
    """[J, J]: the chance of each joint action given the intended one. Empty without slips."""
    replaced: NDArray[np.uint32]
    """[N, J, A]"""
    prepared: Floats
    """[2, J]: working space for slips."""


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
    rules, agents = _rules(game, planner_policy), game.n_agents
    if len(profile.threats) not in (0, agents):
        raise InputError(f"a profile has {len(profile.threats)} threats for {agents} agents.")
    for policy in (profile.policy, *profile.threats):
        _check_fits(policy, game, rules.moves.shape[2])
    rewards = np.ascontiguousarray(game.rewards.T)
    values, free, punished = np.zeros_like(rewards), *np.zeros((2, agents, game.states))
    for time in reversed(range(game.horizon)):
        table = profile.policy.at(time)
        _follow(rules, table, rewards + values, values)
        for agent in range(agents):
            unnoticed = noticed = rewards[agent] + free[agent]
            if profile.threats:
                noticed, threat = rewards[agent] + punished[agent], profile.threats[agent].at(time)
                _deviate(rules, threat, agent, noticed, noticed, False, punished[agent])
            _deviate(rules, table, agent, unnoticed, noticed, bool(profile.threats), free[agent])
    returns = values @ game.start
    return returns + offsets, free @ game.start - returns[:agents]


def _rules(game: MarkovGame, planner_policy: ArrayLike) -> _Rules:
    *shape, planner_actions = game.next_state.shape[1:]
    moves, chances = [game.next_state], [1.0]
    if game.override > 0 and game.overridden_next_state is not None:
        moves, chances = [*moves, game.overridden_next_state], [1 - game.override, game.override]
    slips = [(1 - game.slip) * np.eye(count) + game.slip / count for count in shape]
    joint = np.arange(np.prod(shape)).reshape(shape)
    replaced = [
        [np.broadcast_to(joint.take([action], axis), shape).ravel() for action in range(count)]
        for axis, count in enumerate(shape)
    ]
    return _Rules(
        np.array(moves, np.uint32).reshape(len(moves), game.states, -1, planner_actions),
        np.array(chances),
        distributions(planner_policy, (game.states, planner_actions), "the planner's policy"),
        np.asarray(reduce(np.kron, slips), np.float64) if game.slip > 0 else np.zeros((0, 0)),
        np.ascontiguousarray(np.array(replaced).swapaxes(1, 2), np.uint32),
        np.zeros((2, joint.size)),
    )


def _check_fits(policy: JointPolicy, game: MarkovGame, joint_actions: int) -> None:
    policy.validate()
    sizes = (len(policy.schedule), policy.counts.shape[1])
    if sizes != (game.horizon, game.states) or policy.actions.max() >= joint_actions:
        raise InputError(
            f"a policy for {sizes[0]} steps and {sizes[1]} states does not fit a game with "
            f"{game.horizon} steps, {game.states} states and {joint_actions} joint actions."
        )


@compiled
def _carried_out(rules: _Rules, state: int, joint: int, arrival: Floats) -> float:
    total = 0.0
    for branch in range(len(rules.branch_chance)):
        for action in range(rules.planner.shape[1]):
            chance = rules.branch_chance[branch] * rules.planner[state, action]
            total += chance * arrival[rules.moves[branch, state, joint, action]]
    return total


@compiled
def _prepare(rules: _Rules, state: int, arrival: Floats, slot: int) -> None:
    for joint in range(len(rules.carried_out)):
        rules.prepared[slot, joint] = _carried_out(rules, state, joint, arrival)


@compiled
def _intended(rules: _Rules, state: int, joint: int, arrival: Floats, slot: int) -> float:
    """The expectation of `arrival`, a function of the next state that was prepared in `slot`."""
    if len(rules.carried_out) == 0:
        return _carried_out(rules, state, joint, arrival)
    total = 0.0
    for actual in range(len(rules.carried_out)):
        total += rules.carried_out[joint, actual] * rules.prepared[slot, actual]
    return total


@compiled
def _leads_elsewhere(rules: _Rules, state: int, joint: int, other: int) -> bool:
    for branch in range(len(rules.branch_chance)):
        for action in range(rules.planner.shape[1]):
            if (
                rules.moves[branch, state, joint, action]
                != rules.moves[branch, state, other, action]
            ):
                return True
    return False


@compiled
def _follow(rules: _Rules, table: SparseTable, arrival: Floats, values: Floats) -> None:
    for player in range(len(values)):
        first, own = 0, arrival[player]
        for state in range(len(table.counts)):
            _prepare(rules, state, own, 0)
            total = 0.0
            for entry in range(first, first + table.counts[state]):
                worth = _intended(rules, state, table.actions[entry], own, 0)
                total += table.probabilities[entry] * worth
            values[player, state] = total
            first += table.counts[state]


@compiled
def _deviate(
    rules: _Rules,
    table: SparseTable,
    agent: int,
    unnoticed: Floats,
    noticed: Floats,
    watched: bool,
    values: Floats,
) -> None:
    first = 0
    for state in range(len(table.counts)):
        _prepare(rules, state, unnoticed, 0)
        if watched:
            _prepare(rules, state, noticed, 1)
        best = -np.inf
        for action in range(rules.replaced.shape[2]):
            total = 0.0
            for entry in range(first, first + table.counts[state]):
                drawn = table.actions[entry]
                played = rules.replaced[agent, drawn, action]
                if watched and _leads_elsewhere(rules, state, drawn, played):
                    worth = _intended(rules, state, played, noticed, 1)
                else:
                    worth = _intended(rules, state, played, unnoticed, 0)
                total += table.probabilities[entry] * worth
            best = max(best, total)
        values[state] = best
        first += table.counts[state]
