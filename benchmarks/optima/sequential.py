"""Games of many steps, written out as tables. The planner acts in every step."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog, minimize_scalar

from ermas_envs.device import Device
from ermas_envs.protocol import Field, Game, GameSettings, GameSpec, Observation, Role, RoleName
from ermas_envs.streams import derive


class Tables(NamedTuple):
    """Agents are alike. What they do counts by the sum of their actions."""

    agents: int
    steps: int
    epsilon: float
    first: Any
    """The equally likely first states."""
    following: Any
    """[state, sum of actions, planner's action, equally likely next states]"""
    agent_reward: Any
    """[state, sum of actions, planner's action, own action]"""
    planner_reward: Any
    """[state, sum of actions, planner's action]"""
    agent_sees: Any
    """[state, features]"""
    planner_sees: Any


def inspection() -> Tables:
    """A firm may pollute, and an inspector may pay to catch it. Getting away raises the gain."""
    record, pollutes, inspects = np.indices((3, 2, 2))
    following = np.clip(record + pollutes * np.where(inspects, -1, 1), 0, 2)
    firm = pollutes * (0.2 * (record + 1) - 1.5 * inspects)
    rewards = np.stack([firm, firm], axis=-1), 1 - pollutes - 0.6 * inspects
    return Tables(1, 10, 0.4, np.arange(3), following[..., None], *rewards, np.eye(3), np.eye(3))


def patrol() -> Tables:
    """A poacher stays home or raids one of two sites, and a ranger rests or guards one.

    The herd is at one of the sites, where a raid takes more. It flees from any raid.
    """
    herd, raids, guards = np.indices((2, 3, 3))
    is_caught, haul = (raids > 0) & (raids == guards), np.where(raids == herd + 1, 0.8, 0.3)
    haul = haul * (raids > 0) * ~is_caught
    poacher, ranger = haul - 1.2 * is_caught, 1 - 1.5 * haul - 0.35 * (guards > 0)
    following = np.where(raids > 0, 2 - raids, herd)[..., None]
    rewards = np.stack([poacher] * 3, axis=-1), ranger
    return Tables(1, 12, 0.5, np.arange(2), following, *rewards, np.eye(2), np.eye(2))


def tax_audit() -> Tables:
    """A taxpayer whose income is private may evade, and an office may pay for an audit.

    The office sees only whether it caught the taxpayer last year, which doubles the fine.
    """
    state, evades, audits = np.indices((4, 2, 2))
    was_caught, is_rich = np.divmod(state, 2)
    hidden = np.where(is_rich, 0.7, 0.3) * evades * (1 - audits)
    taxpayer = hidden - 1.2 * (1 + was_caught) * evades * audits
    following = 2 * (evades * audits)[..., None] + np.arange(2)
    rewards = np.stack([taxpayer] * 2, axis=-1), 1 - 1.5 * hidden - 0.5 * audits
    return Tables(1, 8, 0.3, np.arange(2), following, *rewards, np.eye(4), np.eye(2).repeat(2, 0))


TOLLS, DETOURS, DRIVERS = np.arange(8) / 8, np.array([0.6, 1.0, 1.6]), 4


def road() -> Tables:
    """Four drivers take a crowded bridge or a detour, whose length depends on the weather.

    The city sees tomorrow's weather, and posts tomorrow's toll. A state is today's weather and
    toll, and tomorrow's weather.
    """
    weather, toll, forecast = np.indices((3, 8, 3)).reshape(3, -1, 1, 1)
    crowd, posted = np.indices((DRIVERS + 1, 8))
    bridge, detour = crowd / DRIVERS + TOLLS[toll], DETOURS[weather] + 0 * crowd
    following = (forecast * 24 + posted * 3)[..., None] + np.arange(3)
    city = -(crowd**2) / DRIVERS - (DRIVERS - crowd) * detour
    drivers_see = np.column_stack([np.eye(3)[weather.ravel()], 2 * TOLLS[toll.ravel()] - 1])
    rewards, first = (-np.stack([detour, bridge], axis=-1), city), 24 + 3 * 3 + np.arange(3)
    city_sees = np.eye(3)[forecast.ravel()]
    return Tables(DRIVERS, 20, 1.0, first, following, *rewards, drivers_see, city_sees)


@cache
def tables(name: str) -> Tables:
    return {"inspection": inspection, "patrol": patrol, "tax audit": tax_audit, "road": road}[
        name
    ]()


def worst_case(name: str, chances: Any) -> float:
    """`chances` are the planner's: [what it sees, its actions]."""
    return _worst_traffic(chances) if name == "road" else _worst_agent(tables(name), chances)


def _worst_agent(game: Tables, chances: Any) -> float:
    """The dual of one agent's constrained decision problem, by backward induction."""

    def best(rewards: Any) -> float:
        values = np.zeros(len(rewards))
        for _ in range(game.steps):
            onward = rewards + values[game.following].mean(axis=-1)
            values = np.einsum("sap,sp->sa", onward, game.planner_sees @ chances).max(axis=1)
        return float(values[game.first].mean())

    own = game.agent_reward[..., 0]
    least = best(own) - game.epsilon

    def loss(log_price: float) -> float:
        return best(np.exp(log_price) * own - game.planner_reward) - np.exp(log_price) * least

    return -float(minimize_scalar(loss, bounds=(-9, 9), options={"xatol": 1e-7}).fun)


def _worst_traffic(chances: Any) -> float:
    """A linear program over the crowd on the bridge, for each weather and toll.

    For each of those, one more variable bounds what a driver gains by always taking one route.
    """
    game, crowd = tables("road"), np.arange(DRIVERS + 1)
    days = (game.steps - 1) / 3 * np.ravel(chances) + np.eye(24)[game.first[0] // 3]
    detour, bridge = np.moveaxis(game.agent_reward[::3, :, 0], -1, 0)
    to_detour = crowd / DRIVERS * (detour - bridge)
    to_bridge = (1 - crowd / DRIVERS) * (bridge - 1 / DRIVERS - detour)
    own = np.eye(24).repeat(len(crowd), axis=1)
    gains = [np.hstack([own * gain.ravel(), -np.eye(24)]) for gain in (to_detour, to_bridge)]
    rows = np.vstack([*gains, np.append(np.zeros(own.shape[1]), days)])
    costs = np.append(days[:, None] * game.planner_reward[::3, :, 0], np.zeros(24))
    limits, sums = np.append(np.zeros(48), game.epsilon), np.hstack([own, np.zeros((24, 24))])
    bounds = [(0, 1)] * own.shape[1] + [(None, None)] * 24
    return float(linprog(costs, rows, limits, sums, np.ones(24), bounds).fun)


class TableSettings(GameSettings):
    name: str

    def spec(self) -> GameSpec:
        game = tables(self.name)
        *_, planner_choices, choices = game.agent_reward.shape
        agent = Role((Field("state", game.agent_sees.shape[1:]),), (choices,))
        planner = Role((Field("state", game.planner_sees.shape[1:]),), (planner_choices,))
        return GameSpec(game.agents, game.steps, agent, planner)

    def game_class(self) -> type[Game]:
        return TableGame


class TableGame(Game):
    """The trainer sees only observations and rewards, as in any user's game."""

    def __init__(self, settings: Sequence[TableSettings], envs: int, device: Device):
        super().__init__(settings, envs, device)
        self._tables = tables(settings[0].name)
        self._streams, self._states, self._time = np.zeros((3, self.size), np.int64)

    def _draw(self, choices: int) -> Any:
        self._streams = self._streams * 6364136223846793005 + 1442695040888963407
        return (self._streams >> 33) % choices

    def reset(self, seeds: Any) -> None:
        self._streams, self._time = derive(seeds, 0), np.zeros(self.size, np.int64)
        self._states = self._tables.first[self._draw(len(self._tables.first))]

    def observe(self, role: RoleName) -> Observation:
        game, seats = self._tables, self.spec.n_agents if role == "agent" else 1
        seen = (game.agent_sees if role == "agent" else game.planner_sees)[self._states, None]
        return Observation(self.device.put(seen.repeat(seats, axis=1).astype(np.float32)), None)

    def step(self, agent_actions: Any, planner_actions: Any) -> None:
        game, actions = self._tables, self.device.get(agent_actions)[..., 0]
        at = self._states, actions.sum(axis=1), self.device.get(planner_actions)[:, 0, 0]
        agents = np.take_along_axis(game.agent_reward[at], actions, axis=1)
        self.device.write(self.rewards, np.column_stack([agents, game.planner_reward[at]]))
        self._states = game.following[(*at, self._draw(game.following.shape[-1]))]
        self._time = self._time + 1
        self.device.write(self.done, (self._time == game.steps).astype(np.uint8))

    def restart(self) -> None:
        if self._time[0] == self._tables.steps:
            self.reset(self._streams)

    def state(self) -> dict[str, Any]:
        return {"streams": self._streams, "states": self._states, "time": self._time}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._streams, self._states, self._time = state["streams"], state["states"], state["time"]


def game(name: str) -> TableSettings:
    return TableSettings(name=name)
