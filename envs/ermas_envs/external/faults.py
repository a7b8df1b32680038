"""What goes wrong in a user's environment, said in one line."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ermas_envs.errors import InputError, SettingError

_OURS = str(Path(__file__).parent)
_MOST_NAMES = 12


class UnsupportedError(InputError):
    """The environment does something that we refuse. `key` is the key of `env` to change."""

    def __init__(self, message: str, key: str = "factory"):
        super().__init__(message)
        self.key = key


@contextmanager
def blaming(action: str) -> Iterator[None]:
    """Turn an exception in the user's code into a refusal that says where it was raised."""
    try:
        yield
    except UnsupportedError:
        raise
    except (Exception, SystemExit) as error:
        raise raised(action, error) from error


@contextmanager
def as_setting_error() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise SettingError(error.key, str(error)) from error


def raised(action: str, error: BaseException) -> UnsupportedError:
    if isinstance(error, InputError):
        return UnsupportedError(str(error))
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_theirs = not last.filename.startswith((_OURS, "<frozen"))
    place = f" at {last.filename}:{last.lineno}" if is_theirs else ""
    text = " ".join((str(error) or last.line or "").split()).rstrip(".")
    return UnsupportedError(f"{action} raised {type(error).__name__}{place}{text and ': '}{text}.")


def listed(names: list[object]) -> str:
    return ", ".join(map(str, names[:_MOST_NAMES])) + ", …" * (len(names) > _MOST_NAMES)
