"""Choose how to audit a planner: exactly if its game and its network allow, else by estimates."""

import logging

from ermas.auditing.estimates import Estimation
from ermas.auditing.findings import Plan
from ermas.auditing.grids import audit_grid, grid_obstacle, is_recurrent
from ermas.auditing.repeated import audit_repeated
from ermas.auditing.request import Request
from ermas.auditing.subjects import Subject
from ermas.engine.devices import choose_device
from ermas.training.jobs import Options
from ermas_envs.errors import InputError
from ermas_envs.normal_form.settings import NormalFormSettings

logger = logging.getLogger("ermas")


def plan_subject(
    subject: Subject, request: Request, device: str, progress: bool, options: Options | None = None
) -> Plan:
    """`options`, which may hold a cluster, stand in for `device` and `progress`."""
    options = options or Options(choose_device(device), progress=progress)
    game, audited, home = subject.config.env, subject.description, subject.home
    obstacle = _obstacle(subject, request)
    repeated = isinstance(game, NormalFormSettings)
    if request.method in ("program", "sampler") and (obstacle or not repeated):
        raise InputError(
            f"--method {request.method}: needs a normal-form game, and a planner without memory. "
            "Leave it out."
        )
    if obstacle:
        note = f"{obstacle}, so the figures are estimates."
        return Plan(
            audited, Estimation(subject, request, options).run, home, [note, *subject.notes]
        )
    if request.episodes or request.probe_iterations:
        logger.warning("This audit is exact, so --episodes and --probe-iterations are not used.")
    if isinstance(game, NormalFormSettings):
        return Plan(
            audited, lambda _: audit_repeated(game, subject.planner, request), home, subject.notes
        )
    return Plan(audited, lambda _: audit_grid(subject, request), home, subject.notes)


def is_exact(subject: Subject, request: Request) -> bool:
    return _obstacle(subject, request) is None


def _obstacle(subject: Subject, request: Request) -> str | None:
    if request.method == "teams":
        return "Adversary teams were asked for"
    if not isinstance(subject.config.env, NormalFormSettings) and (found := grid_obstacle(subject)):
        return found
    return "This planner has a memory" if is_recurrent(subject.planner) else None
