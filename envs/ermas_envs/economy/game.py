"""The economy as a batched game. All environments keep in step, so the host knows the time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import CPU, Array, Device
from ermas_envs.economy import (
    accrual,
    allocation,
    compact,
    draws,
    episode,
    full,
    incentives,
    masks,
    saez,
    tax_rule,
)
from ermas_envs.economy import arrays as at
from ermas_envs.economy.keys import EconomyKeys
from ermas_envs.economy.maps import WATER
from ermas_envs.economy.metrics import member_metrics
from ermas_envs.economy.recorder import EconomyRecorder
from ermas_envs.economy.roles import INCENTIVES
from ermas_envs.errors import InputError
from ermas_envs.protocol import Game, Observation, Recorder, RoleName, SettingError, State
from ermas_envs.streams import derive

_CHANGING = ("accounts", "agents", "grid", "orders", "history", "brackets", "ledger", "counters")
_ROLES: tuple[RoleName, ...] = ("agent", "planner")


class EconomyGame(Game):
    """Gather-Trade-Build."""

    def __init__(self, settings: Sequence[EconomyKeys], envs: int, device: Device):
        super().__init__(settings, envs, device)
        first = settings[0]
        if len({member.batch_key() for member in settings}) > 1:
            raise ValueError("the members of one economy must have the same batch_key")
        self.seat_present_agents()
        try:
            terrain, wages = first.terrain(), first.wages()
        except SettingError as error:
            raise InputError(f"env.{error.key[0]}: {error}") from None
        self.economy = allocation.new_economy(settings, envs, terrain, device)
        self.episode_draws, self.step_draws = allocation.new_draws(self.economy, device)
        self.rate_draws = device.zeros((self.size, first.brackets), np.float64)
        self.saez = None
        if first.tax and self.economy.rules.tax_model == at.SAEZ_RATES:
            self.saez = allocation.new_saez(first.tax, self.members, envs, device)
        self._tax_rules = self._drawn_rules = None
        if self.economy.rules.tax_model == at.RULE_RATES:
            self._tax_rules = device.zeros((self.size, first.brackets + 2), np.float64)
        growth = first.tax.rule_growth if first.tax and first.tax.follows_rule else None
        self._growth = tax_rule.CHOSEN if growth is None else float(growth)
        if first.tax and first.tax.is_varied:
            self._drawn_rules = device.zeros((self.size, 1, first.brackets + 2), np.float32)
        self._incentives = self.spec.agent.slices().get(INCENTIVES)
        self._no_choices = device.zeros((self.size, 1, 1), np.int32)
        self._wages = None
        if wages and not first.fixed_four_skill_and_loc:
            self._wages = device.put(wages.levels), device.put(wages.shares)
        self._eta_ranges, self._eta = None, device.zeros(self.size, np.float64)
        if first.eta_spread is not None:
            self._eta_ranges = device.put(allocation.eta_ranges(settings, envs))
        self._gaps = None
        if first.accrual_rewards and first.tax:
            self._gaps = [device.zeros((self.size, first.n_agents), np.float64) for _ in range(2)]
        self._start_rules = allocation.new_start_rules(settings, envs, device)
        self._outcome = allocation.new_outcome(self.economy, device)
        self._skill_kinds = allocation.skill_kinds(first)
        self._dry = device.put(np.flatnonzero(terrain != WATER).astype(np.int32))
        self._streams = device.zeros(self.size, np.int64)
        self._everywhere = device.put(np.ones(self.size, np.uint8))
        self._scratch = device.zeros(self.rewards.shape, np.float64)
        self._observations = {role: self._new_observation(role) for role in _ROLES}
        self._observers: dict[RoleName, tuple[Any, ...]]
        if first.observations == "compact":
            constants = compact.compact_constants(first, terrain, device)
            self._observers = {
                "agent": (compact.observe_agents, constants),
                "planner": (compact.observe_planner,),
            }
        else:
            self._observers = {
                role: (full.observe, full.layout(first, role, device), role == "planner")
                for role in _ROLES
            }
        self.clock = 0
        """Steps taken in the current episode."""
        self._adopt_schedules(self._everywhere)

    def _new_observation(self, name: RoleName) -> Observation:
        role, seats = self.spec.role(name), self.spec.n_agents if name == "agent" else 1
        features = self.device.zeros((self.size, seats, role.features), np.float32)
        mask = self.device.put(np.ones((self.size, seats, role.logits), np.uint8))
        return Observation(features, mask)

    def _adopt_schedules(self, where: Array) -> None:
        episode.adopt_schedules(self.device, self.size, self.economy, where, self._scratch)

    def set_task(self, settings: Sequence[Any]) -> None:
        super().set_task(settings)
        self.seat_present_agents()
        write, start_rules = self.device.write, allocation.new_start_rules(settings, self.envs, CPU)
        write(self.economy.parameters, allocation.parameters(settings, self.envs))
        if self._eta_ranges is not None:
            write(self._eta_ranges, allocation.eta_ranges(settings, self.envs))
        write(self._start_rules.rank_pay, start_rules.rank_pay)
        write(self._start_rules.rank_cells, start_rules.rank_cells)
        # No rule writes to an absent agent's rows, and the last task's outcome is not this one's.
        for array in (*self._outcome, *(each.features for each in self._observations.values())):
            write(array, np.zeros(array.shape, array.dtype))
        for _, mask in self._observations.values():
            assert mask is not None
            write(mask, np.ones(mask.shape, np.uint8))

    def draw_episode(self) -> None:
        """Fill `episode_draws`. Override the `draw_` methods to replay another source's draws."""
        arguments = self.economy.parameters, self.episode_draws, self._dry, self._skill_kinds
        shuffles = self.settings[0].shuffle_ranks
        draws.draw_episode(self.device, self.size, self._streams, *arguments, shuffles)

    def draw_step(self) -> None:
        arguments = self.economy.parameters, self.step_draws
        draws.draw_step(self.device, self.size, self._streams, *arguments)

    def draw_rates(self) -> None:
        draws.draw_uniform(self.device, self.size, self._streams, self.rate_draws)

    def _start_episode(self) -> None:
        self.draw_episode()
        episode.start(self.device, self.size, self.economy, self._start_rules, self.episode_draws)
        device, parameters = self.device, self.economy.parameters
        if self._wages is not None:
            arguments = parameters, *self._wages, self.economy.accounts
            draws.draw_wages(device, self.size, self._streams, *arguments)
        if self._eta_ranges is not None:
            draws.draw_eta(
                device, self.size, self._streams, self._eta_ranges, self._eta, parameters
            )
            if self.settings[0].eta_together:
                draws.share_eta(device, self.size, self.envs, self._eta, parameters)
        self._adopt_schedules(self._everywhere)
        self.clock = 0

    def reset(self, seeds: NDArray[np.int64]) -> None:
        keys = np.array([-1 if s.seed is None else s.seed for s in self.settings], np.int64)
        self.device.write(self._streams, derive(seeds, keys.repeat(self.envs)))
        self.device.write(self.rewards, np.zeros(self.rewards.shape))
        self.device.write(self.done, np.zeros(self.size, np.uint8))
        self._start_episode()

    def restart(self) -> None:
        if self.clock == self.spec.episode_length:
            self._start_episode()

    @property
    def planner_acts(self) -> bool:
        return self.clock % self.spec.planner.period == 0

    @property
    def steady_steps(self) -> int:
        """All but the first and the last of a tax period, and the last of an episode."""
        period = self.economy.rules.period
        if self.planner_acts or self.clock % period == 0:
            return 0
        ahead = min(period - self.clock % period, self.spec.episode_length - self.clock)
        return int(ahead) - 1

    @property
    def independent_steps(self) -> bool:
        return True

    def replayed(self, steps: int) -> None:
        self.clock += steps

    def observe(self, role: RoleName) -> Observation:
        observation = self._observations[role]
        kernel, *arguments = self._observers[role]
        kernel(self.device, self.size, self.economy, *arguments, observation.features)
        if role == "agent" and self._eta_ranges is not None:
            parameters = self.economy.parameters
            incentives.show_eta(self.device, self.size, parameters, observation.features)
        if role == "agent" and self._incentives:
            arguments = [self.economy, self._incentives.start, observation.features]
            incentives.show_incentives(self.device, self.size, *arguments)
        if not self.spec.role(role).masked:
            return Observation(observation.features, None)
        masks.KERNELS[role](self.device, self.size, self.economy, observation.mask)
        return observation

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        if self.clock == self.spec.episode_length:
            raise RuntimeError("the episode has ended: call restart before the next step")
        device, economy = self.device, self.economy
        self.draw_step()
        if self._gaps:
            accrual.measure_gaps(device, self.size, economy, self._gaps[0])
        if self._drawn_rules is not None and self.clock == 0:
            tax_rule.draw_rule(device, self.size, self._streams, self._drawn_rules)
        if self._tax_rules is not None:
            if self.clock % economy.rules.period == 0:
                chosen = planner_actions if self._drawn_rules is None else self._drawn_rules
                tax_rule.set_rates(
                    device, self.size, economy, self._tax_rules, chosen, self._growth
                )
            planner_actions = self._no_choices
        if self.saez and self.clock % economy.rules.period == 0:
            self.draw_rates()
            saez.set_rates(device, self.size, economy, self.saez, self.rate_draws)
        actions = agent_actions, planner_actions
        episode.step(device, self.size, economy, self.step_draws, *actions, self.rewards, self.done)
        if self._gaps:
            accrual.add_change(device, self.size, economy, *self._gaps, self.rewards)
        if self.settings[0].eta_spread:
            incentives.level_rewards(device, self.size, self._eta_ranges, self._eta, self.rewards)
        self.clock += 1
        if self.saez and self.clock % economy.rules.period == 0:
            saez.remember_incomes(device, self.size, economy, self.saez)
        if self.clock == self.spec.episode_length:
            episode.close(device, self.size, economy, self._outcome)

    def synchronise(self) -> None:
        if self.saez:
            saez.summarise(self.device, self.size, self.economy, self.saez)
            saez.pool(self.device, self.members, self.saez)

    def _stored(self) -> dict[str, Array]:
        arrays = {name: getattr(self.economy, name) for name in _CHANGING}
        arrays |= {f"outcome_{name}": array for name, array in self._outcome._asdict().items()}
        if self.saez:
            arrays |= {"saez_samples": self.saez.samples, "saez_shared": self.saez.shared}
        if self._tax_rules is not None:
            arrays["tax_rules"] = self._tax_rules
        if self._eta_ranges is not None:
            arrays["eta"] = self._eta
        return arrays | {"streams": self._streams, "rewards": self.rewards, "done": self.done}

    def state(self) -> State:
        return {name: self.device.get(array) for name, array in self._stored().items()}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        arrays = self._stored()
        for name, array in arrays.items():
            if name not in state or state[name].shape != array.shape:
                raise InputError(f"the saved economy's {name} does not fit these settings.")
        clocks = np.unique(state["counters"][:, at.STEP])
        if len(clocks) > 1:
            raise InputError("the saved economy's environments are not all at the same step.")
        for name, array in arrays.items():
            self.device.write(array, state[name])
        self.clock = int(clocks[0])
        if self._eta_ranges is not None:
            parameters = self.device.get(self.economy.parameters)
            parameters[:, at.ETA] = state["eta"]
            self.device.write(self.economy.parameters, parameters)

    def follow(self, other: Game, sources: NDArray[np.int64]) -> None:
        if not isinstance(other, EconomyGame):
            raise TypeError("an economy can only follow an economy")
        rows = (sources[:, None] * other.envs + np.arange(self.envs) % other.envs).ravel()

        def copy(mine: Array, theirs: Array, index: Any, columns: Any = slice(None)) -> None:
            values = self.device.get(mine)
            values[..., columns] = other.device.get(theirs)[index][..., columns]
            self.device.write(mine, values)

        own, lead = self.economy, other.economy
        before = self.device.get(own.counters)
        copy(own.counters, lead.counters, rows, [at.EPISODES, at.GOOD_STEPS])
        changed = (self.device.get(own.counters) != before).any(axis=1)
        self._adopt_schedules(self.device.put(changed.astype(np.uint8)))
        if self.saez and other.saez:
            copy(own.counters, lead.counters, rows, at.SAEZ_SAMPLES)
            copy(own.ledger, lead.ledger, rows, [at.ELASTICITY, at.EARLIER_ELASTICITY])
            copy(own.brackets, lead.brackets, rows, at.SAEZ_AVERAGE)
            copy(self.saez.samples, other.saez.samples, rows)
            copy(self.saez.shared, other.saez.shared, sources)

    def metrics(self) -> list[dict[str, float]]:
        outcome = [self.device.get(array) for array in self._outcome]
        ledger = self.device.get(self.economy.ledger)
        results = []
        for member, settings in enumerate(self.settings):
            rows = slice(member * self.envs, (member + 1) * self.envs)
            own = episode.Outcome(*(array[rows] for array in outcome))
            results.append(member_metrics(settings, own, ledger[rows]))
        return results

    def recorder(self) -> Recorder:
        return EconomyRecorder(self.settings[0], self.economy, self.rewards, self.device)
