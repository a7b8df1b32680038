"""Typed configuration: the schema, YAML loading, published dialects, sweeps and stages."""

from ermas.config.loading import Loaded, Point, load_config
from ermas.config.policy import (
    AgentPolicy,
    ModelOptions,
    ModelSettings,
    PlannerPolicy,
    PolicySettings,
)
from ermas.config.presets import DEFAULT_PRESET, find_config, preset_names, preset_path
from ermas.config.resolving import Config, config_from_dict, stage_configs
from ermas.config.schema import ErmasSettings, GeneralSettings, TrainerSettings
from ermas.config.writing import changed_keys, dump_yaml

__all__ = [
    "DEFAULT_PRESET",
    "AgentPolicy",
    "Config",
    "ErmasSettings",
    "GeneralSettings",
    "Loaded",
    "ModelOptions",
    "ModelSettings",
    "PlannerPolicy",
    "Point",
    "PolicySettings",
    "TrainerSettings",
    "changed_keys",
    "config_from_dict",
    "dump_yaml",
    "find_config",
    "load_config",
    "preset_names",
    "preset_path",
    "stage_configs",
]
