"""Runs with `stages`: train each stage under `stages/NAME/`, and hand its weights to the next."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ermas.config import Config, stage_configs
from ermas.engine.layout import Layout
from ermas.models.blueprint import Blueprint
from ermas.runs.curves import plot_curves
from ermas.runs.directory import BUDGET, RunDirectory
from ermas.runs.store import STAGES, has_checkpoint
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.runner import check_job, run_jobs
from ermas.training.session import CURVES_FILE, target_regret
from ermas.training.starts import RESTORE_KEYS
from ermas_envs.errors import InputError
from ermas_envs.protocol import RoleName

_COUNTS = ("iteration", "timesteps_total", "episodes_total")

logger = logging.getLogger("ermas")


def stage_jobs(job: Job) -> list[Job]:
    """Unless a stage names its own weights, it starts from the latest stage that had a network."""
    jobs: list[Job] = []
    for stage, (name, config) in zip(job.config.stages, stage_configs(job.config), strict=True):
        hands_on = stage is not job.config.stages[-1]
        later = replace(job, config=config, path=job.path / STAGES / name, hands_on=hands_on)
        handed = {}
        for role, key in RESTORE_KEYS.items():
            earlier = [each for each in jobs if _has_network(each.config, role)]
            if earlier and key not in stage.general:
                handed[f"general.{key}"] = _hand_on(earlier[-1], later, role)
        jobs.append(replace(later, config=config.updated(handed)))
    return jobs


def _has_network(config: Config, role: RoleName) -> bool:
    return Blueprint.of(config, role).architecture != "random"


def _hand_on(earlier: Job, later: Job, role: RoleName) -> str | None:
    """Where `later` finds its weights. A misfit is refused now, before `earlier` has trained."""
    if not _has_network(later.config, role):
        return None
    old, new = (_shapes(job.config, role) for job in (earlier, later))
    stored, needed = (Layout(job.config, 1).policies for job in (earlier, later))
    if old != new or (role == "agent" and stored not in (1, needed)):
        where = later.where("stages") if later.where else later.path
        raise InputError(
            f"{where}: stages: the {role}'s network in {later.path.name} differs from that in "
            f"{earlier.path.name}. Keep the model, its sharing and the observations, or set "
            f"general.{RESTORE_KEYS[role]} to null in that stage."
        )
    return str(earlier.path.absolute())


def _shapes(config: Config, role: RoleName) -> dict[str, tuple[int, ...]]:
    parameters = Blueprint.of(config, role).build().parameters
    return {name: parameter.shape for name, parameter in parameters.items()}


def check_any_job(job: Job, options: Options) -> None:
    """`check_job`, also for a job with stages, whose later weights do not exist yet."""
    if not job.config.stages:
        check_job(job, options)
        return
    stages = stage_jobs(replace(job, config=RunDirectory(job.path).check(job.config)))
    own = {str(stage.path.absolute()) for stage in stages}
    for stage in stages:
        if not has_checkpoint(stage.path):
            handed = [k for k in RESTORE_KEYS.values() if getattr(stage.config.general, k) in own]
            config = stage.config.updated({f"general.{key}": None for key in handed})
            check_job(replace(stage, config=config), options)


def run_any_jobs(jobs: Sequence[Job], options: Options) -> list[Outcome]:
    """`run_jobs`, also for jobs with stages."""
    plain = iter(run_jobs([job for job in jobs if not job.config.stages], options))
    return [_run_stages(job, options) if job.config.stages else next(plain) for job in jobs]


def _run_stages(job: Job, options: Options) -> Outcome:
    with ExitStack() as stack:
        directory = stack.enter_context(RunDirectory(job.path))
        stages = stage_jobs(replace(job, config=directory.adopt(job.config)))
        options = replace(options, group=options.group or job.path.resolve().name)
        # A stage that has handed its weights on stays as it is, even if the budget has grown.
        started = [index for index, stage in enumerate(stages) if has_checkpoint(stage.path)]
        for index in range(max(started, default=0), len(stages)):
            if options.progress:
                logger.info("Stage %d of %d: %s", index + 1, len(stages), stages[index].path.name)
            (outcome,) = run_jobs([_never_shortened(stages[index])], options)
            if outcome.error:
                return replace(outcome, path=job.path)
        if options.plots:
            epsilon, title = target_regret(stages[-1].config), job.path.resolve().name
            plot_curves(staged_rows(stages), job.path / CURVES_FILE, epsilon, title)
        summary = outcome.summary | _totals(stages) | {"stages": [s.path.name for s in stages]}
        return Outcome(job.path, directory.write_summary(summary))


def _never_shortened(stage: Job) -> Job:
    """Shares are rounded, so a slightly larger whole can give a stage one episode less."""
    recorded = RunDirectory(stage.path).recorded_config() if has_checkpoint(stage.path) else None
    if recorded is None or recorded.general.episodes <= stage.config.general.episodes:
        return stage
    return replace(stage, config=stage.config.updated({BUDGET: recorded.general.episodes}))


def _totals(stages: Sequence[Job]) -> dict[str, Any]:
    ends = [row for stage in stages for row in deque(RunDirectory(stage.path).rows(), maxlen=1)]
    return {key: sum(row[key] for row in ends) for key in _COUNTS}


def staged_rows(stages: Sequence[Job]) -> Iterator[dict[str, Any]]:
    """All the stages' rows, on one axis of steps."""
    steps = 0
    for stage in stages:
        offset = steps
        for row in RunDirectory(stage.path).rows():
            steps = offset + row["timesteps_total"]
            yield {**row, "timesteps_total": steps}
