"""From an `env` section to its settings class."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, cast

from ermas_envs.protocol import GameSettings, SettingError

_SETTINGS = {
    "toy": "ermas_envs.grid.settings:BimatrixSettings",
    "cooptoy3": "ermas_envs.grid.settings:NMatrixSettings",
    "aie": "ermas_envs.economy.settings:EconomySettings",
    "normal_form": "ermas_envs.normal_form.settings:NormalFormSettings",
    "pandemic": "ermas_envs.pandemic.settings:PandemicSettings",
    "custom": "ermas_envs.external.settings:CustomSettings",
}
ALIASES = {"bimatrix": "toy", "nmatrix": "cooptoy3"}
GAME_NAMES = tuple(_SETTINGS)


def game_name(section: Mapping[str, Any]) -> str:
    """The canonical `env_name` of a section.

    A factory implies `custom`, and economy keys imply `aie`. The default is the N-matrix game.
    """
    name = section.get("env_name")
    if name is None and "factory" in section:
        return "custom"
    if name is None:
        return "aie" if "scenario_name" in section or "components" in section else "cooptoy3"
    if not isinstance(name, str) or ALIASES.get(name, name) not in _SETTINGS:
        known = ", ".join([*_SETTINGS, *ALIASES])
        raise SettingError("env_name", f"there is no game called {name!r}. Choose from {known}.")
    return ALIASES.get(name, name)


def settings_class(name: str) -> type[GameSettings]:
    module, attribute = _SETTINGS[name].split(":")
    return cast(type[GameSettings], getattr(import_module(module), attribute))


def parse_settings(section: Mapping[str, Any]) -> GameSettings:
    """Validate an `env` section. Raises pydantic's `ValidationError` or `SettingError`."""
    name = game_name(section)
    return settings_class(name).model_validate({**section, "env_name": name})
