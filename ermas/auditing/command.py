"""`ermas audit`: from a target to the method that suits it, and to a curve."""

import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from ermas.auditing.findings import AuditResult as AuditResult
from ermas.auditing.folder import choose_folder, run_audit
from ermas.auditing.normal_forms import audit_game_file
from ermas.auditing.request import Numbers, checked_request
from ermas.cluster.settings import Ray
from ermas.training.command import Changes, Source
from ermas_envs.errors import InputError
from ermas_envs.normal_form.files import GAME_SUFFIXES

logger = logging.getLogger("ermas")


def audit(
    target: str | PathLike[str],
    epsilon: Numbers | None = None,
    *,
    out: str | PathLike[str] | None = None,
    planner: int | str | None = None,
    strategy: Numbers | None = None,
    config: Source | None = None,
    overrides: Changes = (),
    bindings: Changes = (),
    method: str = "auto",
    effort: str = "standard",
    episodes: int | None = None,
    probe_iterations: int | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
    ray: Ray = None,
) -> AuditResult:
    """The worst case of a planner at each ε, as `ermas audit` gives it.

    `target` is a run, a checkpoint, a weight file, a built-in planner or a game file. `planner` and
    `strategy` belong to game files. Bad input raises `InputError` before anything is written.
    """
    request = checked_request(epsilon, method, effort, episodes, probe_iterations, seed)
    path, folder = Path(target).expanduser(), None if out is None else Path(out).expanduser()
    if path.suffix.lower() in GAME_SUFFIXES and not path.is_dir():
        given: dict[str, object] = {"--config": config is not None, "--set": overrides}
        given |= {"--bind": bindings, "--episodes": episodes, "--method teams": method == "teams"}
        given |= {"--probe-iterations": probe_iterations, "--ray": ray}
        _refuse(given, f"{target} is a game file")
        findings, audited = audit_game_file(path, request, planner, strategy)
        return run_audit(lambda _: findings, audited, [], choose_folder(folder, None))
    # Imported here, so that a game file is audited without loading torch.
    from ermas.auditing.planner import audit_planner, is_exact
    from ermas.auditing.subjects import find_subject
    from ermas.cluster.placement import placed
    from ermas.training.jobs import Options

    given = {"--planner": planner is not None, "--strategy": strategy is not None}
    _refuse(given, f"{target} is not a game file")
    subject, home = find_subject(target, config, overrides, bindings)
    if ray and is_exact(subject, request):
        logger.warning("This audit is exact, so --ray is not used.")
        ray = None
    with placed(Options(progress=progress), device, ray) as options:
        return audit_planner(subject, request, options, choose_folder(folder, home))


def _refuse(options: Mapping[str, object], cause: str) -> None:
    for option, given in options.items():
        if given:
            raise InputError(f"{option}: does not apply, since {cause}. Leave it out.")
