"""CUDA graphs: record the launches of a step or an update, and repeat them without Python."""

from collections.abc import Callable, Hashable

import torch

_latest: torch.cuda.CUDAGraph | None = None
"""The last graph recorded. It keeps alive the memory pool that all graphs share."""


def record(launches: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Call `launches`, and capture its kernels in a graph instead of running them.

    Every kernel must have run before, since nothing can be compiled or loaded while recording.
    Graphs share their memory, so results must go into tensors that already exist.
    """
    global _latest
    graph, pool = torch.cuda.CUDAGraph(), None if _latest is None else _latest.pool()
    # Torch first waits for the device and empties its cache, which the graphs' pool cannot use.
    with torch.cuda.graph(graph, pool, capture_error_mode="relaxed"):
        launches()
    _latest = graph
    return graph


class Replays:
    """Work that recurs: launched the first time, recorded the second, and replayed from then on."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph | None] = {}

    def run(self, key: Hashable, launches: Callable[[], None]) -> None:
        """Calls with equal keys must launch the same kernels on the same memory."""
        if key not in self._graphs:
            self._graphs[key] = None
            launches()
            return
        graph = self._graphs[key] = self._graphs[key] or record(launches)
        graph.replay()
