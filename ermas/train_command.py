"""`ermas train`: from a directory and a config to trained runs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from ermas.cluster.settings import Ray
from ermas.config import (
    Config,
    Loaded,
    find_config,
    load_config,
    stage_configs,
)
from ermas.config.policy import FUNCTION
from ermas.config.presets import Changes, Source, config_source, is_unused
from ermas.config.recorded import RESOLVED_FILE
from ermas.config.writing import dump_values
from ermas.runs.checkpoints import has_checkpoint
from ermas.runs.directory import RunDirectory
from ermas.runs.files import locked_directory, write_atomically
from ermas.runs.results import check_folder
from ermas.runs.sweeps import POINTS, as_continuation, check_layout, write_sweep_summary
from ermas.training.jobs import Job, Options, Outcome, RunFailedError

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    summary: dict[str, Any]
    """What `summary.json` holds. For a sweep, its `points` give each one's values and figures."""
    runs: list[Outcome]
    """Each run's `path`, `summary` and `error`."""
    remarks: Sequence[str] = ()
    """What the method has to say about a single run."""


def load_and_warn(source: Path | Mapping[str, Any], **arguments: Any) -> Loaded:
    loaded = load_config(source, **arguments)
    for warning in loaded.warnings:
        logger.warning("%s", warning)
    return loaded


def _keep_config(run_dir: Path, source: Path | Mapping[str, Any], is_default: bool) -> None:
    """Give the directory a `config.yaml`, unless it has one: that is never rewritten."""
    if source == run_dir / RESOLVED_FILE:
        return
    content = source.read_bytes() if isinstance(source, Path) else dump_values(source).encode()
    if (own := find_config(run_dir)) is None:
        write_atomically(run_dir / "config.yaml", content)
        if is_default:
            logger.info("Wrote the built-in default to %s.", run_dir / "config.yaml")
    elif own.is_file() and own.read_bytes() != content:
        logger.warning("%s is left as it is, and not used: another config was given.", own)


def _warn_if_unseen(config: Config) -> None:
    """Unless `general.planner_commits` is set, to either value."""
    from ermas.methods.loading import method_class

    for each in [staged for _, staged in stage_configs(config)] or [config]:
        general, model = each.general, each.planner_policy.model
        learns = general.train_planner and model.architecture not in ("random", FUNCTION)
        has_followers = general.train_agents and general.planner_commits is None
        has_followers &= not method_class(each).sees_responses
        if learns and has_followers and each.env.hides_planner():
            logger.warning(
                "The agents do not see the planner's action, so it learns a best reply to them, "
                "not how they respond to it. Set general.planner_commits: true, or false to keep "
                "this."
            )
            return


def _accept_changes(run_dir: Path, jobs: Sequence[Job]) -> None:
    for job in jobs:
        RunDirectory(job.path).check(job.config, accept_changes=True)
    if not is_unused(run_dir):
        with locked_directory(run_dir):
            for job in jobs:
                RunDirectory(job.path).accept_changes(job.config)


def train(
    run_dir: str | PathLike[str],
    config: Source | None = None,
    *,
    overrides: Changes = (),
    bindings: Changes = (),
    seed: int | None = None,
    seeds: int | None = None,
    device: str = "auto",
    use_wandb: bool = False,
    use_tensorboard: bool = False,
    progress: bool = True,
    engine: str = "native",
    ray: Ray = None,
    accept_changes: bool = False,
    plots: bool = True,
) -> TrainResult:
    """Run or resume `run_dir`, as `ermas train` does.

    `config` is a file, a preset's name or a mapping; by default `run_dir/config.yaml`. `overrides`
    maps dotted keys to values, and `bindings` placeholders to paths. Bad input raises `InputError`
    before anything is written. A run that diverges raises `RunFailedError`, unless it is a point of
    a sweep: those carry their `error` in the result. `ray` is True for a private Ray, a cluster's
    address, or `ermas.cluster.RaySettings`. `accept_changes` resumes although a file that the run
    reads has been edited. Without `plots`, a run ends without its pictures and its final checks of
    regret and of the worst case, which can take longer than a small run's training.
    """
    run_dir = Path(run_dir).expanduser()
    check_folder(run_dir, "train")
    source = config_source(run_dir, config)
    # A run that has a checkpoint no longer needs the weights that it started from.
    strict = not any(map(has_checkpoint, [run_dir, *run_dir.glob(f"{POINTS}/*")]))
    choices = {"overrides": overrides, "bindings": bindings, "seed": seed, "seeds": seeds}
    loaded = load_and_warn(
        source, strict=strict, **choices, run_dir=run_dir, published=engine == "rllib"
    )
    loaded = as_continuation(run_dir, loaded)
    check_layout(run_dir, loaded)

    from ermas.cluster.placement import placed
    from ermas.methods.loading import method_class
    from ermas.training.engines import device_name
    from ermas.training.runner import check_job, last_config, run_jobs

    group = run_dir.resolve().name if loaded.is_sweep else None
    wishes = Options(use_wandb=use_wandb, use_tensorboard=use_tensorboard, progress=progress)
    wishes = replace(wishes, group=group, engine=engine, plots=plots)
    paths = [run_dir / POINTS / p.name if loaded.is_sweep else run_dir for p in loaded.points]
    jobs = [Job(p.config, path, loaded.where) for p, path in zip(loaded.points, paths, strict=True)]
    if accept_changes:
        _accept_changes(run_dir, jobs)
    with placed(wishes, device_name(engine, device), ray) as options:
        jobs = [check_job(job, options) for job in jobs]
        if strict:
            _warn_if_unseen(jobs[0].config)
        with locked_directory(run_dir):
            _keep_config(run_dir, source, is_default=config is None)
            if loaded.is_sweep:
                outcomes = run_jobs(jobs, options)
                summary = write_sweep_summary(run_dir, loaded, outcomes)
                return TrainResult(run_dir, summary, outcomes)
        outcomes = run_jobs(jobs, options)  # A single run takes that lock itself.
    if outcomes[0].error:
        raise RunFailedError(outcomes[0].error)
    remarks = method_class(last_config(jobs[0].config)).remarks(outcomes[0].summary)
    return TrainResult(run_dir, outcomes[0].summary, outcomes, remarks)
