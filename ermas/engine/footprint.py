"""How much memory a run needs, worked out before anything is allocated."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from ermas.config import Config
from ermas.engine.assembly import table_states
from ermas.engine.seating import Layout
from ermas.models.blueprint import Blueprint
from ermas_envs.device import Device

FLOAT = 4
ROW_BYTES = 100
"""A trajectory's row without its observation, and its place in the shuffled order."""
COPIES_OF_WEIGHTS = 8
"""Weights, Adam's moments, gradients and a checkpoint on its way to disk."""
OWN_GROUPS, ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class RemoteDevice(Device):
    """The device of a cluster's workers, which this process cannot ask for its size."""

    memory: int = 0


def run_bytes(config: Config, device: Device) -> int:
    spec, layout, trainer = config.game.spec(), Layout(config, 1), config.trainer
    agent, planner = Blueprint.of(config, "agent").build(), Blueprint.of(config, "planner").build()
    states, members = table_states(config), layout.teams * (1 + layout.probed)
    total = 2 * members * spec.bytes_per_member
    envs = members * (trainer.envs + trainer.evaluation_num_episodes)
    envs += layout.teams * (trainer.final_episodes or 0)
    steps = layout.teams * trainer.envs * trainer.steps_per_env
    for model, seats, policies, rows in [
        (agent, spec.n_agents, layout.count, steps * (spec.n_agents + layout.probed)),
        (planner, 1, 1, steps // spec.planner.period + 3 * trainer.envs),
    ]:
        observation = 0 if states else FLOAT * model.role.features + model.role.logits
        total += envs * seats * (2 * observation + FLOAT * model.memory_size + ROW_BYTES)
        total += rows * (observation + FLOAT * model.role.action_size + ROW_BYTES)
        total += policies * FLOAT * (COPIES_OF_WEIGHTS * model.size + 12 * states)
        at_once = rows // trainer.minibatches if device.is_cuda else 0
        total += 3 * FLOAT * at_once * (model.activations + model.role.features)
        total += 0 if states else FLOAT * envs * seats * model.activations
    return (total + envs * spec.bytes_per_env) * (config.pbt.population if config.pbt else 1)


def device_bytes(device: Device) -> int:
    """The memory that this process may use, or what other processes leave of a GPU's."""
    if isinstance(device, RemoteDevice):
        return device.memory
    if device.name == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    return min([int(psutil.virtual_memory().total), *_group_limits(), *_left_under_ulimit()])


def _group_limits() -> Iterator[int]:
    """Those of a container or a Slurm job: of our control groups, and of every group above them."""
    groups = []
    with suppress(OSError):
        groups = [Path(line.split(":", 2)[2]) for line in OWN_GROUPS.read_text().splitlines()]
    for group in {each.relative_to("/") for own in groups for each in (own, *own.parents)}:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                yield int((ALL_GROUPS / file).read_text())


def _left_under_ulimit() -> Iterator[int]:
    """`ulimit -v` and `-d` also count what is mapped already, which for torch is gigabytes."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield max(limit - size, 0)
