"""The economy's simulation speed beside Foundation's: `python benchmarks/simulation.py`.

Both play the reference economy with random legal actions, and choosing them is not timed. A step
includes the agents' observations, masks and rewards. Our planner observes when it decides, as in
training; Foundation's observes in every step, having no other mode.
"""

import contextlib
import io
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ermas_envs.device import CPU, Array
from ermas_envs.economy.components import US_CUTOFFS
from ermas_envs.economy.game import EconomyGame
from ermas_envs.economy.maps import FOUNDATIONS_DEFAULT
from ermas_envs.economy.settings import EconomySettings
from ermas_envs.kernels import Kernel, rule
from ermas_envs.protocol import Game
from ermas_envs.streams import below, derive

Clock = Callable[[], float]


@rule
def _choose_legal(env: int, streams: Array, masks: Array, actions: Array) -> None:
    """Uniform among the allowed choices of each head. The heads are equally long."""
    size = masks.shape[2] // actions.shape[2]
    for seat in range(actions.shape[1]):
        for head in range(actions.shape[2]):
            choice = below(streams, env, size)
            while not masks[env, seat, head * size + choice]:
                choice = below(streams, env, size)
            actions[env, seat, head] = choice


choose_legal = Kernel(_choose_legal)


def _our_speed(observations: str, envs: int, episodes: int, clock: Clock) -> float:
    game = EconomyGame(
        [
            EconomySettings.model_validate(
                {"observations": observations, "env_layout_file": FOUNDATIONS_DEFAULT}
            )
        ],
        envs,
        CPU,
    )
    return game_speed(game, episodes, clock)


def game_speed(game: Game, episodes: int, clock: Clock = time.perf_counter) -> float:
    """Environment steps per second of any game whose agents have one masked action."""
    envs = game.size
    streams = derive(1, np.arange(envs))
    actions = np.zeros((envs, game.spec.n_agents, 1), np.int32)
    rates = np.zeros((envs, 1, len(game.spec.planner.heads)), np.int32)

    def play(steps: int) -> float:
        elapsed = 0.0
        for _ in range(steps):
            start = clock()
            agents = game.observe("agent")
            planner = game.observe("planner") if game.planner_acts else None
            elapsed += clock() - start
            choose_legal(CPU, envs, streams, agents.mask, actions)
            if planner and planner.mask is not None:
                choose_legal(CPU, envs, streams, planner.mask, rates)
            start = clock()
            game.step(actions, rates)
            game.restart()
            elapsed += clock() - start
        return elapsed

    game.reset(np.arange(envs))
    play(game.spec.episode_length)  # Compiles every kernel.
    steps = episodes * game.spec.episode_length
    return envs * steps / play(steps)


def compact_speed(envs: int = 1024, episodes: int = 3, clock: Clock = time.perf_counter) -> float:
    """Environment steps per second with compact observations."""
    return _our_speed("compact", envs, episodes, clock)


def full_speed(envs: int = 256, episodes: int = 3, clock: Clock = time.perf_counter) -> float:
    """Environment steps per second with Foundation's observations."""
    return _our_speed("full", envs, episodes, clock)


def _foundation() -> Any:
    np.int = int  # type: ignore[attr-defined]  # Foundation predates the removal of this alias.
    with contextlib.redirect_stdout(io.StringIO()):
        from ai_economist import foundation
    ours = {"env_name", "observations", "wage_scale", "eta_together"}
    ours |= {"observe_incentives", "accrual_rewards", "shuffle_ranks"}
    config = EconomySettings(env_layout_file=FOUNDATIONS_DEFAULT).model_dump(
        mode="json", exclude=ours, exclude_none=True
    )
    config["scenario_name"] = "layout_from_file/simple_wood_and_stone"
    return foundation.make_env_instance(**config)


def foundation_speed(episodes: int = 3, clock: Clock = time.perf_counter) -> float:
    """Steps per second of one Foundation environment, which uses one core."""
    env, generator, elapsed = _foundation(), np.random.default_rng(1), 0.0

    def legal(mask: Any) -> int:
        return int(generator.choice(np.flatnonzero(mask)))

    for _ in range(episodes):
        start = clock()
        seen = env.reset()
        elapsed += clock() - start
        for _ in range(env.episode_length):
            masks = {name: observation["action_mask"] for name, observation in seen.items()}
            rates = [legal(mask) for mask in masks.pop("p").reshape(len(US_CUTOFFS), -1)]
            actions = {name: legal(mask) for name, mask in masks.items()}
            start = clock()
            seen = env.step({**actions, "p": rates})[0]
            elapsed += clock() - start
    return float(episodes * env.episode_length / elapsed)


def main() -> None:
    baseline = foundation_speed()
    print(f"{'Foundation':<22}{baseline:>12,.0f} steps/s")
    for name, measure in ("compact", compact_speed), ("full", full_speed):
        speed = measure()
        print(f"{name + ' observations':<22}{speed:>12,.0f} steps/s{speed / baseline:>8,.0f}×")


if __name__ == "__main__":
    main()
