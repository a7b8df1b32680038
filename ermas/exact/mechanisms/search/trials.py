"""The points that a search has tried, its budget, and the file from which it resumes."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ermas.runs.cache import read_cached
from ermas.runs.files import strict_json, write_atomically
from ermas_envs.mechanism.parameters import Space
from ermas_envs.mechanism.population import Floats

FORMAT_VERSION = 2
SECONDS_BETWEEN_SAVES = 1.0
ROUNDING = 1e-12
"""A slack this far below 0 still counts as met, such as that of a budget that always balances."""
UNKNOWN = -1e100
"""Stands for a slack that could not be computed."""


class Trial(NamedTuple):
    point: Floats
    values: Floats
    """The objective, then each constraint's slack."""
    violation: float

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def rank(self) -> tuple[float, float]:
        """Higher is better, and meeting the constraints comes first."""
        return -self.violation, self.value

    def is_within(self, tolerance: float, best: "Trial") -> bool:
        return self.rank >= (-best.violation, best.value - tolerance)


class Journal:
    """Results by name. A resumed search asks for the same ones, and so takes the same path."""

    def __init__(self, file: Path | None = None):
        self._file, self._saved_at = file, time.monotonic()
        self._results: dict[str, Floats] = {}
        # A damaged file only costs the time to compute its results again.
        with suppress(TypeError, KeyError, ValueError, AttributeError):
            stored = read_cached(file)["results"] if file else {}
            self._results = {name: np.array(each, float) for name, each in stored.items()}

    def result(self, name: str, compute: Callable[[], Floats]) -> Floats:
        if name not in self._results:
            self._results[name] = np.nan_to_num(compute(), nan=UNKNOWN)
            if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                self.close()
        return self._results[name]

    def close(self) -> None:
        """Save the results. More may follow."""
        if self._file:
            content = {"format_version": FORMAT_VERSION, "results": self._results}
            write_atomically(self._file, strict_json(content))
        self._saved_at = time.monotonic()


def name_of(point: Floats) -> str:
    return hashlib.blake2b(point.tobytes(), digest_size=10).hexdigest()


class _StageIsOverError(Exception):
    """Not a fault: the stage has used its share of the budget."""


class Trials:
    """Calling it tries a point. Every new point counts against the current stage's budget."""

    def __init__(
        self,
        function: Callable[[Floats], Floats],
        space: Space,
        journal: Journal,
        show: Callable[[int], None],
    ):
        self._function, self.space, self.journal, self._show = function, space, journal, show
        self._label, self._spent, self._limit = "", 0, 0
        self.seen: dict[str, Trial] = {}

    def __call__(self, point: Floats) -> Trial:
        point = np.clip(point, self.space.low, self.space.high) + 0.0
        if (name := name_of(point)) not in self.seen:
            if self._spent >= self._limit:
                raise _StageIsOverError
            values = self.journal.result(self._label + name, lambda: self._function(point))
            slacks = values[1:]
            self.seen[name] = Trial(point, values, -float(slacks[slacks < -ROUNDING].sum()))
            self.spend()
        return self.seen[name]

    def spend(self) -> None:
        self._spent += 1
        self._show(self._spent)

    @contextmanager
    def stage(self, budget: int) -> Iterator[None]:
        """Ends the `with` block after `budget` trials. What it leaves unused counts as done."""
        self._limit = self._spent + budget
        with suppress(_StageIsOverError):
            yield
        self._spent = self._limit
        self._show(self._spent)

    def judge_by(self, function: Callable[[Floats], Floats], label: str) -> None:
        """Go on with another function, and forget what the first one said."""
        self._function, self._label, self.seen = function, label, {}

    def ranked(self) -> list[Trial]:
        return sorted(self.seen.values(), key=lambda trial: trial.rank, reverse=True)

    def best(self) -> Trial:
        return max(self.seen.values(), key=lambda trial: trial.rank)
