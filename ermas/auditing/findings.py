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
NAMES = {"planner": "planner", "action": "planner's action", "constant": "best constant"}
"""The keys that say whose point it is, and their headings."""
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
DIFFERENCE = (
    "less the first: the difference from the first planner's worst case, on the same episodes."
)
SPREADS = {
    "round": "reward under random play",
    "episode": "reward under random play, times the episode length",
    "play": "utility under random parameters and actions",
}
"""For each unit of ε: what an ε of 100% is the standard deviation of."""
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
    background: list[str] = field(default_factory=list)
    """Notes that only explain, and that nobody needs in order to rely on the figures."""
    unit: str = "episode"
    """What ε and the returns are sums over."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """More entries for `audit.json`."""
    files: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)
    """What writes each file of witnesses, by name."""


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
    """Always empty: an audit that fails raises `RunFailedError`."""
    teams: list[Point] = field(default_factory=list)
    """In an estimated audit, every team's `planner_return` and `max_regret`."""
    background: list[str] = field(default_factory=list)
    """Those of the notes that only explain."""


def exact_point(point: AuditPoint[Any]) -> Point:
    """`witness` names the play in the file of witnesses."""
    entry: Point = dict(point.summary())
    if point.witness is not None:
        entry["witness"] = f"epsilon={point.epsilon!r}"
    if point.reason:
        entry["reason"] = point.reason
    if point.nearest:
        entry["reason"] += f" The nearest play had a regret of {point.nearest.epsilon:g}."
    if point.without_threats:
        entry["without_threats"] = point.without_threats.worst_case
    return entry


def with_shares(findings: Findings, base: float) -> Findings:
    """Give each ε its `unit`, and its `share` of the game's base if that is not 0."""
    curve = [
        point | {"share": share_of_base(point["epsilon"], base), "unit": findings.unit}
        for point in findings.curve
    ]
    background = base_note(base, findings.unit) + findings.background
    details = {**findings.details, "epsilon_base": base}
    return replace(findings, curve=curve, background=background, details=details)


def share_of_base(epsilon: float, base: float) -> float | None:
    return float(f"{epsilon / base:.10g}") if base else None


def base_note(base: float, unit: str) -> list[str]:
    spread = f"the standard deviation of an agent's {SPREADS[unit]}"
    return [f"An ε of 100% is {base:g} per {unit}: {spread}."] if base else []


def printed_point(point: Point, with_share: bool) -> Point:
    """What `--json` shows. The keys after the first five appear only where they apply."""
    keys = ["epsilon", "worst_case", "lower_bound", "max_regret", "kind", *NAMES]
    keys += ["interval", "regret_interval", "difference", "difference_interval"]
    keys += ["without_threats", "uniform", "uniform_floor"]
    keys += ["best_attained", "upper_limit", "distance", "scenario", "feasible", "worst_case_se"]
    keys += [key for key in point if key.endswith(FIGURE_SUFFIXES) and key not in keys]
    keys += ["share", "unit"] if with_share else []
    return {key: point[key] for key in keys if key in point}


def curve_table(curve: Sequence[Point], objective: str) -> Table:
    has_threats = any(point.get("without_threats") is not None for point in curve)
    columns = {
        "share": "ε as a share",
        "without_threats": "without threats",
        "uniform": "uniform planner",
        "worst_case": "with threats" if has_threats else "worst found",
        "difference": "less the first",
        "lower_bound": "proven floor",
        "max_regret": "largest regret",
        "kind": "kind",
        "upper_limit": "best possible",
        "distance": "distance",
    }
    return _table(f"Worst case of {objective}", curve, columns, _cell)


def answer_table(curve: Sequence[Point], objective: str) -> Table:
    """For the terminal: the worst case as one cell, beside what it can be compared with."""
    is_alone = objective == PLANNER_RETURN and NAMES.keys().isdisjoint(curve[0])
    columns = {
        "worst_case": "this planner" if is_alone else "worst case",
        "difference": "less the first",
        "uniform_floor": "uniform",
        "best_attained": "best possible",
    }
    table = _table(f"Worst case of {objective} (higher is better)", curve, columns, _answer)
    return replace(table, labels=table.labels + 1)


def _table(
    title: str, curve: Sequence[Point], columns: dict[str, str], cell: Callable[[Point, str], str]
) -> Table:
    """A column appears if some point has a value for it."""
    filled = {key for point in curve for key, value in point.items() if value is not None}
    unit = curve[0].get("unit")
    columns = NAMES | {"epsilon": f"ε per {unit}" if unit else "ε"} | columns
    columns = {key: name for key, name in columns.items() if key in filled | {"worst_case"}}
    rows = [[cell(point, key) for key in columns] for point in curve]
    return Table(title, list(columns.values()), rows, len(NAMES.keys() & filled))


def _answer(point: Point, key: str) -> str:
    value, floor = point.get(key), point["lower_bound"]
    if key == "epsilon" and point.get("share"):
        return f"{_cell(point, key)} ({_cell(point, 'share')})"
    if key in ("uniform_floor", "best_attained") and value is not None:
        shown = _rounded(point, value)
        is_best = key == "best_attained" and shown == _rounded(point, point["upper_limit"])
        return shown if is_best else f"at least {shown}"
    if key == "worst_case" and point["kind"] == "bound":
        ends = f"at least {number_cell(floor)}" if value is None else _rounded(point, floor, value)
        return f"{ends} (proven)"
    has_kind = key == "worst_case" and value is not None
    return _cell(point, key) + f" ({point['kind']})" * has_kind


def _rounded(point: Point, *ends: float) -> str:
    """To four digits, or to more where a large constant would hide the differences."""
    size = max(abs(ends[-1] - (point["lower_bound"] or 0.0)), min(abs(ends[0]), 9999))
    return _span(ends[0], ends[-1], size)


def reasons(curve: Sequence[Point]) -> list[str]:
    return [f"{_place(point)}: {point['reason']}" for point in curve if "reason" in point]


def explanations(curve: Sequence[Point]) -> list[str]:
    """Why a point has no witness, and what the table's words mean."""
    kinds = {point["kind"] for point in curve if point["worst_case"] is not None}
    kinds -= {"estimate"} if "worst_case_se" in curve[0] else set()  # No adversary was trained.
    lines = reasons(curve) + [text for kind, text in LEGEND.items() if kind in kinds]
    columns = {"without_threats": THREATS, "uniform": UNIFORM, "upper_limit": BEST_POSSIBLE}
    columns["difference"] = DIFFERENCE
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
    if key == "difference":
        return Estimate(value, point["difference_interval"][1] - value).text("+")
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
