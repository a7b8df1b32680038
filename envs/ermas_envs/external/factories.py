"""Find, import and call the factory that a config names."""

import hashlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from importlib import import_module, invalidate_caches
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from ermas_envs.adapters import foundation
from ermas_envs.external.faults import UnsupportedError, blaming, listed, raised
from ermas_envs.external.generators import GlobalGenerators, sheltered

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

    def build(self) -> Any:
        """Every copy is built from the same random numbers, so that all are the same game."""
        function = self._function()
        with sheltered(), GlobalGenerators(), blaming(f"calling {self.name}"):
            return _call(function, json.loads(self.arguments))

    def parameters(self) -> list[str]:
        """The keyword arguments that its signature names."""
        return [name for name in _parameters(self._function()) if name not in CONFIG_PARAMETERS]

    def source_files(self) -> list[Path]:
        """The module's file, and those that have been imported from the same folder tree."""
        if self.file is None:
            return []
        root, files = _root(self.name.rpartition(":")[0], Path(self.file)), {Path(self.file)}
        for name, module in list(sys.modules.items()):
            file = inspect.getattr_static(module, "__file__", None)
            if file in [str(root / each) for each in _file_names(name)]:
                files.add(Path(file))
        return sorted(files)

    def _function(self) -> Callable[..., Any]:
        if self.name == foundation.FACTORY:
            return lambda **section: foundation.make_scenario(section)
        module_name, _, attribute = self.name.rpartition(":")
        module = _import(module_name, self.file)
        found: Any = module
        with sheltered(), blaming(f"importing {self.name}"):
            for name in attribute.split("."):
                found = getattr(found, name, None)
        if not callable(found):
            public = [name for name in dir(module) if not name.startswith("_")]
            close = get_close_matches(attribute, set(public) - {attribute}, n=1)
            advice = f"Did you mean {close[0]}?" if close else "Name one that builds the game."
            raise UnsupportedError(f"{module_name} has no function or class {attribute}. {advice}")
        return cast(Callable[..., Any], found)


def module_file(module: str, find: Callable[[str], Path | None]) -> Path | None:
    """The file of a module that lies where `find` looks."""
    return next(filter(None, map(find, _file_names(module))), None)


def is_file_of(module: str, path: Path) -> bool:
    """False for a file that was recorded before the factory was changed."""
    if module.endswith(".py"):
        return path.name == Path(module).name
    return any(path.match(name) for name in _file_names(module))


def _file_names(module: str) -> list[str]:
    stem = module.replace(".", "/")
    return [module] if module.endswith(".py") else [f"{stem}/__init__.py", f"{stem}.py"]


def within(folder: Path) -> Callable[[str], Path | None]:
    """Finds files from `folder`. A name that no file can have gives None too."""
    return lambda name: folder / name if os.path.isfile(folder / name) else None  # noqa: PTH113


def _root(module: str, path: Path) -> Path:
    """The folder from which `path` is imported as `module`."""
    depth = 0 if module.endswith(".py") else module.count(".") + (path.name == "__init__.py")
    return path.parents[min(depth, len(path.parents) - 1)]


@lru_cache(maxsize=64)
def _import_file(module: str, path: Path) -> ModuleType:
    """Its folder joins the end of `sys.path`, so it finds its neighbours and hides nothing."""
    name = path.stem if module.endswith(".py") else module
    if (root := str(_root(module, path))) not in sys.path:
        sys.path.append(root)
    invalidate_caches()
    if _is_importable_as(name, path):
        return import_module(name)
    # Another module has this name, as the standard library has `platform`.
    alias = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = spec_from_file_location(alias, path)
    assert spec is not None and spec.loader is not None
    sys.modules[alias] = loaded = module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def _is_importable_as(name: str, path: Path) -> bool:
    with suppress(ImportError, ValueError, OSError):
        spec = find_spec(name)
        return bool(spec and spec.origin and path.samefile(spec.origin))
    return False


def _import(module: str, file: str | None) -> ModuleType:
    find = within(Path.cwd())
    path = (file and find(file)) or module_file(module, find)
    with sheltered(), GlobalGenerators(), blaming(f"importing {module}"):
        try:
            return _import_file(module, path) if path else import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                advice = f"Install {error.name}, or put it beside that module."
                problem = raised(f"importing {module}", error)
                raise UnsupportedError(f"{problem} {advice}") from error
            gone = f", and {file} is gone" if file else ""
            raise UnsupportedError(
                f"there is no module {module}{gone}. Put it beside the config or in the working "
                "directory, or install it."
            ) from None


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
