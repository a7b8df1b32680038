"""A batch of plays of a mechanism. The planner sets the parameters, and agents see their types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.protocol import Game, Observation, RoleName, State
from ermas_envs.streams import derive


class MechanismGame(Game):
    """The outcome function runs on the CPU, if it can for all environments at once."""

    def __init__(self, settings: Sequence[Any], envs: int, device: Device):
        super().__init__(settings, envs, device)
        self._mechanism = mechanism = settings[0].mechanism
        weights = mechanism.population.weights if mechanism.joint is None else mechanism.joint
        self._cumulative = np.cumsum(weights)[:-1]
        self._streams = np.zeros(self.size, np.int64)
        self._types = np.zeros((self.size, mechanism.agents), np.int64)
        self._parameters = np.zeros((self.size, len(mechanism.space)))
        self._figures = np.zeros((self.size, len(mechanism.figures)))
        shape = (*self._types.shape, self.spec.agent.features)
        self._features = {
            "agent": device.zeros(shape, np.float32),
            "planner": device.put(np.ones((self.size, 1, 1), np.float32)),
        }

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self._streams = np.array(seeds, np.int64)
        self._deal()

    def observe(self, role: RoleName) -> Observation:
        return Observation(self._features[role], None)

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        mechanism = self._mechanism
        actions = mechanism.actions.take(self.device.get(agent_actions)[..., 0], mode="clip")
        low, high = np.array(self.spec.planner.bounds).T
        self._parameters = np.clip(self.device.get(planner_actions)[:, 0], low, high)
        utilities, values = mechanism.play_each(self._parameters, self._types, actions)
        self._figures = values[1:].T
        self.device.write(self.rewards, np.column_stack([utilities, values[0]]))
        self.device.write(self.done, np.ones(self.size, np.uint8))

    def restart(self) -> None:
        if self.device.get(self.done).any():
            self._streams = derive(self._streams, 0)
            self._deal()

    def _deal(self) -> None:
        """The types follow from the streams alone."""
        bits = derive(self._streams[:, None], np.arange(1, self.spec.n_agents + 1))
        draws = (bits.view(np.uint64) >> np.uint64(11)) * 2.0**-53
        self._types = np.searchsorted(self._cumulative, draws, side="right")
        if (joint := self._mechanism.joint) is not None:
            self._types = np.column_stack(np.unravel_index(self._types[:, 0], joint.shape))
        self.device.write(self._features["agent"], self._mechanism.population.features[self._types])
        self.device.write(self.done, np.zeros(self.size, np.uint8))

    def state(self) -> State:
        copies = {"streams": self._streams.copy(), "parameters": self._parameters.copy()}
        copies |= {"figures": self._figures.copy()} if self._mechanism.figures else {}
        return {**copies, "done": self.device.get(self.done)}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.reset(state["streams"])
        self._parameters = np.array(state["parameters"])
        self._figures = np.array(state.get("figures", self._figures))
        self.device.write(self.done, state["done"])

    def metrics(self) -> list[dict[str, float]]:
        values = np.hstack([self._parameters, self._figures])
        means = values.reshape(self.members, self.envs, -1).mean(axis=1).tolist()
        names = [f"parameter/{label}" for label in self._mechanism.space.labels()]
        names += [f"figure/{name}" for name in self._mechanism.figures]
        return [dict(zip(names, own, strict=True)) for own in means]
