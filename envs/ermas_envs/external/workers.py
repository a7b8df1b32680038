"""Step a share of each game's environments in other processes. This changes no result.

Every step waits for a reply, so calls go through plain pipes. An executor's queues pass them on in
threads, which would have to wait while this process steps its own share.
"""

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any
from weakref import WeakSet

import loky
import numpy as np

from ermas_envs.errors import InputError
from ermas_envs.external.stepping import Call, Copies, Frame, Recipe, in_this_process
from ermas_envs.external.trials import summary_of

LEAST_SHARE_SECONDS = 0.0015
"""A share that steps in less than this is not worth a call to another process."""
SECONDS_TO_CLOSE = 5.0

_shares: dict[int, Copies] = {}
"""What this process holds of each game."""


class Workers:
    """`host` divides games between this process and workers, which start when they are needed."""

    def __init__(self, most_processes: int, seconds_per_step: float):
        self._most, self._seconds_per_step = most_processes, seconds_per_step
        self._workers: list[tuple[Any, Connection]] = []
        self._games: WeakSet[Call] = WeakSet()

    def processes_for(self, environments: int) -> int:
        worthwhile = int(environments * self._seconds_per_step / LEAST_SHARE_SECONDS)
        return max(min(self._most, environments, worthwhile), 1)

    def play_alike(self, recipe: Recipe) -> bool:
        """Whether a worker plays as this process does. A program may have changed the module."""
        with suppress(InputError):
            here, there = self._ask([(summary_of, recipe)] * 2)
            return bool(here == there)
        return False

    def host(self, recipes: Sequence[Recipe]) -> Call:
        if (shares := self.processes_for(len(recipes))) == 1:
            return in_this_process(recipes)
        ends = (len(recipes) * k // shares for k in range(shares + 1))
        parts = [slice(*pair) for pair in pairwise(ends)]

        def call(method: Callable[..., Any], *arguments: Any) -> tuple[Frame, list[Any]]:
            cut = ([each[part] for each in arguments] for part in parts)
            frames, results = zip(*self._ask([(_call, game, method, *c) for c in cut]), strict=True)
            frame = Frame(*map(np.concatenate, zip(*frames, strict=True)))
            return frame, [result for share in results for result in share]

        game, in_use = id(call), [id(each) for each in self._games]
        self._games.add(call)
        self._ask([(_build, game, recipes[part], in_use) for part in parts])
        return call

    def close(self) -> None:
        for _, connection in self._workers:
            connection.close()
        _shares.clear()
        for process, _ in self._workers:
            process.join(SECONDS_TO_CLOSE)
            process.terminate()

    def _ask(self, requests: list[tuple[Any, ...]]) -> list[Any]:
        """Call a function in this process, and each further one in a worker, all at once."""
        # Unlike those of `multiprocessing`, loky's workers do not run the user's script again.
        context = loky.backend.get_context("loky")
        while 1 + len(self._workers) < len(requests):
            connection, their_end = context.Pipe()
            with their_end:
                (process := context.Process(target=_serve, args=(their_end,))).start()
            self._workers.append((process, connection))
        connections = [connection for _, connection in self._workers[: len(requests) - 1]]
        try:
            for connection, request in zip(connections, requests[1:], strict=True):
                connection.send(request)
            answers = [_answer(*requests[0]), *(each.recv() for each in connections)]
        except (EOFError, ConnectionError) as error:
            raise ChildProcessError("a process that stepped environments has ended") from error
        for answer in answers:
            if isinstance(answer, InputError):
                raise answer
        return answers


def _serve(connection: Connection) -> None:
    """Until the pipe closes, as it also does when the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl-C, the parent ends its workers.
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(_answer(*connection.recv()))
    _shares.clear()


def _answer(function: Callable[..., Any], *arguments: Any) -> Any:
    """A refusal is returned, so that every process has replied before it is raised."""
    try:
        return function(*arguments)
    except InputError as error:
        return error


def _build(game: int, recipes: Sequence[Recipe], in_use: list[int]) -> None:
    for dropped in _shares.keys() - in_use:
        del _shares[dropped]
    _shares[game] = Copies(recipes)


def _call(game: int, *arguments: Any) -> Any:
    return _shares[game].call(*arguments)
