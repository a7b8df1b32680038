"""How each type of a mechanism acts in the worst case, on the pages of designs and audits."""

from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from ermas.display.tables import Table
from ermas.reporting.page import Section
from ermas.reporting.reading import figure

MOST_EPSILONS = 12
COLUMNS = {
    "weight": "share",
    "nominal_action": "nominal action",
    "worst_action": "in the worst case",
    "regret": "regret",
}


def deviation_sections(rows: Sequence[Mapping[str, Any]], type_name: str) -> list[Section]:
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
