"""The page of one run, with or without stages, finished or not."""

from pathlib import Path
from typing import Any

from ermas.evaluation.tables import Table
from ermas.reporting.audits import audit_sections
from ermas.reporting.history import History
from ermas.reporting.page import Block, Charts, Page, Section
from ermas.reporting.reading import figure, listing, pictures, read_mapping
from ermas.runs.directory import SUMMARY_FILE
from ermas.runs.metrics import per_agent
from ermas.runs.sources import RESOLVED_FILE
from ermas.runs.store import STAGES

PLAYER_COLUMNS = {
    "evaluation": "return (estimate)",
    "evaluation_se": "± s.e.",
    "reward": "return in training",
    "regret": "regret (estimate)",
    "regret_se": "± s.e.",
    "exact_regret": "regret (exact)",
    "lambda": "λ",
}
AXIS_NOTE = "The horizontal axis counts environment steps. Long runs are averaged in windows."


def setting(config: dict[str, Any], section: str, key: str) -> Any:
    values = config.get(section)
    return values.get(key) if isinstance(values, dict) else None


def parts_of(run: Path) -> list[Path]:
    """The run's stages in order, started or not, or else the run itself."""
    if not (run / STAGES).is_dir():
        return [run]
    stages = read_mapping(run / RESOLVED_FILE).get(STAGES) or []
    return [run / STAGES / stage["name"] for stage in stages] or sorted((run / STAGES).iterdir())


def final_summary(part: Path) -> dict[str, Any]:
    """Empty unless it is finished. Raising the budget leaves an old summary behind."""
    summary = read_mapping(part / SUMMARY_FILE)
    budget = setting(read_mapping(part / RESOLVED_FILE), "general", "episodes") or 0
    return summary if summary.get("episodes_total", 0) >= budget else {}


def run_page(run: Path, title: str) -> Page:
    config, parts = read_mapping(run / RESOLVED_FILE), parts_of(run)
    history, summary = History(parts), final_summary(parts[-1])
    latest = next((part for part in reversed(parts) if part.is_dir()), run)
    current = read_mapping(latest / RESOLVED_FILE)
    epsilon = (
        setting(current, "ermas", "epsilon") if setting(current, "ermas", "use_ermas") else None
    )
    facts = {
        "Game": setting(config, "env", "env_name"),
        "Method": "PPO" if epsilon is None else f"ERMAS, ε = {epsilon:g}",
        "Episodes": f"{history.episodes:,} of {figure(setting(config, 'general', 'episodes'))}",
        "Steps": f"{history.steps:,}",
        "Seed": setting(config, "trainer", "seed"),
        "Device": summary.get("device"),
    }
    main, other = history.charts(epsilon)
    sections = [
        Section("Results" if summary else "Latest iteration", _results(summary or history.last)),
        Section("Stages", [_stages_table(parts)] if parts != [run] else []),
        Section("Training", [Charts(main), AXIS_NOTE] if main else []),
        *audit_sections(run / "audit"),
        Section("One episode", _episode(latest)),
        Section("Other metrics", [Charts(other)] if other else [], folded=True),
        listing("Configuration", run / RESOLVED_FILE),
    ]
    warnings = [] if summary else ["This run is unfinished. The page shows what it has so far."]
    return Page("Run", setting(config, "metadata", "name") or title, facts, sections, warnings)


def _results(row: dict[str, Any]) -> list[Block]:
    agents = sorted({agent for prefix in PLAYER_COLUMNS for agent in per_agent(row, prefix)})
    players = ["planner", *(f"agent_{agent}" for agent in agents)]
    prefixes = [k for k in PLAYER_COLUMNS if any(f"{k}/{player}" in row for player in players)]
    if not prefixes:
        return ["No iteration has finished yet."]
    rows = [
        [player.replace("_", " "), *(figure(row.get(f"{k}/{player}")) for k in prefixes)]
        for player in players
    ]
    header = ["player", *(PLAYER_COLUMNS[prefix] for prefix in prefixes)]
    blocks: list[Block] = [Table("Sums over an episode, averaged over teams", header, rows)]
    own = [
        [name, figure(value)]
        for key, value in row.items()
        if key.startswith("evaluation/") and (name := key.partition("/")[2]) not in players
    ]
    return blocks + ([Table("The game's own figures", ["figure", "mean"], own)] if own else [])


def _stages_table(parts: list[Path]) -> Table:
    rows = []
    for part in parts:
        summary = final_summary(part)
        state = "finished" if summary else "unfinished" if part.is_dir() else "not started"
        numbers = (summary.get(key) for key in ("episodes_total", "evaluation/planner"))
        rows.append([part.name, state, *map(figure, numbers)])
    return Table("", ["stage", "state", "episodes", "planner's return (estimate)"], rows, 2)


def _episode(part: Path) -> list[Block]:
    logs = part / "dense_logs"
    return pictures([*sorted(logs.glob("*.gif")), *sorted(logs.glob("*.png"))])
