"""A platform takes a fee from sellers, who compete on price. A PettingZoo parallel environment."""

from math import exp

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

FEES = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
"""The platform's share of each sale."""
PRICES = (2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0)


class Marketplace(ParallelEnv):
    """Each day the sellers post prices, and the platform announces the next day's fee."""

    metadata = {"name": "marketplace_v0"}  # noqa: RUF012

    def __init__(self, sellers=3, cost=1.0, days=20):
        self.cost, self.episode_length = cost, days
        self.sellers = [f"seller_{number}" for number in range(sellers)]
        self.possible_agents = [*self.sellers, "platform"]
        self.random = np.random.default_rng()

    def observation_space(self, agent):
        return Box(-1.0, 1.0, (3,))

    def action_space(self, agent):
        return Discrete(len(FEES if agent == "platform" else PRICES))

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.fee, self.history = FEES[2], []
        return self.open_market(), {agent: {} for agent in self.agents}

    def step(self, actions):
        prices = [PRICES[actions[seller]] for seller in self.sellers]
        # Buyers prefer lower prices, and may buy nothing (logit demand).
        appeal = [exp(3.0 + self.mood - price) for price in prices]
        sales = [each / (1.0 + sum(appeal)) for each in appeal]
        rewards = {"platform": self.fee * sum(p * s for p, s in zip(prices, sales, strict=True))}
        for seller, price, sold in zip(self.sellers, prices, sales, strict=True):
            rewards[seller] = ((1.0 - self.fee) * price - self.cost) * sold
        self.history.append((self.fee, sum(prices) / len(prices)))
        self.fee = FEES[actions["platform"]]
        over = len(self.history) == self.episode_length
        self.agents = [] if over else self.agents
        terminations, truncations = dict.fromkeys(rewards, over), dict.fromkeys(rewards, False)
        return self.open_market(), rewards, terminations, truncations, {a: {} for a in rewards}

    def open_market(self):
        """Everyone sees the day's fee, the buyers' mood and the date."""
        self.mood = self.random.uniform(-0.5, 0.5)
        seen = [2 * self.fee - 1, self.mood, len(self.history) / self.episode_length]
        return dict.fromkeys(self.possible_agents, np.array(seen, np.float32))

    def metrics(self):
        """Optional. These appear as game/fee and game/price."""
        fee, price = np.mean(self.history, axis=0)
        return {"fee": fee, "price": price}
