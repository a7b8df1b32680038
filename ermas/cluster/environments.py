"""Step slow Python environments in Ray actors, beside the task that trains on them."""

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ermas.cluster.calls import on_this_node
from ermas.cluster.local import import_ray
from ermas_envs.errors import InputError
from ermas_envs.external.episodes import Recipe
from ermas_envs.external.stepping import (
    Call,
    EnvironmentList,
    hosted_by,
    in_this_process,
    joined,
    trial,
)

SLOW_SECONDS = 0.004
"""A game whose environments all step in less than this gains nothing from a call to actors."""


class EnvironmentActor:
    """Holds a share of each game's environments."""

    def __init__(self, working_directory: Path, search_path: list[str]) -> None:
        """The arguments are the task's, so that the user's code finds the same files here."""
        os.chdir(working_directory)
        sys.path += [folder for folder in search_path if folder not in sys.path]
        self._lists: dict[int, EnvironmentList] = {}

    def build(self, game: int, recipes: Sequence[Recipe]) -> None:
        self._lists[game] = EnvironmentList(recipes)

    def call(self, game: int, method: str, *arguments: Any) -> Any:
        return self._lists[game].call(method, *arguments)

    def keep_only(self, games: list[int]) -> None:
        for game in self._lists.keys() - games:
            self._lists.pop(game).call("close")


class _Pool:
    """The actors use the CPUs that their task holds, so they never wait for a place."""

    def __init__(self, size: int):
        self._ray, self._size = import_ray(), size
        self._actors: list[Any] = []
        self._parts: dict[int, list[slice]] = {}
        self._numbers = itertools.count()
        self._seconds: dict[Any, float] = {}

    def host(self, recipes: Sequence[Recipe]) -> Call:
        count, factory = min(self._size, len(recipes)), recipes[0].factory
        if count > 1 and factory not in self._seconds:
            self._seconds[factory] = trial(recipes[0]).seconds_per_step
        if count < 2 or len(recipes) * self._seconds[factory] < SLOW_SECONDS:
            return in_this_process(recipes)
        self._close_dropped()
        self._actors += [self._new_actor() for _ in range(count - len(self._actors))]
        game, ends = next(self._numbers), [len(recipes) * k // count for k in range(count + 1)]
        self._parts[game] = [slice(*pair) for pair in itertools.pairwise(ends)]
        self._get([actor.build.remote(game, recipes[part]) for actor, part in self._shares(game)])
        return partial(self._call, game)

    def close(self) -> None:
        self._parts.clear()
        with suppress(self._ray.exceptions.RayError):
            self._close_dropped(timeout=5.0)
        for actor in self._actors:
            self._ray.kill(actor)

    def _call(self, game: int, method: str, *arguments: Any) -> Any:
        if method == "close":  # From the garbage collector, which may be inside a call to Ray.
            return self._parts.pop(game, None)
        calls = [
            actor.call.remote(game, method, *(argument[part] for argument in arguments))
            for actor, part in self._shares(game)
        ]
        return joined(self._get(calls))

    def _shares(self, game: int) -> Iterator[tuple[Any, slice]]:
        return zip(self._actors, self._parts[game], strict=False)

    def _close_dropped(self, timeout: float | None = None) -> None:
        calls = [actor.keep_only.remote(list(self._parts)) for actor in self._actors]
        self._ray.get(calls, timeout=timeout)

    def _get(self, calls: list[Any]) -> Any:
        """A task that waited in `ray.get` would lend out the CPUs that the actors are using."""
        try:
            return [call.future().result() for call in calls]
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, InputError) else error from None

    def _new_actor(self) -> Any:
        actor_class = self._ray.remote(**on_this_node(self._ray))(EnvironmentActor)
        return actor_class.remote(Path.cwd(), sys.path)


@contextmanager
def environments_in_actors(actors: int) -> Iterator[None]:
    """For the games that are built inside this block. Where they step changes no result."""
    pool = _Pool(actors)
    try:
        with hosted_by(pool.host):
            yield
    finally:
        pool.close()
