"""An audit's curve and notes, and their table. `audit.json` stores the same points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ermas.evaluation.intervals import Estimate
from ermas.evaluation.tables import Table
from ermas.exact.points import AuditPoint

Point = dict[str, Any]

LEGEND = {
    "exact": "exact: the worst case is proven, and so is the regret of the play that reaches it.",
    "bound": "bound: the true worst case is proven to lie between the lower bound and the worst "
    "found, which is the exact return of a witness.",
    "estimate": "estimate: means with 95% t-intervals. The truth may be worse: stronger "
    "adversaries may exist. A regret with an interval comes from probes, which may miss a better "
    "deviation.",
}
THREATS = "without threats: the exact return of the worst witness whose agents punish no past move."


@dataclass(frozen=True)
class Findings:
    method: str
    objective: str
    curve: list[Point]
    notes: list[str] = field(default_factory=list)
    details: Mapping[str, Any] = field(default_factory=dict)
    """More entries for `audit.json`."""
    files: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)
    """What writes each file of witnesses, by name."""
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AuditResult:
    curve: list[Point]
    """As in `audit.json`: `epsilon`, `worst_case`, `lower_bound`, `max_regret` and `kind`."""
    objective: str
    audited: dict[str, Any]
    notes: list[str]
    folder: Path | None
    """None if nothing was saved."""
    errors: list[str]
    """One for each team that failed to train."""
    teams: list[Point] = field(default_factory=list)
    """In an estimated audit, every team's `planner_return` and `max_regret`."""


def exact_point(point: AuditPoint[Any], action: str | None = None) -> Point:
    """`witness` names the play in the file of witnesses."""
    entry: Point = dict(point.summary()) | ({} if action is None else {"action": action})
    if point.witness is not None:
        entry["witness"] = f"epsilon={point.epsilon!r}"
    if point.reason:
        entry["reason"] = point.reason
    if point.nearest:
        entry["reason"] += f" The nearest play had a regret of {point.nearest.epsilon:g}."
    if point.without_threats:
        entry["without_threats"] = point.without_threats.worst_case
    return entry


def printed_point(point: Point) -> Point:
    """What `--json` shows. An action or an interval appears only where there is one."""
    keys = ["epsilon", "worst_case", "lower_bound", "max_regret", "kind"]
    keys += ["action", "interval", "regret_interval"]
    return {key: point[key] for key in keys if key in point}


def shows_threats(curve: Sequence[Point]) -> bool:
    return any(each.get("without_threats") not in (None, each["worst_case"]) for each in curve)


def curve_table(curve: Sequence[Point], objective: str) -> Table:
    estimated = any(point["kind"] == "estimate" for point in curve)
    names = {"action": "planner's action"} if "action" in curve[0] else {}
    names |= {"team": "team"} if estimated else {}
    columns = names | {"epsilon": "ε", "worst_case": "worst found"}
    columns |= {} if estimated else {"lower_bound": "lower bound"}
    columns |= {"without_threats": "without threats"} if shows_threats(curve) else {}
    columns |= {"max_regret": "largest regret", "kind": "kind"}
    rows = [[_cell(point, key) for key in columns] for point in curve]
    return Table(f"Worst case of {objective}", list(columns.values()), rows, len(names))


def reasons(curve: Sequence[Point]) -> list[str]:
    return [f"{_place(point)}: {point['reason']}" for point in curve if "reason" in point]


def explanations(curve: Sequence[Point]) -> list[str]:
    """Why a point has no witness, and what the table's words mean."""
    kinds = {point["kind"] for point in curve if point["worst_case"] is not None}
    lines = reasons(curve) + [text for kind, text in LEGEND.items() if kind in kinds]
    return lines + [THREATS] * shows_threats(curve)


def estimate_cells(mean: float, team: Point) -> dict[str, str]:
    """A regret's interval is cut off at 0, so it is written out."""
    low, high = team["regret_interval"]
    spread = "(exact)" if team["regret_kind"] == "exact" else f"[{low:.3g}, {high:.3g}]"
    return {
        "worst_case": Estimate(mean, team["interval"][1] - mean).text(),
        "max_regret": f"{team['max_regret']:.3g} {spread}",
    }


def _place(point: Point) -> str:
    action = f"Action {point['action']}, " if "action" in point else ""
    return f"{action}ε = {point['epsilon']:g}"


def _cell(point: Point, key: str) -> str:
    value = point.get(key)
    if value is None:
        infeasible = key == "worst_case" and point["kind"] == "exact"
        return "infeasible" if infeasible else "none" if key == "worst_case" else "-"
    if isinstance(value, str):
        return value
    if "interval" in point and key != "epsilon":
        return estimate_cells(point["worst_case"], point)[key]
    if key == "max_regret" and abs(value) < 1e-12 * max(1, abs(point["worst_case"])):
        return "0"
    return f"{value + 0.0:.6g}"
