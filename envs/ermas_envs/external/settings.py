"""The `env` section of a user's own game."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import Field as Key
from pydantic import StrictInt, ValidationError, field_validator

from ermas_envs import user_code
from ermas_envs.device import Device
from ermas_envs.errors import InputError, SettingError
from ermas_envs.external import learning
from ermas_envs.external.dialects import CONFIG_PARAMETERS, UnsupportedError, listed
from ermas_envs.external.game import PythonGame
from ermas_envs.external.stepping import Recipe, seats_of
from ermas_envs.external.survey import Survey
from ermas_envs.external.trials import LONG_EPISODE, Trial, planner_is_hidden, summary_of
from ermas_envs.grid.keys import MAX_EPISODE_LENGTH
from ermas_envs.keys import Names, leaves, texts_in, with_texts
from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import (
    Game,
    GameSettings,
    GameSpec,
    Legend,
    Normalisation,
    RoleName,
    Script,
)
from ermas_envs.stakes import Stakes, stakes_of
from ermas_envs.tasks import task_of, task_values

_survey, _trial = user_code.cached(Survey), user_code.cached(Trial)


@contextmanager
def _blaming(key: str | None = None) -> Iterator[None]:
    """Tie a fault of the user's game to `key`, or else to the key of `env` that has to change."""
    try:
        yield
    except InputError as error:
        raise SettingError(key or getattr(error, "key", "factory"), str(error)) from error


class CustomSettings(GameSettings):
    """A game that a user's function builds. Asking for its sizes imports and runs that code."""

    env_name: Literal["custom"] = "custom"
    factory: str
    """`module:callable`, which returns a PettingZoo environment, an RLlib
    `MultiAgentEnv`, or a batched game or its settings. This key implies `env_name`."""
    kwargs: dict[str, Any] = {}  # noqa: RUF012
    """The factory's keyword arguments. Quoted values stay text."""
    planner: StrictInt | str | None = None
    """The planner's name. Null is the player called `p` or `planner`. The others are the agents."""
    episode_length: int | None = Key(None, ge=1, le=MAX_EPISODE_LENGTH)
    """The most steps in an episode: longer ones are cut. Null lets the environment end them."""
    task: Any = {}  # noqa: RUF012
    """Changes to what the environment's `get_task` gives, which are passed to its `set_task`.
    A curriculum may change these."""
    factory_file: str | None = None
    """The module's file. It is filled in when that lies beside the config or in the working
    directory, so that the run can be used from anywhere."""

    def __hash__(self) -> int:
        return hash((self.factory, json.dumps(self.kwargs, sort_keys=True)))

    @field_validator("factory", mode="before")
    @classmethod
    def _names_a_callable(cls, value: Any) -> str:
        if not user_code.is_reference(text := str(user_code.as_text(value))):
            raise ValueError("write it as module:callable, as in my_game:parallel_env")
        return text

    @field_validator("kwargs", "task", mode="before")
    @classmethod
    def _can_be_recorded(cls, arguments: Any) -> Any:
        for key, value in arguments.items() if isinstance(arguments, dict) else ():
            try:
                json.dumps(value, allow_nan=False)
            except (TypeError, ValueError):
                problem = "must hold only finite numbers, text, booleans, lists and mappings."
                raise SettingError(str(key), problem) from None
        return {} if arguments is None else arguments

    # What the factory builds

    def batched(self) -> GameSettings | None:
        """The settings that the factory returned, with `task`, if it builds a batched game."""
        if not isinstance(game := self._surveyed().game, GameSettings):
            return None
        try:
            return task_of(game, self._task_changes()) if self.task != {} else game
        except ValidationError as error:
            fault = error.errors()[0]
            raise SettingError(("task", *fault["loc"]), f"{fault['msg']}.") from None

    def recipe(self) -> Recipe:
        """How to play the environment, if the factory builds one."""
        recipe = cast(Recipe, self._surveyed().game)
        if self.task == {}:
            return recipe
        first, changes = json.loads(recipe.task or "{}"), self._task_changes()
        task = first | changes if isinstance(first, dict) else changes
        recipe = recipe._replace(task=json.dumps(task))
        if not 1 <= recipe.agents_present() <= recipe.spec.n_agents:
            problem = f"must be from 1 to {recipe.spec.n_agents}."
            raise SettingError(("task", "active_agents"), problem)
        with _blaming("task"):
            _trial(recipe)  # A stage of a curriculum is refused now, not when the run reaches it.
        return recipe

    def trial(self) -> Trial:
        return self._surveyed().trial if self.task == {} else _trial(self.recipe())

    def parameters(self) -> list[str]:
        """The keys that `kwargs` may hold, as far as the factory's signature tells."""
        return [n for n in self._surveyed().factory.parameters() if n not in CONFIG_PARAMETERS]

    @_blaming()
    def _surveyed(self) -> Survey:
        planner = None if self.planner is None else str(self.planner)
        arguments = json.dumps(self.kwargs)
        return _survey(self.factory, self.factory_file, arguments, planner, self.episode_length)

    def spec(self) -> GameSpec:
        return inner.spec() if (inner := self.batched()) else self.recipe().spec

    def game_class(self) -> type[Game]:
        return _unwrapping(inner.game_class()) if (inner := self.batched()) else PythonGame

    def legend(self) -> Legend:
        inner = self.batched()
        return inner.legend() if inner else Legend([s.legend() for s in seats_of(self.recipe())])

    def scripts(self) -> Mapping[str, Script]:
        return inner.scripts() if (inner := self.batched()) else self._surveyed().scripts

    # Tasks

    def task_keys(self) -> tuple[str, ...]:
        """A task that is not a mapping, such as a level, is replaced as a whole."""
        if isinstance(game := self._surveyed().game, GameSettings):
            return tuple(f"task.{key}" for key in game.task_keys())
        first = json.loads(game.task or "{}")
        return tuple(f"task.{key}" for key in first) if isinstance(first, dict) else ("task",)

    def _task_changes(self) -> Any:
        """`task`, checked, with the keys that the game's own task has."""
        if not (known := self.task_keys()):
            raise SettingError("task", "needs an environment with get_task and set_task.")
        given = {k: v for k, v in leaves({"task": self.task}, known) if not isinstance(v, Names)}
        for key in given.keys() - set(known):
            raise SettingError("task", f"cannot set {key}. Choose from {listed(known)}.")
        return given.get("task", {key.removeprefix("task."): given[key] for key in given})

    def agents_present(self) -> int:
        return (self.batched() or self.recipe()).agents_present()

    @property
    def training_aids(self) -> Mapping[str, Any]:  # type: ignore[override]
        """An aid is the factory's argument of the same name, or else a part of the game's task."""
        found, arguments = self._surveyed(), dict(leaves({"kwargs": self.kwargs}))
        game, aids = found.game, dict[str, Any]()
        task = (
            task_values(game) if isinstance(game, GameSettings) else json.loads(game.task or "{}")
        )
        for aid, off in found.training_aids.items():
            name = aid.rpartition(".")[2]
            if keys := [key for key in arguments if key.rpartition(".")[2] == name]:
                aids |= dict.fromkeys(keys, off)
            elif isinstance(task, dict) and task.get(aid, off) != off:
                aids[f"task.{aid}"] = off
        return aids

    # Files

    def locate_files(self, find: Callable[[str], Path | None]) -> Self:
        def moved(text: str) -> str:
            """A relative path is the environment's to interpret."""
            path = find(text) if Path(text).is_absolute() else None
            return str(path) if path and path != Path(os.path.normpath(text)) else text

        factory, path = user_code.locate(self.factory, find), user_code.file_of(self.factory, find)
        recorded = find(self.factory_file) if self.factory_file else None
        # A recorded file is out of date once `factory` names another module.
        if recorded and user_code.file_of(self.factory, user_code.among([recorded])):
            path = recorded
        changes = {"factory_file": path and str(path), "kwargs": with_texts(self.kwargs, moved)}
        changes |= {"factory": str(factory)} if Path(self.factory).is_absolute() else {}
        (located := self.model_copy(update=changes)).spec()
        _present_behaviour.cache_clear()  # A database may change at any time.
        return located

    def input_files(self) -> dict[str, Path]:
        """The user's modules, the files that `kwargs` names, and those that a trial run opened."""
        found = self._surveyed()
        module, data = user_code.file_of(found.factory.reference), set(found.read)
        folders = list(filter(None, [module and module.parent, found.source.root, Path.cwd()]))
        for text in texts_in([self.kwargs, self.task]):
            places = (user_code.within(folder)(text) for folder in folders)
            named = [Path(os.path.normpath(path)) for path in places if path]
            data.update(named[:1] if found.read.isdisjoint(named) else ())
        if isinstance(found.game, GameSettings):
            data.update(path.absolute() for path in found.game.input_files().values())
        return found.source.files(data - found.written)

    @_blaming()
    def behaviour(self) -> list[float]:
        if inner := self.batched():
            return [*inner.behaviour(), *stakes_of(inner).mean, *stakes_of(inner).std]
        return _present_behaviour(self.recipe(), self.trial())

    # Learning

    @property
    def config_defaults(self) -> Mapping[str, Any]:  # type: ignore[override]
        """They depend on the game that the factory builds. A batched game's own come first."""
        own = inner.config_defaults.items() if (inner := self.batched()) else ()
        derived = learning.learner_defaults(self.spec(), self.stakes)
        return derived | {key: partial(deepcopy, value) for key, value in own}

    @_blaming()
    def stakes(self) -> Stakes:
        if inner := self.batched():
            return replace(stakes_of(inner), same_length=False)  # No offset is subtracted for it.
        return self.trial().stakes(self.spec().episode_length)

    def reward_offsets(self) -> list[float]:
        return learning.reward_offsets(self.stakes())

    def normalisation(self, role: RoleName, pooled: bool) -> Normalisation | None:
        return None if self.batched() else self.trial().moments[role].normalisation(pooled)

    @_blaming()
    def hides_planner(self) -> bool:
        inner = self.batched()
        return inner.hides_planner() if inner else planner_is_hidden(self.recipe())

    @_blaming()
    def check_learnable(self) -> None:
        if refusal := self._surveyed().refusal:
            raise refusal
        if not self.batched() and (idle := self._idleness())[1]:
            raise UnsupportedError(f"has no agent to train: {idle[0]}")

    def notices(self) -> list[str]:
        if inner := self.batched():
            return inner.notices()
        idle, is_refused = self._idleness()
        notices = [*self._surveyed().notices, *([idle] if idle and not is_refused else [])]
        return [f"{self.factory}: {notice}" for notice in notices]

    def _idleness(self) -> tuple[str, bool]:
        """A sentence on the players who never acted in whole episodes, and whether no agent did."""
        recipe, trial, present = self.recipe(), self.trial(), range(self.agents_present())
        turns = [count for each in trial.moments.values() for count in each.counts[:, 0]]
        idle = [recipe.players[player] for player in [*present, -1] if not turns[player]]
        if not idle or (not trial.all_ended and recipe.spec.episode_length > LONG_EPISODE):
            return "", False
        sentence = (
            f"{listed(idle)} never act{'s' * (len(idle) == 1)} in a trial of random play. A player "
            "acts only when reset or step gives it an observation, or the turn, before the "
            "episode ends."
        )
        return sentence, not any(turns[player] for player in present)

    # What only a batched game declares

    @property
    def commitment_defaults(self) -> Mapping[str, Any]:  # type: ignore[override]
        return inner.commitment_defaults if (inner := self.batched()) else {}

    @property
    def keeps_its_learner(self) -> bool:  # type: ignore[override]
        return inner.keeps_its_learner if (inner := self.batched()) else False

    def ermas_defaults(self, commits: bool) -> Mapping[str, Any]:
        return inner.ermas_defaults(commits) if (inner := self.batched()) else {}

    def shows_planner(self) -> bool:
        return inner.shows_planner() if (inner := self.batched()) else False

    def markov_size(self) -> tuple[int, int] | None:
        return inner.markov_size() if (inner := self.batched()) else None

    def markov(self) -> MarkovGame:
        return inner.markov() if (inner := self.batched()) else super().markov()

    def stretched(self, factor: float) -> Self:
        return self._varied(lambda inner: inner.stretched(factor))

    def for_team(self, seed: int) -> Self:
        return self._varied(lambda inner: inner.for_team(seed))

    def _varied(self, vary: Callable[[GameSettings], GameSettings]) -> Self:
        """A batched game's own settings stand in for these, once they differ from the factory's."""
        inner = self.batched()
        return self if inner is None or vary(inner) == inner else cast(Self, vary(inner))


@cache
def _present_behaviour(recipe: Recipe, earlier: Trial) -> list[float]:
    """The summary of a new trial, or nothing if trials do not repeat."""
    summary = summary_of(recipe)
    repeats = summary == earlier.summary() or summary == summary_of(recipe)
    return summary if repeats and all(map(math.isfinite, summary)) else []


@cache
def _unwrapping(game_class: type[Game]) -> type[Game]:
    """The same game, built from the settings that name its factory."""

    def own(settings: Sequence[Any]) -> list[Any]:
        return [each.batched() if isinstance(each, CustomSettings) else each for each in settings]

    class Unwrapping(game_class):  # type: ignore[misc, valid-type]
        independent_steps = game_class.independent_steps

        def __init__(self, settings: Sequence[Any], envs: int, device: Device):
            super().__init__(own(settings), envs, device)

        def set_task(self, settings: Sequence[Any]) -> None:
            super().set_task(own(settings))

    Unwrapping.__name__ = game_class.__name__
    return Unwrapping
