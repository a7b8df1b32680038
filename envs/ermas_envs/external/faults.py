"""Refusals of a user's environment, each tied to the key of `env` that has to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from ermas_envs.errors import InputError, SettingError

_MOST_NAMES = 12


class UnsupportedError(InputError):
    """The environment does something that we refuse. `key` is the key of `env` to change."""

    def __init__(self, message: str, key: str = "factory"):
        super().__init__(message)
        self.key = key


@contextmanager
def as_setting_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        key = error.key if isinstance(error, UnsupportedError) else "factory"
        raise SettingError(key, str(error)) from error


def space_name(space: object) -> str:
    """The old `gym` package has spaces of the same names as Gymnasium's."""
    package = type(space).__module__.partition(".")[0]
    return type(space).__name__ if package != "gym" else f"gym's {type(space).__name__}"


def listed(names: list[object]) -> str:
    return ", ".join(map(str, names[:_MOST_NAMES])) + ", …" * (len(names) > _MOST_NAMES)
