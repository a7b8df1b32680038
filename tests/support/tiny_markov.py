"""Small random Markov games, and slow, plain calculations to hold the fast ones against."""

import itertools

import numpy as np

from ermas_envs.markov import MarkovGame


def random_game(seed, states=2, agents=2, actions=2, horizon=3, slip=0.0, override=0.0):
    """The game and a random planner."""
    rng = np.random.default_rng(seed)
    moves = rng.integers(states, size=(2, states, *[actions] * agents, 2), dtype=np.int32)
    rewards, start = rng.normal(size=(states, agents + 1)), rng.dirichlet(np.ones(states))
    seen = np.stack([np.arange(states, dtype=np.int32)] * 2, axis=1)
    game = MarkovGame(moves[0], rewards, start, horizon, seen, slip, override, moves[1])
    return game, rng.dirichlet(np.ones(2), states)


def transitions(game, planner):
    """[S, A_0, …, A_{N−1}, S], by the intended actions."""
    landing = np.eye(game.states)[game.next_state]
    if game.override:
        overridden = np.eye(game.states)[game.overridden_next_state]
        landing = (1 - game.override) * landing + game.override * overridden
    table = np.einsum("s...pn,sp->s...n", landing, planner)
    for axis in range(1, game.n_agents + 1):
        table = (1 - game.slip) * table + game.slip * table.mean(axis, keepdims=True)
    return table


def forward_returns(game, table, joint):
    """`joint` is [T, S, A_0, …]."""
    where, total = game.start, 0
    for play in joint:
        flow = play[..., None] * table
        where = where @ flow.reshape(game.states, -1, game.states).sum(axis=1)
        total = total + where @ game.rewards
    return total


def brute_force(game, planner, joint):
    """Returns and regrets, by trying every deterministic policy of time and state."""
    table, actions = transitions(game, planner), game.next_state.shape[1]
    returns, regrets = forward_returns(game, table, joint), []
    for agent in range(game.n_agents):
        others = joint.sum(axis=2 + agent, keepdims=True)
        shape = [*joint.shape[:2], *[1] * game.n_agents]
        shape[2 + agent] = actions
        best = max(
            forward_returns(game, table, others * np.eye(actions)[list(plan)].reshape(shape))[agent]
            for plan in itertools.product(range(actions), repeat=game.horizon * game.states)
        )
        regrets.append(best - returns[agent])
    return returns, np.array(regrets)


def best_against_threats(game, planner, profile, agent):
    """The best return of `agent`, by searching the whole tree of histories, which remembers."""
    shape, table = game.next_state.shape[1:-1], transitions(game, planner)

    def best(time, belief):
        """`belief` maps (state, caught) to probability, given what the agent has observed."""
        if time == game.horizon:
            return 0.0
        return max(worth(time, belief, action) for action in range(shape[agent]))

    def worth(time, belief, action):
        branches = {}
        for (state, caught), mass in belief.items():
            policy = profile.threats[agent] if caught else profile.policy
            play = policy.dense(time, np.prod(shape))[state].reshape(shape)
            for drawn in zip(*np.nonzero(play), strict=True):
                played = (*drawn[:agent], action, *drawn[agent + 1 :])
                seen = (game.next_state[state][drawn] != game.next_state[state][played]).any()
                for after in np.flatnonzero(table[state][played]):
                    chance = mass * play[drawn] * table[state][played][after]
                    branches[drawn, after] = {(after, caught or seen): chance}
        return sum(
            sum(branch.values()) * game.rewards[after, agent] + best(time + 1, branch)
            for (_, after), branch in branches.items()
        )

    return sum(best(0, {(state, False): mass}) for state, mass in enumerate(game.start))
