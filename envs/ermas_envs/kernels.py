"""One definition of a loop body, compiled for CPU threads and for CUDA.

A `rule` is a function that kernels may call. A `Kernel` runs `body(index, *args)` for every index
below a count. Neither may allocate, so whatever compiles for the CPU also fits on a GPU.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from ermas_envs.device import CPU, Array, Device
from ermas_envs.kernel_cache import cache_on_disk, code_name
from ermas_envs.threads import call, copy_bytes, pointers_to, spread, thread_count

F = TypeVar("F", bound=Callable[..., Any])

THREADS_PER_BLOCK = 64
# Without Numba's runtime, passing an array costs no atomic reference count. Everything is inlined
# because a call goes to one copy of a function just after compiling, and to another, optimised
# differently, once it is cached: their sums would round differently, and a resumed run would drift.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "forceinline": True}


def rule(function: F) -> F:
    """Make `function` callable from kernels on every device. From Python it stays plain Python."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def vector_rule(function: F) -> F:
    """A rule whose sums may be reordered, so that they use the CPU's vector instructions."""
    return cast(F, register_jitable(fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS)(function))


def _loop_over(body: Callable[..., None]) -> Callable[..., tuple[int, int, int]]:
    compiled = numba.njit(body, **_OPTIONS)

    def loop(count: int, args: Any, keep_at: int) -> tuple[int, int, int]:
        """Returns the failures, and what a `Recording` needs: the callback and the args' size."""
        address, callback, size = pointers_to(compiled, args)
        if keep_at:
            copy_bytes(keep_at, address, size)
            return 0, callback, size
        return spread(count, address, callback), callback, size

    # Compiled functions are linked by name, so no two loops may share one.
    loop.__name__ = loop.__qualname__ = f"{body.__name__}_{code_name(loop)}"
    return loop


class Kernel:
    """A parallel loop over `body(index, *args)`, where `body` is a rule.

    Arguments are scalars, arrays of the device, and (named) tuples of those.
    """

    def __init__(self, body: Callable[..., None]):
        self.body = body

    def __call__(self, device: Device, count: int, *args: Any) -> None:
        if count == 0:
            return
        if not device.is_cuda:
            failures, callback, size = self._on_cpu(count, args, 0)
            if failures:
                raise RuntimeError(f"the kernel {self.body.__name__} failed")
            if (launches := _recording.get()) is not None:
                self._on_cpu(count, args, launches.add(count, callback, args, size))
            return
        blocks = -(-count // THREADS_PER_BLOCK)
        self.on_cuda[blocks, THREADS_PER_BLOCK, device.stream()](count, args)

    @cached_property
    def _on_cpu(self) -> Callable[..., tuple[int, int, int]]:
        thread_count()  # Starts the threading layer, which cached code expects to find.
        compiled = cache_on_disk(numba.njit(_loop_over(self.body), nogil=True))
        return cast(Callable[..., tuple[int, int, int]], compiled)

    @cached_property
    def on_cuda(self) -> Any:
        """The CUDA kernel, which takes the count and a tuple of the arguments."""
        from ermas_envs.cuda_launch import cuda_kernel

        return cuda_kernel(self.body, _loop_over(self.body).__name__)


@rule
def _repeat(group: int, groups: int, times: int, launches: Array) -> None:
    for _ in range(times):
        for launch in range(launches.shape[0]):
            count, callback, args = launches[launch]
            for index in range(group * count // groups, (group + 1) * count // groups):
                if call(callback, index, args):
                    raise RuntimeError


_repeat_kernel = Kernel(_repeat)


class Recording:
    """Launches on the CPU that can be repeated without Python, like a CUDA graph."""

    def __init__(self) -> None:
        self._launches: list[tuple[int, int, int]] = []
        self._kept: list[Any] = []
        """The memory that the launches point to."""

    @property
    def counts(self) -> set[int]:
        return {count for count, _, _ in self._launches}

    def add(self, count: int, callback: int, args: Any, size: int) -> int:
        """Returns the address at which to keep the compiled form of `args`, of `size` bytes."""
        compiled = np.empty(size // 8 + 1, np.int64)
        self._kept += [args, compiled]
        self._launches.append((count, callback, compiled.ctypes.data))
        return int(compiled.ctypes.data)

    def repeat(self, times: int, groups: int) -> None:
        """Cut each launch's indices into equal groups, and take each group through all repeats.

        No group waits for another, so none may touch what another writes.
        """
        _repeat_kernel(CPU, groups, groups, times, np.array(self._launches, np.int64))


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording() -> Iterator[Recording]:
    """Launches on the CPU inside this block run as usual, and are also recorded."""
    launches = Recording()
    token = _recording.set(launches)
    try:
        yield launches
    finally:
        _recording.reset(token)
