"""Resolved configs as text, and the differences between two."""

import json
from collections.abc import Mapping
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from ermas.config.resolving import Config
from ermas.config.spelling import needs_quotes
from ermas_envs.keys import leaves
from ermas_envs.user_code import reference_to


class _Representer(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        """Text such as `off` gets quotes, so that it is read back as text."""
        is_ambiguous = str(tag).endswith(":str") and needs_quotes(value)
        return super().represent_scalar(tag, value, "'" if is_ambiguous else style, anchor)


def dump_yaml(config: Config) -> str:
    """Every value in force, as a config that loads back to an equal one."""
    return dump_values(config.to_dict())


def dump_values(values: Mapping[str, Any]) -> str:
    """Values that YAML has no plain form for, such as paths and NumPy's, become text or lists."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.width = 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    text = StringIO()
    yaml.dump(json.loads(json.dumps(dict(values), default=_plain)), text)
    return text.getvalue()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if callable(value):
        return reference_to(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def changed_keys(first: Config, second: Config) -> list[str]:
    """The dotted keys whose values differ, or that only one config has."""
    old, new = dict(leaves(first.to_dict())), dict(leaves(second.to_dict()))
    return [key for key in old | new if old.get(key, ...) != new.get(key, ...)]
