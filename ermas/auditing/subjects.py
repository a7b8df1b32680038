"""The subject of an audit: one planner, seated in its game."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ermas.config import Config, changed_keys, load_config
from ermas.config.trained import is_trained, trained_runs
from ermas.evaluation.bench import Changes, last_stage, load_bench
from ermas.evaluation.conditions import parse_conditions
from ermas.evaluation.games import NOMINAL_GAME, game_differences, values_of
from ermas.evaluation.names import digest
from ermas.evaluation.planners import (
    BUILT_IN,
    Location,
    Planner,
    find_planners,
    stored_planner,
    with_weights,
)
from ermas.evaluation.trials import fingerprint, plan_trial
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights, find_weights, read_weights
from ermas.runs.formats import WEIGHT_FILES, DamagedError, read_record, sha256
from ermas.runs.sources import RESOLVED_FILE
from ermas.training.command import Source, config_source
from ermas.training.starts import fit_weights
from ermas_envs.errors import InputError
from ermas_envs.normal_form.files import GAME_SUFFIXES

AUDIT_FOLDER = "audit"

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class Subject:
    """What to audit."""

    name: str
    planner: Planner
    config: Config
    """The game, and how agents learn in it, as `bench_of` gives them."""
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
    bench, warnings = load_bench(source, overrides, bindings, strict=True)
    for warning in warnings:
        if "is switched off" not in warning:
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
    if isinstance(target, str) and (target in BUILT_IN or target.startswith("constant:")):
        return find_planners(target)[0], None
    path = trained_runs(str(target))[0] if is_trained(target) else Path(target).expanduser()
    if not path.exists() and ".tf.weights." not in path.name:
        raise InputError(
            f"{target}: no such file or directory. Give a run, a checkpoint, a game file, a weight "
            f"file or one of {', '.join(BUILT_IN)}."
        )
    if path.is_file() and path.suffix.lower() in (".yaml", ".yml", ".efg", ".csv", ".txt"):
        raise InputError(
            f"{target}: is neither a planner nor a {', '.join(GAME_SUFFIXES)} game. Give one of "
            "those, and a config with --config."
        )
    file, warnings = find_weights(path, "planner")
    for warning in warnings:
        logger.warning("%s", warning)
    return stored_planner(file.resolve()), file.resolve()


def _seated(bench: Config, planner: Planner, seed: int) -> Config:
    nominal = parse_conditions((), bench)[0]
    try:
        config = plan_trial(Path(), bench, AUDIT_FOLDER, planner, nominal, seed).job.config
    except InputError as error:
        raise InputError(str(error).removeprefix(f"--planner {AUDIT_FOLDER}: ")) from error
    return config.updated({"general.restore_tf_weights_planner": None})


def _planner_weights(planner: Planner, config: Config) -> Weights:
    weights = with_weights(planner, config).weights
    if weights and weights.tensors:
        weights = fit_weights(weights, config, "planner")
    else:
        weights = Weights({}, {"teams": 1, "every_step": False})
    model = Blueprint.of(config, "planner").to_json()
    return Weights(weights.tensors, weights.description | {"model": model})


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
    off = [key for key in changed_keys(trained, seated) if key in NOMINAL_GAME]
    idle = ("env.dense_log_frequency", "env.table_noise_seed")
    if off := [key for key in off if key not in idle and values[key] not in (0, -1)]:
        notes.append(
            f"Switched off as aids to training: {', '.join(off)}. To keep one, pass it with --set."
        )
    if planner.trained and (other := game_differences(planner.trained, seated)):
        notes.append(f"The planner trained in a game that differs in {', '.join(other)}.")
    return notes
