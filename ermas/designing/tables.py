"""The tables of a design, and what their words mean, from the record in `design.json`."""

from collections.abc import Mapping
from typing import Any

from ermas.auditing.findings import number_cell
from ermas.auditing.mechanisms import base_note, regret_note
from ermas.display.tables import Table

Row = Mapping[str, Any]


def by_design(record: Row) -> dict[str, list[Row]]:
    """Each design's rows under every ε, with the nominal design first."""
    designs: dict[str, list[Row]] = {}
    for row in record["comparison"]:
        designs.setdefault(row["design"], []).append(row)
    return designs


def tables_of(record: Row) -> list[Table]:
    designs, names = by_design(record), list(record["mechanism"]["parameters"])
    parameters = Table(
        "The best designs found",
        ["design for", *names],
        [[name, *(f"{own[0][key]:.12g}" for key in names)] for name, own in designs.items()],
    )
    comparison = Table(
        "The objective of every design: nominal, and in the worst case under every ε",
        ["design for", "nominal", *list(designs)[1:]],
        [
            [name, number_cell(own[0]["nominal"]), *map(_enclosed, own)]
            for name, own in designs.items()
        ],
    )
    return [parameters, comparison, _trade_off(record, next(iter(designs.values())))]


def _trade_off(record: Row, baseline: list[Row]) -> Table:
    header = ["ε", "as a share", "nominal cost", "worst-case gain", "proven gain", "largest regret"]
    rows = [
        [
            f"{own['epsilon']:.10g}",
            "-" if own["share"] is None else f"{100 * own['share']:.3g}%",
            _difference(other["nominal"], own["nominal"]),
            _difference(own["worst_case"], other["worst_case"]),
            _difference(own["lower_bound"], other["worst_case"]),
            "-" if own["max_regret"] is None else f"{round(own['max_regret'], 10) + 0.0:.6g}",
        ]
        for own, other in zip(record["rows"], baseline, strict=True)
    ]
    return Table("What each design costs and saves, against the nominal design", header, rows, 0)


def explanations(record: Row) -> list[str]:
    mechanism = record["mechanism"]
    lines = [
        f"nominal: the objective under {mechanism['nominal']}.".replace("under the", "in the"),
        "A single worst case is exact: a proven floor meets a witness whose regret was rechecked.",
    ]
    if any(row["kind"] != "exact" for row in record["comparison"]):
        lines.append("[floor, witness]: the true worst case is proven to lie between them.")
    lines += [
        "The proofs hold at these parameters. A search found them, so better ones may exist.",
        regret_note(mechanism["regret"], mechanism["agents"]),
    ]
    return [*lines, *base_note(record["epsilon_base"]), *record["notes"]]


def _enclosed(row: Row) -> str:
    if row["kind"] == "exact":
        return number_cell(row["worst_case"])
    return f"[{number_cell(row['lower_bound'])}, {number_cell(row['worst_case'])}]"


def _difference(first: float | None, second: float | None) -> str:
    if first is None or second is None:
        return "-"
    return "0" if abs(first - second) <= 1e-12 * abs(first) else f"{first - second:.4g}"
