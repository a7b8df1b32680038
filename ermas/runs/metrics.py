"""`metrics.jsonl`: one JSON object per line, appended as a run goes and cut back on resume."""

import codecs
import json
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from ermas.runs.files import plain, strict_json, writing

METRICS_FILE = "metrics.jsonl"
STEP_AXIS = "timesteps_total"
SWEEP_AXIS = "sweeps_total"
"""It takes the place of steps in the rows of the exact method, which samples none."""
TAIL_BYTES = 2**18

Row = Mapping[str, Any]


def axis_of(row: Row) -> str:
    """The key of the row's place along a curve."""
    return SWEEP_AXIS if SWEEP_AXIS in row else STEP_AXIS


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: Row) -> None:
        """Write the whole line or none of it. No file stays open: a sweep has thousands."""
        line = (strict_json(row) + "\n").encode()
        with writing(self.path), FileIO(self.path, "a") as file:
            size = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise

    def latest(self) -> dict[str, Any]:
        """The last whole row, even while another process writes. Empty if there is none."""
        with suppress(OSError, ValueError, IndexError), self.path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            if isinstance(row := json.loads(file.read().split(b"\n")[-2]), dict):
                return row
        return {}

    def sync(self) -> None:
        with writing(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())

    def cut_after(self, iteration: int | None) -> int | None:
        """Drop later rows (all, for None) and a torn line. Returns the last iteration left."""
        if not self.path.exists() or self.path.stat().st_size == 0:
            return None
        with writing(self.path), self.path.open("r+b") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                end, last = (0, None) if iteration is None else _last_row(content, iteration)
                size, ends_line = len(content), end == 0 or content[end - 1 : end] == b"\n"
            if end < size:
                file.truncate(end)
            if not ends_line:
                file.seek(end)
                file.write(b"\n")
        return last

    def rows(self) -> Iterator[dict[str, Any]]:
        """Stream the rows, passing over a line that is torn or still being written."""
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from (row for row in map(_parse, file) if row is not None)


def numbers(row: Row) -> dict[str, float]:
    """The entries of `row` that are finite numbers."""
    return {key: value for key, value in plain(row).items() if isinstance(value, int | float)}


def per_agent(row: Row, prefix: str) -> dict[int, float]:
    """The finite values of `<prefix>/agent_I`, by I."""
    start = f"{prefix}/agent_"
    values = numbers({key[len(start) :]: row[key] for key in row if key.startswith(start)})
    return {int(agent): value for agent, value in values.items() if agent.isdecimal()}


def _last_row(content: mmap.mmap, iteration: int) -> tuple[int, int | None]:
    """The end and iteration of the last row up to `iteration`, searching from the file's end."""
    end = len(content)
    while end > 0:
        start = content.rfind(b"\n", 0, end - 1) + 1
        found = (_parse(content[start:end]) or {}).get("iteration")
        if isinstance(found, int | float) and found <= iteration:
            return end, int(found)
        end = start
    return 0, None


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line.removeprefix(codecs.BOM_UTF8).decode())
    except ValueError:
        return None
    return row if isinstance(row, dict) else None
