"""The CUDA side of a kernel. Imported only when a GPU, or its simulator, is in use."""

import warnings
from collections.abc import Callable
from typing import Any

from numba import cuda

# Small launches are deliberate: a batch has as many threads as it has environments.
warnings.filterwarnings("ignore", message=".*will likely result in GPU under-utilization")


def cuda_kernel(body: Callable[..., None], name: str) -> Any:
    """A kernel that takes a count and a tuple of arguments, and gives each index one thread."""

    def launch(count: int, args: Any) -> None:
        index = cuda.grid(1)
        if index < count:
            body(index, *args)

    launch.__qualname__ = name  # It files the kernel in the disk cache.
    return cuda.jit(launch, cache=True)
