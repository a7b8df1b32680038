"""Call the factory that a config names, apart from our own random numbers and output."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ermas_envs import user_code
from ermas_envs.adapters import foundation
from ermas_envs.external.faults import UnsupportedError, listed
from ermas_envs.external.generators import GlobalGenerators, Shelter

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
        return next(self.copies())

    def copies(self) -> Iterator[Any]:
        """Every copy is built from the same random numbers, so that all are the same game."""
        function = self.function()
        call = _fitted(function, json.loads(self.arguments))
        shelter = Shelter()
        while True:
            with shelter, GlobalGenerators(), user_code.blamed(f"calling {self.name}"):
                built = call(json.loads(self.arguments))
            yield built

    def parameters(self) -> list[str]:
        """The keyword arguments that its signature names."""
        return [name for name in _parameters(self.function()) if name not in CONFIG_PARAMETERS]

    def function(self) -> Callable[..., Any]:
        foundation.allow_new_numpy()  # Any factory may build a Foundation scenario.
        if self.name == foundation.FACTORY and self.file is None:
            foundation.check_installed()
        with Shelter(), GlobalGenerators():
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


def _fitted(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Callable[[Any], Any]:
    """`function`, taking one mapping like `arguments`."""
    known = list(_parameters(function))
    if known and known[0] in CONFIG_PARAMETERS and not arguments.keys() & set(known):
        return function
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        takes = f"It takes {listed([*known]) or 'no arguments'}."
        raise UnsupportedError(f"do not fit the factory: {error}. {takes}", "kwargs") from None
    except ValueError:
        pass  # It has no signature to check against.
    return lambda given: function(**given)
