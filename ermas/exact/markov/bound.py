"""A proven lower bound on the planner's return in every ε-CCE.

Agent i earns at least its security value minus ε, or it would rather defend itself. So for any
μ ≥ 0 the planner gets at least min over all play of U_p − Σ μ_i·(U_i − security_i + ε).
"""

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.markov.lookahead import Lookahead, look, new_lookahead, occupancy, step_back
from ermas.exact.markov.profiles import JointPolicy
from ermas.exact.markov.security import security
from ermas.exact.markov.tables import Tables, reward_spreads, rounding_errors

LARGEST_MULTIPLIER = 1e3


class LowerBound:
    """Kelley's cutting planes over μ. Every μ tried gives a valid bound at every ε."""

    def __init__(self, tables: Tables, patience: float):
        agents = tables.game.n_agents
        self.securities = [security(tables, agent, patience) for agent in range(agents)]
        self._tables, self._security = tables, np.array([s.guaranteed for s in self.securities])
        self._errors = rounding_errors(tables.game)
        self._multipliers: list[Floats] = []
        self._returns: list[Floats] = []
        self._try(np.zeros(agents))

    def at(self, epsilon: float) -> float:
        return float(self._bounds(epsilon).max())

    def multipliers(self, epsilon: float) -> Floats:
        """The μ that gives the best bound so far."""
        return self._multipliers[int(self._bounds(epsilon).argmax())]

    def proves_infeasible(self, epsilon: float) -> bool:
        """Whether the bound is above anything that the planner could earn."""
        game = self._tables.game
        most = game.horizon * game.rewards[:, -1].max()
        return bool(self.at(epsilon) > most + 1e-6 * (1 + abs(most)))

    def tighten(self, epsilon: float, passes: int) -> int:
        """Search until the best μ is found or `passes` are spent. Returns how many were."""
        spreads = reward_spreads(self._tables.game.rewards)
        penalty = LARGEST_MULTIPLIER * spreads[-1] / spreads[:-1].min()
        for spent in range(passes):
            returns, needed = np.array(self._returns), self._security - epsilon
            lottery = cheapest_lottery(returns[:, -1], -returns[:, :-1].T, -needed, penalty)
            if lottery is None or self.proves_infeasible(epsilon):
                return spent
            mean = lottery.weights @ returns
            ceiling = mean[-1] + penalty * np.maximum(needed - mean[:-1], 0).sum()
            if ceiling - self.at(epsilon) <= 1e-5 * spreads[-1] * self._tables.game.horizon:
                return spent
            self._try(lottery.multipliers)
        return passes

    def _bounds(self, epsilon: float) -> Floats:
        """One for each μ, lowered by what rounding may have added."""
        returns, errors = np.array(self._returns), self._errors
        surplus = returns[:, :-1] + errors[:-1] - self._security + epsilon
        return np.asarray(returns[:, -1] - errors[-1] - np.vecdot(self._multipliers, surplus))

    def _try(self, multipliers: Floats) -> None:
        rewards = self._tables.game.rewards
        policy = least_return(self._tables, rewards @ np.append(-multipliers, 1.0))[1]
        self._multipliers.append(multipliers)
        self._returns.append(occupancy(self._tables, policy)[1] @ rewards)


def least_return(tables: Tables, rewards: Floats) -> tuple[float, JointPolicy]:
    """The least sum of `rewards` [S] under any joint play, and that play."""
    game, ahead = tables.game, new_lookahead(tables, rewards)
    actions = np.empty((game.horizon, game.states), np.uint16)
    _minimise(ahead, actions)
    schedule, counts = np.arange(game.horizon, dtype=np.int32), np.ones_like(actions)
    policy = JointPolicy(schedule, counts, actions.ravel(), np.ones(actions.size))
    return float(game.start @ ahead.values[0]), policy


@compiled
def _minimise(ahead: Lookahead, actions: NDArray[np.uint16]) -> None:
    for time in range(len(actions) - 1, -1, -1):
        step_back(ahead)
        for state in range(actions.shape[1]):
            look(ahead, state)
            best, least = 0, np.inf
            for joint in range(ahead.worth.shape[1]):
                if ahead.worth[0, joint] < least:
                    best, least = joint, ahead.worth[0, joint]
            actions[time, state], ahead.values[0, state] = best, least
