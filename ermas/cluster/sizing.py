"""The resources that each batch asks for."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from ermas.cluster.resources import Cluster, Needs
from ermas.config import Config
from ermas.engine.assembly import is_fused
from ermas.engine.footprint import run_bytes
from ermas.training.jobs import Options
from ermas.training.opening import Chunk

logger = logging.getLogger("ermas")


def batch_needs(cluster: Cluster, chunks: Sequence[Chunk], options: Options) -> list[Needs]:
    least = cluster.least_needs(options.device.is_cuda)
    nodes = cluster.require(least)
    if options.device.is_cuda:
        return [least] * len(chunks)
    sizes = [int(node["CPU"]) for node in nodes]
    needs = []
    for chunk in chunks:
        config = chunk[0][0].config
        cpus = cluster.settings.cpus or _cpus(config, options, sizes, len(chunks))
        most = max(node.get("memory", 0) for node in nodes if node["CPU"] >= cpus)
        memory = min(len(chunk) * run_bytes(config, options.device), int(most))
        needs.append(replace(least, cpus=cpus, memory=memory))
    return needs


def _cpus(config: Config, options: Options, sizes: list[int], batches: int) -> int:
    """Fused runs give one result on any number of threads, so they share the CPUs out evenly.

    Torch's sums depend on that number, so other runs get as many as they would have here.
    """
    if options.engine == "native" and is_fused(config):
        return max(1, min(sum(sizes) // batches, min(sizes)))
    if (threads := torch.get_num_threads()) > max(sizes):
        logger.warning(
            "Torch has %d threads here, but no node has more than %d CPUs, so sums may round "
            "otherwise than without --ray.",
            threads,
            max(sizes),
        )
    return min(threads, max(sizes))
