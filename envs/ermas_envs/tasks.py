"""A task is a game's settings with other values for the keys that may change once it is built."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from ermas_envs.errors import InputError, SettingError

if TYPE_CHECKING:
    from ermas_envs.protocol import GameSettings

KeyPath = tuple[str, ...]


def _is_components(value: Any) -> bool:
    """Whether it is a list of one-key mappings, whose items then go by their keys."""
    items = value if isinstance(value, list | tuple) else ()
    return bool(items) and all(isinstance(item, Mapping) and len(item) == 1 for item in items)


def _leaves(value: Any, free: tuple[str, ...], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """The value of a key in `free` is one leaf, whatever it holds."""
    if ".".join(path) in free:
        yield path, value
    elif _is_components(value):
        for item in value:
            yield from _leaves({name: keys or {} for name, keys in item.items()}, free, path)
    elif isinstance(value, Mapping):
        for key, child in value.items():
            yield from _leaves(child, free, (*path, str(key)))
    else:
        yield path, value


def _by_key(settings: "GameSettings") -> dict[str, Any]:
    leaves = _leaves(settings.model_dump(mode="json"), settings.task_keys())
    return {".".join(path): value for path, value in leaves}


def _assign(values: Any, path: KeyPath, value: Any) -> None:
    for step in path:
        holder = next(item for item in values if step in item) if _is_components(values) else values
        values = holder.setdefault(step, {})
    holder[path[-1]] = value


def _same(old: Any, new: Any) -> bool:
    """A config hands booleans over as text."""
    return bool(old == new or (isinstance(old, bool) and str(old).lower() == new))


def _refusal(settings: "GameSettings", key: str, known: list[str]) -> str:
    free = settings.task_keys()
    if key not in known and (close := get_close_matches(key, [*free, *known], n=1)):
        return f"is not a key of this game. Did you mean {close[0]}?"
    problem = (
        "cannot change once the game is built" if key in known else "is not a key of this game"
    )
    return f"{problem}. A task may change {', '.join(free) or 'nothing in this game'}."


def task_of(settings: "GameSettings", changes: Mapping[str, Any]) -> "GameSettings":
    """`settings` with `changes`, which are nested as in an `env` section.

    Raises `SettingError` for a key that is fixed, and pydantic's `ValidationError` for a bad value.
    """
    values, free = settings.model_dump(mode="json"), settings.task_keys()
    present = dict(_leaves(values, free))
    for path, value in _leaves(changes, free):
        if ".".join(path) in free:
            _assign(values, tuple(".".join(path).split(".")), value)
        elif path not in present or not _same(present[path], value):
            known = [".".join(each) for each in present]
            raise SettingError(path, _refusal(settings, ".".join(path), known))
    return settings.model_validate(values)


def task_values(settings: "GameSettings") -> dict[str, Any]:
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


def check_task(settings: "GameSettings", task: "GameSettings") -> None:
    """Refuse a task that a game built from `settings` cannot take up."""
    if task is settings:
        return
    old, new = _by_key(settings), _by_key(task)
    for key in old | new:
        if old.get(key) != new.get(key) and key not in settings.task_keys():
            raise InputError(f"env.{key} {_refusal(settings, key, [key])}")
