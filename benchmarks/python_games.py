"""How much of a Python environment's own speed is left in training, and what more cores add."""

import os
import time
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from benchmarks.isolated import isolated
from benchmarks.tables import rounded, table

DRIVERS, CITY = ("north", "east", "south", "west"), "city"
DETOUR_TIMES, TOLL_LEVELS = (0.6, 1.0, 1.6), 8


class TollRoad(ParallelEnv):  # type: ignore[misc]
    """Drivers take a crowded bridge or a detour that depends on the weather. The city sets tolls.

    Each step also computes for `busy_seconds`, to stand for a slow simulator.
    """

    possible_agents, episode_length = (*DRIVERS, CITY), 20

    def __init__(self, busy_seconds: float = 0.0):
        self.busy_seconds = busy_seconds

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, 1, (len(DETOUR_TIMES) + (agent != CITY),))

    def action_space(self, agent: str) -> Any:
        return spaces.Discrete(TOLL_LEVELS if agent == CITY else 2)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.generator, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.day, self.toll = 0, 0.5
        self.weather, self.forecast = self.generator.integers(len(DETOUR_TIMES), size=2)
        return self._observations(), {name: {} for name in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        until = self.busy_seconds and time.process_time() + self.busy_seconds
        while until and time.process_time() < until:
            pass
        crowding = sum(actions[name] for name in DRIVERS) / len(DRIVERS)
        times = {n: crowding if actions[n] else DETOUR_TIMES[self.weather] for n in DRIVERS}
        rewards = {name: -times[name] - self.toll * actions[name] for name in DRIVERS}
        rewards[CITY] = -sum(times.values())
        self.day, self.toll = self.day + 1, actions[CITY] / TOLL_LEVELS
        self.weather, self.forecast = self.forecast, self.generator.integers(len(DETOUR_TIMES))
        ends = dict.fromkeys(self.agents, self.day == self.episode_length)
        self.agents = [name for name in self.agents if not ends[name]]
        infos: dict[str, Any] = {name: {} for name in ends}
        return self._observations(), rewards, ends, dict.fromkeys(ends, False), infos

    def _observations(self) -> dict[str, Any]:
        one_hots = np.eye(len(DETOUR_TIMES), dtype=np.float32)
        seen = np.append(one_hots[self.weather], np.float32(self.toll))
        return dict.fromkeys(DRIVERS, seen) | {CITY: one_hots[self.forecast]}


def bare_speed(episodes: int) -> dict[str, float]:
    env, actions = TollRoad(), dict.fromkeys(TollRoad.possible_agents, 1)
    started = time.perf_counter()
    for episode in range(episodes):
        env.reset(seed=episode)
        while env.agents:
            env.step(actions)
    return {"steps_per_s": episodes * env.episode_length / (time.perf_counter() - started)}


def training_speed(episodes: int, busy_seconds: float, cores: int) -> dict[str, Any]:
    """Of PPO at its defaults. Call it in a new process, where Numba has yet to be imported."""
    os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(cores)
    from benchmarks.training import measure

    env = {"factory": f"{__name__}:TollRoad", "planner": CITY}
    config = {"env": env | {"kwargs": {"busy_seconds": busy_seconds}}}
    return measure(config, {"general.episodes": episodes})


def python_games() -> None:
    def row(name: str, result: dict[str, Any], other: dict[str, Any], unit: str) -> list[str]:
        ratio = f"{result['steps_per_s'] / other['steps_per_s']:.2f}× {unit}"
        return [name, rounded(result["steps_per_s"]), f"{result['peak_gb']:.2f}", ratio]

    def train(*arguments: Any) -> dict[str, Any]:
        return isolated(f"{__name__}:training_speed", *arguments, family=True)

    train(200, 0.0, 1)  # Compiles.
    bare, fast = isolated(f"{__name__}:bare_speed", 10_000), train(6000, 0.0, 1)
    one, two = (train(1000, 0.001, cores) for cores in (1, 2))
    rows = [
        row("The environment alone", bare, bare, "alone"),
        row("PPO, one core", fast, bare, "alone"),
        row("PPO with 1 ms more in each step, one core", one, one, "one core"),
        row("The same, two cores", two, one, "one core"),
    ]
    table("A toll road in Python", ["Work", "Steps/s", "Peak GB", "Ratio"], rows)
