"""The `env` section of a user's own game."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import Field as Key
from pydantic import StrictInt, field_validator

from ermas_envs import user_code
from ermas_envs.device import Device
from ermas_envs.external import learning, tasks
from ermas_envs.external.aids import aid_keys
from ermas_envs.external.episodes import Recipe
from ermas_envs.external.factories import Factory
from ermas_envs.external.faults import UnsupportedError, as_setting_error, listed
from ermas_envs.external.game import PythonGame
from ermas_envs.external.survey import (
    Survey,
    idle_players,
    legend_of,
    present_behaviour,
    survey,
    trial_of_task,
)
from ermas_envs.external.trials import Trial, planner_is_hidden
from ermas_envs.grid.keys import MAX_EPISODE_LENGTH
from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import (
    Game,
    GameSettings,
    GameSpec,
    Legend,
    Normalisation,
    RoleName,
    SettingError,
)
from ermas_envs.stakes import Stakes, stakes_of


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
    def _may_be_given_in_python(cls, value: Any) -> Any:
        return str(user_code.reference_to(value)) if callable(value) else value

    @field_validator("factory")
    @classmethod
    def _names_a_callable(cls, text: str) -> str:
        if not user_code.is_reference(text):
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

    @property
    def config_defaults(self) -> Mapping[str, Any]:  # type: ignore[override]
        """They depend on the game that the factory builds. A batched game's own come first."""
        inner = self.batched()
        own = inner.config_defaults.items() if inner else ()
        derived = learning.learner_defaults(self.spec(), as_setting_error()(self.stakes))
        return derived | {key: partial(deepcopy, value) for key, value in own}

    @property
    def commitment_defaults(self) -> Mapping[str, Any]:  # type: ignore[override]
        return inner.commitment_defaults if (inner := self.batched()) else {}

    @property
    def training_aids(self) -> Mapping[str, Any]:  # type: ignore[override]
        return aid_keys(self._surveyed().game, self.kwargs)

    @property
    def keeps_its_learner(self) -> bool:  # type: ignore[override]
        return inner.keeps_its_learner if (inner := self.batched()) else False

    def ermas_defaults(self, commits: bool) -> Mapping[str, Any]:
        return inner.ermas_defaults(commits) if (inner := self.batched()) else {}

    def shows_planner(self) -> bool:
        return inner.shows_planner() if (inner := self.batched()) else False

    def hides_planner(self) -> bool:
        if inner := self.batched():
            return inner.hides_planner()
        with as_setting_error():
            return planner_is_hidden(self.recipe())

    def stakes(self) -> Stakes:
        if inner := self.batched():
            return replace(stakes_of(inner), same_length=False)  # No offset is subtracted for it.
        return self.trial().stakes(self.spec().episode_length)

    def reward_offsets(self) -> list[float]:
        return learning.reward_offsets(self.stakes())

    def normalisation(self, role: RoleName, pooled: bool) -> Normalisation | None:
        return None if self.batched() else self.trial().moments[role].normalisation(pooled)

    def check_learnable(self) -> None:
        with as_setting_error():
            if refusal := self._surveyed().refusal:
                raise refusal
            if not self.batched() and self._all_agents_are_idle():
                raise UnsupportedError(f"has no agent to train: {_never_act(self._idle_players())}")

    def spec(self) -> GameSpec:
        found = self._tasked()
        return found.spec() if isinstance(found, GameSettings) else found.spec

    def recipe(self) -> Recipe:
        found = self._tasked()
        assert not isinstance(found, GameSettings)
        return found

    def trial(self) -> Trial:
        found, recipe = self._surveyed(), self.recipe()
        if found.trial and recipe == found.game:
            return found.trial
        return trial_of_task(recipe, user_code.edits())

    def batched(self) -> GameSettings | None:
        """The settings that the factory returned, if it builds a batched game."""
        found = self._tasked()
        return found if isinstance(found, GameSettings) else None

    def task_keys(self) -> tuple[str, ...]:
        return tasks.keys_of(self._surveyed().game)

    def agents_present(self) -> int:
        found = self._tasked()
        return found.agents_present() if isinstance(found, GameSettings) else tasks.present(found)

    def parameters(self) -> list[str]:
        """The keys that `kwargs` may hold, as far as the factory's signature tells."""
        return self._factory().parameters()

    def input_files(self) -> dict[str, Path]:
        """The user's modules, the files that `kwargs` names, and those that a trial run opened."""
        found = self._surveyed()
        game, opened, written = found.game, found.files, found.written
        reference = self._factory().reference
        module, root = user_code.file_of(reference), user_code.root_of(reference)
        folders = [folder for folder in (module and module.parent, root, Path.cwd()) if folder]
        data = set(opened)
        for text in _texts([self.kwargs, self.task]):
            places = (user_code.within(folder)(text) for folder in folders)
            named = [Path(os.path.normpath(path)) for path in places if path]
            data.update(named[:1] if opened.isdisjoint(named) else ())
        if isinstance(game, GameSettings):
            data.update(path.absolute() for path in game.input_files().values())
        return user_code.input_files(reference, data - written)

    def behaviour(self) -> list[float]:
        if inner := self.batched():
            stakes = stakes_of(inner)
            return [*inner.behaviour(), *stakes.mean, *stakes.std]
        with as_setting_error():
            return present_behaviour(self.recipe(), tuple(self.trial().summary()))

    def game_class(self) -> type[Game]:
        return _unwrapping(inner.game_class()) if (inner := self.batched()) else PythonGame

    def locate_files(self, find: Callable[[str], Path | None]) -> Self:
        factory = user_code.locate(self.factory, find)
        path = user_code.file_of(self.factory, find)
        recorded = find(self.factory_file) if self.factory_file else None
        # A recorded file is out of date once `factory` names another module.
        if recorded and user_code.file_of(self.factory, user_code.among([recorded])):
            path = recorded
        located = self.model_copy(
            update={
                "factory": str(factory) if Path(self.factory).is_absolute() else self.factory,
                "factory_file": path and str(path),
                "kwargs": _with_moved_paths(self.kwargs, find),
            }
        )
        located.spec()
        present_behaviour.cache_clear()
        return located

    def notices(self) -> list[str]:
        if inner := self.batched():
            return inner.notices()
        with as_setting_error():
            players = [] if self._all_agents_are_idle() else self._idle_players()
        idle = [_never_act(players)] if players else []
        return [f"{self.factory}: {notice}" for notice in [*self._surveyed().notices, *idle]]

    def legend(self) -> Legend:
        return inner.legend() if (inner := self.batched()) else legend_of(self.recipe())

    def stretched(self, factor: float) -> Self:
        return self._varied(lambda inner: inner.stretched(factor))

    def for_team(self, seed: int) -> Self:
        return self._varied(lambda inner: inner.for_team(seed))

    def markov_size(self) -> tuple[int, int] | None:
        return inner.markov_size() if (inner := self.batched()) else None

    def markov(self) -> MarkovGame:
        return inner.markov() if (inner := self.batched()) else super().markov()

    def _varied(self, vary: Callable[[GameSettings], GameSettings]) -> Self:
        """A batched game's own settings stand in for these, once they differ from the factory's."""
        inner = self.batched()
        return self if inner is None or vary(inner) == inner else cast(Self, vary(inner))

    def _factory(self) -> Factory:
        return Factory(self.factory, self.factory_file, json.dumps(self.kwargs))

    def _surveyed(self) -> Survey:
        planner = None if self.planner is None else str(self.planner)
        with as_setting_error():
            return survey(self._factory(), planner, self.episode_length)

    def _idle_players(self) -> list[str]:
        return idle_players(self.recipe(), self.trial(), self.agents_present())

    def _all_agents_are_idle(self) -> bool:
        return set(self._idle_players()) >= set(self.recipe().players[: self.agents_present()])

    def _tasked(self) -> Recipe | GameSettings:
        found = self._surveyed().game
        with as_setting_error():
            return found if self.task == {} else tasks.with_task(found, self.task)


def _never_act(players: list[str]) -> str:
    return (
        f"{listed([*players])} never act{'s' * (len(players) == 1)} in a trial of random play. A "
        "player acts only when reset or step gives it an observation, or the turn, before the "
        "episode ends."
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _with_moved_paths(value: Any, find: user_code.Find) -> Any:
    """Only absolute paths follow their files. A relative one is the environment's to interpret."""
    if isinstance(value, dict):
        return {key: _with_moved_paths(item, find) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_moved_paths(item, find) for item in value]
    path = find(value) if isinstance(value, str) and Path(value).is_absolute() else None
    return str(path) if path and path != Path(os.path.normpath(value)) else value


@cache
def _unwrapping(game_class: type[Game]) -> type[Game]:
    """The same game, built from the settings that name its factory."""

    def own(settings: Sequence[Any]) -> list[Any]:
        return [each.batched() if isinstance(each, CustomSettings) else each for each in settings]

    def build(self: Game, settings: Sequence[Any], envs: int, device: Device) -> None:
        game_class.__init__(self, own(settings), envs, device)

    def set_task(self: Game, settings: Sequence[Any]) -> None:
        game_class.set_task(self, own(settings))

    members = {"__init__": build, "set_task": set_task}
    promise = {"independent_steps": game_class.independent_steps}
    return type(game_class.__name__, (game_class,), members | promise)
