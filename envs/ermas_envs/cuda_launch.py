"""The CUDA side of a kernel. Imported only when a GPU, or its simulator, is in use."""

from collections.abc import Callable
from typing import Any

from numba import cuda


def cuda_kernel(body: Callable[..., None]) -> Any:
    """A kernel that takes a count and a tuple of arguments, and gives each index one thread."""

    def launch(count: int, args: Any) -> None:
        index = cuda.grid(1)
        if index < count:
            body(index, *args)

    return cuda.jit(launch)
