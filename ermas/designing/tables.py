"""The tables of a design, and what their words mean, from the record in `design.json`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ermas.auditing.findings import base_note, number_cell
from ermas.auditing.mechanisms import regret_note
from ermas.display.tables import Table
from ermas_envs.mechanism.parameters import Constraint, written

Row = Mapping[str, Any]

NOMINAL = "nominal"
MOST_NUMBERS = 30
"""A larger array is left to `design.json`."""


def by_design(record: Row) -> dict[str, list[Row]]:
    """Each design's rows under every ε: the nominal one, those for each ε, then baselines."""
    designs: dict[str, list[Row]] = {}
    for row in record["comparison"]:
        designs.setdefault(row["design"], []).append(row)
    return designs


def constraints_on(record: Row, figure: str) -> list[Constraint]:
    return [Constraint(*each) for each in record["mechanism"]["constraints"] if each[0] == figure]


def tables_of(record: Row) -> list[Table]:
    designs = by_design(record)
    header = ["design", "nominal", *list(designs)[1 : 1 + len(record["rows"])]]
    rows = [
        [k, number_cell(own[0]["nominal"]), *map(_objective, own)] for k, own in designs.items()
    ]
    title = "The objective of every design: nominal, and in the worst case under every ε"
    tables = [_parameters(record), *_ranges(record), Table(title, header, rows)]
    for figure in record["mechanism"]["figures"]:
        limits = " and ".join(map(str, constraints_on(record, figure)))
        worst = (
            f"in its own worst case, for {limits}" if limits else "in the objective's worst case"
        )
        rows = [
            [name, number_cell(own[0][f"{figure}_nominal"]), *(_figure(r, figure) for r in own)]
            for name, own in designs.items()
        ]
        tables.append(Table(f"{figure}: nominal, and {worst}", header, rows))
    return [*tables, _trade_off(record)]


def _parameters(record: Row) -> Table:
    designs, names = by_design(record), record["mechanism"]["parameters"]
    cells = {design: _numbers(names, own[0]) for design, own in designs.items()}
    return _upright("The best designs found", cells)


def _numbers(names: Mapping[str, Any], row: Row) -> dict[str, str]:
    cells = {}
    for name in names:
        if (values := np.array(row[name])).size > MOST_NUMBERS:
            cells[name] = f"{values.size:,} numbers"
        else:
            cells |= {_label(name, at): f"{x:.15g}" for at, x in np.ndenumerate(values)}
    return cells


def _ranges(record: Row) -> list[Table]:
    columns = {}
    for row, tolerance in zip(record["rows"], record["tolerances"], strict=False):
        cells = {}
        for name, ends in (row["ranges"] or {}).items():
            low, high = np.array(ends)
            if low.size > MOST_NUMBERS:
                cells[name] = f"{np.median(high - low):.2g} wide at the median"
            else:
                cells |= {_label(name, at): _span(x, high[at]) for at, x in np.ndenumerate(low)}
        if cells:
            columns[f"ε = {row['epsilon']:.10g}"] = cells | {"within": f"{tolerance:.2g}"}
    title = "How well each parameter is determined: its range among designs nearly as good"
    return [_upright(title, columns)] if columns else []


def _upright(title: str, cells: Mapping[str, Mapping[str, str]]) -> Table:
    """A row for each design, or a column for each if that makes the table narrower."""
    header = ["design", *next(iter(cells.values()))]
    table = Table(title, header, [[name, *own.values()] for name, own in cells.items()])
    return table.transposed("parameter") if len(header) > max(len(cells) + 1, 5) else table


def _trade_off(record: Row) -> Table:
    designs, rows = by_design(record), []
    baselines = list(designs)[1 + len(record["rows"]) :]
    for index, own in enumerate(record["rows"]):
        other = designs[NOMINAL][index]
        cells = {
            "ε": f"{own['epsilon']:.10g}",
            "as a share": "-" if own["share"] is None else f"{100 * own['share']:.3g}%",
            "nominal cost": _difference(other["nominal"], own["nominal"]),
            "worst-case gain": _gain(own["worst_case"], other),
        }
        if any(row["kind"] == "bound" for row in record["comparison"]):
            cells["proven gain"] = _gain(own["lower_bound"], other)
        for name in baselines:
            cells[f"gain over {name}"] = _gain(own["worst_case"], designs[name][index])
        if "out_of_sample" in own:
            cells["out of sample"] = _estimate(own["out_of_sample"], own["out_of_sample_se"])
        if "scenario" in own:
            cells["worst scenario"] = written(own["scenario"])
        rows.append(list(cells.values()))
    title = "What each design costs and saves, against the nominal design"
    return Table(title, list(cells), rows, 0)


def explanations(record: Row) -> list[str]:
    mechanism, kinds = record["mechanism"], {row["kind"] for row in record["comparison"]}
    nominal = f"nominal: under {mechanism['nominal']}".replace("under the", "in the")
    lines = [row["reason"] for row in record["rows"] if "reason" in row]
    lines.append(
        nominal + ", on average over the scenarios" * (len(mechanism["scenarios"]) > 1) + "."
    )
    if not all(row.get("feasible", True) for row in record["comparison"]):
        lines.append("*: that design is not proven to meet the constraints under that ε.")
    if "exact" in kinds:
        lines.append("A single worst case is exact: a proven floor meets a rechecked witness.")
    if "bound" in kinds:
        lines.append("[floor, witness]: the true worst case is proven to lie between them.")
    if "out_of_sample" in record["rows"][0]:
        lines.append(
            "out of sample: the worst case on types that the search did not see, ± one standard "
            "error. Quote this one."
        )
    lines += [
        "A search found these parameters, so better ones may exist.",
        regret_note(mechanism["regret"], mechanism["agents"], mechanism["concept"]),
    ]
    return [*lines, *base_note(record["epsilon_base"], "play"), *record["notes"]]


def _objective(row: Row) -> str:
    text = f"[{number_cell(row['lower_bound'])}, {number_cell(row['worst_case'])}]"
    if row["kind"] == "exact":
        text = number_cell(row["worst_case"])
    elif row["kind"] == "estimate":
        text = _estimate(row["worst_case"], row["worst_case_se"])
    return text + _mark(row)


def _figure(row: Row, figure: str) -> str:
    """With a gap between the witness and the bound, both."""
    ends = [row[key] for key in (f"{figure}_worst", f"{figure}_bound") if row.get(key) is not None]
    cells = list(dict.fromkeys(map(number_cell, sorted(ends)))) or ["none"]
    return f"[{', '.join(cells)}]" if len(cells) > 1 else cells[0]


def _mark(row: Row) -> str:
    return "" if row.get("feasible", True) else "*"


def _label(name: str, place: tuple[int, ...]) -> str:
    return f"{name}{list(place) if place else ''}"


def _decimals(size: float) -> int:
    """Enough for two digits of `size`."""
    return max(1 - math.floor(math.log10(size)), 0) if size > 0 else 6


def _span(low: float, high: float) -> str:
    decimals = min(_decimals(high - low), 15)
    return f"{low:.{decimals}f} to {high:.{decimals}f}" if high > low else f"{low:.15g}"


def _estimate(mean: float | None, error: float) -> str:
    if mean is None:
        return "-"
    decimals = min(_decimals(error), 9)
    return f"{mean:.{decimals}f} ± {error:.{decimals}f}"


def _gain(value: float | None, other: Row) -> str:
    return _difference(value, other["worst_case"]) + _mark(other) * (value is not None)


def _difference(first: float | None, second: float | None) -> str:
    if first is None or second is None:
        return "-"
    if abs(first - second) <= 1e-12 * abs(first):
        return "0"
    return number_cell(float(f"{first - second:.4g}"))
