"""Runs with `stages`: train each stage under `stages/NAME/`, and hand its weights to the next."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ermas.config import stage_configs
from ermas.models.blueprint import Blueprint
from ermas.runs.curves import plot_curves
from ermas.runs.directory import RunDirectory
from ermas.runs.store import STAGES, has_checkpoint
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.runner import check_job, run_jobs
from ermas.training.session import CURVES_FILE, target_regret
from ermas.training.starts import RESTORE_KEYS
from ermas_envs.errors import InputError


def stage_jobs(job: Job) -> list[Job]:
    """Unless a stage names its own weights, it starts from the latest stage that had a network."""
    jobs: list[Job] = []
    for stage, (name, config) in zip(job.config.stages, stage_configs(job.config), strict=True):
        handed = {}
        for role, key in RESTORE_KEYS.items():
            blueprint = Blueprint.of(config, role)
            earlier = [j for j in jobs if Blueprint.of(j.config, role).architecture != "random"]
            if key in stage.general or not earlier:
                continue
            source: Path | None = earlier[-1].path.absolute()
            if blueprint.architecture == "random":
                source = None
            elif Blueprint.of(earlier[-1].config, role).build().size != blueprint.build().size:
                where = job.where("stages") if job.where else job.path
                raise InputError(
                    f"{where}: stages: the {role}'s network in {name} differs from that in "
                    f"{earlier[-1].path.name}. Keep the model and the observations, or set "
                    f"general.{key} to null in that stage."
                )
            handed[f"general.{key}"] = source and str(source)
        jobs.append(replace(job, config=config.updated(handed), path=job.path / STAGES / name))
    return jobs


def check_any_job(job: Job, options: Options) -> None:
    """`check_job`, also for a job with stages, whose later weights do not exist yet."""
    if not job.config.stages:
        check_job(job, options)
        return
    config = RunDirectory(job.path).check(job.config)
    for name, stage in stage_configs(config):
        if not has_checkpoint(path := job.path / STAGES / name):
            check_job(replace(job, config=stage, path=path), options)
    stage_jobs(job)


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
        for stage in stages[max(started, default=0) :]:
            (outcome,) = run_jobs([stage], options)
            if outcome.error:
                return replace(outcome, path=job.path)
        if options.plots:
            epsilon, title = target_regret(stages[-1].config), job.path.resolve().name
            plot_curves(staged_rows(stages), job.path / CURVES_FILE, epsilon, title)
        summary = {**outcome.summary, "stages": [stage.path.name for stage in stages]}
        return Outcome(job.path, directory.write_summary(summary))


def staged_rows(stages: Sequence[Job]) -> Iterator[dict[str, Any]]:
    """All the stages' rows, on one axis of steps."""
    steps = 0
    for stage in stages:
        offset = steps
        for row in RunDirectory(stage.path).rows():
            steps = offset + row["timesteps_total"]
            yield {**row, "timesteps_total": steps}
