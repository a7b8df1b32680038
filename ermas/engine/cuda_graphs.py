"""CUDA graphs: record the launches of a step or an update, and repeat them without Python."""

from collections.abc import Callable, Hashable
from functools import cache

import torch


class _Studio:
    """The stream on which graphs are recorded, and the memory that they take turns to use."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.latest: torch.cuda.CUDAGraph | None = None
        """Keeps the memory pool alive for the next graph."""


@cache
def _studio() -> _Studio:
    return _Studio()


def record(launches: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Call `launches`, but keep its work for the graph's `replay`.

    Every kernel must have run before, since nothing can be compiled or loaded while recording.
    Graphs share their memory, so results must go into tensors that already exist.
    """
    studio, graph = _studio(), torch.cuda.CUDAGraph()
    pool = None if studio.latest is None else studio.latest.pool()
    with torch.cuda.stream(studio.stream):
        graph.capture_begin(pool, capture_error_mode="relaxed")
        try:
            launches()
        finally:
            graph.capture_end()
    studio.latest = graph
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
