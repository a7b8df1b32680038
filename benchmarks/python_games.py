"""How much of a Python environment's own speed is left in training, and what more cores add."""

import os
import tempfile
import time
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from benchmarks.isolated import isolated
from benchmarks.tables import rounded, table

DRIVERS, CITY = ("north", "east", "south", "west"), "city"
DETOUR_TIMES, TOLL_LEVELS = (0.6, 1.0, 1.6), 8
SEEN = [spaces.Box(-1, 1, (len(DETOUR_TIMES) + extra,)) for extra in (1, 0)]
CHOICES = [spaces.Discrete(2), spaces.Discrete(TOLL_LEVELS)]
"""A driver's, then the city's. They are built once, since a peer asks for them on every step."""
ENV = {"factory": f"{__name__}:TollRoad", "planner": CITY}


class TollRoad(ParallelEnv):  # type: ignore[misc]
    """Drivers take a crowded bridge or a detour that depends on the weather. The city sets tolls.

    Each step also computes for `busy_seconds`, to stand for a slow simulator.
    """

    possible_agents, episode_length = [*DRIVERS, CITY], 20
    metadata, render_mode = {"name": "toll_road"}, None

    def __init__(self, busy_seconds: float = 0.0):
        self.busy_seconds = busy_seconds

    def observation_space(self, agent: str) -> spaces.Box:
        return SEEN[agent == CITY]

    def action_space(self, agent: str) -> Any:
        return CHOICES[agent == CITY]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.generator, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.day, self.toll = 0, 3 / TOLL_LEVELS
        self.weather, self.forecast = 1, int(self.generator.integers(len(DETOUR_TIMES)))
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
        seen = np.append(one_hots[self.weather], np.float32(2 * self.toll - 1))
        return dict.fromkeys(DRIVERS, seen) | {CITY: one_hots[self.forecast]}


def bare_speed(episodes: int) -> dict[str, float]:
    env, actions = TollRoad(), dict.fromkeys(TollRoad.possible_agents, 1)
    started = time.perf_counter()
    for episode in range(episodes):
        env.reset(seed=episode)
        while env.agents:
            env.step(actions)
    return {"steps_per_s": episodes * env.episode_length / (time.perf_counter() - started)}


def _use_cores(cores: int) -> None:
    """Call it in a new process, where Numba has yet to be imported."""
    os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(cores)


def training_speed(episodes: int, busy_seconds: float, cores: int) -> dict[str, Any]:
    """Of PPO at its defaults, with the sizes that a peer needs to do the same work."""
    _use_cores(cores)
    from benchmarks.training import measure
    from ermas.config import load_config

    given = {"env": ENV | {"kwargs": {"busy_seconds": busy_seconds}}, "method": "ppo"}
    result = measure(given, {"general.episodes": episodes})
    config = load_config(given).points[0].config
    trainer, layers = (
        config.trainer,
        config.to_dict()["agent_policy"]["model"]["custom_model_config"],
    )
    sizes = {
        "policy_layers": layers["pre_logits_n"],
        "value_layers": layers["pre_values_n"],
        "environments": trainer.envs,
        "rollout_steps": trainer.steps_per_env,
        "minibatches": trainer.minibatches,
        "epochs": trainer.num_sgd_iter,
    }
    return result | {"sizes": sizes}


def whole_command(overrides: dict[str, Any], cores: int) -> dict[str, Any]:
    """The method `ermas` at its defaults, with its final checks and plots."""
    _use_cores(cores)
    import ermas

    with tempfile.TemporaryDirectory() as folder:
        config = {"env": ENV, "method": "ermas", "ermas": {"epsilon": 1}}
        ermas.train(folder, config, overrides=overrides, seed=0, device="cpu", progress=False)
    return {"ended_at": time.time()}


def python_games(scale: float = 1.0) -> None:
    """A `scale` below 1 shortens every measurement, to try the benchmark itself."""

    def row(name: str, result: dict[str, Any], other: dict[str, Any], unit: str) -> list[str]:
        ratio = f"{result['steps_per_s'] / other['steps_per_s']:.2f}× {unit}"
        return [name, rounded(result["steps_per_s"]), f"{result['peak_gb']:.2f}", ratio]

    def train(episodes: int, *arguments: Any) -> dict[str, Any]:
        episodes = max(int(scale * episodes), 300)
        return isolated(f"{__name__}:training_speed", episodes, *arguments, family=True)

    short = {"general.episodes": 500}
    isolated(f"{__name__}:whole_command", short, 2)  # Compiles.
    bare, fast = isolated(f"{__name__}:bare_speed", int(scale * 10_000)), train(6000, 0.0, 1)
    peer = isolated("benchmarks.peers.sb3_ppo:measure", max(int(scale * 15), 1), fast["sizes"])
    one, two = (train(episodes, 0.001, cores) for episodes, cores in [(400, 1), (800, 2)])
    rows = [
        row("The environment alone", bare, bare, "alone"),
        row("PPO, one core", fast, bare, "alone"),
        row("Stable-Baselines3 with SuperSuit, one core", peer, fast, "ours"),
        row("PPO with 1 ms more in each step, one core", one, one, "one core"),
        row("The same, two cores", two, one, "one core"),
    ]
    table("A toll road in Python", ["Work", "Steps/s", "Peak GB", "Ratio"], rows)
    whole = isolated(f"{__name__}:whole_command", {} if scale == 1 else short, 2, family=True)
    cells = [f"{whole['ended_at'] - whole['started_at']:.0f}", f"{whole['peak_gb']:.2f}"]
    table("The method ermas on that road, the whole command", ["Seconds", "Peak GB"], [cells])
