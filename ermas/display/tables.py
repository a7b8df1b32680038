"""A table of text, for the terminal, for Markdown and for reports."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    """How many columns hold names. The rest hold numbers."""

    def transposed(self, corner: str) -> "Table":
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Table(self.title, [corner, *header[1:]], rows)

    def markdown(self) -> str:
        rule = ["---"] * self.labels + ["--:"] * (len(self.header) - self.labels)
        header, *rows = ([markdown_text(c) for c in row] for row in (self.header, *self.rows))
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([markdown_text(self.title), "", *lines, ""])


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
