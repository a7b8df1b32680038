"""Piecewise-linear schedules of the learning rate and the entropy bonus."""

from collections.abc import Sequence

import numpy as np

from ermas.config import Config
from ermas.engine.assembly import policy_settings
from ermas.engine.interface import Engine
from ermas_envs.protocol import ROLES, RoleName

SCHEDULED = ("lr", "entropy_coeff")


def scheduled_value(config: Config, role: RoleName, name: str, timesteps: int) -> float:
    """Before a schedule's first step and after its last, the nearest value holds."""
    policy = policy_settings(config, role)
    points = getattr(policy, f"{name}_schedule")
    if points is None:
        return float(getattr(policy, name))
    steps, values = np.array(points, float).T
    return float(np.interp(timesteps / config.schedule_stretch, steps, values))


def apply_schedules(engine: Engine, configs: Sequence[Config], timesteps: int) -> None:
    for role in ROLES:
        for name in SCHEDULED:
            if any(getattr(policy_settings(each, role), f"{name}_schedule") for each in configs):
                values = [scheduled_value(each, role, name, timesteps) for each in configs]
                engine.set_hyperparameter(role, name, np.array(values))
