"""The parts of a page, and their HTML. The template escapes all text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ermas.display.tables import Table
from ermas.reporting.charts import Chart

MOST_ROWS, MOST_COLUMNS = 200, 24


@dataclass(frozen=True)
class Picture:
    caption: str
    uri: str
    wide: bool
    """A wide picture scrolls on a narrow screen, where its text would be too small."""


@dataclass(frozen=True)
class Bars:
    """A table of shares from 0 to 1, each drawn as a bar. None is an unknown share."""

    title: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[float | None]]]
    footer: Sequence[str] = ()
    """A last row of text."""


@dataclass(frozen=True)
class Cards:
    cards: Sequence[Bars | Chart]
    style: str = "cards"
    """Their class in the style sheet. Those of `charts` stretch to fill a grid."""


@dataclass(frozen=True)
class Listing:
    text: str


@dataclass(frozen=True)
class Prose:
    html: str
    """The only text that is not escaped, so only a renderer that escapes may make it."""


Block = str | Table | Picture | Cards | Listing | Prose


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    facts: dict[str, Any]
    """Those that are None are left out."""
    sections: Sequence[Section]
    warnings: Sequence[str] = ()


def render(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    template = environment.get_template("page.html")
    return template.render(page=page, most_rows=MOST_ROWS, most_columns=MOST_COLUMNS)
