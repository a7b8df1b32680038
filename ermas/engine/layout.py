"""Where a batch of runs keeps its policies, and the seatings of training, probing and testing."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ermas.config import Config
from ermas.engine.bank import Slots
from ermas.engine.seating import Seating


def uses_probes(config: Config) -> bool:
    return config.ermas.use_ermas and config.ermas.use_me_trainers


class Layout:
    """Each run has one planner, and for each team its agents' policies and then their probes."""

    def __init__(self, config: Config, runs: int):
        self.runs, self.teams, self.agents = runs, config.ermas.teams, config.env.spec().n_agents
        self.policies = self.agents if config.agent_policy.sharing == "separate" else 1
        """Per team."""
        self.probed = min(self.agents, config.ermas.max_probes) if uses_probes(config) else 0
        """How many agents of each team are probed at once."""
        self.per_team = self.policies + (self.agents if self.probed else 0)
        self.count = runs * self.teams * self.per_team
        self.present = config.env.agents_present()
        """How many agents take part. A curriculum changes it."""
        self._general = config.general

    @property
    def probing(self) -> int:
        """`probed`, among the agents who are present."""
        return min(self.probed, self.present)

    @cached_property
    def slots(self) -> Slots:
        """[runs, teams, per_team]"""
        return np.arange(self.count).reshape(self.runs, self.teams, self.per_team)

    @property
    def policy_slots(self) -> Slots:
        """[runs, teams, policies]"""
        return self.slots[..., : self.policies]

    @property
    def agent_slots(self) -> Slots:
        """[runs, teams, agents]"""
        return self.slots[..., np.arange(self.agents) % self.policies]

    @property
    def probe_slots(self) -> Slots:
        """[runs, teams, agents]"""
        return self.slots[..., self.policies :]

    def _profiles(self) -> Slots:
        """[runs, teams, players]"""
        planners = np.repeat(np.arange(self.runs), self.teams).reshape(self.runs, self.teams, 1)
        return np.concatenate([self.agent_slots, planners], axis=-1)

    def main(self, agents_can_learn: bool, planner_can_learn: bool) -> Seating:
        """A run's planner sits in all its teams, so its gradient is pooled over them."""
        policy = self._profiles().reshape(-1, self.agents + 1)
        learns = np.zeros(policy.shape, bool)
        count = self._general.num_training_agents
        count = self.present if count == -1 or self.policies > 1 else min(count, self.present)
        trained = np.arange(count) * self.present // count
        learns[:, trained] = self._general.train_agents and agents_can_learn
        learns[:, -1] = self._general.train_planner and planner_can_learn
        return Seating(policy, learns)

    def exchanged(self, shift: int) -> Seating:
        """Each team, frozen, with the planner of the run that comes `shift` after its own."""
        policy = self._profiles().reshape(-1, self.agents + 1)
        policy[:, -1] = (policy[:, -1] + shift) % self.runs
        return Seating(policy, np.zeros(policy.shape, bool))

    def deviations(self, agents: Sequence[int | None], learning: bool) -> Seating:
        """For each team, a member per entry: its live policies, with that agent's probe seated.

        None stands for the team as it is. Nothing is copied, so probes face the current planner.
        """
        policy = np.repeat(self._profiles()[:, :, None], len(agents), axis=2)
        learns = np.zeros(policy.shape, bool)
        for member, agent in enumerate(agents):
            if agent is not None:
                policy[:, :, member, agent] = self.probe_slots[..., agent]
                learns[:, :, member, agent] = learning
        return Seating(policy.reshape(-1, self.agents + 1), learns.reshape(-1, self.agents + 1))
