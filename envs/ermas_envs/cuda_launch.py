"""The CUDA side of a kernel. Imported only when a GPU, or its simulator, is in use."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from numba import config, cuda

from ermas_envs.kernel_cache import cache_on_disk, layout

MOST_REMEMBERED = 256

# Small launches are deliberate: a batch has as many threads as it has environments.
warnings.filterwarnings("ignore", message=".*will likely result in GPU under-utilization")


def cuda_kernel(body: Callable[..., None], name: str) -> Any:
    """A kernel that takes a count and a tuple of arguments, and gives each index one thread."""

    def launch(count: int, args: Any) -> None:
        index = cuda.grid(1)
        if index < count:
            body(index, *args)

    launch.__name__ = launch.__qualname__ = name  # It files the kernel in the disk cache.
    if config.ENABLE_CUDASIM:
        return cuda.jit(launch)
    from numba.cuda.dispatcher import CUDACache  # The simulator has none.

    class CacheByLayout(CUDACache):  # type: ignore[misc]
        def _index_key(self, sig: Any, codegen: Any) -> Any:
            return super()._index_key(layout(sig), codegen)

    return RememberedLaunches(cache_on_disk(cuda.jit(launch), CacheByLayout))


def _key(value: Any) -> tuple[Any, ...]:
    """Equal for two arguments that a kernel cannot tell apart. It keeps no array alive."""
    if isinstance(value, tuple):
        return type(value), *map(_key, value)
    if (pointer := getattr(value, "device_ctypes_pointer", None)) is not None:
        return pointer.value, value.shape, value.strides, value.dtype
    return type(value), value


class _Prepared:
    """Stands in for one of Numba's compiled kernels, with its arguments already in C's form."""

    def __init__(self, kernel: Any, arguments: tuple[Any, ...], stream: Any):
        self._kernel = kernel
        self._converted: list[Any] = []
        for kind, value in zip(kernel.argument_types, arguments, strict=True):
            kernel._prepare_args(kind, value, stream, [], self._converted)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)

    def _prepare_args(self, kind: Any, value: Any, stream: Any, _: Any, into: list[Any]) -> None:
        into += self._converted

    def launch(self, settings: Any) -> None:
        """Numba's own `launch`, which finds one argument and converts it to all of ours."""
        sizes = settings.griddim, settings.blockdim
        type(self._kernel).launch(self, [None], *sizes, settings.stream, settings.sharedmem)


class RememberedLaunches:
    """Used like Numba's dispatcher, but it types and converts each set of arguments only once.

    For a game's dozens of arrays, that is most of the time that a launch takes on the host.
    """

    def __init__(self, dispatcher: Any):
        self._dispatcher, self.py_func = dispatcher, dispatcher.py_func
        self._prepared: dict[Hashable, _Prepared] = {}

    def __getitem__(self, sizes_and_stream: tuple[Any, ...]) -> Callable[..., None]:
        return partial(self._launch, self._dispatcher[sizes_and_stream])

    def _launch(self, settings: Any, *arguments: Any) -> None:
        if prepared := self._prepared.get(key := _key(arguments)):
            prepared.launch(settings)
            return
        chosen: list[Any] = []
        settings.pre_launch_callbacks[:] = [lambda kernel, _: chosen.append(kernel)]
        settings(*arguments)
        if len(self._prepared) >= MOST_REMEMBERED:
            self._prepared.clear()
        self._prepared[key] = _Prepared(chosen[0], arguments, settings.stream)
