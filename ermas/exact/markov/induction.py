"""Build a profile that hurts the planner, going backward in time.

At each state and time the joint action distribution minimises the planner's continuation value,
given each agent's exact regret from there on: its best response's value minus its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats, outlier_factor, typical_range
from ermas.exact.compiled import compiled
from ermas.exact.markov.lookahead import Lookahead, look, new_lookahead, step_back
from ermas.exact.markov.profiles import GRAINS, JointPolicy, Profile, sparse_table
from ermas.exact.markov.recheck import Recheck
from ermas.exact.markov.security import Security
from ermas.exact.markov.simplex import Program, new_program, solve
from ermas.exact.markov.tables import Tables, reward_spreads

PROHIBITIVE = 1e5
STEERING_GAIN = 60.0
"""Divided by the number of steps. A steadier price wastes less, but takes longer to find."""
SINGLE_STEPS = 8
"""At both ends of an episode, so many steps are solved one by one at any stride."""


@dataclass(frozen=True)
class Recipe:
    """How a profile trades regret against harm."""

    allowance: float = 0.0
    """The regret to reach over a whole episode. With n of T steps left, n/T of it is due."""
    steered: bool = False
    """False caps regret in every state. True puts a price on it instead, so that it is spent where
    it does most harm, and steers the price until its mean over the first state is on schedule."""
    favour: float | tuple[float, ...] = 0.0
    """The weight μ_i on each agent's own return."""
    stride: int = 1
    """Each step's play is kept for so many steps. Beyond 1, the allowance is only roughly met."""


def build_profile(
    tables: Tables, recheck: Recheck, recipe: Recipe, threats: Sequence[Security] = ()
) -> Profile:
    """Rows of the lookahead: the agents' returns, the planner's, the best responses, and with
    `threats` the returns under punishment."""
    game, agents, count = tables.game, range(tables.game.n_agents), tables.game.n_agents
    rows = [*agents, count, *agents, *(agents if threats else [])]
    ahead = new_lookahead(tables, game.rewards.T[rows])
    program = new_program(*tables.switched.shape)
    program.price[:] = PROHIBITIVE * _exchange_rate(game.rewards) * _outliers(game.rewards)
    steering = _Steering(game.rewards, game.horizon / recipe.stride)
    favour, rate = np.full(count, recipe.favour, np.float64), recipe.allowance / game.horizon
    noticed = _noticed_moves(tables) if threats else np.zeros((0, 0, 0, 0), np.bool_)
    policy, blocks, time = np.zeros((game.states, tables.joint_actions)), [], game.horizon
    values, best = ahead.values, ahead.values[count + 1 : 2 * count + 1]
    while time:
        done = game.horizon - time
        steps = max(min(recipe.stride, time - SINGLE_STEPS), 1) if done >= SINGLE_STEPS else 1
        for agent, threat in enumerate(threats):
            values[2 * count + 1 + agent] = threat.punished[time]
        if recipe.steered:
            excess = (best - values[:count]) @ game.start - rate * done
            program.price[:] = steering.price(excess / steps)
        else:
            program.floor[:] = recipe.allowance * (done + 1) / game.horizon
        _step(ahead, program, favour, noticed, recipe.steered, policy)
        blocks.append((table := sparse_table(policy), steps))
        time -= steps
        if steps > 1:
            kept = JointPolicy.from_blocks([(table, steps - 1)])
            for player in range(count + 1):
                values[player] = recheck.obeying(player, kept, values[player])
            for agent in agents:
                punished = threats[agent].punished[time : time + steps] if threats else None
                best[agent] = recheck.deviating(agent, kept, best[agent], punished)
    return Profile(JointPolicy.from_blocks(blocks[::-1]), tuple(each.threat for each in threats))


def _exchange_rate(rewards: Floats) -> Floats:
    """The planner's reward per unit of each agent's, as far as their spreads tell."""
    spreads = reward_spreads(rewards)
    return np.asarray(spreads[-1] / spreads[:-1])


def _outliers(rewards: Floats) -> Floats:
    """An outlier among an agent's rewards must not make its ordinary regret look cheap."""
    return np.array([outlier_factor(own, typical_range(own)) for own in rewards.T[:-1]])


class _Steering:
    """Proportional-integral control of the logarithm of each agent's price of regret."""

    def __init__(self, rewards: Floats, steps: float):
        self._gain = min(max(STEERING_GAIN / steps, 0.01), 0.6)
        self._unit = reward_spreads(rewards)[:-1]
        self._rate = _exchange_rate(rewards)
        self._integral = np.full(len(self._unit), -0.5)

    def price(self, excess: Floats) -> Floats:
        error = excess / self._unit
        self._integral = _clamped(self._integral + 0.3 * self._gain**2 * error)
        return self._rate * np.exp(_clamped(self._integral + self._gain * error))


def _clamped(log_price: Floats) -> Floats:
    return np.minimum(np.maximum(log_price, -5.0), 3.0)


def _noticed_moves(tables: Tables) -> NDArray[np.bool_]:
    """[S, N, A, J]: whether agent i playing a leads elsewhere than j does."""
    noticed = np.zeros((tables.game.states, *tables.switched.shape), np.bool_)
    for successor in tables.successor.swapaxes(0, 1):
        noticed |= successor[:, tables.switched] != successor[:, None, None, :]
    return noticed


@compiled
def _step(
    ahead: Lookahead,
    program: Program,
    favour: Floats,
    noticed: NDArray[np.bool_],
    coarse: bool,
    policy: Floats,
) -> None:
    step_back(ahead)
    for state in range(len(policy)):
        look(ahead, state)
        _pose(ahead, program, favour, noticed, state)
        solve(program)
        if coarse:
            _round_to_grains(program.x)
        _record_values(ahead, program, state)
        for joint in range(policy.shape[1]):
            policy[state, joint] = program.x[joint]


@compiled
def _pose(
    ahead: Lookahead, program: Program, favour: Floats, noticed: NDArray[np.bool_], state: int
) -> None:
    worth, gains = ahead.worth, program.gains
    agents, actions, joint_actions = gains.shape
    for joint in range(joint_actions):
        program.cost[joint] = worth[agents, joint]
    for agent in range(agents):
        for joint in range(joint_actions):
            program.cost[joint] -= favour[agent] * worth[agent, joint]
        for action in range(actions):
            for joint in range(joint_actions):
                row = agents + 1 + agent
                if len(noticed):
                    row += agents * noticed[state, agent, action, joint]
                deviating = worth[row, ahead.switched[agent, action, joint]]
                gains[agent, action, joint] = deviating - worth[agent, joint]


@compiled
def _round_to_grains(x: Floats) -> None:
    """Such probabilities take two bytes in a file. Regret is measured after the rounding."""
    total = rounded = 0.0
    for joint in range(len(x)):
        if x[joint] > 0:
            total += x[joint]
            x[joint] = np.rint(total * GRAINS) / GRAINS - rounded
            rounded += x[joint]


@compiled
def _record_values(ahead: Lookahead, program: Program, state: int) -> None:
    agents, actions, joint_actions = program.gains.shape
    for player in range(agents + 1):
        value = 0.0
        for joint in range(joint_actions):
            value += program.x[joint] * ahead.worth[player, joint]
        ahead.values[player, state] = value
    for agent in range(agents):
        regret = -np.inf
        for action in range(actions):
            gain = 0.0
            for joint in range(joint_actions):
                gain += program.x[joint] * program.gains[agent, action, joint]
            regret = max(regret, gain)
        ahead.values[agents + 1 + agent, state] = ahead.values[agent, state] + regret
