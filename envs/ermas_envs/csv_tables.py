"""Read a CSV file with named columns, as people and spreadsheets save it."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError

MAX_CSV_BYTES = 100_000_000
SEPARATORS = "\t;|,"
"""In order of preference: a file with semicolons may have decimal commas."""
OPENING_ROWS = 100
"""The separator and the header are found in these."""
MOST_NAMES = 20

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class CsvTable:
    """Titles above the header and empty rows are passed over, and names match in any letter case.

    A column is converted when it is asked for, so the others may hold anything. Every fault is an
    `InputError` with the file and the line.
    """

    def __init__(self, path: str | PathLike[str]):
        self.path = Path(path)
        self.text = _read_text(self.path)
        self._separator = self._find_separator()
        self._header_line, self.names = self._header()
        self.lines = self._checked_lines()
        """The line of each row of values."""

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return _plain(name) in map(_plain, self.names)

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}"

    def texts(self, name: str) -> list[str]:
        column = self._column(name)
        return [cells[column] if column < len(cells) else "" for _, cells in self._body()]

    def numbers(self, name: str, minimum: float = -math.inf) -> NDArray[np.float64]:
        """A column of finite numbers, none of them below `minimum`."""
        cells = self.texts(name)
        written = cells
        if self._has_decimal_commas(name, cells):
            written = [cell.replace(",", ".") for cell in cells]
        values = np.array([_number(cell) for cell in written])
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            found = f"holds {cells[row][:40]!r}" if cells[row] else "is empty"
            raise InputError(
                f"{self.place(row)}: the column {name} {found}. Write a plain number, such as "
                "1234.5, or remove the row."
            )
        for row in np.flatnonzero(values < minimum)[:1]:
            raise InputError(
                f"{self.place(row)}: the column {name} holds {cells[row]}, but must be at least "
                f"{minimum:g}. Correct it, or remove the row."
            )
        return values

    def _rows(self, separator: str) -> Iterator[Row]:
        """The rows that hold something, without the empty cells at their ends."""
        reader = csv.reader(io.StringIO(self.text), delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for record in reader:
                cells = [cell.strip() for cell in record]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}:{line}: {error}. Check its quotation marks.") from error

    def _body(self) -> Iterator[Row]:
        return (row for row in self._rows(self._separator) if row[0] > self._header_line)

    def _find_separator(self) -> str:
        """The first that sets a number apart in most of the opening rows where any does."""
        counts = {}
        for separator in SEPARATORS:
            rows = islice(self._rows(separator), OPENING_ROWS)
            counts[separator] = sum(len(cells) > 1 and _has_number(cells) for _, cells in rows)
        return next((each for each in SEPARATORS if 2 * counts[each] > max(counts.values())), ",")

    def _header(self) -> Row:
        """The last row above the first one that is as wide as most and has a number."""
        rows = list(islice(self._rows(self._separator), OPENING_ROWS))
        widths = Counter(len(cells) for _, cells in reversed(rows) if _has_number(cells))
        if not widths:
            raise InputError(f"{self.path}: holds no numbers. Give a header, then rows of values.")
        width = widths.most_common(1)[0][0]
        first = next(k for k, (_, c) in enumerate(rows) if len(c) >= width and _has_number(c))
        above = [row for row in rows[:first] if not _has_number(row[1])]
        if not above:
            raise InputError(
                f"{self.path}:{rows[first][0]}: has a number, but no header comes before it. "
                "Start the file with a row that gives each column a name that is not a number."
            )
        return above[-1]

    def _checked_lines(self) -> list[int]:
        lines = []
        for line, cells in self._body():
            if len(cells) > len(self.names):
                raise InputError(
                    f"{self.path}:{line}: has {len(cells)} values, but the header on line "
                    f"{self._header_line} has {len(self.names)}. Name every column, and write "
                    "numbers as in 1234.5."
                )
            if any("\n" in cell and self._separator in cell.partition("\n")[2] for cell in cells):
                raise InputError(
                    f"{self.path}:{line}: a quotation mark opens here, and takes in the next rows. "
                    "Close it, or put the cell on one line."
                )
            lines.append(line)
        if _TOTAL.fullmatch(cells[0]):
            raise InputError(f"{self.path}:{line}: is a row of totals. Remove it.")
        return lines

    def _column(self, name: str) -> int:
        columns = [k for k, own in enumerate(self.names) if _plain(own) == _plain(name)]
        if len(columns) > 1:
            columns = [k for k in columns if self.names[k] == name] or columns
        if len(columns) == 1:
            return columns[0]
        place = f"{self.path}:{self._header_line}"
        if columns:
            raise InputError(f"{place}: {len(columns)} columns are called {name}. Rename one.")
        for line, cells in islice(self._rows(self._separator), OPENING_ROWS):
            if line < self._header_line and _plain(name) in map(_plain, cells):
                raise InputError(
                    f"{place}: has {', '.join(self.names)[:40]!r} where the numbers below the "
                    f"header on line {line} should begin. Write numbers there, or remove the row."
                )
        shown = ", ".join(map(repr, self.names[:MOST_NAMES]))
        more = ", …" * (len(self.names) > MOST_NAMES)
        raise InputError(f"{place}: there is no column {name!r}. The header has {shown}{more}.")

    def _has_decimal_commas(self, name: str, cells: list[str]) -> bool:
        """Refuses 1,234 or 1.234 where the opening rows and the column leave its meaning open."""
        opening = [cell for _, row in islice(self._body(), OPENING_ROWS) for cell in row]
        commas = [cell for cell in opening + cells if _DECIMAL_COMMA.fullmatch(cell)]
        are_decimals = not all(map(_THOUSANDS.fullmatch, commas))
        doubtful = "." if are_decimals else ","
        for row, cell in enumerate(cells if commas else ()):
            if doubtful in cell and _THOUSANDS.fullmatch(cell):
                raise InputError(
                    f"{self.place(row)}: {cell} in the column {name} could be "
                    f"{cell.replace(doubtful, '')} or a decimal. Write every number with a decimal "
                    "point and no thousands separator."
                )
        return are_decimals


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_CSV_BYTES:
            raise InputError(f"{path}: is over {MAX_CSV_BYTES // 10**6} MB. Keep fewer columns.")
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path}: is not text in UTF-8. Save it as CSV in UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}.") from error


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _number(cell: str) -> float:
    try:
        return float(cell.replace("−", "-"))
    except ValueError:
        return math.nan
