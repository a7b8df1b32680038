"""How this package compiles its loops, and runs them side by side."""

import inspect
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from ermas_envs.kernels import source_digest

F = TypeVar("F", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 4


def compiled(function: F) -> F:
    """Compile a loop that allocates nothing, so that passing an array costs no reference count."""
    # Numba's cache misses edits to callees in other files, so the name changes with the folder.
    function.__qualname__ += f"_{source_digest(Path(inspect.getfile(function)).parent)[:16]}"
    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, "_nrt": False}
    return cast(F, numba.njit(function, cache=True, nogil=True, **options))


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on a few threads. The results do not depend on how many there are."""
    pool = ThreadPoolExecutor(min(MAX_THREADS, numba.config.NUMBA_NUM_THREADS))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
