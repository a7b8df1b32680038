"""`ermas audit`: from a target to the method that suits it, and to a curve."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from ermas.auditing.findings import AuditResult as AuditResult
from ermas.auditing.folder import choose_folder, doing, run_audit
from ermas.auditing.mechanisms import GivenParameters, audit_mechanism, find_mechanism
from ermas.auditing.normal_forms import audit_game_file
from ermas.auditing.request import Numbers, checked_request
from ermas.cluster.settings import Ray
from ermas.config.overrides import overridden_keys
from ermas.config.presets import Changes, Source
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Concept, Mechanism
from ermas_envs.normal_form.files import GAME_SUFFIXES, OTHER_GAMBIT_FORMATS, Layout

Target = str | PathLike[str] | Callable[..., Any]

SEARCHING = "Searching for witnesses and floors"

logger = logging.getLogger("ermas")


def audit(
    target: Target | Sequence[Target] | Mechanism,
    epsilon: Numbers | None = None,
    *,
    out: str | PathLike[str] | None = None,
    planner: int | str | None = None,
    strategy: Numbers | None = None,
    parameters: GivenParameters | None = None,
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
    layout: Layout | None = None,
    accept_changes: bool = False,
    concept: Concept | None = None,
    agents: Sequence[str | PathLike[str]] = (),
    check_episodes: int = 0,
) -> AuditResult:
    """The worst case of a planner at each ε, as `ermas audit` gives it.

    `target` is a planner, a list of planners, a game file, or a mechanism or its config. `planner`,
    `strategy`, `layout` and `concept` belong to game files, and `parameters` to mechanisms. Bad
    input raises `InputError` before anything is written.

    `agents` are runs whose agents take the place of the planner's own: an exact audit tries them as
    witnesses, and adversary teams start from the first. Such teams are measured on at least
    `check_episodes` episodes.
    """
    request = checked_request(epsilon, method, effort, episodes, probe_iterations, seed)
    request = replace(request, check_episodes=check_episodes)
    is_list = isinstance(target, Sequence) and not isinstance(target, str)
    targets: list[Any] = list(target) if isinstance(target, Sequence) and is_list else [target]
    folder = None if out is None else Path(out).expanduser()
    for_runs: dict[str, object] = {"--bind": bindings, "--episodes": episodes, "--ray": ray}
    for_runs |= {"--probe-iterations": probe_iterations, "--accept-changes": accept_changes}
    for_runs |= {"agents": agents, "check_episodes": check_episodes}
    for_files = {"--planner": planner is not None, "--strategy": strategy is not None}
    for_files |= {"--layout": layout is not None, "--concept": concept is not None}
    if parameters is not None or isinstance(target, Mechanism):
        _refuse({"--concept": concept}, "a mechanism states its own, as Mechanism(concept=…)")
        _refuse(for_runs | for_files | {"--method": method != "auto"}, "this is a mechanism")
        sources = targets + [config] * (config is not None)
        if len(sources) != 1:
            raise InputError("--parameters: belong to one mechanism. Name its config, once.")
        mechanism, folder = find_mechanism(sources[0], overrides)[0], choose_folder(folder, None)
        with doing(SEARCHING, progress):
            findings, audited = audit_mechanism(mechanism, parameters or {}, request)
        return run_audit(lambda _: findings, audited, [], folder)
    if not targets:
        raise InputError("Name a planner or a game file to audit, or a mechanism's --parameters.")
    if game_file := _game_file(targets, config):
        given = {"--config": config is not None, "--set": overrides}
        given |= {"--method teams": method == "teams"}
        _refuse(given | for_runs, f"{targets[0]} is a game file")
        folder = choose_folder(folder, None)
        with doing(SEARCHING, progress):
            choices = planner, strategy, layout, concept or "coarse"
            findings, audited = audit_game_file(game_file, request, *choices)
        return run_audit(lambda _: findings, audited, [], folder)
    # Imported here, so that a game file is audited without loading torch.
    from ermas.auditing.planner import audit_planner, compare_planners, is_exact
    from ermas.auditing.subjects import find_subjects
    from ermas.cluster.placement import placed
    from ermas.training.jobs import Options

    _refuse(for_files, f"{targets[0]} is not a game file")
    chosen = {key: key in overridden_keys(overrides) for key in ("ermas.epsilon", "ermas.teams")}
    _refuse(chosen, "an audit takes its ε from --epsilon, and its teams from --effort")
    subjects = find_subjects(targets, config, overrides, bindings, accept_changes)
    if agents:
        subjects = [replace(subject, teams=[*map(Path, agents)]) for subject in subjects]
    if all(is_exact(subject, request) for subject in subjects):
        for_teams = {"--episodes": episodes, "--probe-iterations": probe_iterations}
        _refuse(for_teams, "this audit is exact, and trains no teams")
        if ray:
            logger.warning("This audit is exact, so --ray is not used.")
            ray = None
    with placed(Options(progress=progress), device, ray) as options:
        if len(subjects) > 1:
            return compare_planners(subjects, request, options, folder)
        folder = choose_folder(folder, subjects[0].home)
        return audit_planner(subjects[0], replace(request, with_uniform=True), options, folder)


def _game_file(targets: Sequence[Target], config: Source | None) -> Path | None:
    """A .npy file is a game only by itself. With a config or a run, it is a planner's table."""
    paths = [Path(target) for target in targets if not callable(target)]
    suffixes = {*GAME_SUFFIXES, *OTHER_GAMBIT_FORMATS}
    if config is not None or len(targets) > 1:
        suffixes.remove(".npy")
    games = [path for path in paths if path.suffix.lower() in suffixes and not path.is_dir()]
    if games and len(targets) > 1:
        raise InputError(
            f"{games[0]}: is a game, and one audit holds one game. Audit it by itself."
        )
    return games[0].expanduser() if games else None


def _refuse(options: Mapping[str, object], cause: str) -> None:
    for option, given in options.items():
        if given:
            raise InputError(f"{option}: does not apply, since {cause}. Leave it out.")
