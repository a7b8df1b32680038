"""The pandemic game's speed, and how it grows from 51 to 510 regions."""

import time
from typing import Any

from benchmarks.isolated import isolated
from benchmarks.tables import rounded, table

SHORT_ITERATIONS = {
    "ermas.teams": 1,
    "ermas.epsilon_fractions": [],
    "ermas.inner_main_iterations": 2,
    "trainer.num_workers": 1,
    "trainer.train_batch_size": 2160,
}
"""Changes to `pandemic/ermas`. Probes and regret estimates then take most of an outer iteration."""


def simulation_speed(regions: int, envs: int) -> float:
    from benchmarks.simulation import game_speed
    from ermas_envs.device import CPU
    from ermas_envs.pandemic.settings import PandemicSettings

    settings = PandemicSettings(n_agents=regions)
    return game_speed(settings.game_class()([settings], envs, CPU), episodes=1)


def ermas_speed(regions: int, iterations: int) -> float:
    """The steps learned from in a second, probes included, after one outer iteration to warm up."""
    from ermas.config import load_config
    from ermas.engine.interface import Start
    from ermas.engine.native import NativeEngine
    from ermas.methods import Ermas
    from ermas_envs.device import CPU

    changes = SHORT_ITERATIONS | {"env.n_agents": regions}
    config = load_config("pandemic/ermas", overrides=changes, seed=0).points[0].config
    engine = NativeEngine([config], [Start()], CPU)
    method = Ermas(engine)
    method.iterate(0)
    before, start = engine.timesteps + engine.probe_timesteps, time.perf_counter()
    for iteration in range(1, 1 + iterations):
        method.iterate(iteration)
    return (engine.timesteps + engine.probe_timesteps - before) / (time.perf_counter() - start)


def pandemic() -> None:
    def row(name: str, regions: int, function: str, *arguments: Any) -> list[str]:
        result = isolated(function, *arguments)
        speeds = (rounded(result["steps_per_s"] * factor) for factor in (1, regions))
        return [name, str(regions), *speeds, f"{result['peak_gb']:.2f}"]

    simulate, train = f"{__name__}:simulation_speed", f"{__name__}:ermas_speed"
    work = [
        ("Simulation", 51, simulate, 51, 640),
        ("Simulation", 510, simulate, 510, 64),
        ("PPO", 51, "benchmarks.training:measure", "pandemic/ppo", {"general.episodes": 240}),
        ("ERMAS, with probes", 51, train, 51, 3),
        ("ERMAS, with probes", 510, train, 510, 1),
    ]
    header = ["Work", "Regions", "Steps/s", "Steps/s × regions", "Peak GB"]
    table("The pandemic game", header, (row(*each) for each in work))
