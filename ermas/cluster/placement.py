"""Decide where jobs train, from `--device` and `--ray`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ermas.cluster.calls import cancel, last_line, result, submit
from ermas.cluster.connection import connected
from ermas.cluster.dispatch import Cluster
from ermas.cluster.local import import_ray
from ermas.cluster.resources import Needs, Waiting
from ermas.cluster.settings import LOCAL, Ray, ray_settings
from ermas.engine.devices import choose_device, cuda_problem
from ermas.engine.footprint import RemoteDevice, device_bytes
from ermas.training.jobs import Options
from ermas_envs.device import CPU, Device
from ermas_envs.errors import InputError

logger = logging.getLogger("ermas")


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
        cluster = Cluster(module, settings, is_private)
        yield replace(options, device=_worker_device(cluster, device), cluster=cluster)


def own_device(options: Options) -> Device:
    """The device for work that stays in this process, which may lack the workers' GPU."""
    if options.cluster is None:
        return options.device
    return choose_device("auto") if options.device.is_cuda else CPU


def _worker_device(cluster: Cluster, name: str) -> RemoteDevice:
    """`auto` is the GPU if a node has one, and a worker there can use it."""
    needs, insists = cluster.least_needs(on_gpu=True), name == "cuda" or cluster.settings.gpus
    if insists or (name == "auto" and cluster.nodes(needs)):
        cluster.require(needs)
        problem, memory = _ask_a_worker(cluster, needs)
        if problem is None:
            return RemoteDevice("cuda", int(memory * needs.gpus))
        if insists:
            raise InputError(f"--ray: on a node with a GPU, {problem}")
        logger.warning("The cluster's GPUs are not used. On a node that has one, %s", problem)
    nodes = cluster.require(cluster.least_needs(on_gpu=False))
    memory = max(node.get("memory", 0) + node.get("object_store_memory", 0) for node in nodes)
    return RemoteDevice("cpu", int(memory))


def _ask_a_worker(cluster: Cluster, needs: Needs) -> tuple[str | None, float]:
    ray, waiting = cluster.ray, Waiting(cluster)
    task = submit(ray, needs.options(), _try_device, "cuda")
    try:
        while not ray.wait([task], timeout=1)[0]:
            waiting.check(needs)
        problem, memory = result(ray, task)
    except ray.exceptions.RayError as error:
        return f"the worker failed: {last_line(error)}", 0
    finally:
        cancel(ray, [task])
    return problem, memory


def _try_device(name: str) -> tuple[str | None, float]:
    """On a worker: why it cannot use its GPU, or else the GPU's memory in bytes."""
    problem = cuda_problem()
    return problem, 0 if problem else device_bytes(choose_device(name))
