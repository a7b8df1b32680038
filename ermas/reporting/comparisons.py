"""The pages of an evaluation and of the figures."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

from ermas.evaluation.plots import PLOT_FILE
from ermas.evaluation.results import RESULTS_FILE, distinct
from ermas.evaluation.tables import caveats, comparison_tables, read_evaluation, verdict
from ermas.reporting.page import Page, Prose, Section
from ermas.reporting.reading import game_caveats, listing, pictures, read_mapping, read_text

BENCH_FILE, METHOD_FILE, FIGURE_RECORD = "bench.yaml", "method.md", ".figure.json"
MOST_CAVEATS, MOST_FIGURES = 20, 4


def evaluation_page(folder: Path, title: str) -> Page:
    bench = listing("The game and the test agents", folder / BENCH_FILE)
    if not (folder / RESULTS_FILE).is_file() or not (rows := read_evaluation(folder)):
        return Page("Evaluation", title, {}, [bench], [_unfinished("evaluation", folder)])
    counted = {"Planners": "method", "Conditions": "condition", "Seeds": "seed"}
    facts = {name: len(distinct(rows, column)) for name, column in counted.items()}
    sections = [
        Section(
            "Results", [verdict(rows), *comparison_tables(rows), *caveats(rows)[:MOST_CAVEATS]]
        ),
        Section("Every seed", pictures([folder / PLOT_FILE])),
        bench,
    ]
    warnings = game_caveats(read_mapping(folder / BENCH_FILE).get("env"))
    return Page("Evaluation", title, facts | {"Trials": len(rows)}, sections, warnings)


def is_figure(folder: Path) -> bool:
    made = (folder / METHOD_FILE).is_file() and (folder / RESULTS_FILE).is_file()
    return made or (folder / FIGURE_RECORD).is_file()


def figure_page(folder: Path, title: str) -> Page:
    record = read_mapping(folder / FIGURE_RECORD)
    facts = {"Figure": record.get("figure"), "Budget": record.get("budget")}
    plots = Section("Plots", pictures(sorted(folder.glob("*.png"), reverse=True)))
    if not (folder / METHOD_FILE).is_file():
        return Page("Figure", title, facts, [plots], [_unfinished("figure", folder)])
    opening, *chapters = re.split(r"^## ", read_text(folder / METHOD_FILE), flags=re.MULTILINE)
    opening = re.sub(r"^!\[.*", "", opening, flags=re.MULTILINE)
    sections = [Section("", [_prose(opening.replace("# ", "## ", 1))]), plots]
    for heading, _, text in (chapter.partition("\n") for chapter in chapters):
        sections.append(Section(heading, [_prose(text)], folded=heading == "Details"))
    return Page("Figure", title, facts, [*sections, listing("Preset", folder / "preset.yaml")])


def figures_page(folders: list[Path], title: str) -> Page:
    """For the directory of `ermas reproduce all`."""
    pages = [figure_page(folder, folder.name) for folder in folders[:MOST_FIGURES]]
    warnings = [f"{page.title}: {warning}" for page in pages for warning in page.warnings]
    if len(folders) > len(pages):
        warnings.append(f"These are the first {len(pages)} of {len(folders):,} figures.")
    sections = [section for page in pages for section in page.sections]
    return Page("Figures", title, {"Figures": len(folders)}, sections, warnings)


def _prose(markdown: str) -> Prose:
    """HTML, links and images in the text stay text."""
    renderer = MarkdownIt("js-default", {"html": False}).disable(["link", "image", "autolink"])
    return Prose(renderer.render(markdown))


def _unfinished(kind: str, folder: Path) -> str:
    done = sum(1 for _ in folder.rglob("summary.json"))
    return f"This {kind} is unfinished: {done:,} runs are done. Its own command continues it."
