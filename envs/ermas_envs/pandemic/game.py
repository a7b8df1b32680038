"""The pandemic as a batched game. All environments keep in step, so the host knows the day."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.errors import InputError
from ermas_envs.pandemic import arrays as at
from ermas_envs.pandemic import observations, rules
from ermas_envs.pandemic.keys import PandemicKeys
from ermas_envs.pandemic.recorder import PandemicRecorder
from ermas_envs.pandemic.roles import LEVELS, periods
from ermas_envs.protocol import Game, Observation, Recorder, RoleName, State


class PandemicGame(Game):
    def __init__(self, settings: Sequence[PandemicKeys], envs: int, device: Device):
        super().__init__(settings, envs, device)
        if len({member.batch_key() for member in settings}) > 1:
            raise ValueError("the members of one pandemic game must have the same batch_key")
        spec, size, self._periods = self.spec, self.size, periods(settings[0])
        self.world = world = at.World(
            regions=device.zeros((size, spec.n_agents, at.REGION_COLUMNS), np.float64),
            nation=device.zeros((size, at.NATION_COLUMNS), np.float64),
            periods=device.zeros((size, len(self._periods), 2), np.float64),
            **{name: device.put(table) for name, table in at.member_tables(settings).items()},
            envs=envs,
            episode_length=spec.episode_length,
            subsidy_interval=spec.planner.period,
            period_length=len(self._periods[0]),
        )
        self._outcome = [device.zeros(a.shape, np.float64) for a in (world.nation, world.periods)]
        """The nation and the periods at the end of the latest finished episode."""
        self._streams = device.zeros(size, np.int64)
        self._agents_see = Observation(
            device.zeros((size, spec.n_agents, spec.agent.features), np.float32),
            device.zeros((size, spec.n_agents, spec.agent.logits), np.uint8),
        )
        self._planner_sees = Observation(
            device.zeros((size, 1, spec.planner.features), np.float32), None
        )
        self.day = 0

    def set_task(self, settings: Sequence[Any]) -> None:
        super().set_task(settings)
        for name, table in at.member_tables(settings).items():
            self.device.write(getattr(self.world, name), table)
        self._clear(*self._outcome)

    def _clear(self, *arrays: Array) -> None:
        for array in arrays:
            self.device.write(array, np.zeros(array.shape, array.dtype))

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self.device.write(self._streams, seeds)
        self._clear(self.rewards, self.done)
        self._start_episode()

    def _start_episode(self) -> None:
        rules.start_episode(self.device, self.size, self.world, self._streams)
        self.day = 0

    def restart(self) -> None:
        if self.day == self.spec.episode_length:
            self._start_episode()

    def observe(self, role: RoleName) -> Observation:
        device, size = self.device, self.size
        if role == "agent":
            observations.observe_regions(device, size, self.world, *self._agents_see)
            return self._agents_see
        observations.observe_nation(device, size, self.world, self._planner_sees.features)
        return self._planner_sees

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        if self.day == self.spec.episode_length:
            raise RuntimeError("the episode has ended: call restart before the next step")
        actions = agent_actions, planner_actions
        rules.play_day(self.device, self.size, self.world, *actions, self.rewards, self.done)
        self.day += 1
        if self.day == self.spec.episode_length:
            rules.keep_outcome(self.device, self.size, self.world, *self._outcome)

    @property
    def planner_acts(self) -> bool:
        return self.day % self.spec.planner.period == 0

    @property
    def steady_steps(self) -> int:
        """Up to the planner's next decision, or to the last day of the episode."""
        return min(-self.day % self.spec.planner.period, self.spec.episode_length - 1 - self.day)

    @property
    def independent_steps(self) -> bool:
        return True

    def replayed(self, steps: int) -> None:
        self.day += steps

    def _stored(self) -> dict[str, Array]:
        arrays = {name: getattr(self.world, name) for name in ("regions", "nation", "periods")}
        arrays |= dict(zip(("final_nation", "final_periods"), self._outcome, strict=True))
        return arrays | {"streams": self._streams, "rewards": self.rewards, "done": self.done}

    def state(self) -> State:
        return {name: self.device.get(array) for name, array in self._stored().items()}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        arrays = self._stored()
        if any(name not in state or state[name].shape != arrays[name].shape for name in arrays):
            raise InputError("the saved pandemic does not fit these settings.")
        first_day, *other_days = np.unique(state["nation"][:, at.DAY])
        if other_days:
            raise InputError("the saved pandemic's environments are not all at the same day.")
        self.day = int(first_day)
        for name, array in arrays.items():
            self.device.write(array, state[name])

    def metrics(self) -> list[dict[str, float]]:
        nations, sums = (
            self.device.get(array).reshape(self.members, self.envs, *array.shape[1:]).mean(axis=1)
            for array in self._outcome
        )
        return list(map(self._member_metrics, self.settings, nations, sums))

    def _member_metrics(
        self, settings: PandemicKeys, nation: NDArray[np.float64], sums: NDArray[np.float64]
    ) -> dict[str, float]:
        """Empty until an episode has ended."""
        if not (days := nation[at.DAY]):
            return {}
        paid = nation[at.TOTAL_PAID] * settings.normal_output / at.DAYS_IN_A_YEAR
        metrics = {
            "deaths_per_million": 1e6 * nation[at.DEAD],
            "ever_infected": nation[[at.INFECTED, at.RECOVERED, at.DEAD]].sum(),
            "vaccinated": nation[at.VACCINATED],
            "stringency": 1 + (LEVELS - 1) * sums[:, at.PERIOD_STRINGENCY].sum() / days,
            "unemployment": nation[at.TOTAL_UNEMPLOYMENT] / days,
            "subsidy_per_person": paid,
            "health": nation[at.TOTAL_HEALTH],
            "economy": nation[at.TOTAL_ECONOMY],
        }
        for name, column in ("subsidy", at.PERIOD_SUBSIDY), ("stringency", at.PERIOD_STRINGENCY):
            for period, total in zip(self._periods, sums[:, column], strict=True):
                metrics[f"{name}/from_day_{period[0]}"] = total / len(period)
        return {name: float(value) for name, value in metrics.items()}

    def recorder(self) -> Recorder:
        return PandemicRecorder(self.settings[0], self.world, self.rewards, self.device)
