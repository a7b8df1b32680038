"""One-step games in which the planner commits to a number x from 0 to 1.

Each outcome function gets x, the agents' types and their actions. It returns the agents' utilities
and the planner's objective.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog

import ermas


def bonus(parameters: Any, _: Any, works: Any) -> Any:
    """Work costs the agent 0.2 and earns the planner 1, of which it pays x."""
    return (parameters["x"] - 0.2) * works, ((1 - parameters["x"]) * works).sum(axis=-1)


def fine(parameters: Any, _: Any, cheats: Any) -> Any:
    """Cheating gains the agent 0.3 less the fine x. High fines cost the planner to enforce."""
    enforcement = 0.8 * parameters["x"] ** 2
    return (0.3 - parameters["x"]) * cheats, (1 - cheats - enforcement).sum(axis=-1)


def team_bonus(parameters: Any, _: Any, works: Any) -> Any:
    """Three workers each get x/2 if their project succeeds. One worker alone achieves little."""
    chance = 0.1 + 0.9 * np.square(works.mean(axis=-1, keepdims=True))
    profit = 1.5 * (1 - parameters["x"]) * chance
    return chance * parameters["x"] / 2 - 0.02 * works, profit[..., 0]


def posted_price(parameters: Any, values: Any, buys: Any) -> Any:
    """A buyer with a private value takes the price x or leaves it."""
    return (values - parameters["x"]) * buys, (parameters["x"] * buys).sum(axis=-1)


def flat_tax(parameters: Any, wages: Any, hours: Any) -> Any:
    """A worker with a private wage chooses hours. The planner wants revenue from the rate x."""
    earnings = wages * hours
    revenue = parameters["x"] * earnings
    return earnings - revenue - hours**2 / 2, revenue.sum(axis=-1)


class Contract(NamedTuple):
    outcome: Callable[..., Any]
    epsilon: float
    types: Any = (0.0,)
    actions: Any = (0.0, 1.0)
    agents: int = 1

    def worst_case(self, x: float) -> float:
        """By a linear program over lotteries of actions: for each type, or for all agents."""
        types, actions = np.array(self.types), np.array(self.actions)
        if self.agents == 1:
            grid = np.stack(np.meshgrid(types, actions, indexing="ij"))[..., None]
            utility, objective = self.outcome({"x": x}, *grid)
            regrets = (utility.max(axis=1, keepdims=True) - utility).reshape(1, -1)
        else:
            profiles = np.array(list(product(actions, repeat=self.agents)))
            utility, objective = self.outcome({"x": x}, 0, profiles)
            regrets = np.array(
                [
                    (self.outcome({"x": x}, 0, np.where(is_own, action, profiles))[0] - utility)
                    @ is_own
                    for is_own in np.eye(self.agents)
                    for action in actions
                ]
            )
        each_type = np.eye(len(types)).repeat(objective.size // len(types), axis=1)
        limits, weights = np.full(len(regrets), self.epsilon), np.full(len(types), 1 / len(types))
        return float(linprog(objective.ravel(), regrets, limits, each_type, weights).fun)


CONTRACTS = {
    "bonus": Contract(bonus, 0.02),
    "fine": Contract(fine, 0.02),
    "team bonus": Contract(team_bonus, 0.002, agents=3),
    "posted price": Contract(posted_price, 0.045, types=(np.arange(20) + 0.5) / 20),
    "flat tax": Contract(flat_tax, 0.01, (0.5, 0.75, 1.0, 1.25), np.linspace(0, 1.25, 11)),
}


def mechanism(name: str) -> ermas.Mechanism:
    outcome, _, types, actions, agents = CONTRACTS[name]
    given = np.array(types) if len(types) > 1 else None
    return ermas.Mechanism(outcome, {"x": (0, 1)}, given, None, np.array(actions), agents)
