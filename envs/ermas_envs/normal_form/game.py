"""A batch of repeated normal-form games. Each player observes only which player it is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.kernels import Kernel, rule
from ermas_envs.protocol import FiniteGame, Observation, RoleName, State


class Rounds(NamedTuple):
    payoffs: Array
    """[members, profiles, players]"""
    action_counts: Array
    clock: Array
    rewards: Array
    done: Array
    seen: Array
    envs: int
    episode_length: int


@rule
def play_round(env: int, rounds: Rounds, agent_actions: Array, planner_actions: Array) -> None:
    """An action that a player does not have counts as its nearest one."""
    agents = agent_actions.shape[1]
    profile = 0
    for player in range(agents + 1):
        action = agent_actions[env, player, 0] if player < agents else planner_actions[env, 0, 0]
        count = rounds.action_counts[player]
        profile = profile * count + min(max(action, 0), count - 1)
    for player in range(agents + 1):
        rounds.rewards[env, player] = rounds.payoffs[env // rounds.envs, profile, player]
    rounds.clock[env] += 1
    rounds.done[env] = rounds.clock[env] >= rounds.episode_length


@rule
def rewind(env: int, rounds: Rounds) -> None:
    if rounds.done[env]:
        rounds.clock[env] = 0
        rounds.done[env] = 0


_PLAY_ROUND = Kernel(play_round)
_REWIND = Kernel(rewind)


def _median_payoffs(payoffs: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each player, an entry of its table, which neither rounding nor a large penalty moves."""
    return np.asarray(np.quantile(payoffs.reshape(-1, payoffs.shape[-1]), 0.5, 0, method="lower"))


class NormalFormGame(FiniteGame):
    """Agents with fewer actions than the others have the rest masked."""

    step_rule = staticmethod(play_round)
    restart_rule = staticmethod(rewind)
    state_is_seat = True

    def __init__(self, settings: Sequence[Any], envs: int, device: Device):
        super().__init__(settings, envs, device)
        counts = np.array(settings[0].action_counts())
        self.rewards = device.spaced(self.rewards.shape, np.float64)
        self.done = device.spaced(self.size, np.uint8)
        self.arrays = Rounds(
            device.put(np.stack([each.payoffs().reshape(-1, len(counts)) for each in settings])),
            device.put(counts),
            device.spaced(self.size, np.int32),
            self.rewards,
            self.done,
            device.zeros((self.size, 2), np.int32),
            envs,
            self.spec.episode_length,
        )
        self.reward_offsets = np.stack([_median_payoffs(each.payoffs()) for each in settings])
        allowed = (np.arange(self.spec.agent.logits) < counts[:-1, None]).astype(np.uint8)
        self._observations = {
            "agent": Observation(
                self._everywhere(np.eye(self.spec.n_agents, dtype=np.float32)),
                self._everywhere(allowed) if self.spec.agent.masked else None,
            ),
            "planner": Observation(self._everywhere(np.ones((1, 1), np.float32)), None),
        }

    def _everywhere(self, values: NDArray[Any]) -> Array:
        return self.device.put(np.broadcast_to(values, (self.size, *values.shape)))

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self.device.write(self.done, np.ones(self.size, np.uint8))
        self.restart()

    def observe(self, role: RoleName) -> Observation:
        return self._observations[role]

    def states(self, role: RoleName) -> int:
        return self.spec.n_agents if role == "agent" else 1

    def observation_table(self, role: RoleName) -> NDArray[np.float32]:
        return np.asarray(self.device.get(self._observations[role].features)[0])

    def mask_table(self, role: RoleName) -> NDArray[np.uint8] | None:
        mask = self._observations[role].mask
        return None if mask is None else self.device.get(mask)[0]

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        _PLAY_ROUND(self.device, self.size, self.arrays, agent_actions, planner_actions)

    def restart(self) -> None:
        _REWIND(self.device, self.size, self.arrays)

    def state(self) -> State:
        return {"clock": self.device.get(self.arrays.clock), "done": self.device.get(self.done)}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.device.write(self.arrays.clock, state["clock"])
        self.device.write(self.done, state["done"])
