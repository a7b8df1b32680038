"""One episode of the first environment: a NumPy archive of every day, and a picture."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.pandemic import arrays as at
from ermas_envs.pandemic.keys import PandemicKeys
from ermas_envs.pandemic.roles import LEVELS
from ermas_envs.protocol import Recorder

FORMAT_VERSION = 1
_SHARES = ("susceptible", "infected", "recovered", "vaccinated", "dead")


class PandemicRecorder(Recorder):
    def __init__(self, settings: PandemicKeys, world: at.World, rewards: Array, device: Device):
        self._settings, self._device = settings, device
        self._sources = world.regions, world.nation, rewards
        self._days = [self._today()]

    def _today(self) -> list[NDArray[np.float64]]:
        return [self._device.get(array[:1])[0] for array in self._sources]

    def after_step(self, agent_actions: Array, planner_actions: Array) -> None:
        self._days.append(self._today())

    def log(self) -> dict[str, Any]:
        """Row t is the state after t days, with the subsidy and the rewards of the last of them."""
        regions, nation, rewards = map(np.array, zip(*self._days, strict=True))
        given = self._settings.regions()
        return {
            "format_version": FORMAT_VERSION,
            "population": given.populations,
            "contact_rate": given.contact_rates,
            **{name: regions[..., column] for column, name in enumerate(_SHARES)},
            "stringency": np.rint(1 + (LEVELS - 1) * regions[..., at.STRINGENCY]).astype(np.int8),
            "unemployment": regions[..., at.UNEMPLOYMENT],
            "subsidy": nation[:, at.SUBSIDY] * self._settings.max_annual_subsidy_per_person,
            "rewards": rewards,
        }

    def save(self, stem: Path, pictures: bool) -> list[Path]:
        stem.parent.mkdir(parents=True, exist_ok=True)
        archive, picture = (stem.with_name(stem.name + end) for end in (".npz", "-episode.png"))
        np.savez_compressed(archive, **(log := self.log()))
        if not pictures:
            return [archive]
        from ermas_envs.pandemic.pictures import draw_episode

        draw_episode(log, self._settings, picture)
        return [archive, picture]
