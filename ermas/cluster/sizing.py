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
from ermas_envs.external.settings import CustomSettings

logger = logging.getLogger("ermas")


def batch_needs(cluster: Cluster, chunks: Sequence[Chunk], options: Options) -> list[Needs]:
    least = cluster.least_needs(options.device.is_cuda)
    nodes = cluster.require(least)
    sizes = [int(node["CPU"]) for node in nodes]
    # What each gets if all train at once, and on any node.
    share = max(1, min(sum(sizes) // len(chunks), min(sizes)))
    needs = []
    for chunk in chunks:
        config = chunk[0][0].config
        threads = cluster.settings.cpus or _threads(config, options, share, max(sizes))
        own = replace(least, cpus=threads, threads=threads)
        if _steps_in_python(config):
            cpus = cluster.settings.cpus or max(threads, share)
            own = replace(own, cpus=cpus, threads=min(threads, torch.get_num_threads()))
        if not options.device.is_cuda:
            most = max(int(node.get("memory", 0)) for node in nodes if own.times_in(node))
            own = replace(own, memory=min(len(chunk) * run_bytes(config, options.device), most))
        needs.append(own)
    return needs


def _steps_in_python(config: Config) -> bool:
    return isinstance(config.env, CustomSettings) and config.env.batched() is None


def _threads(config: Config, options: Options, share: int, most: int) -> int:
    """Fused runs give one result on any number of threads.

    Torch's sums depend on that number, so other runs get as many as they would have here.
    """
    if options.device.is_cuda:
        return 1
    if options.engine == "native" and is_fused(config):
        return share
    if (threads := torch.get_num_threads()) > most:
        logger.warning(
            "Torch has %d threads here, but no node has more than %d CPUs, so sums may round "
            "otherwise than without --ray.",
            threads,
            most,
        )
    return min(threads, most)
