"""The page of a mechanism's designs."""

from pathlib import Path

from ermas.designing.record import PLOT_FILE, read_design
from ermas.designing.tables import explanations, tables_of
from ermas.reporting.deviations import deviation_sections
from ermas.reporting.page import Page, Section
from ermas.reporting.reading import figure, pictures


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
