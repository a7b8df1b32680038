"""The `env` section of WarpDrive's example, brought to this game's keys.

The example groups some keys into components, and has others that only Foundation's simulator uses.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ermas_envs.errors import SettingError

COMPONENTS = {
    "ControlUSStateOpenCloseStatus": ("action_cooldown_period",),
    "FederalGovernmentSubsidy": (
        "max_annual_subsidy_per_person",
        "num_subsidy_levels",
        "subsidy_interval",
    ),
    "VaccinationCampaign": (
        "daily_vaccines_per_million_people",
        "delivery_interval",
        "vaccine_delivery_start_date",
    ),
}

_NO_DATA = "This game is a textbook model, without real data or fitted values."
_ONE_ACTION = "Each player has one action."
_EITHER = ("true", "false")
_FOUNDATION_KEYS: dict[str, tuple[tuple[str, ...], str]] = {
    "use_real_world_data": (("false",), f"must be false. {_NO_DATA}"),
    "use_real_world_policies": (("false",), f"must be false. {_NO_DATA}"),
    "path_to_data_and_fitted_params": (("", "none", "false"), f"must be empty. {_NO_DATA}"),
    "multi_action_mode_agents": (("false",), f"must be false. {_ONE_ACTION}"),
    "multi_action_mode_planner": (("false",), f"must be false. {_ONE_ACTION}"),
    "world_size": (("[1, 1]", "(1, 1)"), "must be [1, 1]. This game has no map."),
    "flatten_masks": (("true",), "must be true. A mask is one vector."),
    "flatten_observations": (_EITHER, "must be true or false."),
    "collate_agent_step_and_reset_data": (_EITHER, "must be true or false."),
}
"""Each with the values that describe this game, as lower-case text, and the message for others."""


def own_keys(
    section: Mapping[str, Any], is_override: Callable[[str], bool] = lambda key: False
) -> dict[str, Any]:
    """`section` without Foundation's keys, and with its components' keys at the top.

    The key objects are kept, since a config's know their lines. Of a key that is given twice with
    different values, the one that `is_override` wins.
    """
    for key, (accepted, problem) in _FOUNDATION_KEYS.items():
        if key in section and str(section[key]).lower() not in accepted:
            raise SettingError(key, problem)
    own = {k: v for k, v in section.items() if k not in _FOUNDATION_KEYS and k != "components"}
    if section.get("components") is None:
        return own
    components = list(_components(section["components"]))
    for index, (name, keys) in enumerate(components):
        for key, value in keys.items():
            path = ("components", index, name, key)
            if key not in COMPONENTS[name]:
                raise SettingError(path, f"is none of its keys: {', '.join(COMPONENTS[name])}.")
            earlier = next((each for each in own if each == key), None)
            if earlier is None or (is_override(key) and not is_override(earlier)):
                own = {k: v for k, v in own.items() if k != key} | {key: value}
            elif own[key] != value and (is_override(key) or not is_override(earlier)):
                raise SettingError(path, f"env.{key} sets the same thing. Use only that.")
    for name, known in COMPONENTS.items():
        if name not in dict(components) and own.keys().isdisjoint(known):
            raise SettingError(
                "components",
                f"has no {name}, which is always in force. List it, or write the keys of the "
                f"components directly under env, as in env.{known[0]}.",
            )
    return own


def _components(entries: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if isinstance(entries, Mapping):
        entries = [{name: keys} for name, keys in entries.items()]
    for index, entry in enumerate(entries if isinstance(entries, list | tuple) else [entries]):
        name, keys = entry, None
        if isinstance(entry, Mapping) and len(entry) == 1:
            ((name, keys),) = entry.items()
        if not (isinstance(name, str) and name in COMPONENTS and isinstance(keys, Mapping | None)):
            raise SettingError(
                ("components", index),
                f"must be one of {', '.join(COMPONENTS)}, with its keys indented below the name.",
            )
        yield name, keys or {}
