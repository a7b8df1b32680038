"""The page of an audit, whose sections also appear on its run's page."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ermas.auditing.findings import curve_table, estimate_cells, explanations
from ermas.auditing.folder import PLOT_FILE, RECORD_FILE, read_audit
from ermas.config.writing import dump_values
from ermas.display.tables import Table
from ermas.reporting.behaviour import behaviour_blocks
from ermas.reporting.designs import deviation_sections
from ermas.reporting.page import Block, Listing, Page, Section
from ermas.reporting.reading import figure, game_caveats, pictures
from ermas_envs.errors import InputError
from ermas_envs.protocol import Legend
from ermas_envs.registry import parse_settings

MOST_NOTES, MOST_WORST_CASES = 20, 4


def audit_page(folder: Path, _: str) -> Page:
    record = read_audit(folder)
    audited, game = record["audited"], record["audited"]["game"]
    facts = {
        "Game": game.get("factory") or game.get("env_name") or game.get("title") or None,
        "Method": record["method"],
        "Checkpoint": None if audited.get("step") is None else f"step {figure(audited['step'])}",
        "Effort": record.get("effort"),
    }
    described = Section("What was audited", [Listing(dump_values(audited))], folded=True)
    sections = [*_sections(folder, record, "Curve"), described]
    return Page("Audit", audited["target"], facts, sections, game_caveats(game))


def audit_sections(folder: Path) -> list[Section]:
    """Empty if the folder holds no audit."""
    if not (folder / RECORD_FILE).is_file():
        return []
    try:
        record = read_audit(folder)
    except InputError as error:
        return [Section("Audit", [str(error)])]
    return _sections(folder, record, f"Audit at step {figure(record['audited'].get('step'))}")


def _sections(folder: Path, record: dict[str, Any], title: str) -> list[Section]:
    notes = [*explanations(record["curve"]), *record["notes"]][-MOST_NOTES:]
    table = curve_table(record["curve"], record["objective"])
    blocks: list[Block] = [table, *notes, *pictures([folder / PLOT_FILE])]
    teams = [_teams_table(record["teams"])] if record.get("teams") else []
    return [
        Section("What the audit's agents do", _behaviour(record)),
        Section(title, blocks),
        Section("Adversary teams", teams, folded=True),
        *deviation_sections(record.get("deviations", []), record.get("type_name", "")),
    ]


def _behaviour(record: dict[str, Any]) -> list[Block]:
    """The nominal agents, and the worst cases at a few points spread over the curve.

    A comparison of planners has neither, and nor has an audit that an earlier version wrote.
    """
    if not (stored := record.get("behaviour")):
        return []
    legend = Legend([])
    with suppress(InputError, ValueError):  # The game's module or file may be gone.
        if "env_name" in (game := record["audited"]["game"]):
            legend = parse_settings(game).legend()
    worst = stored.get("worst_case") or []
    chosen = np.unique(np.linspace(0, len(worst) - 1, min(len(worst), MOST_WORST_CASES)).round())
    behaviours = {"nominal": stored["nominal"]} if stored.get("nominal") else {}
    for point in (worst[int(index)] for index in chosen):
        action = f", planner plays {point['action']}" if "action" in point else ""
        behaviours[f"worst at ε = {point['epsilon']:g}{action}"] = point
    left_out = f"These are {len(chosen)} of {len(worst):,} worst cases. {RECORD_FILE} has them all."
    return [
        *behaviour_blocks(behaviours, legend, record["objective"]),
        *([left_out] if len(chosen) < len(worst) else []),
    ]


def _teams_table(teams: list[dict[str, Any]]) -> Table:
    rows = [
        [team["team"], *estimate_cells(team["planner_return"], team).values()] for team in teams
    ]
    title = "Every team that was measured, with 95% intervals"
    return Table(title, ["team", "planner's return", "largest regret"], rows)
