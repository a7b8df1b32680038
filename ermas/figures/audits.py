"""What a figure asks of the audit, and the rows of `audit.csv` that it gets back."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ermas.auditing.adversaries import Adversaries
from ermas.auditing.planner import audit_planner
from ermas.auditing.request import Request
from ermas.auditing.subjects import Subject
from ermas.config import Config
from ermas.config.tree import leaves
from ermas.evaluation.results import Row, write_results
from ermas.exact.markov.audit import fits_exactly
from ermas.figures.cost import Work
from ermas.figures.preset import Audit
from ermas.figures.workspace import Workspace
from ermas.planners import Planner
from ermas.training.jobs import RunFailedError
from ermas.trials.planning import safe_name
from ermas_envs.errors import InputError

AUDITS_FOLDER, AUDIT_FILE, TEAMS_FILE = "audits", "audit.csv", "audit_teams.csv"


class Audited(NamedTuple):
    """A planner, and the runs in which agents learned against it."""

    planner: Planner
    teams: list[Path]


class FigureAudit:
    """The audit of a figure's planners. `nominal` gives the game and how its agents learn."""

    def __init__(self, settings: Audit, nominal: Config):
        changes = dict(leaves(settings.adversaries))
        try:
            self.config = nominal.updated(changes)
        except InputError as error:
            raise InputError(f"audit.adversaries: {error}") from error
        length = nominal.env.spec().episode_length
        self.epsilons = sorted({round(share * length, 9) for share in settings.shares})
        self.request = Request(
            self.epsilons,
            settings.effort,
            episodes=changes.get("general.episodes"),
            probe_iterations=settings.probe_iterations,
            keep_witnesses=False,
            check_episodes=settings.check_episodes or 0,
        )

    def work(self, method: str) -> list[Work]:
        """For one planner. An estimated audit trains its teams, and then measures them."""
        if fits_exactly(self.config.env):
            return [Work("audit", method, self.config, self.request.effort)]
        adversaries = Adversaries(self.config, self.request)
        checks = adversaries.config.updated({"general.episodes": adversaries.episodes_to_measure()})
        ladder = adversaries.config.updated({"general.episodes": adversaries.episodes_to_train()})
        return [Work("audit", method, ladder), Work("audit", method, checks)]

    def run(
        self, planners: Mapping[tuple[str, int], Audited], workspace: Workspace
    ) -> tuple[list[Row], list[str]]:
        """The rows of `audit.csv` and the audit's notes. `planners` are by method and seed."""
        options, batches = (
            replace(workspace.options, progress=False, plots=False),
            workspace.batches,
        )
        points, teams, notes = [], [], {}
        one_by_one, label = [[key] for key in planners], f"{workspace.figure} audit"
        for ((method, seed),) in batches.showing(one_by_one, label, "planners"):
            planner, runs = planners[method, seed]
            subject = Subject(method, planner, self.config, runs)
            folder = workspace.folder / AUDITS_FOLDER / f"{safe_name(method)}-seed={seed}"
            try:
                result = audit_planner(subject, replace(self.request, seed=seed), options, folder)
            except RunFailedError as error:
                batches.errors.append(f"{folder}: {error}")
                continue
            points += [_row(method, seed, point) for point in result.curve]
            teams += [_row(method, seed, team) for team in result.teams]
            notes[f"{method}, seed {seed}"] = result.notes
            batches.errors += result.errors
        for name in (AUDIT_FILE, TEAMS_FILE, "audit.png", "audit.pdf"):
            (workspace.folder / name).unlink(missing_ok=True)  # An earlier preset may have left it.
        if teams:
            write_results(workspace.folder / TEAMS_FILE, teams, first=())
        if points:
            points = write_results(workspace.folder / AUDIT_FILE, points, first=())
        return points, _attributed(notes)


def _attributed(notes: Mapping[str, list[str]]) -> list[str]:
    """A note that does not hold for every planner says whose it is."""
    return list(
        dict.fromkeys(
            f"Audit: {note}"
            if all(note in others for others in notes.values())
            else f"Audit of {planner}: {note}"
            for planner, own in notes.items()
            for note in own
        )
    )


def _row(method: str, seed: int, values: Row) -> Row:
    """Each interval becomes two columns. What only concerns `ermas audit` is left out."""
    row: Row = {"method": method, "seed": seed}
    for key, value in values.items():
        if key.endswith("interval"):
            row[f"{key}_low"], row[f"{key}_high"] = value
        elif key not in ("reason", "witness", "run") and not isinstance(value, list | dict):
            row[key] = value
    if row.get("kind") in ("exact", "bound"):
        row.setdefault("without_threats", row["worst_case"])
    return row
