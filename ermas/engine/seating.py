"""A seating says which policy plays each player of each member, and whether it learns there.

A member is one table of players with its environments. `Layout` builds the seatings of training,
probing and testing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.bank import Slots
from ermas_envs.protocol import RoleName


@dataclass(frozen=True)
class Block:
    """Policies with equally many seats, which one batched network call can serve.

    A lane is one seat in one environment.
    """

    policies: Slots
    """[policies], ascending"""
    lanes: NDArray[np.int64]
    """[policies, lanes]: indices into the role's flattened [environments, seats]"""
    learns: bool


@dataclass(frozen=True)
class Seating:
    """Both arrays are [members, players]. The last column indexes the planners' bank."""

    policy: Slots
    learns: NDArray[np.bool_]

    def blocks(self, role: RoleName, envs: int) -> list[Block]:
        columns = slice(None, -1) if role == "agent" else slice(-1, None)
        policy, learns = self.policy[:, columns], self.learns[:, columns]
        seats = policy.shape[1]
        lanes_of: dict[tuple[int, bool], list[NDArray[np.int64]]] = defaultdict(list)
        for member, seat in np.ndindex(policy.shape):
            lanes = (member * envs + np.arange(envs)) * seats + seat
            lanes_of[int(policy[member, seat]), bool(learns[member, seat])].append(lanes)
        groups: dict[tuple[int, bool], list[int]] = defaultdict(list)
        for slot, learning in sorted(lanes_of):
            groups[len(lanes_of[slot, learning]), learning].append(slot)
        return [
            Block(
                np.array(slots),
                np.stack([np.concatenate(lanes_of[slot, learning]) for slot in slots]),
                learning,
            )
            for (_, learning), slots in groups.items()
        ]


class Layout:
    """Each run has one planner, and for each team its agents' policies and then their probes."""

    def __init__(self, config: Config, runs: int, paired: bool = False):
        """With `paired`, probes play beside their team in training, on the same random numbers."""
        self.runs, self.teams, self.agents = runs, config.ermas.teams, config.env.spec().n_agents
        self.policies = self.agents if config.agent_policy.sharing == "separate" else 1
        """Per team."""
        self.probed = min(self.agents, config.ermas.max_probes) if config.uses_probes else 0
        """How many agents of each team are probed at once."""
        self.per_team = self.policies + (self.agents if self.probed else 0)
        self.paired = paired
        self.members = 1 + self.probed if paired else 1
        """How many members each team has in training. The first is the team as it is."""
        self.count = runs * self.teams * self.per_team
        self.present = config.env.agents_present()
        """How many agents take part. A curriculum changes it."""
        self._config, self._general = config, config.general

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

    def in_pairs(self, agents: Sequence[int], planner_can_learn: bool) -> Seating:
        """Each team as it is, and then with each of these agents' probes. Everyone learns.

        Teams with the same ε share their probes. Members that are left over repeat the team.
        """
        policy = np.repeat(self._profiles()[:, :, None], self.members, axis=2)
        _, first, kind = np.unique(self._config.team_fractions, True, True)
        for member, agent in enumerate(agents, start=1):
            policy[:, :, member, agent] = self.probe_slots[:, first[kind], agent]
        learns = np.broadcast_to(np.arange(self.agents + 1) < self.present, policy.shape).copy()
        learns[..., -1] = self._general.train_planner and planner_can_learn
        return Seating(policy.reshape(-1, self.agents + 1), learns.reshape(-1, self.agents + 1))

    def exchanged(self, shift: int) -> Seating:
        """Each team, frozen, with the planner of the run that comes `shift` after its own."""
        policy = self._profiles().reshape(-1, self.agents + 1)
        policy[:, -1] = (policy[:, -1] + shift) % self.runs
        return Seating(policy, np.zeros(policy.shape, bool))

    def with_probes(self, agents: Sequence[int | None], learning: bool) -> Seating:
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
