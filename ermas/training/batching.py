"""Which runs may share one engine, and how many fit in it."""

import json
from collections.abc import Hashable

from ermas.config import Config
from ermas.config.schema import WEIGHT_KEYS
from ermas.engine.assembly import is_fused
from ermas.engine.footprint import device_bytes, run_bytes
from ermas.engine.interface import Start
from ermas.training.curriculum import follows_a_metric
from ermas_envs.device import Device
from ermas_envs.protocol import SettingError

MAX_RUNS_ON_CPU = 32
MAX_RUNS_ON_CUDA = 256
MEMORY_SHARE = 0.8
"""Of the device's memory, for one run. A batch of several takes half as much."""

_POLICY_SHAPE = ("model", "sharing", "minibatches")
_PER_RUN = {
    "trainer": ("seed",),
    "ermas": ("epsilon", "initial_lambda", "alpha_lr", "freeze_alpha", "metascale", "mix"),
    "general": (*WEIGHT_KEYS, "ckpt_frequency_steps"),
}


def batch_key(config: Config, start: Start) -> Hashable:
    """Runs with equal keys differ only in values that the engine keeps for each member."""
    values = config.to_dict()
    shared: dict[str, object] = {
        section: {key: value for key, value in values[section].items() if key not in free}
        for section, free in _PER_RUN.items()
    }
    for section in ("agent_policy", "planner_policy"):
        shared[section] = {key: values[section].get(key) for key in _POLICY_SHAPE}
    shared |= {section: values.get(section) for section in ("curriculum", "pbt")}
    every_step = start.planner is not None and start.planner.description["every_step"]
    fresh_agents = config.general.restore_tf_weights_agents is None, start.agents is None
    return json.dumps(shared), config.env.batch_key(), fresh_agents, every_step


def check_memory(config: Config, device: Device, copies: int = 1) -> None:
    needed, present = copies * run_bytes(config, device), device_bytes(device)
    if needed > MEMORY_SHARE * present:
        raise SettingError(
            ("trainer", "train_batch_size"),
            f"this run needs about {needed // 10**9:,} GB, but the {device.name} has "
            f"{present // 10**9} GB. Use a smaller batch, or fewer environments, evaluation "
            "episodes, teams or weights.",
        )


def batch_size(config: Config, device: Device, engine: str = "native") -> int:
    """The most runs like this one to train at once.

    On the CPU, torch's sums depend on what else is in the batch, and large networks gain nothing
    from company. So there only fused runs share, and a run's result is the same alone or not.
    RLlib gains nothing from company either. A population fills an engine by itself.
    """
    if config.pbt or follows_a_metric(config):
        return 1
    if engine != "native" or not (device.is_cuda or is_fused(config)):
        return 1
    fitting = int(MEMORY_SHARE / 2 * device_bytes(device)) // run_bytes(config, device)
    return max(1, min(fitting, MAX_RUNS_ON_CUDA if device.is_cuda else MAX_RUNS_ON_CPU))
