"""A game with continuous actions: a state sets a tax rate, and a worker then chooses its hours.

    ermas --run-dir runs/flat_tax --config examples/flat_tax --seed 0

The worker keeps (1 − rate)·hours − hours²/2, so its best answer is to work 1 − rate. The state's
revenue, rate·hours, is then greatest at a rate of 1/2.
"""

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv


class FlatTax(ParallelEnv):
    metadata = {"name": "flat_tax_v0"}  # noqa: RUF012
    possible_agents = ("worker", "planner")
    episode_length = 2

    def observation_space(self, agent):
        return Box(-1.0, 1.0, (1,))

    def action_space(self, agent):
        return Box(0.0, 1.0, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.rate, self.hours = list(self.possible_agents), None, None
        return self.turn_of("planner")

    def step(self, actions):
        rewards = dict.fromkeys(self.possible_agents, 0.0)
        if self.rate is None:
            self.rate = float(actions["planner"][0])
        else:
            self.hours = float(actions["worker"][0])
            rewards["worker"] = (1 - self.rate) * self.hours - self.hours**2 / 2
            rewards["planner"] = self.rate * self.hours
            self.agents = []
        observations, infos = self.turn_of("worker")
        over = dict.fromkeys(rewards, not self.agents)
        return observations, rewards, over, dict.fromkeys(rewards, False), infos

    def turn_of(self, player):
        """Everyone sees the rate, once it is set. Only `player` decides."""
        seen = np.array([0.0 if self.rate is None else 2 * self.rate - 1], np.float32)
        infos = {agent: {"decides": agent == player} for agent in self.possible_agents}
        return dict.fromkeys(self.possible_agents, seen), infos

    def metrics(self):
        return {"rate": self.rate, "hours": self.hours}
