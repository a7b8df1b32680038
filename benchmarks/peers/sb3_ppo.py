"""Stable-Baselines3's PPO on the toll road, through SuperSuit, on one core.

SuperSuit pads all players to the same spaces, and one policy plays them all. It therefore trains on
as many rows as we do, with one network where we have one for each player.
"""

import sys
import time
from typing import Any

from benchmarks.python_games import TollRoad


def measure(iterations: int, sizes: dict[str, Any]) -> dict[str, float]:
    """Steps/s after one warm-up iteration. A step moves all players of one environment."""
    sys.modules["tensorflow"] = None  # Its logger would load that, and add to its memory.
    import supersuit
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    padded = supersuit.pad_action_space_v0(supersuit.pad_observations_v0(TollRoad()))
    players = supersuit.pettingzoo_env_to_vec_env_v1(padded)
    rows = supersuit.concat_vec_envs_v1(players, sizes["environments"], 0, "stable_baselines3")
    batch = rows.num_envs * sizes["rollout_steps"]
    towers = {"pi": sizes["policy_layers"], "vf": sizes["value_layers"]}
    model = PPO(
        "MlpPolicy",
        rows,
        n_steps=sizes["rollout_steps"],
        batch_size=-(-batch // sizes["minibatches"]),
        n_epochs=sizes["epochs"],
        policy_kwargs={"net_arch": towers, "activation_fn": torch.nn.ReLU},
        device="cpu",
    )
    model.learn(batch)
    started = time.perf_counter()
    model.learn(iterations * batch, reset_num_timesteps=False)
    steps = iterations * sizes["environments"] * sizes["rollout_steps"]
    return {"steps_per_s": steps / (time.perf_counter() - started)}
