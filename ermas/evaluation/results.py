"""`results.csv`. Text that a spreadsheet would take for a formula gets an apostrophe in front."""

import csv
import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ermas.runs.files import write_atomically
from ermas_envs.errors import InputError

RESULTS_FILE = "results.csv"
COLUMNS = ("method", "condition", "seed", "planner_return")
_NAMES = ("method", "condition", "planner", "setting", "family", "deviations", "beaten_by")
"""The columns that hold text, even where it looks like a number."""
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")

Row = dict[str, Any]


def write_results(path: Path, rows: Sequence[Row]) -> list[Row]:
    """Returns the rows as they read back, so that tables and plots show only what the file has."""
    write_atomically(path, csv_text(rows, [column for column in COLUMNS if column in rows[0]]))
    return read_results(path)


def csv_text(rows: Sequence[Row], first: Sequence[str] = ()) -> str:
    columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def read_results(path: Path) -> list[Row]:
    """An empty cell is None. A row with too few or too many cells is refused."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, strict=True))
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: cannot read these results: {error}.") from error
    for line, row in enumerate(rows, start=2):
        if None in row or None in row.values():
            raise InputError(
                f"{path}:{line}: this row does not have a cell for each column, so the file was "
                "cut short or edited. Its own command writes it again."
            )
    return [{column: _value(column, cell) for column, cell in row.items()} for row in rows]


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_NEEDS_APOSTROPHE) else value


def _value(column: str, cell: str) -> Any:
    for number in () if column in _NAMES else (int, float):
        with suppress(ValueError):
            return number(cell)
    return cell.removeprefix("'") or None


def distinct(rows: Iterable[Row], column: str) -> list[Any]:
    """In the order of first appearance."""
    return list(dict.fromkeys(row.get(column) for row in rows))


def where(rows: Iterable[Row], **values: Any) -> list[Row]:
    return [row for row in rows if all(row.get(key) == value for key, value in values.items())]
