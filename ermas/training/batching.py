"""Which runs may share one engine, and how many fit in it."""

import json
from collections.abc import Hashable
from typing import Any

from ermas.config import Config, ModelOptions
from ermas.config.schema import WEIGHT_KEYS
from ermas.engine.assembly import is_fused
from ermas.engine.footprint import device_bytes, run_bytes
from ermas.engine.interface import Start
from ermas.methods.loading import method_class
from ermas.training.curriculum import follows_a_metric
from ermas_envs.device import Device
from ermas_envs.external.settings import CustomSettings
from ermas_envs.protocol import SettingError

MAX_RUNS_ON_CPU = 32
MAX_RUNS_ON_CUDA = 256
MEMORY_SHARE = 0.8
"""Of the device's memory, for one run. A batch of several takes half as much."""

_ORDINARY_SIZES = {
    "trainer.train_batch_size": 15_000,
    "trainer.num_workers": 15,
    "trainer.num_envs_per_worker": 4,
    "trainer.evaluation_num_episodes": 10,
    "trainer.final_episodes": 10,
    "ermas.teams": 1,
    "ermas.max_probes": 1,
    "pbt.population": 2,
    **{
        f"{section}.model.custom_model_config.{option}": field.default
        for section in ("agent_policy", "planner_policy")
        for option, field in ModelOptions.model_fields.items()
    },
}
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
    shared |= {
        section: values.get(section) for section in ("curriculum", "pbt", "method", "deviations")
    }
    shared["has_published_update"] = config.ermas.alpha_lr is not None
    every_step = start.planner is not None and start.planner.description["every_step"]
    fresh_agents = config.general.restore_tf_weights_agents is None, start.agents is None
    return json.dumps(shared), config.env.batch_key(), fresh_agents, every_step


def check_memory(config: Config, device: Device, copies: int = 1) -> None:
    needed, present = copies * run_bytes(config, device), device_bytes(device)
    if needed > MEMORY_SHARE * present:
        place = "is free on the GPU" if device.name == "cuda" else "this process can have"
        raise SettingError(
            _costliest_key(config, device),
            f"with this, the run needs about {_gigabytes(needed)} of memory. It may use "
            f"{_gigabytes(MEMORY_SHARE * present)}, which is {MEMORY_SHARE:.0%} of what {place}. "
            "Make it smaller.",
        )


def _gigabytes(size: float) -> str:
    return f"{size / 10**9:,.1f} GB"


def _costliest_key(config: Config, device: Device) -> tuple[str, ...]:
    """The key whose return to an ordinary value saves the most, or `env` if none saves half."""
    sizes: dict[tuple[str, ...], int] = {("env",): run_bytes(config, device) // 2}
    for key, value in _ORDINARY_SIZES.items():
        path = tuple(key.split("."))
        if getattr(config, path[0]) is not None:
            sizes[path] = run_bytes(_with_value(config, path, value), device)
    return min(sizes, key=sizes.__getitem__)


def _with_value(section: Any, path: tuple[str, ...], value: Any) -> Any:
    """Without validation, which might refuse the value beside the other keys."""
    inner = _with_value(getattr(section, path[0]), path[1:], value) if path[1:] else value
    return section.model_copy(update={path[0]: inner})


def steps_in_python(config: Config) -> bool:
    return isinstance(config.env, CustomSettings) and config.env.batched() is None


def batch_size(config: Config, device: Device, engine: str = "native") -> int:
    """The most runs like this one to train at once.

    On the CPU, torch's sums depend on what else is in the batch, and large networks gain nothing
    from company. So there only fused runs share, and a run's result is the same alone or not.
    RLlib gains nothing from company either. A population fills an engine by itself.
    """
    if config.pbt or follows_a_metric(config):
        return 1
    if engine != "native" or not (device.is_cuda or is_fused(config, method_class(config).loss)):
        return 1
    fitting = int(MEMORY_SHARE / 2 * device_bytes(device)) // run_bytes(config, device)
    return max(1, min(fitting, MAX_RUNS_ON_CUDA if device.is_cuda else MAX_RUNS_ON_CPU))
