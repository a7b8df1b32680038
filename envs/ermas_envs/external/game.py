"""Users' Python environments as one batched game. They step on the CPU, whatever the device."""

import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.errors import InputError
from ermas_envs.external.stepping import Environment, Frame, Recipe, current_host
from ermas_envs.protocol import ROLES, Game, Normalisation, Observation, RoleName, State

logger = logging.getLogger("ermas.envs")


class PythonGame(Game):
    """A player who is not asked to act is inactive, sees zeros, and still collects rewards."""

    def __init__(self, settings: Sequence[Any], envs: int, device: Device):
        super().__init__(settings, envs, device)
        self._host = current_host.get()(self._recipes())
        self._frame = Frame.empty(self.spec, self.size)
        self._agent_widths = self.spec.agent.features, self.spec.agent.logits
        self._observations = {
            role: Observation(device.put(features), device.put(masks) if masks.size else None)
            for role, features, masks in self._by_role()
        }
        self._normalisations: dict[RoleName, Normalisation] = {}
        """By environment."""
        self._set_offsets()

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self._call(Environment.reset, seeds.tolist())
        self._show()

    def observe(self, role: RoleName) -> Observation:
        return self._observations[role]

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        actions = map(self.device.get, (agent_actions, planner_actions))
        self._call(Environment.step, *[each.reshape(self.size, -1).tolist() for each in actions])
        self._show()
        self.device.write(self.rewards, self._frame.rewards)

    def restart(self) -> None:
        if any(done := self._frame.done.tolist()):
            self._call(Environment.restart, done)
            self._show()

    def state(self) -> State:
        """Each environment's record, as a row of JSON that is padded with zeros."""
        records = self._call(Environment.record)
        texts = np.array([json.dumps(each, separators=(",", ":")).encode() for each in records])
        return {"records": texts.view(np.uint8).reshape(self.size, -1)}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        records = [json.loads(row.tobytes().rstrip(b"\0")) for row in state["records"]]
        if not all(self._call(Environment.restore, records)):
            logger.warning(
                "%s: its episodes did not repeat from their seeds and actions, so this run will "
                "differ from an uninterrupted one. No training is lost. To resume exactly, draw "
                "from the seed that reset is given, and offer save_state and load_state.",
                self.settings[0].factory,
            )
        self._show()

    def set_task(self, settings: Sequence[Any]) -> None:
        super().set_task(settings)
        self._call(Environment.set_task, [recipe.task for recipe in self._recipes()])
        self._set_offsets()

    def follow(self, other: Game, sources: NDArray[np.int64]) -> None:
        """What `save_state` gave there is loaded here, before each environment's next episode."""
        assert isinstance(other, PythonGame)
        states = other._call(attrgetter("carried"))
        rows = (sources[:, None] * other.envs + np.arange(self.envs) % other.envs).ravel()
        self._call(Environment.inherit, [states[row] for row in rows])
        self._normalisations = {
            role: Normalisation(mean[rows], scale[rows])
            for role, (mean, scale) in other._normalisations.items()
        }
        self._show()

    def normalise(self, role: RoleName, by_member: Normalisation | None) -> None:
        self._normalisations.pop(role, None)
        if by_member:
            by_env = (each.repeat(self.envs, axis=0) for each in by_member)
            self._normalisations[role] = Normalisation(*by_env)
        self._show()

    def metrics(self) -> list[dict[str, float]]:
        members: list[dict[str, list[float]]] = [{} for _ in range(self.members)]
        for row, own in enumerate(self._call(attrgetter("metrics"))):
            for name in (name for name in own if math.isfinite(own[name])):
                members[row // self.envs].setdefault(f"game/{name}", []).append(own[name])
        return [{name: fmean(values) for name, values in each.items()} for each in members]

    def _recipes(self) -> list[Recipe]:
        return [recipe for each in self.settings for recipe in [each.recipe()] * self.envs]

    def _call(self, *method_and_arguments: Any) -> list[Any]:
        try:
            self._frame, results = self._host(*method_and_arguments)
        except InputError as error:
            raise InputError(f"env.factory {self.settings[0].factory}: {error}") from error
        return results

    def _set_offsets(self) -> None:
        offsets = np.array([each.reward_offsets() for each in self.settings])
        self.reward_offsets = offsets if offsets.any() else None

    def _by_role(self) -> Iterator[tuple[RoleName, NDArray[Any], NDArray[Any]]]:
        return zip(ROLES, *self._frame.by_role(*self._agent_widths), strict=True)

    def _show(self) -> None:
        self.device.write(self.active, self._frame.active)
        self.device.write(self.done, self._frame.done)
        for role, features, masks in self._by_role():
            if normalisation := self._normalisations.get(role):
                features = (features - normalisation.mean) / normalisation.scale
            self.device.write(self._observations[role].features, features)
            if masks.size:
                self.device.write(self._observations[role].mask, masks)
