"""The folder of a design: `design.json`, its tables as CSV and Markdown, and the witnesses."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ermas.auditing.mechanisms import WITNESS_FILE, save_witnesses
from ermas.designing.designs import Design, Designs
from ermas.designing.tables import tables_of
from ermas.evaluation.results import csv_text
from ermas.exact.mechanisms.by_type import crowding, deviations, type_name
from ermas.exact.mechanisms.solvers import Solver, WorstCase
from ermas.runs.directory import package_versions
from ermas.runs.files import plain, write_atomically, write_json
from ermas_envs.errors import InputError

FORMAT_VERSION = 1
DESIGN_FILE, PLOT_FILE, TABLES_FILE = "design.json", "design.png", "design.md"
NOMINAL = "nominal"

Record = dict[str, Any]


def record_of(solver: Solver, designs: Designs, base: float, details: Record) -> Record:
    """`base` is an ε of 100%."""
    mechanism, population = solver.mechanism, solver.mechanism.population
    own = [(design, design.points[k]) for k, design in enumerate(designs.robust)]
    named = {NOMINAL: designs.nominal} | {f"ε = {point.epsilon:.10g}": d for d, point in own}
    schedules = named.items() if mechanism.schedule else ()
    record = {
        "format_version": FORMAT_VERSION,
        **details,
        "mechanism": {
            "parameters": mechanism.parameters,
            "types": len(population),
            "types_file": population.file,
            "type_name": type_name(mechanism),
            "actions": len(mechanism.actions),
            "action_words": mechanism.actions if mechanism.actions.dtype.kind == "U" else None,
            "agents": mechanism.agents,
            "regret": mechanism.regret,
            "nominal": "intended play" if mechanism.intended else "the best case at ε = 0",
        },
        "method": solver.method,
        "epsilon_base": base,
        "rows": [_row(design, point, base) for design, point in own],
        "nominal_design": designs.nominal.parameters | {"nominal": designs.nominal.nominal},
        "comparison": [
            {"design": name} | _row(design, point, base)
            for name, design in named.items()
            for point in design.points
        ],
        "deviations": [row for d, p in own for row in deviations(mechanism, p, d.nominal_actions)],
        "crowding": [row for _, point in own for row in crowding(mechanism, point)],
        "slices": designs.slices,
        "schedules": {name: mechanism.schedule_at(each.parameters) for name, each in schedules},
        "notes": designs.notes,
        "versions": package_versions(),
    }
    return dict(plain(record))


def _row(design: Design, point: WorstCase, base: float) -> Record:
    share = float(f"{point.epsilon / base:.10g}") if base else None
    results = {"worst_case": point.worst_case, "lower_bound": point.lower_bound}
    results |= {"nominal": design.nominal, "max_regret": point.max_regret}
    return {
        "epsilon": point.epsilon,
        **design.parameters,
        **results,
        "kind": point.kind,
        "share": share,
    }


def save(folder: Path, record: Record, solver: Solver, robust: Sequence[Design]) -> None:
    points = [design.points[k] for k, design in enumerate(robust)]
    save_witnesses(solver.mechanism, points, folder / WITNESS_FILE)
    for name, key in [("designs", "rows"), ("comparison",) * 2, ("deviations",) * 2]:
        write_atomically(folder / f"{name}.csv", csv_text(record[key]))
    write_atomically(folder / TABLES_FILE, "\n".join(t.markdown() for t in tables_of(record)))
    write_json(folder / DESIGN_FILE, record)


def read_design(folder: Path) -> Record:
    path = folder / DESIGN_FILE
    try:
        record = dict(json.loads(path.read_bytes()))
        newer = record["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path}: is not the record of a design. Run ermas design again."
        ) from error
    if newer:
        raise InputError(f"{path}: has a newer format. Use the ermas that wrote it.")
    return record
