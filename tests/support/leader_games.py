"""Users' games in which the best commitment differs from the planner's best reply."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

NOTHING = np.zeros(1, np.float32)

SMALL = {"seed": 0, "num_workers": 1, "train_batch_size": 40, "sgd_minibatch_size": 20}


def leader(name):
    """A small run of one of the classes below, in which the planner commits."""
    return {
        "env": {"factory": f"support.leader_games:{name}"},
        "general": {"planner_commits": True, "episodes": 40},
        "trainer": SMALL | {"evaluation_num_episodes": 4},
    }


def promise(folder):
    """The agent wants to match the planner, who earns 1 more by action 0 whatever the agent does,
    and 2 more if the agent plays 1. So it gets 1 a round in equilibrium, and 2 if it commits."""
    agent, planner = [[1, 0], [0, 1]], [[1, 0], [3, 2]]
    np.save(path := folder / "promise.npy", np.stack([agent, planner], axis=-1))
    env = {"env_name": "normal_form", "game_file": str(path), "layout": "players_last"}
    return leader("") | {"env": env | {"episode_length": 10}}


class LeaderGame(ParallelEnv):
    """One agent and a planner, who see nothing."""

    metadata = {"name": "leader"}  # noqa: RUF012
    possible_agents = ("agent", "planner")

    def observation_space(self, name):
        return Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.random = np.random.default_rng(seed)
        return dict.fromkeys(self.agents, NOTHING), self.infos()

    def infos(self):
        return {name: {} for name in self.possible_agents}

    def result(self, agent, planner, is_over):
        self.time += 1
        names = self.possible_agents
        self.agents = [] if is_over else list(names)
        ended, cut = dict.fromkeys(names, is_over), dict.fromkeys(names, False)
        rewards = {"agent": agent, "planner": planner}
        return dict.fromkeys(names, NOTHING), rewards, ended, cut, self.infos()


class Duopoly(LeaderGame):
    """Quantities at the price 1 − q − Q. The planner's is 1/3 in Cournot's game, and 1/2 if it
    leads."""

    episode_length = 1

    def action_space(self, name):
        return Box(0, 0.7, (1,))

    def step(self, actions):
        own, self.quantity = float(actions["agent"][0]), float(actions["planner"][0])
        price = 1 - own - self.quantity
        return self.result(price * own, price * self.quantity, True)

    def metrics(self):
        return {"quantity": self.quantity}


class Levy(LeaderGame):
    """The agent invests 0.65 for a yield of 1, of which the planner then takes 0, 0.1, … or all.
    Afterwards it is best to take all. Beforehand it is best to promise 0.3."""

    episode_length = 2

    def action_space(self, name):
        return Discrete(11 if name == "planner" else 2)

    def infos(self):
        return {"agent": {"decides": self.time == 0}, "planner": {"decides": self.time == 1}}

    def step(self, actions):
        if self.time == 0:
            self.invested = actions["agent"]
            return self.result(-0.65 * self.invested, 0.0, False)
        self.rate = actions["planner"] / 10
        return self.result((1 - self.rate) * self.invested, self.rate * self.invested, True)

    def metrics(self):
        return {"rate": self.rate}


class Rent(LeaderGame):
    """The planner collects its action as rent in each step. The tenant leaves sooner if it is high.

    Nothing that the agent does matters, so an episode's return is rent × steps.
    """

    episode_length = 40

    def action_space(self, name):
        return Discrete(4)

    def step(self, actions):
        rent = int(actions["planner"])
        leaves = self.random.random() < (0.02, 0.02, 0.3, 0.6)[rent] or self.time == 39
        self.rent = rent
        return self.result(0.0, float(rent), bool(leaves))

    def metrics(self):
        return {"rent": self.rent}


class Holiday(Rent):
    """In the second step only a rent of 1 or 2 is allowed."""

    episode_length = 3

    def infos(self):
        mask = np.array([0, 1, 1, 0] if self.time == 1 else [1] * 4, np.int8)
        return {"agent": {}, "planner": {"action_mask": mask}}

    def step(self, actions):
        self.rent = int(actions["planner"])
        return self.result(0.0, float(self.rent), self.time == 2)


class Announced(Levy):
    """The planner goes first, and the agent sees the rate."""

    def infos(self):
        return {"agent": {"decides": self.time == 1}, "planner": {"decides": self.time == 0}}

    def step(self, actions):
        if self.time == 1:
            return self.result((0.35 - self.rate) * actions["agent"], 0.0, True)
        self.rate = actions["planner"] / 10
        seen, *rest = self.result(0.0, 0.0, False)
        return seen | {"agent": np.array([self.rate], np.float32)}, *rest
