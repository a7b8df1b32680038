"""Step a share of each game's environments in other processes. This changes no result.

Every step waits for a reply, so calls go through plain pipes. An executor's queues pass them on in
threads, which would have to wait while this process steps its own share.
"""

import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count, pairwise
from multiprocessing.connection import Connection
from typing import Any

import loky

from ermas_envs.errors import InputError
from ermas_envs.external.episodes import Recipe
from ermas_envs.external.stepping import Call, EnvironmentList, in_this_process, joined
from ermas_envs.external.trials import summary_of

LEAST_SHARE_SECONDS = 0.0015
"""A share that steps in less than this is not worth a call to another process."""
SECONDS_TO_CLOSE = 5.0


class _Shares:
    """What one process holds of each game."""

    def __init__(self) -> None:
        self._lists: dict[int, EnvironmentList] = {}

    def summary(self, recipe: Recipe) -> list[float]:
        return summary_of(recipe)

    def build(self, game: int, recipes: Sequence[Recipe]) -> None:
        self._lists[game] = EnvironmentList(recipes)

    def call(self, game: int, method: str, *arguments: Any) -> Any:
        return self._lists[game].call(method, *arguments)

    def keep_only(self, games: list[int]) -> None:
        for game in self._lists.keys() - games:
            self._lists.pop(game).call("close")

    def answer(self, method: str, *arguments: Any) -> Any:
        """A refusal is returned, so that every process has replied before it is raised."""
        try:
            return getattr(self, method)(*arguments)
        except InputError as error:
            return error


def _serve(connection: Connection) -> None:
    """Until the pipe closes, as it also does when the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl-C, the parent ends its workers.
    shares = _Shares()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(shares.answer(*connection.recv()))
    shares.keep_only([])


class Workers:
    """`host` divides games between this process and workers, which start when they are needed."""

    def __init__(self, most_processes: int, seconds_per_step: float):
        self._most, self._seconds_per_step = most_processes, seconds_per_step
        self._own, self._games = _Shares(), count()
        self._workers: list[tuple[Any, Connection]] = []
        self._parts: dict[int, list[slice]] = {}

    def processes_for(self, environments: int) -> int:
        worthwhile = int(environments * self._seconds_per_step / LEAST_SHARE_SECONDS)
        return max(min(self._most, environments, worthwhile), 1)

    def play_alike(self, recipe: Recipe) -> bool:
        """Whether a worker plays as this process does. A program may have changed the module."""
        self._start(2)
        with suppress(InputError):
            here, there = self._ask([("summary", recipe)] * 2)
            return bool(here == there)
        return False

    def host(self, recipes: Sequence[Recipe]) -> Call:
        if (shares := self.processes_for(len(recipes))) == 1:
            return in_this_process(recipes)
        self._start(shares)
        self._ask([("keep_only", list(self._parts))] * (1 + len(self._workers)))
        game, ends = next(self._games), [len(recipes) * k // shares for k in range(shares + 1)]
        self._parts[game] = parts = [slice(*pair) for pair in pairwise(ends)]
        self._ask([("build", game, recipes[part]) for part in parts])
        return partial(self._call, game)

    def close(self) -> None:
        for _, connection in self._workers:
            connection.close()
        self._own.keep_only([])
        for process, _ in self._workers:
            process.join(SECONDS_TO_CLOSE)
            process.terminate()

    def _start(self, processes: int) -> None:
        """Unlike those of `multiprocessing`, loky's workers do not run the user's script again."""
        context = loky.backend.get_context("loky")
        while 1 + len(self._workers) < processes:
            connection, their_end = context.Pipe()
            with their_end:
                (process := context.Process(target=_serve, args=(their_end,))).start()
            self._workers.append((process, connection))

    def _call(self, game: int, method: str, *arguments: Any) -> Any:
        if method == "close":  # From the garbage collector, which may interrupt another call.
            return self._parts.pop(game, None)
        shares = ([each[part] for each in arguments] for part in self._parts[game])
        return joined(self._ask([("call", game, method, *share) for share in shares]))

    def _ask(self, requests: list[tuple[Any, ...]]) -> list[Any]:
        """The first request is for this process, and each further one for a worker."""
        connections = [connection for _, connection in self._workers[: len(requests) - 1]]
        try:
            for connection, request in zip(connections, requests[1:], strict=True):
                connection.send(request)
            answers = [self._own.answer(*requests[0]), *(each.recv() for each in connections)]
        except (EOFError, ConnectionError) as error:
            raise ChildProcessError("a process that stepped environments has ended") from error
        for answer in answers:
            if isinstance(answer, InputError):
                raise answer
        return answers
