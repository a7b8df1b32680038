"""From `--device` and `--ray` to the place where jobs train."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ermas.cluster.connection import connected
from ermas.cluster.devices import worker_device
from ermas.cluster.dispatch import train_on_cluster
from ermas.cluster.local import import_ray
from ermas.cluster.resources import Cluster
from ermas.cluster.settings import LOCAL, Ray, ray_settings
from ermas.engine.devices import choose_device
from ermas.training.jobs import Chunk, Options, Outcome
from ermas_envs.device import CPU, Device
from ermas_envs.errors import InputError


class ClusterExecutor(Cluster):
    def workers(self, options: Options) -> int:
        return self.places(self.least_needs(options.device.is_cuda))

    def train(
        self, chunks: Sequence[Chunk], options: Options, alone: bool
    ) -> Iterator[list[Outcome]]:
        return train_on_cluster(self, chunks, options, alone)


@contextmanager
def placed(options: Options, device: str, ray: Ray) -> Iterator[Options]:
    """`options` with their device, and with a cluster that stays connected meanwhile."""
    settings = ray_settings(ray)
    if settings is None:
        yield replace(options, device=choose_device(device))
        return
    if device not in ("auto", "cuda"):
        choose_device(device)  # Refuses an unknown name before Ray starts.
        if settings.gpus:
            raise InputError("--ray-gpus: does not go with --device cpu. Leave one out.")
    is_private = settings.address == LOCAL and not import_ray().is_initialized()
    with connected(settings.address) as module:
        cluster = ClusterExecutor(module, settings, is_private)
        yield replace(options, device=worker_device(cluster, device), cluster=cluster)


def own_device(options: Options) -> Device:
    """For work that stays in this process, which may lack the workers' GPU."""
    if options.cluster is None:
        return options.device
    return choose_device("auto") if options.device.is_cuda else CPU
