"""Results that are computed once, and then read from a JSON file."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from ermas.runs.files import write_json

Result = TypeVar("Result")


def read_cached(path: Path) -> Any:
    """What the file holds, or None if it is missing or damaged."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None


def cached(path: Path, compute: Callable[[], Result]) -> Result:
    """The result in `path`, which is computed and written first if it is not there.

    The file's name, or its folder's, must change with everything that the result depends on.
    """
    if read_cached(path) is None:
        write_json(path, compute())
    return cast(Result, read_cached(path))
