"""Where a game's arrays live: in NumPy, or on a GPU in memory that torch owns."""

import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

ROW_GAP = 128
"""Bytes: two cache lines, since processors fetch them in pairs."""

Array = Any
"""An array that kernels accept: NumPy on the CPU, a Numba device array on a GPU."""


@dataclass(frozen=True)
class Device:
    """`cuda-simulator` launches the CUDA kernels on NumPy arrays, under NUMBA_ENABLE_CUDASIM=1."""

    name: Literal["cpu", "cuda", "cuda-simulator"] = "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.name != "cpu"

    @property
    def torch_name(self) -> str:
        return "cuda" if self.name == "cuda" else "cpu"

    def put(self, values: NDArray[Any]) -> Array:
        """A copy of `values` on this device."""
        copy = np.array(values, order="C")
        if self.name != "cuda":
            return copy
        import torch

        return self.array(torch.from_numpy(copy).cuda())

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.put(np.zeros(shape, dtype))

    def spaced(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        """Zeros whose rows share no CPU cache line, for threads that write to them constantly."""
        if self.is_cuda:
            return self.zeros(shape, dtype)
        rows, *rest = (shape,) if isinstance(shape, int) else shape
        size = math.prod(rest)
        padded = np.zeros((rows, size + ROW_GAP // np.dtype(dtype).itemsize), dtype)
        return padded[:, :size].reshape(rows, *rest)

    def get(self, array: Array) -> NDArray[Any]:
        """A NumPy copy of `array`. On a GPU this waits for the device."""
        return self.tensor(array).cpu().numpy() if self.name == "cuda" else np.array(array)

    def write(self, array: Array, values: NDArray[Any]) -> None:
        """Overwrite `array` in place, so that every view of it stays valid."""
        if self.name == "cuda":
            self.tensor(array).copy_(self.tensor(self.put(values)))
        else:
            array[...] = values

    def tensor(self, array: Array) -> "Tensor":
        """A torch view of `array`."""
        import torch

        if self.name == "cuda":
            return torch.as_tensor(array, device="cuda")
        return torch.from_numpy(array)

    def array(self, tensor: "Tensor") -> Array:
        """A kernel's view of `tensor`."""
        if self.name != "cuda":
            return tensor.detach().numpy()
        from numba import cuda

        return cuda.as_cuda_array(tensor.detach(), sync=False)

    def stream(self) -> Any:
        """Torch's current stream, so that kernels and torch operations run in order."""
        if self.name != "cuda":
            return 0
        import torch

        return _numba_stream(torch.cuda.current_stream().cuda_stream)


@cache
def _numba_stream(handle: int) -> Any:
    """Always the same object, by which Numba finds the settings of an earlier launch."""
    from numba import cuda

    return cuda.external_stream(handle)


CPU = Device()
