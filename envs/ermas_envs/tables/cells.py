"""Open a table's file with pandas, and find where its header and its rows are."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from ermas_envs.errors import InputError
from ermas_envs.tables import TYPED_SUFFIXES, WORKBOOKS
from ermas_envs.tables.numbers import is_number
from ermas_envs.text_files import decode

MAX_BYTES = 100_000_000
MAX_CELLS = 50_000_000
OPENING_ROWS = 100
"""The separator and the header are found in these."""
SEPARATORS = "\t;|,"
"""In order of preference: a file with semicolons may have decimal commas."""

_PACKAGES = WORKBOOKS | {".parquet": "pyarrow", ".zst": "zstandard"}


class Cells(NamedTuple):
    rows: pd.DataFrame
    """Text, without the rows that are empty. The index holds each row's line in the file."""
    separator: str = ""
    """Empty unless the file is text with several columns."""


def read_cells(path: Path, has_header: bool) -> Cells:
    """Without `has_header`, a line of text above the numbers may be a mere title."""
    suffix = path.suffix.lower()
    try:
        _check_size(path, path.stat().st_size)
        if suffix in TYPED_SUFFIXES:
            return Cells(_tidy(_read_typed(path.absolute(), suffix)))
        with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as opened:
            content = opened.handle.read(MAX_BYTES + 1)
        _check_size(path, len(content))
        return _split(path, decode(content), has_header)
    except InputError:
        raise
    except ImportError as error:
        package = _PACKAGES.get(suffix, error.name)
        raise InputError(f"{path}: to read this format, run: pip install {package}") from error
    except pd.errors.ParserError as error:
        if row := re.search(r"inside string starting at row (\d+)", str(error)):
            raise InputError(
                f"{path}:{int(row[1]) + 1}: a quotation mark opens here, and never closes."
            ) from error
        raise InputError(f"{path}: {str(error).strip()}. Check its quotation marks.") from error
    except Exception as error:  # Each format's package has its own errors for a damaged file.
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise InputError(f"{path}: cannot read: {reason.rstrip('.')}.") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: is over {MAX_BYTES // 10**6} MB. Keep fewer columns or rows.")


def _read_typed(path: Path, suffix: str) -> pd.DataFrame:
    """A format that stores numbers as such. The names of its columns become line 1."""
    if suffix in WORKBOOKS:
        book = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False)
        sheets = [sheet.map(_as_text) for sheet in book.values()]
        with_numbers = (each for each in sheets if any(map(is_number, each.to_numpy().flat)))
        text = next(with_numbers, sheets[0])
    else:
        frame = pd.read_parquet(path) if suffix == ".parquet" else pd.read_stata(path)
        frame = frame.reset_index(drop=not any(frame.index.names))
        columns = [[str(name), *map(_as_text, frame[name].to_numpy())] for name in frame]
        text = pd.DataFrame(dict(enumerate(columns)))
    return text.set_axis(text.index + 1)


def _as_text(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    # As 1.1250, the number 1.125 cannot be taken for thousands.
    has_three_decimals = isinstance(value, float | np.floating) and str(value)[-4:-3] == "."
    return f"{value!s}0" if has_three_decimals and "e" not in str(value) else str(value)


def _split(path: Path, text: str, has_header: bool) -> Cells:
    opening = text.lstrip("\n")

    def suitability(separator: str) -> tuple[bool, bool, bool]:
        """Whether it sets numbers apart, in rows as wide as their header, in several columns."""
        try:
            rows = _parse(path, opening, separator, OPENING_ROWS)
        except pd.errors.ParserError:  # It is reported below, if this is the separator.
            rows = _parse(path, opening.replace('"', ""), separator, OPENING_ROWS)
        header, body = header_and_body(rows)
        widths = [width(row) for row in body.to_numpy()] or [0]
        most = width(header) if header is not None and has_header else widths[0]
        fits = 2 * sum(each <= most for each in widths) > len(widths)
        has_numbers = 2 * sum(any(map(is_number, row)) for row in body.to_numpy()) > len(body)
        return has_numbers, fits, np.median(widths).item() > 1

    ranks = {separator: suitability(separator) for separator in SEPARATORS}
    separator = max(ranks, key=ranks.__getitem__)
    rows = _parse(path, text, separator)
    return Cells(rows, separator if ranks[separator][-1] else "")


def _parse(path: Path, text: str, separator: str, count: int | None = None) -> pd.DataFrame:
    lines = text.split("\n", count or -1)[:count]
    columns = 1 + max(line.count(separator) for line in lines)
    if columns * len(lines) > MAX_CELLS:
        raise InputError(f"{path}: has over {MAX_CELLS:,} cells. Keep fewer columns or rows.")
    rows = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,
        names=range(columns),
        nrows=count,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    lines_taken = np.ones(len(rows), int)
    if '"' in text:  # A cell in quotation marks may hold line breaks.
        lines_taken += ["".join(row).count("\n") for row in rows.to_numpy()]
    return _tidy(rows.set_axis(lines_taken.cumsum() - lines_taken + 1))


def _tidy(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.map(lambda cell: cell.strip().strip("\0")).astype(object)
    return rows[(rows != "").any(axis=1)]


def width(row: Any) -> int:
    """The number of cells up to the last that holds something."""
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def header_and_body(rows: pd.DataFrame) -> tuple["pd.Series[str] | None", pd.DataFrame]:
    """Titles and notes above the header are left out.

    A typical row has numbers where most rows do. The header is the row above the first typical
    one that has the most words, or the nearest of several.
    """
    opening = rows.head(OPENING_ROWS).to_numpy()
    if len(rows) > 1 and _numbers_its_columns(opening[0]):
        return rows.iloc[0].map(lambda cell: cell and f"column {cell}"), rows.iloc[1:]
    numbers = [tuple(map(is_number, row)) for row in opening]
    if not any(map(any, numbers)):
        if not len(rows):
            return None, rows
        widths = list(map(width, opening))
        place = widths.index(Counter(reversed(widths)).most_common(1)[0][0])
        return rows.iloc[place], rows.iloc[place + 1 :]
    counts = Counter(filter(any, numbers))
    first = numbers.index(max(counts, key=lambda row: (counts[row], sum(row))))
    used = max(map(width, opening[first:]))
    words = [
        sum(bool(cell) and not is_number(cell) for cell in row[:used]) for row in opening[:first]
    ]
    if not any(words):
        return None, rows
    place = max(range(first), key=lambda place: (words[place], place))
    return rows.iloc[place], rows.iloc[place + 1 :]


def _numbers_its_columns(row: Any) -> bool:
    """pandas heads an array's columns with 0, 1, 2 and so on, after a blank if it has an index."""
    cells = list(row[: width(row)])
    counted = [str(number) for number in range(len(cells))]
    return len(cells) > 2 and cells in (counted, ["", *counted[:-1]])
