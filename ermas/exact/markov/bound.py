"""A proven lower bound on the planner's return in every ε-CCE.

Agent i earns at least its security value minus ε, or it would rather defend itself. So for any
μ ≥ 0 the planner gets at least min over all play of U_p − Σ μ_i·(U_i − security_i + ε).
"""

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled
from ermas.exact.lottery import cheapest_lottery
from ermas.exact.markov.lookahead import Lookahead, look, new_lookahead, step_back
from ermas.exact.markov.tables import Tables, reward_spreads, rounding_share

LARGEST_MULTIPLIER = 1e3


class LowerBound:
    """Kelley's cutting planes over μ. Every μ tried gives a valid bound at every ε."""

    def __init__(self, tables: Tables, security_values: Floats):
        self._tables, self._security = tables, security_values
        self._multipliers: list[Floats] = []
        self._returns: list[Floats] = []
        self._try(np.zeros(len(security_values)))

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
        game, returns = self._tables.game, np.array(self._returns)
        surplus = returns[:, :-1] - self._security + epsilon
        errors = rounding_share(game) * game.horizon * np.abs(game.rewards).max(axis=0)
        penalties = np.array(self._multipliers) * (surplus + errors[:-1])
        return np.asarray(returns[:, -1] - errors[-1] - penalties.sum(axis=1))

    def _try(self, multipliers: Floats) -> None:
        game = self._tables.game
        ahead = new_lookahead(self._tables, list(range(game.n_agents + 1)))
        _minimise(ahead, np.append(-multipliers, 1.0), game.horizon)
        self._multipliers.append(multipliers)
        self._returns.append(ahead.values @ game.start)


@compiled
def _minimise(ahead: Lookahead, weights: Floats, horizon: int) -> None:
    """Everyone's returns under the joint policy that minimises their weighted sum."""
    for _ in range(horizon):
        step_back(ahead)
        for state in range(ahead.values.shape[1]):
            look(ahead, state)
            best, least = 0, np.inf
            for joint in range(ahead.worth.shape[1]):
                total = 0.0
                for player in range(len(weights)):
                    total += weights[player] * ahead.worth[player, joint]
                if total < least:
                    best, least = joint, total
            for player in range(len(weights)):
                ahead.values[player, state] = ahead.worth[player, best]
