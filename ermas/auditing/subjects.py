"""The subjects of an audit: planners, each with the game that it is audited in."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ermas.config import Config
from ermas.config.presets import Changes, Source, config_source
from ermas.config.recorded import RESOLVED_FILE
from ermas.config.trained import is_trained
from ermas.models.blueprint import Blueprint
from ermas.planners import Planner, PlannerSource, expanded, find_planner
from ermas.runs.checkpoints import (
    WEIGHT_FILES,
    DamagedError,
    Weights,
    find_weights,
    read_record,
    read_weights,
    sha256,
)
from ermas.runs.inputs import changed_inputs, name_changes
from ermas.trials.conditions import parse_conditions
from ermas.trials.nominal import (
    game_differences,
    load_nominal_config,
    shared_nominal_config,
    switched_off,
    values_of,
)
from ermas.trials.planning import digest, fingerprint, plan_trial, starting_from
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
    notes: Sequence[str] = ()
    home: Path | None = None
    """Where the audit of a run belongs."""


@dataclass(frozen=True)
class Seated:
    """A subject whose planner sits in its game, with all weights loaded."""

    config: Config
    planner: Weights
    teams: list[Weights]
    """Those of the subject's teams that fit the game."""
    description: dict[str, Any]
    identity: str
    """Changes whenever anything that an audit reads does."""


def seat(subject: Subject, seed: int) -> Seated:
    """The audit's agents take their seed and their first weights as an evaluation's do."""
    planner, nominal = subject.planner, parse_conditions((), subject.config)[0]
    weights = planner.place_in(subject.config)[1]
    trial = plan_trial(Path(), subject.config, AUDIT_FOLDER, planner, nominal, seed)
    config = starting_from(trial.job.config, planner=None)
    file = planner.file and planner.file.resolve()
    description = {
        "target": subject.name,
        "checkpoint": file and str(file),
        "step": file and _step(file),
        "game": config.to_dict()["env"],
    }
    teams = [agents for run in subject.teams if (agents := _agents(run, config))]
    tensors = [{name: sha256(t.tobytes()) for name, t in each.tensors.items()} for each in teams]
    identity = digest(fingerprint(config), trial.labels["planner"], tensors)
    return Seated(config, weights, teams, description, identity)


def find_subjects(
    targets: Sequence[PlannerSource],
    config: Source | None,
    overrides: Changes,
    bindings: Changes,
    accept_changes: bool,
) -> list[Subject]:
    """All in one game: that of `config`, or else of the runs. These may still be training."""
    source = None if config is None else config_source(None, config)
    folder = source.parent if isinstance(source, Path) else None
    planners = {name: find_planner(target, folder) for name, target in _by_name(targets).items()}
    if source is None:
        nominal, warnings = shared_nominal_config(planners.values(), overrides, bindings, True)
    else:
        nominal, warnings = load_nominal_config(source, overrides, bindings, strict=True)
    for warning in warnings:
        logger.warning("%s", warning)
    return [_subject(name, planner, nominal, accept_changes) for name, planner in planners.items()]


def _by_name(targets: Sequence[PlannerSource]) -> dict[str, PlannerSource]:
    """Different functions may share a name, as all lambdas do. The later ones get a number."""
    named: dict[str, PlannerSource] = {}
    for place, target in enumerate(targets, 1):
        name = getattr(target, "__name__", "function") if callable(target) else str(target)
        is_taken = name in named and (callable(target) or callable(named[name]))
        named[f"{name} {place}" if is_taken else name] = target
    return named


def _subject(name: str, planner: Planner, nominal: Config, accept_changes: bool) -> Subject:
    if planner.run is None or planner.file is None or planner.trained is None:
        return Subject(name, planner, nominal)
    notes = _game_notes(planner.trained, nominal)
    read = {path.resolve() for path in nominal.input_files().values()}
    plays_own_game = type(nominal.env) is type(planner.trained.env)
    changes = changed_inputs(planner.run)
    if changed := [c for c in changes if (c.path.resolve() in read if c.path else plays_own_game)]:
        cause = f"{name_changes(changed)} since {name} trained"
        if not accept_changes:
            raise InputError(
                f"{cause}, so the audit would be of another game. Undo the change, or accept it "
                "with --accept-changes (in Python, accept_changes=True)."
            )
        notes.append(f"{cause}. This audit is of the game as it is now.")
    home: Path | None = planner.run / AUDIT_FOLDER / planner.file.parent.name
    if is_trained(name):
        home = None
    elif (expanded(name) / RESOLVED_FILE).is_file():
        home = expanded(name) / AUDIT_FOLDER
    teams = [planner.file.with_name(WEIGHT_FILES["agent"])]
    return Subject(name, planner, nominal, teams, notes, home)


def _game_notes(trained: Config, nominal: Config) -> list[str]:
    notes, values = [], values_of(trained)
    idle = ("env.dense_log_frequency", "env.table_noise_seed")
    off = [key for key in switched_off(trained, nominal) if key not in idle]
    if off := [key for key in off if values.get(key) not in (0, -1)]:
        notes.append(
            f"Switched off as aids to training: {', '.join(off)}. To keep one, pass it with --set."
        )
    if other := game_differences(trained, nominal):
        notes.append(f"The planner trained in a game that differs in {', '.join(other)}.")
    return notes


def _agents(run: Path, config: Config) -> Weights | None:
    try:
        weights = read_weights(run if run.is_file() else find_weights(run, "agent")[0], "agent")
    except InputError as error:
        logger.warning("%s. The audit goes on without these agents.", error)
        return None
    stored, spec = Blueprint.from_json(weights.description["model"]), config.game.spec()
    fields = stored.role.fields[: -1 if stored.sees_index else None]
    own = stored.n_agents, fields, stored.role.heads, stored.role.bounds
    needed = spec.n_agents, spec.agent.fields, spec.agent.heads, spec.agent.bounds
    return weights if own == needed else None


def _step(file: Path) -> int | None:
    try:
        return int(read_record(file.parent)["timesteps"])
    except DamagedError:
        return None
