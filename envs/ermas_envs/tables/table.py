"""A user's table: wages, types or regions by named columns, or a planner's rows of numbers."""

import math
import re
import unicodedata
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.tables import MOST_NAMES
from ermas_envs.tables.cells import OPENING_ROWS, header_and_body, read_cells, width
from ermas_envs.tables.numbers import COMMA, POINT, is_number, marks_in_use, readings

_TOTAL = re.compile(r"((\w+ )?(sub-?)?totals?|sum)( \(.*\))?:?", re.IGNORECASE)
_MAYBE_TOTAL = re.compile(
    r"\b(total\w*|all(?! other)|overall|whole|everyone|national|gesamt|insgesamt|summe"
    r"|somme|suma|totaal|ensemble|итого|всего)\b|[合总總][计計]",
    re.IGNORECASE,
)


class TableFile:
    """Columns by name, in any letter case. Every fault is an `InputError` with the file and line.

    A column is converted when it is asked for, so the others may hold anything.
    """

    def __init__(self, path: str | PathLike[str], has_header: bool = True):
        self.path = Path(path)
        self._cells, self._separator = read_cells(self.path, has_header)
        header, self._rows = header_and_body(self._cells)
        if not len(self._rows):
            raise InputError(f"{self.path}: holds no numbers or other values. Give it rows.")
        self.lines: list[int] = self._rows.index.tolist()
        """The line of each row of values."""
        self.names: list[str] = [] if header is None else list(map(_composed, header))
        del self.names[width(self.names) :]
        self._header_line = None if header is None else header.name
        if has_header:
            self._check_rows()

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return bool(self._columns_called(name))

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}"

    def numeric_names(self, besides: str) -> list[str]:
        """The other columns that start with a number."""
        first, known = self._rows.iloc[0], self._column(besides)
        named = [(column, name) for column, name in enumerate(self.names) if name]
        return [name for column, name in named if column != known and is_number(first[column])]

    def texts(self, name: str) -> list[str]:
        return list(map(_composed, self._rows[self._column(name)]))

    def values(self, name: str) -> NDArray[Any]:
        """Booleans, words or numbers. With one number in it, a column must hold only numbers."""
        cells = self.texts(name)
        distinct = set(cells)
        if {cell.casefold() for cell in distinct} <= {"true", "false"}:
            return np.array([cell.casefold() == "true" for cell in cells])
        if all(distinct) and not any(map(is_number, distinct)):
            return np.array(cells)
        return self.numbers(name)

    def numbers(self, name: str, minimum: float = -math.inf) -> NDArray[np.float64]:
        """A column of finite numbers, none of them below `minimum`."""
        column = self._column(name)
        values = self._numbers(column, name)
        for row in np.flatnonzero(values < minimum)[:1]:
            raise InputError(
                f"{self.place(row)}: the column {name} holds {self._rows[column].iloc[row]}, but "
                f"must be at least {minimum:g}. Correct it, or remove the row."
            )
        self._refuse_sum(name, values)
        return values

    def matrix(self) -> NDArray[np.float64]:
        """Every column in the file's order, except a first one that labels the rows."""
        if any(map(is_number, self.names)):
            raise InputError(
                f"{self.path}:{self._header_line}: mixes numbers and words. Give only numbers, "
                "below a header of words or none."
            )
        widths = np.array([width(row) for row in self._rows.to_numpy()])
        for row in np.flatnonzero(widths != widths[0])[:1]:
            raise InputError(
                f"{self.place(row)}: has {widths[row]} values, where others have {widths[0]}."
            )
        has_labels = self.names[:1] == [""] or not any(map(is_number, self._rows[0]))
        columns = range(int(has_labels and widths[0] > 1), widths[0])
        return np.column_stack([self._numbers(column, str(column + 1)) for column in columns])

    def _check_rows(self) -> None:
        if not self.names:
            raise InputError(
                f"{self.place(0)}: has a number, but no header comes before it. "
                "Start the file with a row that gives each column a name that is not a number."
            )
        unnamed = self._rows.iloc[:, len(self.names) :]
        for row in np.flatnonzero((unnamed != "").any(axis=1))[:1]:
            raise InputError(
                f"{self.place(row)}: has {width(self._rows.iloc[row])} values, but the header on "
                f"line {self._header_line} has {len(self.names)}. Name every column, and write "
                "numbers as in 1234.5."
            )
        distinct = pd.unique(self._rows.to_numpy().ravel())
        for cell in distinct:
            if self._separator and self._separator in cell.partition("\n")[2]:
                raise InputError(
                    f"{self._place_of(cell)}: a quotation mark opens here, and takes in the next "
                    "rows. Close it, or put the cell on one line."
                )
            if _TOTAL.fullmatch(cell):
                raise InputError(
                    f"{self._place_of(cell)}: is a row of totals. Remove it, or if it is not one, "
                    f"write something else for {cell!r}."
                )

    def _place_of(self, cell: str) -> str:
        return self.place(int((self._rows == cell).any(axis=1).argmax()))

    def _refuse_sum(self, name: str, values: NDArray[np.float64]) -> None:
        """Notice a row of totals under another name, by a value that is the sum of the others."""
        row = int(values.argmax())
        if len(values) < 3 or values[row] <= 0 or values.min() < 0:
            return
        others = np.delete(values / values[row], row)
        if np.count_nonzero(others) < 2 or abs(others.sum() - 1) > 0.005:
            return
        # Weights such as 2, 1 and 1 are no rarity, so there must be a second sign.
        is_blank = (self._rows == "").to_numpy()
        lacks_label = (is_blank[row] & (is_blank.sum(axis=0) == 1)).any()
        is_labelled = any(map(_MAYBE_TOTAL.search, self._rows.iloc[row]))
        has_many_digits = float(f"{values[row]:.3g}") != values[row]
        is_no_coincidence = has_many_digits and len(set(others)) > 2
        if lacks_label or is_labelled or (is_no_coincidence and abs(others.sum() - 1) < 1e-12):
            raise InputError(
                f"{self.place(row)}: is a row of totals, since its {name} is the sum of all the "
                "others. Remove it, or if it is not one, change its label or split it in two."
            )

    def _columns_called(self, name: str) -> list[int]:
        """An exact name counts first, then one in another letter case, and then a plural."""
        plain = list(map(_plain, self.names))
        for names, wanted in (self.names, name), (plain, _plain(name)), (plain, _plain(name) + "s"):
            if columns := [column for column, own in enumerate(names) if own == wanted]:
                return columns
        return []

    def _column(self, name: str) -> int:
        columns, place = self._columns_called(name), f"{self.path}:{self._header_line}"
        if len(columns) == 1:
            return columns[0]
        if columns:
            raise InputError(f"{place}: {len(columns)} columns are called {name}. Rename one.")
        for line, cells in self._cells[self._cells.index < self._header_line].iterrows():
            if _plain(name) in map(_plain, cells):
                raise InputError(
                    f"{place}: has {', '.join(self.names)[:40]!r} where the numbers below the "
                    f"header on line {line} should begin. Write numbers there, or remove the row."
                )
        shown = ", ".join(repr(own[:60]) for own in self.names[:MOST_NAMES])
        more = ", …" * (len(self.names) > MOST_NAMES)
        raise InputError(f"{place}: there is no column {name!r}. The header has {shown}{more}.")

    def _numbers(self, column: int, name: str) -> NDArray[np.float64]:
        places, cells = pd.factorize(self._rows[column].to_numpy())
        found = list(map(readings, cells))
        mark = None
        values = np.empty(len(cells))
        for index, (cell, options) in enumerate(zip(cells, found, strict=True)):
            distinct = set(options.values())
            if len(distinct) > 1:
                mark = mark or self._decimal_mark(cells.tolist())
                distinct = {options[mark]} if mark else distinct
            if len(distinct) != 1 or not math.isfinite(value := distinct.pop()):
                place = self.place(int((places == index).argmax()))
                raise InputError(f"{place}: {_fault(cell, name, options)}")
            values[index] = value
        return values[places]

    def _decimal_mark(self, cells: list[str]) -> str | None:
        """For a column with cells such as 1,200 or 1.200. None if the file leaves it open."""
        marks = marks_in_use(cells)
        if not marks:
            opening = self._rows.head(OPENING_ROWS).to_numpy().T
            numeric = [column for column in opening if all(map(is_number, column))]
            marks = marks_in_use(cell for column in numeric for cell in column)
        if marks:
            return marks.pop() if len(marks) == 1 else None
        # Spreadsheets use these separators where the decimal mark is a comma.
        if self._separator in (";", "\t") or any(COMMA in cell for cell in cells):
            return None
        # A program that writes 1.2 as 1.200 would write 800 as 800.000.
        is_padded = any(POINT in cell and cell.endswith("0") for cell in cells)
        return None if is_padded and not all(POINT in cell for cell in cells) else POINT


def _fault(cell: str, name: str, options: dict[str, float]) -> str:
    if len(set(options.values())) > 1:
        decimal, thousands = sorted(options.values(), key=abs)
        return (
            f"{cell} in the column {name} could be {thousands:g} or a decimal. Write it as "
            f"{thousands:g}, or as {decimal:.4f}."
        )
    found = f"holds {cell[:40]!r}" if cell else "is empty"
    return f"the column {name} {found}. Write a plain number, such as 1234.5, or remove the row."


def _composed(text: str) -> str:
    """Some programs save a letter and its accent apart, which Python takes for another word."""
    return unicodedata.normalize("NFC", text)


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
