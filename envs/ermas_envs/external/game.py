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
from ermas_envs.protocol import Game, Observation, RoleName, State

logger = logging.getLogger("ermas.envs")


class Settings(Protocol):
    """What this game needs of its `env` section."""

    factory: str
    episode_length: int | None

    def recipe(self) -> Recipe: ...

    def reward_offsets(self) -> list[float]: ...


class PythonGame(Game):
    """A player who is not asked to act is inactive, sees zeros, and still collects rewards."""

    def __init__(self, settings: Sequence[Settings], envs: int, device: Device):
        super().__init__(settings, envs, device)
        self._factory = settings[0].factory
        self._may_cut = settings[0].episode_length is not None
        self._host = current_host.get()(self._recipes())
        weakref.finalize(self, self._host, "close").atexit = False
        empty = Frame.empty(self.spec, self.size)
        self._observations = {
            name: Observation(device.put(features), device.put(masks) if masks.size else None)
            for name, (features, masks) in _by_role(empty).items()
        }
        self._any_done = False
        self._set_offsets()

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self._show(self._call("reset", seeds))

    def observe(self, role: RoleName) -> Observation:
        return self._observations[role]

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        frame = self._call("step", *map(self.device.get, (agent_actions, planner_actions)))
        self._show(frame)
        self.device.write(self.rewards, frame.rewards)
        if self._any_done and not self._may_cut and frame.cut.any():
            self._may_cut = True
            logger.warning(
                "%s: episodes are cut after %d steps. If they should last longer, set "
                "env.episode_length.",
                self._factory,
                self.spec.episode_length,
            )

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
        for name, (features, masks) in _by_role(frame).items():
            observation = self._observations[name]
            self.device.write(observation.features, features)
            if observation.mask is not None:
                self.device.write(observation.mask, masks)
        self.device.write(self.active, frame.active)
        self.device.write(self.done, frame.done)
        self._any_done = bool(frame.done.any())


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
