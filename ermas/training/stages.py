"""Runs with `stages`: train each stage under `stages/NAME/`, and hand its weights to the next."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from typing import Any

from ermas.config import Config, stage_configs
from ermas.engine.layout import Layout
from ermas.models.blueprint import Blueprint
from ermas.runs.curves import plot_curves
from ermas.runs.directory import BUDGET, RunDirectory
from ermas.runs.store import STAGES, has_checkpoint
from ermas.training.engines import check_engine
from ermas.training.jobs import Job, Options, Outcome
from ermas.training.runner import Outcomes, blaming, check_job, in_order, train_batches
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


def check_any_job(job: Job, options: Options) -> Job:
    """`check_job`, also for a job with stages, whose later weights do not exist yet.

    The job that it returns carries the weights that were loaded.
    """
    if not job.config.stages:
        return replace(job, checked={job.path: check_job(job, options)})
    stages = stage_jobs(replace(job, config=RunDirectory(job.path).check(job.config)))
    with blaming(job):
        check_engine(job.config, options, job.path)
    own, checked = {str(stage.path.absolute()) for stage in stages}, {}
    for stage in stages:
        if not has_checkpoint(stage.path):
            handed = [k for k in RESTORE_KEYS.values() if getattr(stage.config.general, k) in own]
            config = stage.config.updated({f"general.{key}": None for key in handed})
            start = check_job(replace(stage, config=config), options)
            if not handed:
                checked[stage.path] = start
    return replace(job, checked=checked)


def run_any_jobs(jobs: Sequence[Job], options: Options) -> list[Outcome]:
    """`run_jobs`, also for jobs with stages."""
    return in_order(jobs, train_any_batches(jobs, options, alone=len(jobs) == 1))


def train_any_batches(jobs: Sequence[Job], options: Options, alone: bool) -> Outcomes:
    """`train_batches`, also for jobs with stages. A batch of an early stage may end no job."""
    yield from train_batches([job for job in jobs if not job.config.stages], options, alone)
    if staged := [job for job in jobs if job.config.stages]:
        options = replace(options, group=options.group or staged[0].path.resolve().name)
        with ExitStack() as stack:
            runs = [_StagedRun(job, stack if alone else None) for job in staged]
            yield from _train_stages(runs, options, alone)


class _StagedRun:
    """With a `stack` it stays locked. Thousands could not, and their command locks their folder."""

    def __init__(self, job: Job, stack: ExitStack | None):
        self.path, self._is_locked = job.path, stack is not None
        with ExitStack() as briefly:
            directory = (stack or briefly).enter_context(RunDirectory(job.path))
            self.stages = stage_jobs(replace(job, config=directory.adopt(job.config)))
        # A stage that has handed its weights on stays as it is, even if the budget has grown.
        started = [index for index, stage in enumerate(self.stages) if has_checkpoint(stage.path)]
        self.remaining = range(max(started, default=0), len(self.stages))

    def after(self, outcome: Outcome, options: Options) -> Outcome | None:
        """The whole run's outcome, if this stage was its last or has failed."""
        if outcome.error:
            self.remaining = range(0)
            return replace(outcome, path=self.path)
        if outcome.path != self.stages[-1].path:
            return None
        directory, names = RunDirectory(self.path), [stage.path.name for stage in self.stages]
        with nullcontext() if self._is_locked else directory:
            if options.plots:
                epsilon, title = target_regret(self.stages[-1].config), self.path.resolve().name
                plot_curves(staged_rows(self.stages), self.path / CURVES_FILE, epsilon, title)
            summary = outcome.summary | _totals(self.stages) | {"stages": names}
            return Outcome(self.path, directory.write_summary(summary))


def _train_stages(
    runs: Sequence[_StagedRun], options: Options, alone: bool
) -> Iterator[list[Outcome]]:
    """The same stage of all the runs trains together."""
    count = max(len(run.stages) for run in runs)
    for index in range(count):
        due = {run.stages[index].path: run for run in runs if index in run.remaining}
        if due and options.progress:
            names = ", ".join(dict.fromkeys(path.name for path in due))
            logger.info("Stage %d of %d: %s", index + 1, count, names)
        jobs = [_never_shortened(run.stages[index]) for run in due.values()]
        with closing(train_batches(jobs, options, alone)) as batches:
            for outcomes in batches:
                ends = (due[outcome.path].after(outcome, options) for outcome in outcomes)
                yield [end for end in ends if end]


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
