"""From `--device` to the device of a cluster's workers, whatever this machine has."""

import logging

from ermas.cluster.calls import cancel, last_line, result, submit
from ermas.cluster.resources import Cluster, Needs, Waiting
from ermas.engine.devices import choose_device
from ermas.engine.footprint import RemoteDevice, device_bytes
from ermas_envs.errors import InputError

logger = logging.getLogger("ermas")


def worker_device(cluster: Cluster, name: str) -> RemoteDevice:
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
            waiting.go_on(needs)
        problem, memory = result(ray, task)
    except ray.exceptions.RayError as error:
        return f"the worker failed: {last_line(error)}", 0
    finally:
        cancel(ray, [task])
    return problem, memory


def _try_device(name: str) -> tuple[str | None, float]:
    try:
        return None, device_bytes(choose_device(name))
    except InputError as error:
        return str(error).removeprefix(f"--device {name}: "), 0
