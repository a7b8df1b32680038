"""A task is a game's settings with other values for the keys that may change once it is built."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal, Protocol, Self, TypeVar

from ermas_envs.errors import InputError, SettingError
from ermas_envs.keys import KeyPath, Names, dotted, leaves, walk


class Settings(Protocol):
    """What this module needs of a `GameSettings`."""

    def task_keys(self) -> tuple[str, ...]: ...

    def agents_present(self) -> int: ...

    def model_dump(self, *, mode: Literal["json"]) -> dict[str, Any]: ...

    @classmethod
    def model_validate(cls, values: Any, /) -> Self: ...


AnySettings = TypeVar("AnySettings", bound=Settings)


def _by_key(settings: Settings) -> dict[str, Any]:
    return dict(leaves(settings.model_dump(mode="json"), settings.task_keys()))


def _assign(values: Any, path: KeyPath, value: Any) -> None:
    for step in path:
        is_components = isinstance(values, list)
        holder = next(item for item in values if step in item) if is_components else values
        values = holder.setdefault(step, {})
    holder[path[-1]] = value


def _same(old: Any, new: Any) -> bool:
    """A config hands booleans over as text."""
    return bool(old == new or (isinstance(old, bool) and str(old).lower() == new))


def _refusal(settings: Settings, key: str, known: list[str]) -> str:
    free = settings.task_keys()
    if key not in known and (close := get_close_matches(key, [*free, *known], n=1)):
        return f"is not a key of this game. Did you mean {close[0]}?"
    problem = (
        "cannot change once the game is built" if key in known else "is not a key of this game"
    )
    return f"{problem}. A task may change {', '.join(free) or 'nothing in this game'}."


def task_of(settings: AnySettings, changes: Mapping[str, Any]) -> AnySettings:
    """`settings` with `changes`, which are nested as in an `env` section.

    Raises `SettingError` for a key that is fixed, and pydantic's `ValidationError` for a bad value.
    """
    values, free = settings.model_dump(mode="json"), settings.task_keys()
    present = _by_key(settings)
    for path, value in walk(changes, free):
        key = dotted(path)
        if key in free:
            _assign(values, tuple(key.split(".")), value)
        elif not isinstance(value, Names) and not (key in present and _same(present[key], value)):
            raise SettingError(path, _refusal(settings, key, list(present)))
    return settings.model_validate(values)


def task_values(settings: Settings) -> dict[str, Any]:
    """The value of each key that a task may change, in a form that `task_of` accepts."""
    values = _by_key(settings) | {"active_agents": settings.agents_present()}
    return {key: values[key] for key in settings.task_keys() if key in values}


def check_active_agents(active_agents: int | None, n_agents: int) -> None:
    if active_agents is not None and active_agents > n_agents:
        raise SettingError(
            "active_agents",
            f"is {active_agents}, but n_agents is {n_agents}. Set env.n_agents to the most agents "
            "that ever take part.",
        )


def check_task(settings: Settings, task: Settings) -> None:
    """Refuse a task that a game built from `settings` cannot take up."""
    if task is settings:
        return
    old, new = _by_key(settings), _by_key(task)
    for key in old | new:
        if old.get(key) != new.get(key) and key not in settings.task_keys():
            raise InputError(f"env.{key} {_refusal(settings, key, [key])}")
