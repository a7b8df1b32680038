"""What the nodes of a cluster offer, and what a batch asks of them."""

import logging
import time
from dataclasses import dataclass
from typing import Any

from ermas.cluster.settings import RaySettings
from ermas_envs.errors import InputError

SECONDS_BETWEEN_NOTICES = 30.0
SECONDS_WITHOUT_A_NODE = 300.0

logger = logging.getLogger("ermas")

Node = dict[str, float]


@dataclass(frozen=True)
class Needs:
    cpus: int = 1
    gpus: float = 0.0
    memory: int = 0
    threads: int = 1
    """For torch and Numba. Environments that step in actors may use more of the CPUs."""

    def __str__(self) -> str:
        cpus = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpus} and {self.gpus:g} GPU" if self.gpus else cpus

    def options(self, reusable: bool = True) -> dict[str, Any]:
        """For `ray.remote`. A process that has used a GPU keeps it, so it is never reused."""
        asked = {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": self.memory or None}
        return asked | {"max_calls": 0 if reusable and not self.gpus else 1}

    def times_in(self, node: Node) -> int:
        asked = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return min(int(node.get(name, 0) / each + 1e-6) for name, each in asked.items() if each)


@dataclass(frozen=True)
class Cluster:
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
    """Speaks up while a task finds no place, and gives up once no node could take it."""

    def __init__(self, cluster: Cluster):
        self._cluster = cluster
        self.reset()

    def reset(self) -> None:
        self._noticed_at = self._possible_at = time.monotonic()

    def go_on(self, needs: Needs) -> None:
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
