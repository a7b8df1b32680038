"""The folder of a design: `design.json`, its tables as CSV and Markdown, and the witnesses."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ermas.auditing.findings import share_of_base
from ermas.auditing.folder import read_record
from ermas.auditing.mechanisms import WITNESS_FILE, coverage_note, save_witnesses, shortfall
from ermas.designing.designs import Designs, Plan
from ermas.designing.tables import NOMINAL, tables_of
from ermas.evaluation.results import csv_text
from ermas.exact.mechanisms.assessment import Design
from ermas.exact.mechanisms.by_type import crowding, deviations, type_name
from ermas.runs.directory import package_versions
from ermas.runs.files import plain, write_atomically, write_json
from ermas_envs.mechanism.definition import Mechanism

FORMAT_VERSION = 2
DESIGN_FILE, PLOT_FILE, TABLES_FILE = "design.json", "design.png", "design.md"
CSV_FILES = {"designs.csv": "rows", "comparison.csv": "comparison", "deviations.csv": "deviations"}
OTHER_FILES = (PLOT_FILE, "design.pdf", TABLES_FILE, WITNESS_FILE, *CSV_FILES)

Record = dict[str, Any]


def record_of(plan: Plan, designs: Designs, base: float, identity: str) -> Record:
    """`base` is an ε of 100%."""
    mechanism, epsilons = plan.prover.mechanism, plan.epsilons
    space, population = mechanism.space, mechanism.population
    robust = {f"ε = {e:.10g}": design for e, design in zip(epsilons, designs.robust, strict=True)}
    named = {NOMINAL: designs.nominal} | robust | designs.baselines
    own = [(d.cases[k], d.nominal_actions[k]) for k, d in enumerate(designs.robust)]
    figures = {f"{name}_nominal": mean for name, mean in designs.nominal.nominal_figures.items()}
    record = {
        "format_version": FORMAT_VERSION,
        "identity": identity,
        "effort": plan.effort,
        "seed": plan.seed,
        "mechanism": {
            "parameters": mechanism.parameters,
            "types": len(population),
            "types_file": population.file,
            "type_name": type_name(mechanism),
            "actions": len(mechanism.actions),
            "action_words": mechanism.actions if mechanism.actions.dtype.kind == "U" else None,
            "agents": mechanism.agents,
            "regret": mechanism.regret,
            "concept": mechanism.concept,
            "nominal": "intended play" if mechanism.intended else "the best case at ε = 0",
            "figures": mechanism.figures,
            "constraints": mechanism.constraints,
            "scenarios": mechanism.scenarios,
        },
        "method": plan.prover.solver.method,
        "epsilon_base": base,
        "rows": [_own_row(mechanism, designs, k, base) for k in range(len(epsilons))],
        "tolerances": [search.tolerance for search in designs.searches[1:]],
        "nominal_design": space.named(designs.nominal.point)
        | {"nominal": designs.nominal.nominal, **figures},
        "comparison": [
            {"design": name} | _row(mechanism, design, k, base)
            for name, design in named.items()
            for k in range(len(epsilons))
        ],
        "deviations": [row for pair in own for row in deviations(mechanism, *pair)],
        "crowding": [row for case, _ in own for row in crowding(mechanism, case)],
        "slices": [
            {"epsilon": epsilon} | each
            for epsilon, search in zip([None, *epsilons], designs.searches, strict=True)
            for each in search.slices
        ],
        "schedules": {
            name: mechanism.schedule_at(space.named(design.point))
            for name, design in named.items()
            if mechanism.schedule
        },
        "notes": [coverage_note(mechanism), *designs.notes],
        "versions": package_versions(),
    }
    return dict(plain(record))


def _row(mechanism: Mechanism, design: Design, index: int, base: float) -> Record:
    case = design.cases[index]
    return {
        "epsilon": case.epsilon,
        **mechanism.space.named(design.point),
        "worst_case": case.worst_case,
        "lower_bound": case.lower_bound,
        "nominal": design.nominal,
        "max_regret": case.max_regret,
        "kind": "estimate" if mechanism.distribution else case.kind,
        "share": share_of_base(case.epsilon, base),
        **design.details[index],
    }


def _own_row(mechanism: Mechanism, designs: Designs, index: int, base: float) -> Record:
    """A design that breaks a constraint is no answer, so its row has no worst case."""
    design, search = designs.robust[index], designs.searches[1 + index]
    row = _row(mechanism, design, index, base) | designs.held_out[index]
    if not row.get("feasible", True):
        reason = (
            f"The search found no design that meets the constraints at ε = {row['epsilon']:g}. "
            f"In the nearest one, {shortfall(mechanism, row)}."
        )
        unknown = dict.fromkeys(["worst_case", "lower_bound", *designs.held_out[index], "ranges"])
        return row | unknown | {"kind": "infeasible", "reason": reason}
    low = mechanism.space.named(search.low.clip(max=design.point))
    high = mechanism.space.named(search.high.clip(min=design.point))
    return row | {"ranges": {name: [low[name], high[name]] for name in low}}


def flat(rows: Sequence[Record]) -> list[Record]:
    """For a spreadsheet: arrays, scenarios and ranges become JSON text."""
    return [
        {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()}
        for row in rows
    ]


def save(folder: Path, record: Record, mechanism: Mechanism, robust: Sequence[Design]) -> None:
    cases = [design.cases[k] for k, design in enumerate(robust)]
    save_witnesses(mechanism, cases, folder / WITNESS_FILE)
    for name, key in CSV_FILES.items():
        write_atomically(folder / name, csv_text(flat(record[key])))
    write_atomically(folder / TABLES_FILE, "\n".join(t.markdown() for t in tables_of(record)))
    write_json(folder / DESIGN_FILE, record)


def read_design(folder: Path) -> Record:
    record = read_record(folder / DESIGN_FILE, "design", FORMAT_VERSION)
    if record["format_version"] == 1:
        added = {"concept": "coarse", "figures": [], "constraints": [], "scenarios": [{}]}
        record |= {"mechanism": record.get("mechanism", {}) | added, "tolerances": []}
    return record
