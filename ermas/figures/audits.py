"""The exact audit of planners, with the teams that learned against them as candidates."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ermas.config import Config
from ermas.evaluation.intervals import BySeed, differences
from ermas.evaluation.measuring import FIGURES_FILE, policies_of, strategies_of
from ermas.evaluation.results import Row, distinct, where, write_results
from ermas.evaluation.tables import BASELINE, Table, mean_text
from ermas.evaluation.trials import digest, safe_name
from ermas.exact.markov_audit import SIZE_LIMIT, audit_markov, fits_exactly
from ermas.figures.preset import Audit
from ermas.figures.workspace import Workspace
from ermas.runs.files import write_json
from ermas.training.jobs import Job
from ermas_envs.errors import InputError

AUDIT_FILE, AUDIT_PLOT, AUDITS = "audit.csv", "audit.png", "audits"


@dataclass(frozen=True)
class Subject:
    """One planner, by the runs in which it was frozen."""

    method: str
    seed: int
    runs: Sequence[Job]


def check_audit(nominal: Config) -> None:
    if not fits_exactly(nominal.env):
        raise InputError(
            f"audit: this game is too large for an exact audit. The limits are {SIZE_LIMIT}. "
            "Set audit.shares to []."
        )


def run_audits(
    subjects: Sequence[Subject], nominal: Config, audit: Audit, workspace: Workspace
) -> list[Row]:
    """Writes `audit.csv`. Without subjects, it removes what an earlier preset left."""
    length, rows = nominal.env.spec().episode_length, []
    epsilons = [round(share * length, 9) for share in audit.shares]
    label = f"{workspace.figure} audit"
    for (subject,) in workspace.batches.showing([[s] for s in subjects], label, "planners"):
        curve = _curve(subject, nominal, epsilons, audit, workspace)
        rows += [{"method": subject.method, "seed": subject.seed, **point} for point in curve]
    if rows:
        return write_results(workspace.folder / AUDIT_FILE, rows, first=())
    for name in (AUDIT_FILE, AUDIT_PLOT):
        (workspace.folder / name).unlink(missing_ok=True)
    return []


def _curve(
    subject: Subject, nominal: Config, epsilons: list[float], audit: Audit, workspace: Workspace
) -> list[Row]:
    runs = [job for job in subject.runs if (job.path / FIGURES_FILE).exists()]
    identity = digest([job.path.name for job in runs], epsilons, audit.effort)
    name = f"{safe_name(subject.method)}-seed={subject.seed}-{identity}.json"
    path = workspace.folder / AUDITS / name
    with suppress(OSError, ValueError):
        return list(json.loads(path.read_bytes()))
    if not runs:
        return []
    policies = [policies_of(job) for job in runs]
    teams = [team for _, own in policies for team in own]
    game = strategies_of(nominal.env).game
    points = audit_markov(game, policies[0][0], epsilons, teams, effort=audit.effort)
    curve = [
        point.summary() | {"without_threats": (point.without_threats or point).worst_case}
        for point in points
    ]
    write_json(path, curve)
    return curve


def ends(rows: Sequence[Row], column: str) -> BySeed:
    return {row["seed"]: row[column] for row in rows if row[column] is not None}


def audit_table(rows: Sequence[Row]) -> Table:
    """A planner is proven better when its bound lies above the other's witness."""
    compared = BASELINE in distinct(rows, "method")
    body = []
    for epsilon in distinct(rows, "epsilon"):
        baseline = ends(where(rows, method=BASELINE, epsilon=epsilon), "worst_case")
        for method in distinct(rows, "method"):
            own = where(rows, method=method, epsilon=epsilon)
            bounds, witnesses = ends(own, "lower_bound"), ends(own, "worst_case")
            line = [method, f"{epsilon:g}", mean_text(bounds), mean_text(witnesses)]
            line += [mean_text(ends(own, "without_threats")), str(len(own))]
            gaps = differences(bounds, baseline).values()
            proven = f"{sum(gap > 0 for gap in gaps)} of {len(gaps)}"
            body.append(line + ["" if method == BASELINE else proven] * compared)
    header = ["method", "ε", "bound", "witness", "witness without threats", "planners"]
    title = "Audit: each planner's worst case is proven to lie in [bound, witness]. Mean ± 95%"
    return Table(title, header + [f"proven better than {BASELINE}"] * compared, body)
