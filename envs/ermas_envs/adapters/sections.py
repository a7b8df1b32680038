"""Check an `env` section that was given in Python."""

import difflib
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from ermas_envs.errors import InputError
from ermas_envs.keys import dotted
from ermas_envs.protocol import GameSettings, SettingError
from ermas_envs.registry import game_name, parse_settings, settings_class
from ermas_envs.tasks import task_of


def checked_settings(section: object, implied_game: str | None = None) -> GameSettings:
    """The settings of `section`, with files found from the working directory."""
    if not isinstance(section, Mapping):
        raise InputError(
            f"env: expected a mapping such as {{'env_name': 'nmatrix'}}, not {section!r}."
        )
    values = {**section, "env_name": section.get("env_name") or implied_game}
    try:
        name = game_name(values)
        if implied_game not in (None, name):
            raise SettingError(
                "env_name",
                f"is {values['env_name']!r}, but this class plays {implied_game!r}. "
                "Remove the key, or use that game's class.",
            )
        settings = parse_settings(values).locate_files(_existing_file)
    except SettingError as error:
        raise InputError(f"{_dotted(error.key)}: {error}") from None
    except ValidationError as error:
        raise InputError(_first_problem(error, settings_class(name).model_fields)) from None
    for notice in settings.notices():
        warnings.warn(notice, stacklevel=3)
    return settings


def checked_task(settings: GameSettings, changes: object) -> GameSettings:
    """`settings` with changes that a game which is already built can take up."""
    if not isinstance(changes, Mapping):
        raise InputError(f"task: expected a mapping of keys of env, not {changes!r}.")
    try:
        return task_of(settings, changes)
    except SettingError as error:
        raise InputError(f"{_dotted(error.key)}: {error}") from None
    except ValidationError as error:
        raise InputError(_first_problem(error, type(settings).model_fields)) from None


def _existing_file(name: str) -> Path | None:
    try:
        path = Path(name).expanduser().resolve()
        return path if path.is_file() else None
    except (OSError, RuntimeError, ValueError):
        return None


def _dotted(key: Iterable[str | int]) -> str:
    return dotted(["env", *key])


def _first_problem(error: ValidationError, known_keys: Iterable[str]) -> str:
    problem = error.errors()[0]
    key, cause = problem["loc"], problem.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return f"{_dotted([*key, *cause.key])}: {cause}"
    if problem["type"] != "extra_forbidden":
        return f"{_dotted(key)}: {cause or problem['msg']} (got {problem['input']!r})."
    nearest = difflib.get_close_matches(str(key[0]), known_keys, n=1) if len(key) == 1 else []
    hint = f"Did you mean {_dotted(nearest)}?" if nearest else "Remove it."
    return f"unknown key {_dotted(key)}. {hint}"
