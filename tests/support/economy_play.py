"""Small economies, and random play in them."""

import numpy as np

from ermas_envs.device import CPU
from ermas_envs.economy.components import COMPONENT_NAMES
from ermas_envs.economy.game import EconomyGame
from ermas_envs.economy.maps import FOUNDATIONS_DEFAULT
from ermas_envs.economy.settings import EconomySettings


def economy(order=COMPONENT_NAMES, tax=None, keys=None, **general):
    """Settings under which random play soon trades, builds and pays tax."""
    keys = {"PeriodicBracketTax": {"period": 10, "usd_scaling": 9000, **(tax or {})}} | (keys or {})
    components = [{name: keys.get(name)} for name in order]
    defaults = {"episode_length": 100, "starting_agent_coin": 15, "resource_regen_prob": 0.3}
    defaults["env_layout_file"] = FOUNDATIONS_DEFAULT
    return EconomySettings.model_validate({"components": components, **defaults, **general})


def started(members, envs=2, seeds=None):
    game = EconomyGame(members, envs, CPU)
    game.reset(np.arange(game.size) if seeds is None else np.array(seeds))
    return game


def random_actions(game, role, generator):
    """Mostly legal actions. Moves and builds are favoured, or orders would crowd them out."""
    mask, heads = game.observe(role).mask, game.spec.role(role).heads
    scores = generator.random(mask.shape) * (mask | (generator.random(mask.shape) < 0.02))
    if heads == (50,):
        scores[..., [1, 46, 47, 48, 49]] *= 1.15
    parts = np.split(scores, np.cumsum(heads)[:-1], axis=-1)
    return np.stack([part.argmax(-1) for part in parts], -1).astype(np.int32)


def play(game, steps, seed=0):
    generator, rewards = np.random.default_rng(seed), []
    for _ in range(steps):
        game.restart()
        game.step(*(random_actions(game, role, generator) for role in ("agent", "planner")))
        rewards.append(game.rewards.copy())
    return np.array(rewards)
