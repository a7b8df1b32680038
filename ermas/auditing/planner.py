"""Audit planners: exactly if their game and their network allow, and otherwise by estimate."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from ermas.auditing.estimates import Estimation
from ermas.auditing.findings import AuditResult, Findings, with_shares
from ermas.auditing.folder import choose_folder, run_audit
from ermas.auditing.grids import audit_grid, grid_obstacle
from ermas.auditing.normal_forms import audit_repeated
from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated, Subject, is_recurrent, seat
from ermas.config import Config
from ermas.engine.interface import Floats
from ermas.methods.exact_regret import probabilities
from ermas.planners import UNIFORM, Planner
from ermas.runs.checkpoints import Weights
from ermas.training.jobs import Options
from ermas.trials.planning import digest, safe_name
from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.normal_form.settings import NormalFormSettings
from ermas_envs.stakes import stakes_of

COMPARISON_FOLDER, PLANNERS_FOLDER = "comparison", "planners"
SEEN_COMMITMENT = "The agents see which action this planner commits to"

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
        name = f"{safe_name(Path(subject.name).name)}-{digest(subject.name)[:6]}"
        results[subject.name] = audit(own or (folder and folder / PLANNERS_FOLDER / name))
    first = results[names[0]]
    shared = [note for note in first.notes if all(note in each.notes for each in results.values())]
    findings = Findings(
        "each planner's own audit",
        first.objective,
        [{"planner": name} | point for name, each in results.items() for point in each.curve],
        [f"{name}: {n}" for name, each in results.items() for n in each.notes if n not in shared],
        {"audits": {name: each.folder and str(each.folder) for name, each in results.items()}},
        errors=[error for each in results.values() for error in each.errors],
    )
    audited = {"target": ", ".join(names), "game": first.audited["game"]}
    return run_audit(lambda _: findings, audited, shared, folder, plots=options.plots)


def is_exact(subject: Subject, request: Request) -> bool:
    return _obstacle(*subject.planner.place_in(subject.config), request) is None


def _prepare(
    subject: Subject, request: Request, options: Options
) -> Callable[[Path | None], AuditResult]:
    """Check the input, and return what carries the audit out in a folder."""
    seated, base = seat(subject, request.seed), stakes_of(subject.config.env).epsilon_base
    obstacle = _obstacle(seated.config, seated.planner, request)
    solve = _choose_method(seated, request.epsilons(base), request, options, obstacle)
    notes = [f"{obstacle}, so the figures are estimates."] if obstacle else []
    if obstacle == SEEN_COMMITMENT:
        notes += _exact_alternative(seated)
    return partial(
        run_audit,
        lambda place: with_shares(solve(place), base, "episode"),
        seated.description,
        [*notes, *subject.notes],
        identity=digest(seated.identity, asdict(request), obstacle),
        plots=options.plots,
    )


def _choose_method(
    seated: Seated, epsilons: list[float], request: Request, options: Options, obstacle: str | None
) -> Callable[[Path], Findings]:
    """The work, which takes a folder to train in."""
    game = seated.config.env
    repeated = isinstance(game, NormalFormSettings)
    if request.method in ("program", "sampler") and (obstacle or not repeated):
        raise InputError(
            f"--method {request.method}: needs a normal-form game, and a planner without memory "
            "that does not commit at random. Leave it out."
        )
    if obstacle:
        return Estimation(seated, epsilons, request, options).run
    if request.episodes or request.probe_iterations:
        logger.warning("This audit is exact, so --episodes and --probe-iterations are not used.")
    if isinstance(game, NormalFormSettings):
        strategy = _strategy(game, seated.planner)
        return lambda _: audit_repeated(game, strategy, epsilons, request.method)
    return lambda _: audit_grid(seated, epsilons, request)


def _strategy(game: NormalFormSettings, planner: Weights) -> Floats:
    observation = game.game_class()([game], 1, CPU).observe("planner").features[0]
    return np.asarray(probabilities(planner, observation)[0, 0])


def _is_one_action(config: Config, planner: Weights) -> bool:
    """Then, in a normal-form game, it makes no difference whether the agents see it."""
    if not isinstance(config.env, NormalFormSettings) or is_recurrent(planner):
        return False
    return bool(_strategy(config.env, planner).max() == 1)


def _exact_alternative(seated: Seated) -> list[str]:
    if not isinstance(game := seated.config.env, NormalFormSettings) or is_recurrent(
        seated.planner
    ):
        return []
    strategy = _strategy(game, seated.planner)
    return [
        f"Its likeliest action has a probability of {strategy.max():.3f}. For an exact audit of "
        f"that action, audit constant:{strategy.argmax()} with the same game as --config."
    ]


def _obstacle(config: Config, planner: Weights, request: Request) -> str | None:
    """Why the audit cannot be exact, if it cannot."""
    if request.method == "teams":
        return "Adversary teams were asked for"
    if config.general.planner_commits and not _is_one_action(config, planner):
        return SEEN_COMMITMENT
    if not isinstance(config.env, NormalFormSettings) and (found := grid_obstacle(config.env)):
        return found
    return "This planner has a memory" if is_recurrent(planner) else None
