"""The page of a sweep: each setting over its seeds, and each point."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from ermas.config import find_config
from ermas.config.recorded import RESOLVED_FILE
from ermas.display.intervals import estimate
from ermas.display.tables import Table
from ermas.reporting.charts import MOST_LINES, is_number, line_chart
from ermas.reporting.history import PLANNER_RETURN, History
from ermas.reporting.page import Block, Cards, Page, Section
from ermas.reporting.reading import figure, game_caveats, listing, read_mapping
from ermas.reporting.runs import AXIS_NOTE, IS_EXACT, parts_of, shipped_summary
from ermas.runs.directory import SUMMARY_FILE
from ermas.runs.metrics import per_agent
from ermas.runs.sweeps import POINTS

MOST_SEEDS_DRAWN = 8
RETURN = "evaluation/planner"


class _Point(NamedTuple):
    path: Path
    setting: str
    summary: dict[str, Any]
    error: str | None

    @property
    def state(self) -> str:
        return "failed" if self.error else "finished" if self.summary else "unfinished"


def sweep_page(folder: Path, title: str) -> Page:
    recorded = {p["name"]: p for p in read_mapping(folder / SUMMARY_FILE).get(POINTS, [])}
    names = {path.name for path in folder.glob(f"{POINTS}/*") if path.is_dir()} | set(recorded)
    points = [_point(folder / POINTS / name, recorded) for name in sorted(names)]
    groups: dict[str, list[_Point]] = defaultdict(list)
    for point in points:
        groups[point.setting].append(point)
    states = [point.state for point in points]
    facts = {"Points": len(points), "Settings": len(groups), "Finished": states.count("finished")}
    warnings = [
        f"{states.count(state):,} of {len(points):,} points {verb}."
        for state, verb in [("unfinished", "are unfinished"), ("failed", "failed")]
        if state in states
    ]
    for point in points[:1]:
        warnings += game_caveats(read_mapping(point.path / RESOLVED_FILE).get("env"))
    errors = [[point.path.name, point.error] for point in points if point.error]
    sections = [
        Section("Settings", [_settings_table(groups)]),
        Section("Training", _curves(groups)),
        Section("Failures", [Table("", ["point", "cause"], errors, 2)] if errors else []),
        Section("Points", [_points_table(points)], folded=len(points) > 24),
        listing("Configuration", find_config(folder) or folder / "config.yaml"),
    ]
    return Page("Sweep", title, facts, sections, warnings)


def _point(path: Path, recorded: dict[str, Any]) -> _Point:
    """Until a sweep has ended, only the names of its folders say what was swept."""
    record = recorded.get(path.name, {})
    if "values" in record:
        values = {key: value for key, value in record["values"].items() if key != "trainer.seed"}
        setting = ", ".join(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in values.items())
    else:
        setting = re.sub(r"^\d+-?|-?\bseed=\d+$", "", path.name)
    summary = read_mapping(path / SUMMARY_FILE) or shipped_summary(path)
    return _Point(path, setting or "all seeds", summary, record.get("error"))


def _settings_table(groups: dict[str, list[_Point]]) -> Table:
    rows = []
    for setting, points in groups.items():
        values = [p.summary[RETURN] for p in points if is_number(p.summary.get(RETURN))]
        rows.append([setting, estimate(values).text() if values else "-", str(len(values))])
    title = "The planner's return against its own agents: mean over seeds ± 95% t-interval"
    return Table(title, ["setting", "return", "seeds"], rows)


def _points_table(points: list[_Point]) -> Table:
    def row(point: _Point) -> list[str]:
        numbers = [point.summary.get(key) for key in (RETURN, "evaluation_se/planner")]
        return [point.path.name, point.state, *map(figure, numbers), _largest_regret(point.summary)]

    header = ["point", "state", "return (estimate)", "± s.e.", "regret"]
    title = "The planner's return, and the largest regret of its agents"
    return Table(title, header, [row(point) for point in points], labels=2)


def _largest_regret(summary: dict[str, Any]) -> str:
    """From the best measurement that the summary has."""
    sources = {"final_regret": summary.get(IS_EXACT), "exact_regret": True, "regret": False}
    for prefix, is_exact in sources.items():
        if regrets := per_agent(summary, prefix).values():
            return f"{'exactly' if is_exact else 'at least'} {figure(max(regrets))}"
    return "-"


def _curves(groups: dict[str, list[_Point]]) -> list[Block]:
    curves = {}
    for setting, points in list(groups.items())[:MOST_LINES]:
        histories = [History(parts_of(p.path), PLANNER_RETURN) for p in points[:MOST_SEEDS_DRAWN]]
        if series := [each.series[PLANNER_RETURN] for each in histories if each.series]:
            curves[setting] = series
    if not curves:
        return []
    drawn, total = sum(map(len, curves.values())), sum(map(len, groups.values()))
    note = f"Each line is a point of the sweep: {drawn:,} of {total:,} are drawn. {AXIS_NOTE}"
    return [Cards([line_chart("Planner's return", curves)], "charts"), note]
