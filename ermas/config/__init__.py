"""Typed configuration: the schema, YAML loading, published dialects, sweeps and stages."""

from ermas.config.policy import (
    AgentPolicy,
    ModelOptions,
    ModelSettings,
    PlannerPolicy,
    PolicySettings,
)
from ermas.config.resolving import config_from_dict, stage_configs
from ermas.config.schema import Config, ErmasSettings, GeneralSettings, TrainerSettings
from ermas.config.writing import changed_keys, dump_yaml

__all__ = [
    "AgentPolicy",
    "Config",
    "ErmasSettings",
    "GeneralSettings",
    "ModelOptions",
    "ModelSettings",
    "PlannerPolicy",
    "PolicySettings",
    "TrainerSettings",
    "changed_keys",
    "config_from_dict",
    "dump_yaml",
    "stage_configs",
]
