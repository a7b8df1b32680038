"""Audit one planner: exactly if its game and its network allow, and otherwise by estimate."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from ermas.auditing.estimates import Estimation
from ermas.auditing.findings import AuditResult, Findings
from ermas.auditing.folder import run_audit
from ermas.auditing.grids import audit_grid, grid_obstacle, is_recurrent
from ermas.auditing.repeated import audit_repeated
from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated, Subject, seat
from ermas.evaluation.trials import digest
from ermas.training.jobs import Options
from ermas_envs.errors import InputError
from ermas_envs.normal_form.settings import NormalFormSettings

logger = logging.getLogger("ermas")


def audit_planner(
    subject: Subject, request: Request, options: Options, folder: Path | None
) -> AuditResult:
    """Audit `subject` into `folder`, or read the result there if nothing has changed since.

    The planner, the game's files and the teams count by their content. Bad input raises
    `InputError` before anything is written. Without a folder, nothing is kept.
    """
    seated = seat(subject, request.seed)
    work, notes = _choose_method(seated, request, options)
    identity = digest(seated.content_key(), asdict(request), _obstacle(seated, request))
    return run_audit(work, seated.description, notes, folder, identity, options.plots)


def is_exact(subject: Subject, request: Request) -> bool:
    return _obstacle(seat(subject, request.seed), request) is None


def _choose_method(
    seated: Seated, request: Request, options: Options
) -> tuple[Callable[[Path], Findings], list[str]]:
    """The work, which takes a folder to train in, and the notes that come before its own."""
    game, obstacle = seated.config.env, _obstacle(seated, request)
    repeated = isinstance(game, NormalFormSettings)
    if request.method in ("program", "sampler") and (obstacle or not repeated):
        raise InputError(
            f"--method {request.method}: needs a normal-form game, and a planner without memory. "
            "Leave it out."
        )
    if obstacle:
        note = f"{obstacle}, so the figures are estimates."
        return Estimation(seated, request, options).run, [note, *seated.notes]
    if request.episodes or request.probe_iterations:
        logger.warning("This audit is exact, so --episodes and --probe-iterations are not used.")
    if isinstance(game, NormalFormSettings):
        solve = partial(audit_repeated, game, seated.planner, request)
    else:
        solve = partial(audit_grid, seated, request)
    return lambda _: solve(), seated.notes


def _obstacle(seated: Seated, request: Request) -> str | None:
    if request.method == "teams":
        return "Adversary teams were asked for"
    if not isinstance(seated.config.env, NormalFormSettings) and (found := grid_obstacle(seated)):
        return found
    return "This planner has a memory" if is_recurrent(seated.planner) else None
