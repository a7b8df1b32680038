"""An audit's curve and notes, and their table. `audit.json` stores the same points."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ermas.display.intervals import Estimate
from ermas.display.tables import Table
from ermas.exact.points import AuditPoint
from ermas_envs.mechanism.parameters import FIGURE_SUFFIXES

Point = dict[str, Any]

PLANNER_RETURN = "the planner's return"
LEGEND = {
    "exact": "exact: the worst case is proven, and so is the regret of the play that reaches it.",
    "bound": "bound: the true worst case is proven to lie between the floor and the exact return "
    "of the worst witness found.",
    "estimate": "estimate: means with 95% intervals. The truth may be worse, since stronger "
    "adversaries may exist. It may also be better: a regret that is given as 'at least' comes from "
    "the deviations that were tried, so this play is not proven to be within ε.",
}
THREATS = (
    "without threats: the exact return of the worst witness whose agents punish no past move, as "
    "learned agents do not. Threats enforce almost any play, so with them ε changes little."
)
UNIFORM = "uniform planner: the same as without threats, for a planner that acts at random."
BEST_POSSIBLE = (
    "best possible: some planner's worst case is proven to reach the lower end, and no planner's "
    "can pass the upper end. distance: how far this planner's worst case is below the best one."
)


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


def with_shares(findings: Findings, base: float, unit: str) -> Findings:
    """Give each ε its `unit`, and its `share` of the game's base if that is not 0."""
    curve = [
        point | {"share": float(f"{point['epsilon'] / base:.10g}") if base else None, "unit": unit}
        for point in findings.curve
    ]
    spread = "the standard deviation of an agent's reward under random play"
    spread += ", times the episode length" if unit == "episode" else ""
    notes = [f"An ε of 100% is {base:g} per {unit}: {spread}."] if base else []
    details = {**findings.details, "epsilon_base": base}
    return replace(findings, curve=curve, notes=notes + findings.notes, details=details)


def printed_point(point: Point, with_share: bool) -> Point:
    """What `--json` shows. The keys after the first five appear only where they apply."""
    keys = ["epsilon", "worst_case", "lower_bound", "max_regret", "kind"]
    keys += [
        "planner",
        "action",
        "constant",
        "interval",
        "regret_interval",
        "without_threats",
        "uniform",
    ]
    keys += ["best_attained", "upper_limit", "distance"]
    keys += ["scenario", "feasible", "worst_case_se"]
    keys += [key for key in point if key.endswith(FIGURE_SUFFIXES) and key not in keys]
    keys += ["share", "unit"] if with_share else []
    return {key: point[key] for key in keys if key in point}


def curve_table(curve: Sequence[Point], objective: str) -> Table:
    """A column appears if some point has a value for it."""
    filled = {key for point in curve for key, value in point.items() if value is not None}
    names = {"planner": "planner", "action": "planner's action", "constant": "best constant"}
    unit, has_threats = curve[0].get("unit"), "without_threats" in filled
    columns = names | {
        "epsilon": f"ε per {unit}" if unit else "ε",
        "share": "ε as a share",
        "without_threats": "without threats",
        "uniform": "uniform planner",
        "worst_case": "with threats" if has_threats else "worst found",
        "lower_bound": "proven floor",
        "max_regret": "largest regret",
        "kind": "kind",
        "upper_limit": "best possible",
        "distance": "distance",
    }
    columns = {key: name for key, name in columns.items() if key in filled | {"worst_case"}}
    rows = [[_cell(point, key) for key in columns] for point in curve]
    labels = len(names.keys() & filled)
    return Table(f"Worst case of {objective}", list(columns.values()), rows, labels)


def answer_table(curve: Sequence[Point], objective: str) -> Table:
    """`curve_table` in brief, for the terminal: each worst case is one cell."""
    full = curve_table(curve, objective)
    cells = [dict(zip(full.header, row, strict=True)) for row in full.rows]
    names, epsilon = full.header[: full.labels], full.header[full.labels]
    beside = ("without threats", "uniform planner", "best possible")
    others = [name for name in beside if name in full.header]
    rows = [
        [
            *(own[name] for name in names),
            f"{own[epsilon]} ({own['ε as a share']})" if point.get("share") else own[epsilon],
            _answer(point),
            *(own[name] for name in others),
        ]
        for point, own in zip(curve, cells, strict=True)
    ]
    header = [*names, epsilon, "worst case", *others]
    return Table(f"{full.title} (higher is better)", header, rows, len(names) + 1)


def _answer(point: Point) -> str:
    found, floor = _cell(point, "worst_case"), _cell(point, "lower_bound")
    if point["kind"] != "bound":
        return found if point["worst_case"] is None else f"{found} ({point['kind']})"
    return f"at least {floor} (proven)" if found == "none" else f"{floor} to {found} (proven)"


def reasons(curve: Sequence[Point]) -> list[str]:
    return [f"{_place(point)}: {point['reason']}" for point in curve if "reason" in point]


def explanations(curve: Sequence[Point]) -> list[str]:
    """Why a point has no witness, and what the table's words mean."""
    kinds = {point["kind"] for point in curve if point["worst_case"] is not None}
    kinds -= {"estimate"} if "worst_case_se" in curve[0] else set()  # No adversary was trained.
    lines = reasons(curve) + [text for kind, text in LEGEND.items() if kind in kinds]
    columns = {"without_threats": THREATS, "uniform": UNIFORM, "upper_limit": BEST_POSSIBLE}
    return lines + [text for key, text in columns.items() if any(key in each for each in curve)]


def estimate_cells(mean: float, team: Point) -> dict[str, str]:
    """A regret that was not computed exactly is a lower bound, however it was sampled."""
    low, high = team["regret_interval"]
    regret = f"at least {team['max_regret']:.3g} [{low:.3g}, {high:.3g}]"
    if team["regret_kind"] == "exact":
        regret = f"{team['max_regret']:.3g} (exact)"
    return {"worst_case": Estimate(mean, team["interval"][1] - mean).text(), "max_regret": regret}


def _place(point: Point) -> str:
    planner = f"{point['planner']}, " if "planner" in point else ""
    action = f"Action {point['action']}, " if "action" in point else ""
    return f"{planner}{action}ε = {point['epsilon']:g}"


def _span(low: float, high: float, size: float) -> str:
    """Both ends to four digits of `size`, or one number if they agree there."""
    decimals = 3 - math.floor(math.log10(size or 1))
    ends = (str(round(end, decimals) + 0.0).removesuffix(".0") for end in (low, high))
    return " to ".join(dict.fromkeys(ends))


def _cell(point: Point, key: str) -> str:
    value = point.get(key)
    if value is None:
        infeasible = key == "worst_case" and point["kind"] == "exact"
        return "infeasible" if infeasible else "none" if key == "worst_case" else "-"
    if isinstance(value, str):
        return value
    if key == "share":
        return f"{100 * value:.3g}%"
    if key in ("upper_limit", "distance"):
        low, high = value if key == "distance" else (point["best_attained"], value)
        return _span(low, high, max(point["distance"][1], min(abs(point["upper_limit"]), 9999)))
    if "interval" in point and key != "epsilon":
        return estimate_cells(point["worst_case"], point)[key]
    if key == "max_regret" and abs(value) < 1e-10:
        return "0"
    return number_cell(value)


def number_cell(value: float | None) -> str:
    """A large constant in the payoffs must not hide the digits that change."""
    if value is None:
        return "none"
    return str(round(value, 2)).removesuffix(".0") if abs(value) >= 1e4 else f"{value + 0.0:.6g}"
