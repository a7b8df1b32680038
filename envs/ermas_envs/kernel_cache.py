"""Keep compiled functions on the disk, under a name that changes with the code they are made from.

Numba's own cache looks only at a function's file. It misses an edit to a function that is called
from another file, and to the fields of a named tuple.
"""

import hashlib
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

_LIBRARIES = {"llvmlite", "numba", "numba_cuda", "numpy", *sys.stdlib_module_names}

logger = logging.getLogger("ermas")


def code_name(function: Callable[..., Any]) -> str:
    """A digest of the functions that `function` reaches, their modules, and their constants."""
    digest = hashlib.sha256(sys.version.encode())
    for part in _parts(function, (), set()):
        digest.update(part)
    return digest.hexdigest()[:16]


def _parts(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[bytes]:
    """What compiled code takes from `value`. Of a module, it takes the attributes in `names`."""
    if isinstance(value, ModuleType):
        if not _is_library(value.__name__) and (value, names) not in seen:
            seen.add((value, names))
            yield from _parts([vars(value).get(name) for name in names], names, seen)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _parts(item, names, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, int | float | str | np.generic):
        yield f"{value!r},".encode()
    elif hasattr(value, "__wrapped__"):  # An intrinsic, or a function that Numba has compiled
        yield from _parts(value.__wrapped__, names, seen)
    elif isinstance(value, FunctionType | type) and value not in seen:
        seen.add(value)
        yield f"{value.__module__}.{value.__name__},".encode()
        if not _is_library(value.__module__):
            yield _source(value.__module__)
            if isinstance(value, FunctionType):
                yield from _function_parts(value, value.__code__, seen)


def _function_parts(function: FunctionType, code: CodeType, seen: set[Any]) -> Iterator[bytes]:
    """The bytecode counts too, since a function may have no file, or one that has changed since."""
    yield code.co_code + " ".join(code.co_names).encode()
    used = [function.__globals__.get(name) for name in code.co_names]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    yield from _parts([code.co_consts, used, enclosed, function.__defaults__], code.co_names, seen)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _function_parts(function, inner, seen)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


@cache
def _source(module: str) -> bytes:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).read_bytes() if file and Path(file).is_file() else b""


def layout(kind: Any) -> Any:
    """A Numba type, or a tuple of them, as text that includes the fields of named tuples."""
    members = kind if isinstance(kind, tuple) else getattr(kind, "types", None)
    if members is None:
        return str(kind)
    named = getattr(kind, "instance_class", None)
    return repr(named), getattr(named, "_fields", ()), tuple(map(layout, members))


class _Files:
    """One file for each signature, so that processes that compile at once share no index."""

    def __init__(self, folder: str, function: Callable[..., Any]):
        self._folder, self._function = folder, function

    def load(self, key: Any) -> Any:
        return self._file(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        self._file(key).save(key, data)

    def _file(self, key: Any) -> Any:
        digest = hashlib.sha256(f"{code_name(self._function)}{key}".encode()).hexdigest()
        name = f"{self._function.__name__}-{digest[:16]}"
        return IndexDataCacheFile(self._folder, name, source_stamp=None)


class _DiskCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]):
        super().__init__(function)
        self._cache_file = _Files(self._cache_path, function)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return layout(sig), codegen.magic_tuple()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (compiled := super().load_overload(sig, target_context)) is None:
            _announce_compiling()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs a later compilation, not this run.
            super().save_overload(sig, data)


class _NoCache(NullCache):  # type: ignore[misc]
    def save_overload(self, sig: Any, data: Any) -> None:
        _warn_of_compiling()


@cache
def _announce_compiling() -> None:
    logger.info("Compiling kernels. This takes up to a minute, and later runs use them again.")


@cache
def _warn_of_compiling() -> None:
    logger.warning(
        "No folder for compiled kernels is writable, so every run compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that can keep them."
    )


def cache_on_disk(dispatcher: Any, cache_class: Any = _DiskCache) -> Any:
    """Use it in place of Numba's `cache=True`. Returns `dispatcher`."""
    try:
        dispatcher._cache = cache_class(dispatcher.py_func)
    except RuntimeError:  # Numba found no folder that it can write to.
        dispatcher._cache = _NoCache()
    return dispatcher
