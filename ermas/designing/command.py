"""`ermas design`: from a mechanism to its designs, their tables and their plot."""

import inspect
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from ermas.auditing.mechanisms import MechanismSource, assessor_for, epsilons_for, find_mechanism
from ermas.auditing.request import Numbers, checked_request
from ermas.config import find_config
from ermas.config.overrides import Overrides
from ermas.designing.designs import Plan, find_designs
from ermas.designing.holdout import check_sample
from ermas.designing.plot import plot_design
from ermas.designing.record import DESIGN_FILE, OTHER_FILES, PLOT_FILE, record_of, save
from ermas.designing.tables import explanations, tables_of
from ermas.designing.tracking import log_to_wandb
from ermas.display.tables import Table
from ermas.exact.mechanisms.search.searcher import EFFORTS, Searcher
from ermas.runs.checkpoints import sha256
from ermas.runs.files import locked_directory
from ermas.runs.results import check_folder, keeping_earlier_results
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.parameters import Parameters, read_baselines
from ermas_envs.user_files import imported_modules

MOST_EPSILONS = 12
SEARCHES = "searches"

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class DesignResult:
    rows: list[dict[str, Any]]
    """For each ε: `epsilon`, each parameter by its name, `worst_case`, `lower_bound`, `nominal`,
    and more that docs/design.md lists."""
    nominal_design: dict[str, Any]
    """Its parameters, and `nominal`."""
    comparison: list[dict[str, Any]]
    """Every design under every ε: rows as above, with the `design`'s name."""
    tables: list[Table]
    notes: list[str]
    folder: Path

    def __str__(self) -> str:
        return "\n".join(table.markdown() for table in self.tables)


def design(
    run_dir: str | PathLike[str],
    mechanism: MechanismSource | None = None,
    epsilons: Numbers | None = None,
    *,
    baselines: Mapping[str, Parameters] | None = None,
    overrides: Overrides = (),
    effort: str = "standard",
    seed: int = 0,
    use_wandb: bool = False,
    progress: bool = True,
) -> DesignResult:
    """For each ε, the parameters with the best worst case that a search finds.

    `mechanism` is a `Mechanism`, or a config whose factory returns one: by default the directory's
    `config.yaml`. `baselines` are designs of your own, by name, beside the mechanism's. Bad input
    raises `InputError`. The same call continues a search that was killed.
    """
    folder = Path(run_dir).expanduser()
    request = checked_request(epsilons, "auto", effort, None, None, seed)
    source = find_config(folder) if mechanism is None else mechanism
    if source is None:
        raise InputError(f"{folder}: has no config.yaml. Put one there, or pass --config.")
    found, config = find_mechanism(source, overrides)
    check_folder(folder, "design")
    prover = assessor_for(found, seed)
    starts = found.baselines | read_baselines(baselines, found.space)
    check_sample(found)
    values, base = epsilons_for(found, request)
    if len(values) > MOST_EPSILONS:
        raise InputError(
            f"--epsilon: give at most {MOST_EPSILONS} values, since every design is proven under "
            "each. ermas audit takes more."
        )
    if found.schedule:
        found.schedule_at(found.space.named((found.space.low + found.space.high) / 2))
    searcher = Searcher(found, EFFORTS[effort], seed, with_slices=True)
    plan = Plan(found, values, starts, effort, seed, searcher, prover)
    identity = _identity(found, effort)
    with locked_directory(folder):
        designs = find_designs(plan, folder / SEARCHES / identity / f"seed={seed}", progress)
        record = record_of(plan, designs, base, identity)
        reasons = [row["reason"] for row in record["rows"] if "reason" in row]
        if len(reasons) == len(values) and not designs.nominal.is_nominally_feasible:
            raise InputError(f"constraints: not even nominal play meets them. {reasons[0]}")
        for reason in reasons:
            logger.warning("%s", reason)
        with keeping_earlier_results(folder, [DESIGN_FILE], OTHER_FILES):
            save(folder, record, prover.mechanism, designs.robust)
            title = f"Robust designs: {folder.resolve().name}"[:100]
            plot_design(record, title, folder / PLOT_FILE)
        if use_wandb:
            log_to_wandb(folder, record, config)
    rows, nominal, comparison = (record[key] for key in ("rows", "nominal_design", "comparison"))
    return DesignResult(rows, nominal, comparison, tables_of(record), explanations(record), folder)


def _identity(mechanism: Mechanism, effort: str) -> str:
    """Changes with anything that a search's values depend on, such as a module of helpers."""
    parts = [f"{mechanism.fingerprint} {effort}".encode()]
    for function in filter(None, [mechanism.outcome, mechanism.intended, mechanism.distribution]):
        code = getattr(function, "func", function)
        with suppress(TypeError, OSError):  # A function of an interactive session has no file.
            file = Path(inspect.getfile(code if inspect.isroutine(code) else type(code)))
            modules = imported_modules(file.stem, file.parent)
            parts += [path.read_bytes() for _, path in sorted(modules.items()) if path]
    return sha256(b"\0".join(parts))[:16]
