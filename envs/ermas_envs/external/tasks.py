"""`env.task`: changes to a user's game that its own `set_task` takes up."""

import dataclasses
import json
from typing import Any

from pydantic import ValidationError

from ermas_envs.external.episodes import Recipe
from ermas_envs.external.faults import UnsupportedError, listed
from ermas_envs.external.survey import try_task
from ermas_envs.keys import Names, leaves
from ermas_envs.protocol import GameSettings, SettingError
from ermas_envs.tasks import task_of

TASK, ACTIVE = "task", "active_agents"


def keys_of(game: Recipe | GameSettings) -> tuple[str, ...]:
    """A task that is not a mapping, such as a level, is replaced as a whole."""
    if isinstance(game, GameSettings):
        return tuple(f"{TASK}.{key}" for key in game.task_keys())
    if game.task is None:
        return ()
    first = json.loads(game.task)
    return tuple(f"{TASK}.{key}" for key in first) if isinstance(first, dict) else (TASK,)


def present(recipe: Recipe) -> int:
    task = json.loads(recipe.task or "{}")
    count = task.get(ACTIVE) if isinstance(task, dict) else None
    return count if type(count) is int else recipe.spec.n_agents


def with_task(game: Recipe | GameSettings, changes: Any) -> Recipe | GameSettings:
    known = keys_of(game)
    if not known:
        raise UnsupportedError("needs an environment with get_task and set_task.", TASK)
    given = {k: v for k, v in leaves({TASK: changes}, known) if not isinstance(v, Names)}
    for key in given.keys() - set(known):
        raise UnsupportedError(f"cannot set {key}. Choose from {listed([*known])}.", TASK)
    if isinstance(game, GameSettings):
        return _batched_task(game, changes)
    named = {key.removeprefix(f"{TASK}."): value for key, value in given.items()}
    task = changes if TASK in given else json.loads(game.task or "{}") | named
    recipe = dataclasses.replace(game, task=json.dumps(task))
    if not 1 <= present(recipe) <= recipe.spec.n_agents:
        raise SettingError((TASK, ACTIVE), f"must be from 1 to {recipe.spec.n_agents}.")
    try_task(recipe)
    return recipe


def _batched_task(settings: GameSettings, changes: Any) -> GameSettings:
    try:
        return task_of(settings, changes)
    except ValidationError as error:
        fault = error.errors()[0]
        raise SettingError((TASK, *fault["loc"]), f"{fault['msg']}.") from None
