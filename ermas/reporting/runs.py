"""The page of one run, with or without stages, finished or not."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from ermas.config.naming import is_published, with_named_method
from ermas.config.recorded import RESOLVED_FILE
from ermas.config.trained import ORIGIN_FILE
from ermas.display.tables import Table
from ermas.methods.loading import BUILT_IN
from ermas.reporting.audits import audit_sections
from ermas.reporting.behaviour import behaviour_blocks
from ermas.reporting.history import History
from ermas.reporting.page import Block, Page, Section
from ermas.reporting.playing import play_checkpoint
from ermas.reporting.reading import figure, game_caveats, listing, pictures, read_mapping
from ermas.runs.checkpoints import STAGES, has_checkpoint
from ermas.runs.curves import is_copy_of_exact_regret
from ermas.runs.directory import SUMMARY_FILE
from ermas.runs.inputs import load_run_config
from ermas.runs.metrics import SWEEP_AXIS, per_agent
from ermas_envs.errors import InputError, SettingError

IS_EXACT = "final_regret_is_exact"
PLAYER_COLUMNS = {
    "evaluation": "return (estimate)",
    "evaluation_se": "± s.e.",
    "final_regret": "regret, at least",
    "final_regret_se": "± s.e.",
    "reward": "return in training",
    "regret": "regret in training, at least",
    "regret_se": "± s.e.",
    "exact_regret": "regret in training, exact",
    "lambda": "λ",
}
BOUND_NOTE = (
    "A regret of “at least” is what the best deviation that was found gains. A better one may "
    "exist, so a value below ε does not show that the agent is within ε."
)
AXIS_NOTE = "The horizontal axis counts environment steps. Long runs are averaged in windows."
SWEEP_NOTE = "The horizontal axis counts sweeps over the game's table. No episode was sampled."

logger = logging.getLogger("ermas")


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
    summary = read_mapping(part / SUMMARY_FILE) or shipped_summary(part)
    budget = setting(read_mapping(part / RESOLVED_FILE), "general", "episodes") or 0
    return summary if summary.get("episodes_total", 0) >= budget else {}


def shipped_summary(part: Path) -> dict[str, Any]:
    """Weights that a figure stored are final, though they may come without a summary."""
    records = list(part.glob("ckpts/*/checkpoint.json")) if (part / ORIGIN_FILE).is_file() else []
    last = read_mapping(records[0]) if records else {}
    return {f"{name}_total": last[name] for name in ("episodes", "timesteps") if name in last}


def run_page(run: Path, title: str) -> Page:
    config, parts = read_mapping(run / RESOLVED_FILE), parts_of(run)
    history, summary = History(parts), final_summary(parts[-1])
    latest = next((part for part in reversed(parts) if part.is_dir()), run)
    method, epsilon = _method(latest)
    is_exact = SWEEP_AXIS in history.last
    steps = history.steps or summary.get("timesteps_total", 0)
    episodes = history.episodes or summary.get("episodes_total", 0)
    facts = {
        "Game": setting(config, "env", "factory") or setting(config, "env", "env_name"),
        "Method": method,
        "Episodes": f"{episodes:,} of {figure(setting(config, 'general', 'episodes'))}",
        "Sweeps" if is_exact else "Steps": f"{steps:,}",
        "Seed": setting(config, "trainer", "seed"),
        "Device": summary.get("device"),
    }
    (main, other), logs = history.charts(epsilon), latest / "dense_logs"
    sections = [
        Section("What the players do", _behaviour(parts)),
        Section(
            "One episode", pictures([*sorted(logs.glob("*.gif")), *sorted(logs.glob("*.png"))])
        ),
        *audit_sections(run / "audit"),
        Section("Results" if summary else "Latest iteration", _results(summary or history.last)),
        Section("Stages", [_stages_table(parts)] if parts != [run] else []),
        Section("Training", main and [*main, SWEEP_NOTE if is_exact else AXIS_NOTE]),
        Section("Other metrics", other, folded=True),
        listing("Configuration", run / RESOLVED_FILE),
    ]
    warnings = [] if summary else ["This run is unfinished. The page shows what it has so far."]
    warnings += game_caveats(config.get("env"))
    return Page("Run", setting(config, "metadata", "name") or title, facts, sections, warnings)


def _method(part: Path) -> tuple[str, float | None]:
    """Its name, and ε in the units of a return. A share such as 5% needs the game for that."""
    config = read_mapping(part / RESOLVED_FILE)
    named = with_named_method(config, is_published(config)).get("method") or "ppo"
    name = named if isinstance(named, str) else named["code"]
    title = BUILT_IN[name].title if name in BUILT_IN else name
    if not setting(config, "ermas", "use_ermas"):
        return title, None
    given = setting(config, "ermas", "epsilon")
    if not isinstance(given, str):
        return f"{title}, ε = {given:g}", given
    with suppress(InputError, SettingError):
        epsilon = load_run_config(part).epsilon
        return f"{title}, ε = {epsilon:g} ({given})", epsilon
    return f"{title}, ε = {given}", None


def _behaviour(parts: list[Path]) -> list[Block]:
    """From the newest checkpoint. The rest of the page does not depend on the game's files."""
    if (part := next(filter(has_checkpoint, reversed(parts)), None)) is None:
        return ["There is no checkpoint to play yet."]
    try:
        behaviours, legend, notes = play_checkpoint(part)
    except (InputError, SettingError) as error:
        logger.warning("The report leaves out what the players do: %s", error)
        return [f"This is left out, because the run cannot be played: {error}"]
    return [*notes, *behaviour_blocks(behaviours, legend)]


def _results(row: dict[str, Any]) -> list[Block]:
    row = {key: row[key] for key in row if not is_copy_of_exact_regret(row, key)}
    titles = PLAYER_COLUMNS | ({"final_regret": "regret, exact"} if row.get(IS_EXACT) else {})
    agents = sorted({agent for prefix in PLAYER_COLUMNS for agent in per_agent(row, prefix)})
    players = ["planner", *(f"agent_{agent}" for agent in agents)]
    prefixes = [k for k in PLAYER_COLUMNS if any(f"{k}/{player}" in row for player in players)]
    if not prefixes:
        return ["No iteration has finished yet."]
    rows = [
        [player.replace("_", " "), *(figure(row.get(f"{k}/{player}")) for k in prefixes)]
        for player in players
    ]
    header = ["player", *(titles[prefix] for prefix in prefixes)]
    blocks: list[Block] = [Table("Sums over an episode, averaged over teams", header, rows)]
    blocks += [BOUND_NOTE] if any(title.endswith("at least") for title in header) else []
    if groups := row.get("teams_by_epsilon"):
        regret = f"largest regret, {'exact' if row.get(IS_EXACT) else 'at least'}"
        rows = [
            [figure(group["epsilon"]) if group["epsilon"] else "selfish"]
            + [figure(group[key]) for key in ("teams", "planner_return", "largest_regret")]
            for group in groups
        ]
        blocks.append(Table("Teams by their ε", ["ε", "teams", "planner's return", regret], rows))
    own = [
        [name, figure(value)]
        for key, value in row.items()
        if key.startswith("evaluation/") and (name := key.partition("/")[2]) not in players
    ]
    return blocks + ([Table("The game's own metrics", ["metric", "mean"], own)] if own else [])


def _stages_table(parts: list[Path]) -> Table:
    rows = []
    for part in parts:
        summary = final_summary(part)
        state = "finished" if summary else "unfinished" if part.is_dir() else "not started"
        numbers = (summary.get(key) for key in ("episodes_total", "evaluation/planner"))
        rows.append([part.name, state, *map(figure, numbers)])
    return Table("", ["stage", "state", "episodes", "planner's return (estimate)"], rows, 2)
