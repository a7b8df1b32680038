"""Call the factory that a config names, apart from our own random numbers and output."""

import inspect
import json
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ermas_envs import user_code
from ermas_envs.adapters import foundation
from ermas_envs.external.faults import UnsupportedError, listed

CONFIG_PARAMETERS = ("config", "env_config", "env_context")
"""RLlib's environments take all their settings as one mapping, under such a name."""


@dataclass(frozen=True)
class Factory:
    """Hashable and picklable, so that any process can build the same environment."""

    name: str
    """`module:callable`"""
    file: str | None
    """The module's file, if it is not installed."""
    arguments: str
    """A JSON object. Each call gets its own copy."""

    @property
    def reference(self) -> str:
        """`name` with its folder. If the file is gone, the module may still be installed."""
        is_there = self.file is not None and Path(self.file).is_file()
        return user_code.at_file(self.name, Path(self.file or "")) if is_there else self.name

    def build(self) -> Any:
        """Every copy is built from the same random numbers, so that all are the same game."""
        function = self.function()
        with sheltered(), GlobalGenerators(), user_code.blamed(f"calling {self.name}"):
            return _call(function, json.loads(self.arguments))

    def parameters(self) -> list[str]:
        """The keyword arguments that its signature names."""
        return [name for name in _parameters(self.function()) if name not in CONFIG_PARAMETERS]

    def function(self) -> Callable[..., Any]:
        foundation.allow_new_numpy()  # Any factory may build a Foundation scenario.
        if self.name == foundation.FACTORY and self.file is None:
            foundation.check_installed()
        with sheltered(), GlobalGenerators():
            found = user_code.load(self.reference)
        if not callable(found):
            raise UnsupportedError(f"{self.name} is not a function or class. Name one that is.")
        if self.name == foundation.FACTORY:
            return lambda **section: foundation.make_scenario(section)
        return cast(Callable[..., Any], found)


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}


def _call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    known = list(_parameters(function))
    if known and known[0] in CONFIG_PARAMETERS and not arguments.keys() & set(known):
        return function(arguments)
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        takes = f"It takes {listed([*known]) or 'no arguments'}."
        raise UnsupportedError(f"do not fit the factory: {error}. {takes}", "kwargs") from None
    except ValueError:
        pass  # It has no signature to check against.
    return function(**arguments)


class GlobalGenerators:
    """Many environments draw from NumPy's or Python's global generator, so each copy has its own.

    Inside `with`, these stand in for the global ones. Enter it only within `sheltered`.
    """

    def __init__(self) -> None:
        self._numpy = np.random.MT19937(0)
        self._python = random.Random(0).getstate()

    def seed(self, seed: int) -> None:
        with self:
            np.random.seed(seed)
            random.seed(seed)

    def __enter__(self) -> None:
        set_bit_generator(self._numpy)
        random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        self._python = random.getstate()


@contextmanager
def sheltered() -> Iterator[None]:
    """Keep the caller's global generators as they are, and prints out of the standard output."""
    generator, python_state = get_bit_generator(), random.getstate()
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        set_bit_generator(generator)
        random.setstate(python_state)
