"""The page of a mechanism's designs."""

from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from ermas.designing.record import PLOT_FILE, read_design
from ermas.designing.tables import explanations, tables_of
from ermas.display.tables import Table
from ermas.reporting.page import Page, Section
from ermas.reporting.reading import figure, pictures

MOST_EPSILONS = 12
COLUMNS = {
    "weight": "share",
    "nominal_action": "nominal action",
    "worst_action": "in the worst case",
    "regret": "regret",
}


def design_page(folder: Path, title: str) -> Page:
    record = read_design(folder)
    mechanism = record["mechanism"]
    facts = {name.capitalize(): figure(mechanism[name]) for name in ("agents", "types", "actions")}
    facts |= {"Method": record["method"], "Effort": record["effort"]}
    sections = [
        Section("Designs", [*pictures([folder / PLOT_FILE]), *tables_of(record)]),
        Section("How to read them", explanations(record)),
        *deviation_sections(record["deviations"], mechanism["type_name"]),
    ]
    return Page("Design", title, facts, sections)


def deviation_sections(rows: Sequence[Mapping[str, Any]], type_name: str) -> list[Section]:
    """How each type of a mechanism acts in the worst case. An audit's page has them too."""
    sections = []
    for epsilon, own in islice(groupby(rows, lambda row: row["epsilon"]), MOST_EPSILONS):
        cells = [
            [
                str(row["agent"]),
                row["type"] if isinstance(row["type"], str) else figure(row["type"]),
                *(figure(row[key] and round(row[key], 10) + 0.0) for key in COLUMNS),
            ]
            for row in own
        ]
        table = Table("Actions are means.", ["agent", type_name, *COLUMNS.values()], cells, 2)
        sections.append(Section(f"Each type at ε = {epsilon:g}", [table], folded=True))
    return sections
