"""Audit planners: exactly if their game and their network allow, and otherwise by estimate."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from ermas.auditing.constants import Action, search_constants
from ermas.auditing.estimates import Estimation, paired_difference
from ermas.auditing.findings import PLANNER_RETURN, AuditResult, Findings, with_shares
from ermas.auditing.folder import choose_folder, doing, run_audit
from ermas.auditing.grids import audit_grid
from ermas.auditing.mechanisms import audit_constant
from ermas.auditing.normal_forms import audit_repeated
from ermas.auditing.request import Request, checked_request
from ermas.auditing.subjects import Subject, seat
from ermas.config import Config
from ermas.planners import UNIFORM, BestConstant, ConstantPlanner, Planner
from ermas.runs.checkpoints import Weights
from ermas.training.jobs import Options
from ermas.trials.planning import digest, safe_name
from ermas.worst_cases.solvers import NO_TABLE, SEEN_COMMITMENT, Solver, constant_name, solver_of
from ermas_envs.errors import InputError
from ermas_envs.stakes import stakes_of

COMPARISON_FOLDER, PLANNERS_FOLDER, SEARCH_FOLDER = "comparison", "planners", "constants"
EXACT_AUDITS: dict[str, Callable[..., Findings]] = {
    "markov": audit_grid,
    "normal_form": audit_repeated,
    "mechanism": audit_constant,
}
"""By the form that a game declares in `GameSettings.exact_form`."""

logger = logging.getLogger("ermas")


def audit_planner(
    subject: Subject, request: Request, options: Options, folder: Path | None
) -> AuditResult:
    """Audit `subject` into `folder`, or read the result there if nothing has changed since.

    The planner, the game's files and the teams count by their content. Bad input raises
    `InputError` before anything is written. Without a folder, nothing is kept.
    """
    return _prepare(subject, request, options)(folder)


def compare_planners(
    subjects: Sequence[Subject], request: Request, options: Options, out: Path | None
) -> AuditResult:
    """One curve for several planners in one game. In a grid game the uniform planner joins them.

    Without `out`, each run keeps its own audit, and the first also keeps the comparison.
    """
    config, names = subjects[0].config, [subject.name for subject in subjects]
    if is_exact(subjects[0], request) and config.env.markov_size() and UNIFORM not in names:
        subjects = [*subjects, Subject(UNIFORM, Planner(UNIFORM), config)]
    audits = [_prepare(subject, request, options) for subject in subjects]
    homes = [subject.home / COMPARISON_FOLDER for subject in subjects if subject.home]
    folder, results = choose_folder(out, next(iter(homes), None)), {}
    for subject, audit in zip(subjects, audits, strict=True):
        own = None if out else choose_folder(None, subject.home)
        name = _folder_name(subject.name)
        results[subject.name] = audit(own or (folder and folder / PLANNERS_FOLDER / name))
    first = results[names[0]]
    baseline = {point["epsilon"]: point for point in first.curve}
    curve = [
        {"planner": name} | point | paired_difference(point, baseline[point["epsilon"]])
        for name, each in results.items()
        for point in each.curve
    ]
    folders = {name: each.folder and str(each.folder) for name, each in results.items()}
    notes, details = _merged_notes(results), {"audits": folders}
    findings = Findings("each planner's own audit", first.objective, curve, *notes, details=details)
    audited = {"target": ", ".join(names), "game": first.audited["game"]}
    return run_audit(lambda _: findings, audited, [], folder, plots=options.plots)


def is_exact(subject: Subject, request: Request) -> bool:
    planner = subject.planner
    if isinstance(planner, BestConstant):
        planner = any_constant(subject.config)
    return _obstacle(*planner.place_in(subject.config), request) is None


def any_constant(config: Config) -> Planner:
    """It stands in for the best one while input is checked."""
    role = config.env.spec().planner
    return ConstantPlanner(constant_name([0] * len(role.heads) + [low for low, _ in role.bounds]))


def find_best_constant(
    config: Config, epsilons: Sequence[float], request: Request, options: Options, folder: Path
) -> dict[float, tuple[str, str]]:
    """For each ε, the constant's name as a planner, and how it was found.

    Without an exact solver, quick audits estimate the worst cases. `folder` keeps those.
    """
    solver = _solver(config)
    if solver and not solver.game_obstacle() and request.method != "teams":
        found = {each: solver.best_constant(each, request.effort) for each in epsilons}
        return {e: (str(best.constant), solver.how_constant_is_found) for e, best in found.items()}
    quick = replace(request, given_epsilons=epsilons, shares=(), effort="quick")
    silent = replace(options, progress=False, plots=False)

    @cache
    def audited(action: Action) -> AuditResult:
        name = constant_name(action)
        if options.progress:
            logger.info("Searching for the best constant: %s", name)
        subject = Subject(name, ConstantPlanner(name), config)
        return audit_planner(subject, quick, silent, folder / _folder_name(name))

    def worst_case(epsilon: float, action: Action) -> float:
        """If no team is within ε, the one with the least regret stands in."""
        result = audited(action)
        value = next(p["worst_case"] for p in result.curve if p["epsilon"] == epsilon)
        nearest = min(result.teams, key=lambda team: team["max_regret"])
        return float(nearest["planner_return"] if value is None else value)

    best = {}
    for epsilon in epsilons:
        role = config.env.spec().planner
        tried = search_constants(role, partial(worst_case, epsilon), request.effort)
        how = f"an estimate, from quick audits of {len(tried)} constants"
        best[epsilon] = constant_name(max(tried, key=tried.__getitem__)), how
    return best


def constant_epsilon(planner: BestConstant, config: Config) -> float | None:
    """The ε in `best_constant:E`, if one is given."""
    if planner.epsilon is None:
        return None
    try:
        request = checked_request(planner.epsilon, "auto", "quick", None, None, 0)
        (epsilon,) = request.epsilons(stakes_of(config.env).epsilon_base)
    except (InputError, ValueError):
        epsilon = -1.0
    if epsilon < 0:
        raise InputError(
            f"{planner.source}: write one ε of 0 or more after the colon, as in best_constant:0.5 "
            "or best_constant:5%."
        )
    return epsilon


def _prepare(
    subject: Subject, request: Request, options: Options
) -> Callable[[Path | None], AuditResult]:
    """Check the input, and return what carries the audit out in a folder."""
    if isinstance(subject.planner, BestConstant):
        return _prepare_best_constant(subject, subject.planner, request, options)
    seated, base = seat(subject, request.seed), stakes_of(subject.config.env).epsilon_base
    solver, epsilons = _solver(seated.config), request.epsilons(base)
    obstacle, notes = _obstacle(seated.config, seated.planner, request), list(subject.notes)
    if request.method not in (solver if solver and not obstacle else Solver).methods:
        raise InputError(
            f"--method {request.method}: needs a normal-form game, and a planner without memory "
            "that does not commit at random. Leave it out."
        )
    if solver and obstacle == SEEN_COMMITMENT:
        usual = constant_name(solver.usual_action(seated.planner)[0])
        notes.insert(0, f"For an exact audit of its usual action, add {usual} to the targets.")
    if obstacle:
        notes.insert(0, f"{obstacle}, so the figures are estimates.")
    estimation = Estimation(seated, epsilons, request, options) if obstacle else None

    def work(folder: Path) -> Findings:
        if estimation:
            return with_shares(estimation.run(folder), base)
        assert solver is not None
        audit = EXACT_AUDITS[solver.game.exact_form()]
        with doing(f"{subject.name}: searching for witnesses and floors", options.progress):
            return with_shares(audit(solver, seated, epsilons, request), base)

    identity = digest(seated.identity, asdict(request), obstacle)
    return partial(
        run_audit, work, seated.description, notes, identity=identity, plots=options.plots
    )


def _prepare_best_constant(
    subject: Subject, planner: BestConstant, request: Request, options: Options
) -> Callable[[Path | None], AuditResult]:
    """Each ε gets its own best constant, unless the planner's name fixes one ε for all."""
    config, stand_in = subject.config, replace(subject, planner=any_constant(subject.config))
    _prepare(stand_in, request, options)
    fixed = constant_epsilon(planner, config)
    epsilons = request.epsilons(stakes_of(config.env).epsilon_base)
    sought = {each: max(each, 0.0) if fixed is None else fixed for each in epsilons}

    def work(folder: Path) -> Findings:
        distinct = sorted(set(sought.values()))
        best = find_best_constant(config, distinct, request, options, folder / SEARCH_FOLDER)
        results, folders = {}, {}
        parent = SEARCH_FOLDER if request.effort == "quick" else PLANNERS_FOLDER  # Its own teams.
        for name in dict.fromkeys(name for name, _ in best.values()):
            own = [each for each in epsilons if best[sought[each]][0] == name]
            folders[name] = f"{parent}/{_folder_name(name)}"
            results[name] = audit_planner(
                Subject(name, ConstantPlanner(name), config),
                replace(request, given_epsilons=own, shares=()),
                options,
                folder / folders[name],
            )
        curve = [
            point | {"constant": name} for name, each in results.items() for point in each.curve
        ]
        notes = [
            f"The best constant at ε = {e:g} is {name}: {how}." for e, (name, how) in best.items()
        ]
        curve.sort(key=lambda point: point["epsilon"])
        own_notes, background = _merged_notes(results)
        method, notes, details = "each constant's own audit", notes + own_notes, {"audits": folders}
        return Findings(method, PLANNER_RETURN, curve, notes, background, details=details)

    described = seat(stand_in, request.seed).description
    return partial(run_audit, work, described, subject.notes, plots=options.plots)


def _solver(config: Config) -> Solver | None:
    return solver_of(config.env, bool(config.general.planner_commits))


def _obstacle(config: Config, planner: Weights, request: Request) -> str | None:
    """Why the audit cannot be exact, if it cannot."""
    if request.method == "teams":
        return "Adversary teams were asked for"
    return solver.obstacle(planner) if (solver := _solver(config)) else NO_TABLE


def _merged_notes(results: Mapping[str, AuditResult]) -> tuple[list[str], list[str]]:
    """The notes and the background of several audits. One that not all have says whose it is."""
    notes: dict[str, bool] = {}
    for name, result in results.items():
        for note in result.notes:
            is_shared = all(note in other.notes for other in results.values())
            notes[note if is_shared else f"{name}: {note}"] = note in result.background
    background = [note for note, only_explains in notes.items() if only_explains]
    return [note for note in notes if note not in background], background


def _folder_name(planner: str) -> str:
    return f"{safe_name(Path(planner).name)}-{digest(planner)[:6]}"
