"""The subject of an audit: one planner, seated in its game."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ermas.config import Config, load_config
from ermas.config.trained import is_trained
from ermas.evaluation.conditions import parse_conditions
from ermas.evaluation.nominal import (
    game_differences,
    last_stage,
    load_nominal_config,
    switched_off,
    values_of,
)
from ermas.evaluation.trials import digest, fingerprint, plan_trial
from ermas.models.blueprint import Blueprint
from ermas.planners import Location, Planner, find_planner
from ermas.runs.checkpoints import Weights, find_weights, read_weights
from ermas.runs.formats import WEIGHT_FILES, DamagedError, read_record, sha256
from ermas.runs.sources import RESOLVED_FILE
from ermas.training.command import Changes, Source, config_source
from ermas_envs.errors import InputError

AUDIT_FOLDER = "audit"

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class Subject:
    """What to audit."""

    name: str
    planner: Planner
    config: Config
    """The game, and how agents learn in it, as `nominal_config` gives them."""
    teams: Sequence[Path] = ()
    """Runs, or their files of agents' weights. An exact audit of a grid game takes all their teams
    as candidates for a witness. Adversary teams start from the first."""
    trained: Config | None = None
    """The config whose `ermas` section trains adversary teams. By default it is `config`."""
    checkpoint: Path | None = None
    """The file of the planner's weights, for the record."""


@dataclass(frozen=True)
class Seated:
    """A subject with its weights loaded and fitted to the game."""

    config: Config
    """The game without what only helps in training, the frozen planner, and selfish agents."""
    trained: Config
    planner: Weights
    teams: list[Weights]
    """Those of the subject's teams that fit the game."""
    description: dict[str, Any]
    notes: list[str]

    def content_key(self) -> str:
        """Changes whenever anything that an audit reads does."""
        weights = [
            (each.description, {name: sha256(t.tobytes()) for name, t in each.tensors.items()})
            for each in (self.planner, *self.teams)
        ]
        return digest(fingerprint(self.config), self.trained.to_dict()["ermas"], weights)


def seat(subject: Subject, seed: int) -> Seated:
    planner, file, trained = subject.planner, subject.checkpoint, subject.trained or subject.config
    config = _seated(subject.config, planner, seed)
    description = {
        "target": subject.name,
        "checkpoint": str(file) if file else None,
        "step": _step(file),
        "game": config.to_dict()["env"],
    }
    teams = [weights for run in subject.teams if (weights := _agents(run, config))]
    notes = _game_notes(planner, trained, config)
    return Seated(config, trained, _planner_weights(planner, config), teams, description, notes)


def find_subject(
    target: Location, config: Source | None, overrides: Changes, bindings: Changes
) -> tuple[Subject, Path | None]:
    """The subject, and where its audit belongs. Takes no lock, so the run may be training."""
    planner, file = _planner(target)
    if config is not None:
        source: Path | Mapping[str, Any] | Config = config_source(None, config)
    elif planner.trained is not None:
        source = planner.trained
    else:
        raise InputError(f"{target}: is not a run, so its game is unknown. Pass --config.")
    bench, warnings = load_nominal_config(
        source, overrides, bindings, strict=True, folder=planner.run
    )
    for warning in warnings:
        logger.warning("%s", warning)
    written = source.to_dict() if isinstance(source, Config) else source
    loaded = load_config(written, overrides=overrides, bindings=bindings, strict=False)
    trained = last_stage(loaded.points[0].config)
    has_home = planner.trained and not is_trained(target)
    home = _home(Path(target).expanduser(), file) if file and has_home else None
    is_checkpoint = file is not None and file.name == WEIGHT_FILES["planner"]
    teams = [file.with_name(WEIGHT_FILES["agent"])] if file and is_checkpoint else []
    return Subject(str(target), planner, bench, teams, trained, file), home


def _planner(target: Location) -> tuple[Planner, Path | None]:
    """The planner, and the file of its weights."""
    planner = find_planner(target)
    return planner, planner.file and planner.file.resolve()


def _seated(bench: Config, planner: Planner, seed: int) -> Config:
    nominal = parse_conditions((), bench)[0]
    try:
        config = plan_trial(Path(), bench, AUDIT_FOLDER, planner, nominal, seed).job.config
    except InputError as error:
        raise InputError(str(error).removeprefix(f"--planner {AUDIT_FOLDER}: ")) from error
    return config.updated({"general.restore_tf_weights_planner": None})


def _planner_weights(planner: Planner, config: Config) -> Weights:
    return planner.place_in(config)[1]


def _agents(run: Path, config: Config) -> Weights | None:
    try:
        weights = read_weights(run if run.is_file() else find_weights(run, "agent")[0], "agent")
    except InputError as error:
        logger.warning("%s. The audit goes on without these agents.", error)
        return None
    stored, spec = Blueprint.from_json(weights.description["model"]), config.env.spec()
    fields = stored.role.fields[: -1 if stored.sees_index else None]
    needed = spec.n_agents, spec.agent.fields, spec.agent.heads
    return weights if (stored.n_agents, fields, stored.role.heads) == needed else None


def _step(file: Path | None) -> int | None:
    try:
        return int(read_record(file.parent)["timesteps"]) if file else None
    except DamagedError:
        return None


def _home(target: Path, file: Path) -> Path:
    """A checkpoint that is named by itself gets its own folder in its run's audit."""
    if (target / RESOLVED_FILE).is_file():
        return target / AUDIT_FOLDER
    return file.parents[2] / AUDIT_FOLDER / file.parent.name


def _game_notes(planner: Planner, trained: Config, seated: Config) -> list[str]:
    notes, values = [], values_of(trained)
    off = switched_off(trained, seated)
    idle = ("env.dense_log_frequency", "env.table_noise_seed")
    if off := [key for key in off if key not in idle and values[key] not in (0, -1)]:
        notes.append(
            f"Switched off as aids to training: {', '.join(off)}. To keep one, pass it with --set."
        )
    if planner.trained and (other := game_differences(planner.trained, seated)):
        notes.append(f"The planner trained in a game that differs in {', '.join(other)}.")
    return notes
