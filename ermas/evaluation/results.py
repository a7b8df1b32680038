"""`results.csv`. Text that a spreadsheet would take for a formula gets an apostrophe in front."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ermas.runs.files import write_atomically
from ermas_envs.errors import InputError

RESULTS_FILE = "results.csv"
COLUMNS = ("method", "condition", "seed", "planner_return")
TEXT_COLUMNS: tuple[str, ...] = (
    "method",
    "condition",
    "planner",
    "setting",
    "family",
    "test_agents",
    "kind",
)
TEXT_COLUMNS += ("deviations", "beaten_by")
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")

Row = dict[str, Any]
Results = pd.DataFrame | Sequence[Row]
"""One row for each trial, in either form."""


def write_results(path: Path, results: Results, first: Sequence[str] = COLUMNS) -> list[Row]:
    """Returns the rows as they read back, so that tables and plots show only what the file has."""
    if isinstance(results, pd.DataFrame):
        records = results.astype(object).where(results.notna(), None).to_dict("records")
        results = [{str(column): value for column, value in row.items()} for row in records]
    write_atomically(path, csv_text(results, first))
    return read_results(path)


def csv_text(rows: Sequence[Row], first: Sequence[str] = ()) -> str:
    """No text in it can be taken for a spreadsheet's formula."""
    columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def read_results(path: Path) -> list[Row]:
    """An empty cell is None. A row with too few or too many cells is refused."""
    rows = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, strict=True)
            for row in reader:
                if None in row or None in row.values():
                    raise InputError(
                        f"{path}:{reader.line_num}: this row does not have a cell for each column, "
                        "so the file was cut short or edited. Its own command writes it again."
                    )
                rows.append({column: _value(column, cell) for column, cell in row.items()})
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: cannot read these results: {error}.") from error
    return rows


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_NEEDS_APOSTROPHE) else value


def _value(column: str, cell: str | None) -> Any:
    if not cell:
        return None
    for number in () if column in TEXT_COLUMNS else (int, float):
        try:
            return number(cell)
        except ValueError:
            continue
    return cell.removeprefix("'")


def distinct(rows: Iterable[Row], column: str) -> list[Any]:
    """In the order of first appearance."""
    return list(dict.fromkeys(row.get(column) for row in rows))


def where(rows: Iterable[Row], **values: Any) -> list[Row]:
    return [row for row in rows if all(row.get(key) == value for key, value in values.items())]
