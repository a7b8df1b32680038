"""What the nodes of a cluster offer, and what a batch asks of them."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ermas.cluster.settings import RaySettings
from ermas.config import Config
from ermas.engine.assembly import is_fused
from ermas.engine.footprint import run_bytes
from ermas.methods.loading import method_class
from ermas.training.batching import steps_in_python
from ermas.training.jobs import Job, Options
from ermas_envs.errors import InputError

SECONDS_BETWEEN_NOTICES = 30.0
SECONDS_WITHOUT_A_NODE = 300.0

logger = logging.getLogger("ermas")

Node = dict[str, float]


@dataclass(frozen=True)
class Needs:
    """The resources that one batch asks Ray for."""

    cpus: int = 1
    gpus: float = 0.0
    memory: int = 0
    threads: int = 1
    """For torch and Numba. Slow Python environments may use more of the CPUs."""

    def __str__(self) -> str:
        cpus = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpus} and {self.gpus:g} GPU" if self.gpus else cpus

    def options(self, reusable: bool = True) -> dict[str, Any]:
        """For `ray.remote`. A process that has used a GPU keeps it, so it is never reused."""
        asked = {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": self.memory or None}
        return asked | {"max_calls": 0 if reusable and not self.gpus else 1}

    def times_in(self, node: Node) -> int:
        """How many batches with these needs fit on `node`."""
        asked = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return min(int(node.get(name, 0) / each + 1e-6) for name, each in asked.items() if each)


@dataclass(frozen=True)
class ClusterNodes:
    """The nodes of a connected cluster, and their resources."""

    ray: Any
    """The module, connected."""
    settings: RaySettings
    is_private: bool = False
    """Whether we started it, so that its workers see this machine's files."""

    def nodes(self, needs: Needs | None = None) -> list[Node]:
        """The resources of each living node, or of each that is large enough for `needs`."""
        living = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        return [node for node in living if needs is None or needs.times_in(node)]

    def places(self, needs: Needs) -> int:
        """How many such batches could train at once."""
        return sum(map(needs.times_in, self.nodes()))

    def least_needs(self, on_gpu: bool) -> Needs:
        return Needs(self.settings.cpus or 1, (self.settings.gpus or 1.0) if on_gpu else 0.0)

    def require(self, needs: Needs) -> list[Node]:
        """The nodes that are large enough. Without one, Ray would wait for ever."""
        if fitting := self.nodes(needs):
            return fitting
        sizes = {f"{node.get('CPU', 0):g} CPU, {node.get('GPU', 0):g} GPU" for node in self.nodes()}
        raise InputError(
            f"--ray: a batch needs {needs}, but no node has that much ({'; '.join(sorted(sizes))})"
            ". Add a node, or ask for less with --ray-cpus or --device cpu."
        )


class Waiting:
    """Logs a notice while no task can start, and raises once no node has fitted for a while."""

    def __init__(self, cluster: ClusterNodes):
        self._cluster = cluster
        self.reset()

    def reset(self) -> None:
        self._noticed_at = self._possible_at = time.monotonic()

    def check(self, needs: Needs) -> None:
        now = time.monotonic()
        if now - self._noticed_at < SECONDS_BETWEEN_NOTICES:
            return
        self._noticed_at = now
        if self._cluster.nodes(needs):
            self._possible_at = now
            logger.info("Waiting for a worker with %s to start.", needs)
        elif now - self._possible_at < SECONDS_WITHOUT_A_NODE:
            logger.info("No node with %s is left. Waiting for one to join.", needs)
        else:
            self._cluster.require(needs)


def batch_needs(
    cluster: ClusterNodes, batches: Sequence[list[Job]], options: Options
) -> list[Needs]:
    least = cluster.least_needs(options.device.is_cuda)
    nodes = cluster.require(least)
    sizes = [int(node["CPU"]) for node in nodes]
    # The CPUs that a batch can have on any node while all batches train at once.
    share = max(1, min(sum(sizes) // len(batches), min(sizes)))
    needs = []
    for batch in batches:
        config = batch[0].config
        threads = cluster.settings.cpus or _threads(config, options, share, max(sizes))
        own = replace(least, cpus=threads, threads=threads)
        if steps_in_python(config):
            cpus = cluster.settings.cpus or max(threads, share)
            own = replace(own, cpus=cpus, threads=min(threads, torch.get_num_threads()))
        if not options.device.is_cuda:
            most = max(int(node.get("memory", 0)) for node in nodes if own.times_in(node))
            own = replace(own, memory=min(len(batch) * run_bytes(config, options.device), most))
        needs.append(own)
    return needs


def _threads(config: Config, options: Options, share: int, most: int) -> int:
    """The threads of a batch, chosen so that `--ray` does not change its result.

    Fused kernels give one result on any number. Torch's sums depend on the number, so other runs
    get as many threads as they would have in this process.
    """
    if options.device.is_cuda:
        return 1
    if options.engine == "native" and is_fused(config, method_class(config).loss):
        return share
    if (threads := torch.get_num_threads()) > most:
        logger.warning(
            "Torch has %d threads here, but no node has more than %d CPUs, so sums may round "
            "differently than without --ray.",
            threads,
            most,
        )
    return min(threads, most)
