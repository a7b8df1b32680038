"""Runs with `stages`: train each stage under `stages/NAME/`, and hand its weights to the next."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from ermas.config import Config, stage_configs
from ermas.engine.seating import Layout
from ermas.models.blueprint import Blueprint
from ermas.models.dense import Dense
from ermas.runs.checkpoints import STAGES, has_checkpoint
from ermas.runs.curves import CURVES_FILE, plot_curves
from ermas.runs.directory import BUDGET, RunDirectory
from ermas.training.jobs import Job, Options, Outcome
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
    fits = old == new or old == _shapes(before_commitment(later.config), role)
    if not fits or (role == "agent" and stored not in (1, needed)):
        where = later.where("stages") if later.where else later.path
        raise InputError(
            f"{where}: stages: the {role}'s network in {later.path.name} differs from that in "
            f"{earlier.path.name}. Keep the model, its sharing and the observations, or set "
            f"general.{RESTORE_KEYS[role]} to null in that stage."
        )
    return str(earlier.path.absolute())


def before_commitment(config: Config) -> Config:
    """Feed-forward agents may come from a stage in which they saw no commitment."""
    if not isinstance(Blueprint.of(config, "agent").build(), Dense):
        return config
    general = config.general.model_copy(update={"planner_commits": False})
    return config.model_copy(update={"general": general})


def _shapes(config: Config, role: RoleName) -> dict[str, tuple[int, ...]]:
    parameters = Blueprint.of(config, role).build().parameters
    return {name: parameter.shape for name, parameter in parameters.items()}


def train_stages(
    train: Callable[[list[Job]], Generator[list[Outcome], None, None]],
    jobs: Sequence[Job],
    options: Options,
    alone: bool,
) -> Iterator[list[Outcome]]:
    """The outcomes of the runs that end with each batch. The same stage of all trains together.

    A run that is `alone` stays locked throughout. A sweep locks its parent folder instead, to avoid
    thousands of open files.
    """
    with ExitStack() as stack:
        runs = {}
        for job in jobs:
            with ExitStack() as briefly:
                directory = (stack if alone else briefly).enter_context(RunDirectory(job.path))
                runs[job.path] = stage_jobs(replace(job, config=directory.adopt(job.config)))
        count = max(map(len, runs.values()))
        for index in range(count):
            due = [_continued(stages[index]) for stages in runs.values() if _is_due(stages, index)]
            if due and options.progress:
                names = ", ".join(dict.fromkeys(stage.path.name for stage in due))
                logger.info("Stage %d of %d: %s", index + 1, count, names)
            with closing(train(due)) as batches:
                for outcomes in batches:
                    ended = []
                    for outcome in outcomes:
                        run = outcome.path.parents[1]
                        if outcome.error or index == len(runs[run]) - 1:
                            ended.append(_whole_run(run, runs.pop(run), outcome, options, alone))
                    yield ended


def _is_due(stages: Sequence[Job], index: int) -> bool:
    """A stage that has handed its weights on stays as it is, even if the budget has grown."""
    return not any(has_checkpoint(later.path) for later in stages[index + 1 :])


def _continued(stage: Job) -> Job:
    """With no smaller budget than it has trained with.

    Shares are rounded, so a slightly larger whole can give a stage one episode less.
    """
    recorded = RunDirectory(stage.path).recorded_config() if has_checkpoint(stage.path) else None
    if recorded is None or recorded.general.episodes <= stage.config.general.episodes:
        return stage
    return replace(stage, config=stage.config.updated({BUDGET: recorded.general.episodes}))


def _whole_run(
    run: Path, stages: Sequence[Job], last: Outcome, options: Options, is_locked: bool
) -> Outcome:
    if last.error:
        return replace(last, path=run)
    directory, names = RunDirectory(run), [stage.path.name for stage in stages]
    with nullcontext() if is_locked else directory:
        if options.plots:
            plot_curves(staged_rows(stages), run / CURVES_FILE, last.summary, run.resolve().name)
        return Outcome(
            run, directory.write_summary(last.summary | _totals(stages) | {"stages": names})
        )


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
