"""How this package compiles its loops, and runs them side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba

from ermas_envs.kernel_cache import cache_on_disk

F = TypeVar("F", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 4


def compiled(function: F) -> F:
    """Compile a loop that allocates nothing, so that passing an array costs no reference count."""
    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, "_nrt": False}
    return cast(F, cache_on_disk(numba.njit(function, nogil=True, **options)))


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on a few threads. The results do not depend on how many there are."""
    pool = ThreadPoolExecutor(min(MAX_THREADS, numba.config.NUMBA_NUM_THREADS))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
