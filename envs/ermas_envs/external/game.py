"""Users' Python environments as one batched game. They step on the CPU, whatever the device."""

import json
import logging
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.errors import InputError
from ermas_envs.external.episodes import Frame, Recipe
from ermas_envs.external.stepping import current_host
from ermas_envs.protocol import Game, Normalisation, Observation, RoleName, State

logger = logging.getLogger("ermas.envs")


class Settings(Protocol):
    """What this game needs of its `env` section."""

    factory: str

    def recipe(self) -> Recipe: ...

    def reward_offsets(self) -> list[float]: ...


class PythonGame(Game):
    """A player who is not asked to act is inactive, sees zeros, and still collects rewards."""

    def __init__(self, settings: Sequence[Settings], envs: int, device: Device):
        super().__init__(settings, envs, device)
        self._factory = settings[0].factory
        self._host = current_host.get()(self._recipes())
        weakref.finalize(self, self._host, "close").atexit = False
        empty = Frame.empty(self.spec, self.size)
        self._observations = {
            name: Observation(device.put(features), device.put(masks) if masks.size else None)
            for name, (features, masks) in _by_role(empty).items()
        }
        self._normalisations: dict[RoleName, Normalisation] = {}
        """By environment."""
        self._frame, self._any_done = empty, False
        self._set_offsets()

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self._show(self._call("reset", seeds))

    def observe(self, role: RoleName) -> Observation:
        return self._observations[role]

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        frame = self._call("step", *map(self.device.get, (agent_actions, planner_actions)))
        self._show(frame)
        self.device.write(self.rewards, frame.rewards)

    def restart(self) -> None:
        if self._any_done:
            self._show(self._call("restart"))

    def state(self) -> State:
        """Each environment's record, as a row of JSON that is padded with zeros."""
        texts = np.array(
            [json.dumps(r, separators=(",", ":")).encode() for r in self._call("state")]
        )
        return {"records": texts.view(np.uint8).reshape(self.size, -1)}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        records = [json.loads(row.tobytes().rstrip(b"\0")) for row in state["records"]]
        if not all(self._call("load_state", records)):
            logger.warning(
                "%s: its episodes did not repeat from their seeds and actions, so this run will "
                "differ from an uninterrupted one. No training is lost. To resume exactly, draw "
                "from the seed that reset is given, and offer save_state and load_state.",
                self._factory,
            )
        self._show(self._call("observe"))

    def set_task(self, settings: Sequence[Settings]) -> None:
        super().set_task(settings)
        self._call("set_task", [recipe.task for recipe in self._recipes()])
        self._set_offsets()

    def follow(self, other: Game, sources: NDArray[np.int64]) -> None:
        """What `save_state` gave there is loaded here, before each environment's next episode."""
        assert isinstance(other, PythonGame)
        states = other._call("carried")
        rows = sources[:, None] * other.envs + np.arange(self.envs) % other.envs
        self._call("inherit", [states[row] for row in rows.ravel()])
        self._normalisations = {
            role: Normalisation(mean[rows.ravel()], scale[rows.ravel()])
            for role, (mean, scale) in other._normalisations.items()
        }
        self._show_observations()

    def normalise(self, role: RoleName, by_member: Normalisation | None) -> None:
        self._normalisations.pop(role, None)
        if by_member:
            by_env = (each.repeat(self.envs, axis=0) for each in by_member)
            self._normalisations[role] = Normalisation(*by_env)
        self._show_observations()

    def metrics(self) -> list[dict[str, float]]:
        figures = self._call("metrics")
        return [_means(figures[k : k + self.envs]) for k in range(0, self.size, self.envs)]

    def _recipes(self) -> list[Recipe]:
        return [recipe for each in self.settings for recipe in [each.recipe()] * self.envs]

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._naming_the_factory(self._host, method, *arguments)

    def _set_offsets(self) -> None:
        offsets = np.array(
            [self._naming_the_factory(each.reward_offsets) for each in self.settings]
        )
        self.reward_offsets = offsets if offsets.any() else None

    def _naming_the_factory(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except InputError as error:
            raise InputError(f"env.factory {self._factory}: {error}") from error

    def _show(self, frame: Frame) -> None:
        self._frame, self._any_done = frame, bool(frame.done.any())
        self._show_observations()
        self.device.write(self.active, frame.active)
        self.device.write(self.done, frame.done)

    def _show_observations(self) -> None:
        for name, (features, masks) in _by_role(self._frame).items():
            observation = self._observations[name]
            if normalisation := self._normalisations.get(name):
                features = (features - normalisation.mean) / normalisation.scale
            self.device.write(observation.features, features)
            if observation.mask is not None:
                self.device.write(observation.mask, masks)


def _by_role(frame: Frame) -> dict[RoleName, tuple[NDArray[Any], NDArray[Any]]]:
    return {
        "agent": (frame.agent_features, frame.agent_masks),
        "planner": (frame.planner_features, frame.planner_masks),
    }


def _means(figures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    known: dict[str, list[float]] = {}
    for name, value in (pair for each in figures for pair in each.items()):
        if math.isfinite(value):
            known.setdefault(f"game/{name}", []).append(value)
    return {name: fmean(values) for name, values in known.items()}
