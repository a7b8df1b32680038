"""What a cell such as `$1,200.50`, `1.200,5` or `30%` is worth."""

import re
from collections.abc import Iterable

POINT, COMMA = ".", ","

_TYPOGRAPHY = str.maketrans("−’．\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "-'.  ")
_CURRENCY = r"[$€£¥₹₩₽₺₪]"
_NUMBER = re.compile(
    rf"(?P<before>[-+]? ?{_CURRENCY}? ?|{_CURRENCY} ?[-+])"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]{0,500}[\d.,])?)(?:[eE](?P<exponent>[-+]?\d{1,4}))?"
    rf" ?(?:{_CURRENCY}|(?P<percent>%))?"
)
# By decimal mark. India puts thousands in groups of two, as in 1,20,000.
_DIGITS = {
    POINT: re.compile(r"(\d*|[1-9]\d{0,2}(([,' ])\d{3}(\3\d{3})*|(,\d\d)+,\d{3}))(\.\d*)?"),
    COMMA: re.compile(r"(\d*|[1-9]\d{0,2}([.' ])\d{3}(\2\d{3})*)(,\d+)?"),
}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that it allows. Empty if it is no number."""
    match = _NUMBER.fullmatch(cell.translate(_TYPOGRAPHY))
    if match is None:
        return {}
    sign = "-" if "-" in match["before"] else ""
    exponent = int(match["exponent"] or 0) - (2 if match["percent"] else 0)
    values = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(match["digits"]):
            digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(mark, POINT)
            values[mark] = float(f"{sign}{digits}e{exponent}")
    if len(values) > 1 and COMMA in match["digits"] and re.search("[$£¥₹₩]", match["before"]):
        del values[COMMA]  # Nobody writes these currencies with three decimals after a comma.
    return values


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def marks_in_use(cells: Iterable[str]) -> set[str]:
    """The decimal marks of the numbers that can be read in only one way, such as 0,5."""
    return {mark for found in map(readings, cells) if len(found) == 1 for mark in found}
