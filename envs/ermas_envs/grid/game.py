"""The batched game behind both grid games."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import CPU, Array, Device
from ermas_envs.grid.keys import OFF, GridSettings
from ermas_envs.grid.payoffs import Table
from ermas_envs.grid.rules import GridArrays
from ermas_envs.kernels import Kernel
from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import FiniteGame, Observation, RoleName, State

_STATE = ("position", "officers", "clock", "offsets", "streams", "seen", "done")


def _noise(settings: GridSettings) -> list[float]:
    """One row of `GridArrays.noise`."""
    half_width = max(settings.dr, 0.0)
    return [
        max(settings.action_perturb, 0.0),
        0.0 if settings.episode_dr else half_width,
        half_width if settings.episode_dr else 0.0,
        abs(settings.spite) if settings.noisy_perturb else 0.0,
    ]


class GridGame(FiniteGame):
    """One token on a grid. Subclasses give the payoffs and the rules."""

    step_kernel: ClassVar[Kernel]
    restart_kernel: ClassVar[Kernel]
    observe_kernel: ClassVar[Kernel]
    """(env, arrays, is_planner, features)"""
    noise_is_hostile: ClassVar[bool] = False
    """Whether `action_perturb` makes an agent hurt the planner, and not move at random."""

    def __init__(self, settings: Sequence[Any], envs: int, device: Device):
        super().__init__(settings, envs, device)
        first, size = settings[0], self.size
        self.rewards = device.spaced(self.rewards.shape, np.float64)
        self.done = device.spaced(size, np.uint8)
        self.arrays = GridArrays(
            position=device.spaced((size, first.axes), np.int32),
            officers=device.spaced(size, np.int32),
            clock=device.spaced(size, np.int32),
            offsets=device.zeros((size, first.n_agents), np.float64),
            streams=device.spaced(size, np.int64),
            seen=device.spaced((size, 2), np.int32),
            rewards=self.rewards,
            done=self.done,
            member=device.put(np.arange(size, dtype=np.int32) // envs),
            **{name: device.put(table) for name, table in self._task_tables().items()},
            width=first.env_width,
            max_officers=getattr(first, "max_officers", 0),
            episode_length=self.spec.episode_length,
        )
        self._features: dict[RoleName, Array] = {}

    @staticmethod
    @abstractmethod
    def payoffs(settings: Any) -> Table:
        """[cells, agents + 1]"""

    def _task_tables(self) -> dict[str, Any]:
        weights = [getattr(each, "officer_weight", 0.0) for each in self.settings]
        return {
            "payoffs": np.stack([self.payoffs(each) for each in self.settings]),
            "noise": np.array([_noise(each) for each in self.settings]),
            "officer_weight": np.array(weights, np.float64),
            "present": self.seat_present_agents(),
        }

    def set_task(self, settings: Sequence[Any]) -> None:
        super().set_task(settings)
        for name, table in self._task_tables().items():
            self.device.write(getattr(self.arrays, name), table)
        for array in (self.rewards, self.arrays.offsets):
            self.device.write(array, np.zeros(array.shape))

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self.device.write(self.arrays.streams, seeds)
        self.device.write(self.done, np.ones(self.size, np.uint8))
        self.restart()

    def observe(self, role: RoleName) -> Observation:
        if role not in self._features:
            seats = self.spec.n_agents if role == "agent" else 1
            shape = (self.size, seats, self.spec.role(role).features)
            self._features[role] = self.device.zeros(shape, np.float32)
        features = self._features[role]
        self.observe_kernel(self.device, self.size, self.arrays, role == "planner", features)
        return Observation(features, None)

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        self.step_kernel(self.device, self.size, self.arrays, agent_actions, planner_actions)

    def restart(self) -> None:
        self.restart_kernel(self.device, self.size, self.arrays)

    def state(self) -> State:
        return {name: self.device.get(getattr(self.arrays, name)) for name in _STATE}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        for name in _STATE:
            self.device.write(getattr(self.arrays, name), state[name])

    def observation_table(self, role: RoleName) -> NDArray[np.float32]:
        column = int(role == "planner")
        seen = np.zeros((self.states(role), 2), np.int32)
        seen[:, column] = np.arange(len(seen))
        features = self.device.zeros((len(seen), 1, self.spec.role(role).features), np.float32)
        arrays = self.arrays._replace(seen=self.device.put(seen))
        self.observe_kernel(self.device, len(seen), arrays, bool(column), features)
        return self.device.get(features)[:, 0]

    @classmethod
    def _play_every_action(
        cls, settings: GridSettings, action_perturb: float
    ) -> tuple[NDArray[np.int32], NDArray[np.float64], NDArray[np.int32]]:
        """The next state for each state and joint action, and each state's rewards and indices."""
        quiet = {"action_perturb": action_perturb, "dr": OFF, "noisy_perturb": False}
        states, _ = settings.markov_size()
        game = cls([settings.model_copy(update=quiet)], states, CPU)
        cell, officers = np.divmod(np.arange(states), states // settings.cells)
        position = np.stack(np.unravel_index(cell, (settings.env_width,) * settings.axes), axis=1)
        choices = game.spec.agent.heads * settings.n_agents + game.spec.planner.heads
        next_state = np.empty((states, *choices), np.int32)
        rewards = np.empty((states, settings.n_agents + 1))
        for joint in np.ndindex(choices):
            game.arrays.position[:], game.arrays.officers[:] = position, officers
            actions = np.tile(np.array(joint, np.int32)[:, None], (states, 1, 1))
            game.step(actions[:, :-1].copy(), actions[:, -1:].copy())
            next_state[(slice(None), *joint)] = game.arrays.seen[:, 1]
            rewards[game.arrays.seen[:, 1]] = game.rewards
        return next_state, rewards, np.stack([cell, np.arange(states)], axis=1).astype(np.int32)

    @classmethod
    def tabulate(cls, settings: GridSettings) -> MarkovGame:
        """Write the game out as tables, by playing its own rules once from every state.

        Random reward offsets have mean zero, so they drop out. States are the planner's.
        """
        next_state, rewards, seen = cls._play_every_action(settings, OFF)
        start = np.zeros(len(seen))
        start[:: len(seen) // settings.cells] = 1 / settings.cells
        known = (next_state, rewards, start, settings.max_time + 1, seen)
        noise = max(settings.action_perturb, 0.0)
        if noise > 0 and cls.noise_is_hostile:
            overridden = cls._play_every_action(settings, 1.0)[0]
            return MarkovGame(*known, override=noise, overridden_next_state=overridden)
        return MarkovGame(*known, slip=noise)
