"""The training aids of a user's game, under the keys by which a config reaches them."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ermas_envs.adapters.foundation import FoundationEnv, is_foundation
from ermas_envs.external.episodes import Recipe
from ermas_envs.external.factories import Factory
from ermas_envs.keys import leaves
from ermas_envs.protocol import GameSettings
from ermas_envs.tasks import task_values


def aid_keys(game: Recipe | GameSettings, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Each aid's key of `env`, with the value that switches it off.

    An aid is the factory's argument of the same name. One that the factory has built in is reached
    through the game's task.
    """
    if isinstance(game, GameSettings):
        declared, task = game.training_aids, task_values(game)
    else:
        declared, task = _declared(game.factory), json.loads(game.task or "{}")
    arguments = dict(leaves({"kwargs": kwargs}))
    aids: dict[str, Any] = {}
    for aid, off in declared.items():
        name = aid.rpartition(".")[2]
        if keys := [key for key in arguments if key.rpartition(".")[2] == name]:
            aids |= dict.fromkeys(keys, off)
        elif isinstance(task, dict) and task.get(aid, off) != off:
            aids[f"task.{aid}"] = off
    return aids


@lru_cache(maxsize=64)
def _declared(factory: Factory) -> Mapping[str, Any]:
    """An environment's `training_aids`, which may lie below wrappers."""
    env = factory.build()
    if is_foundation(env):
        return FoundationEnv.training_aids
    below = getattr(getattr(env, "unwrapped", None), "training_aids", {})
    declared = dict(getattr(env, "training_aids", below))
    if callable(close := getattr(env, "close", None)):
        close()
    return declared
