"""Step a list of users' environments, in this process or spread over others.

Every argument and result of `EnvironmentList` has one entry per environment along its first axis,
and can be pickled. So a list may be cut into several: slice the arguments, and join the results.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas_envs.external.episodes import Environment, Frame, Pattern, Recipe, Record, bad_reward
from ermas_envs.external.faults import UnsupportedError
from ermas_envs.external.generators import Libraries, Shelter


class EnvironmentList:
    """The frame that a method returns is overwritten by the next call."""

    def __init__(self, recipes: Sequence[Recipe]):
        self._players = recipes[0].players
        self._frame = Frame.empty(recipes[0].spec, len(recipes))
        self._shelter, self._libraries = Shelter(), recipes[0].libraries
        patterns = {recipe.factory: Pattern(recipe) for recipe in recipes}
        with Shelter():
            self._all = [
                Environment(recipe, patterns[recipe.factory], self._frame, row)
                for row, recipe in enumerate(recipes)
            ]
        self.encodings = patterns[recipes[0].factory].encodings
        self.seconds = 0.0
        """Spent in calls so far."""

    def call(self, method: str, *arguments: Any) -> Any:
        """The way to call the methods below."""
        with self._shelter:
            started = time.perf_counter()
            result = getattr(self, method)(*arguments)
            self.seconds += time.perf_counter() - started
        if self._shelter.used <= self._libraries or method == "close":
            return result
        # For the first time, an environment has drawn from a global generator. Play the episodes
        # again, as if each copy had had its own from the start.
        self._libraries |= self._shelter.used
        for environment in self._all:
            environment.use_own_generators(self._libraries)
        if method == "load_state":
            return self.call(method, *arguments)
        with self._shelter:
            for environment in self._all:
                environment.play_again(environment.record())
        return self.observe()

    def reset(self, seeds: NDArray[np.int64]) -> Frame:
        for environment, seed in zip(self._all, seeds.tolist(), strict=True):
            environment.begin(seed)
        return self.observe()

    def observe(self) -> Frame:
        frame = self._frame
        numbers = (frame.agent_features, frame.planner_features, frame.rewards)
        # Any NaN or infinity shows in a sum of squares, which is quicker than a test of each.
        if not all(math.isfinite(np.vdot(each, each)) for each in numbers):
            self._refuse_what_is_not_finite()
        return frame

    def _refuse_what_is_not_finite(self) -> None:
        frame, first_planner = self._frame, len(self._players) - 1
        for row, column in np.argwhere(~np.isfinite(frame.rewards)):
            raise bad_reward(self._players[column], frame.rewards[row, column])
        for first, features in [(0, frame.agent_features), (first_planner, frame.planner_features)]:
            for _, seat, _ in np.argwhere(~np.isfinite(features)):
                player = self._players[first + seat]
                raise UnsupportedError(f"the observation of {player} holds NaN or infinity.")

    def step(self, agent_actions: NDArray[Any], planner_actions: NDArray[Any]) -> Frame:
        by_role = (a.reshape(len(a), -1).tolist() for a in (agent_actions, planner_actions))
        for environment, agents, planner in zip(self._all, *by_role, strict=True):
            environment.step((*agents, *planner))
        return self.observe()

    def restart(self) -> Frame:
        for row in np.flatnonzero(self._frame.done).tolist():
            self._all[row].begin_next()
        return self.observe()

    def state(self) -> list[Record]:
        return [environment.record() for environment in self._all]

    def load_state(self, records: Sequence[Record]) -> list[bool]:
        """Whether each environment came back exactly."""
        return [each.replay(record) for each, record in zip(self._all, records, strict=True)]

    def set_task(self, tasks: Sequence[str | None]) -> list[None]:
        for environment, task in zip(self._all, tasks, strict=True):
            environment.set_task(task)
        return [None] * len(tasks)

    def carried(self) -> list[str | None]:
        return [environment.carried for environment in self._all]

    def inherit(self, states: Sequence[str | None]) -> list[None]:
        for environment, state in zip(self._all, states, strict=True):
            environment.inherited = state
        return [None] * len(states)

    def metrics(self) -> list[dict[str, float]]:
        return [environment.metrics for environment in self._all]

    def strays(self) -> list[set[str]]:
        return [environment.strays for environment in self._all]

    def libraries(self) -> list[Libraries]:
        return [self._libraries] * len(self._all)

    def close(self) -> list[None]:
        for environment in self._all:
            environment.dialect.close()
        return [None] * len(self._all)


def joined(results: Sequence[Any]) -> Any:
    """What one list would have returned, from what its consecutive parts returned."""
    if isinstance(results[0], Frame):
        return Frame(*map(np.concatenate, zip(*results, strict=True)))
    return [entry for result in results for entry in result]


Call = Callable[..., Any]
"""Behaves as `EnvironmentList.call`. Its last call is `close`, once its game is dropped."""
Host = Callable[[Sequence[Recipe]], Call]
"""Builds the environments of one game, wherever it likes."""


def in_this_process(recipes: Sequence[Recipe]) -> Call:
    return EnvironmentList(recipes).call


current_host: ContextVar[Host] = ContextVar("host", default=in_this_process)


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    """Games that are built inside this block get their environments from `host`."""
    token = current_host.set(host)
    try:
        yield
    finally:
        current_host.reset(token)
