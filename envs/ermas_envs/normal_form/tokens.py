"""The tokens of a Gambit file, read one at a time, with errors that give line and column."""

import math
import re
from typing import NoReturn

from ermas_envs.errors import InputError
from ermas_envs.normal_form.table import MAX_PAYOFF

_TOKEN = re.compile(r'[\s,]*+("(?:[^"\\]++|\\.)*+"|[{}"]|[^\s,{}"]++|\Z)', re.DOTALL)
_DECIMAL = r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?"
_NUMBER = re.compile(rf"({_DECIMAL})(?:/({_DECIMAL}))?")
_COMMA_IN_NUMBER = re.compile(r"(?<=[0-9]),(?=[0-9])")
_ESCAPE = re.compile(r'\\(["\\])')


class Tokens:
    """`current` is the next unread token, and empty at the end. Commas count as spaces."""

    def __init__(self, text: str, source: str):
        self._text, self._source = text, source
        self._matches = _TOKEN.finditer(text)
        self.current = ""
        self.position = 0
        self.advance()

    def advance(self) -> str:
        """Return the current token and move past it."""
        token = self.current
        match = next(self._matches, None)
        if match is not None:
            self.current, self.position = match[1], match.start(1)
        if self.current == '"':
            self.fail("this quoted text never ends. Close it with a quote.")
        return token

    @property
    def at_text(self) -> bool:
        return self.current.startswith('"')

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line = self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        raise InputError(f"{self._source}:{line}:{column}: {message}")

    def unexpected(self, wanted: str) -> NoReturn:
        if not self.current:
            self.fail(f"expected {wanted}, but the file ends. Is it cut short?")
        self.fail(f"expected {wanted}, but found {self.current[:30]!r}.")

    def refuse_decimal_commas(self) -> None:
        """Outside an outcome's braces, nothing tells 1,5 from two payoffs."""
        if match := _COMMA_IN_NUMBER.search(self._text, self.position):
            self.fail(
                "a comma stands between digits. Write decimals with a point, and put spaces "
                "between payoffs.",
                match.start(),
            )

    def expect(self, wanted: str, *choices: str) -> None:
        if self.current not in choices:
            self.unexpected(wanted)
        self.advance()

    def text(self, wanted: str) -> str:
        if not self.at_text:
            self.unexpected(f"{wanted} in quotes")
        return _ESCAPE.sub(r"\1", self.advance()[1:-1])

    def integer(self, wanted: str, least: int, most: int) -> int:
        token = self.current
        digits = token.isascii() and token.isdigit() and len(token) < 19
        if not (digits and least <= int(token) <= most):
            self.unexpected(f"{wanted} from {least} to {most:,}")
        return int(self.advance())

    def payoff(self) -> float:
        match = _NUMBER.fullmatch(self.current)
        if match is None:
            self.unexpected("a payoff, such as 3, -0.5, 1e-3 or 2/7")
        divisor = float(match[2] or 1)
        value = float(match[1]) / divisor if 0 < abs(divisor) < math.inf else math.nan
        if not abs(value) <= MAX_PAYOFF:
            self.unexpected(f"a payoff within ±{MAX_PAYOFF:g}")
        self.advance()
        return value
