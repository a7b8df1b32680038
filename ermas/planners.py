"""Turn any source into a planner, for every command. docs/evaluation.md lists the sources.

`find_planners` reads a source without knowing the game. `Planner.place_in` then gives the config
and the weights with which that planner plays a particular game.
"""

import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.config import Config, config_from_dict
from ermas.config.files import Files
from ermas.config.policy import CONSTANT as CONSTANT_MODEL
from ermas.config.policy import FUNCTION
from ermas.config.reading import read_file
from ermas.config.recorded import RESOLVED_FILE
from ermas.config.schema import CONSTANT
from ermas.config.trained import is_trained, trained_runs
from ermas.config.tree import leaves
from ermas.models.blueprint import Blueprint
from ermas.models.given import (
    CERTAIN_LOGIT,
    BadRowError,
    Function,
    actions_of,
    constant_row,
    network_outputs,
    numbers_in,
)
from ermas.models.published import model_section
from ermas.runs.checkpoints import CHECKPOINTS, Weights, find_weights, sha256
from ermas.runs.inputs import load_run_config
from ermas.runs.sweeps import POINTS
from ermas.training.starts import fit_weights, load_weights
from ermas_envs import user_code
from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.protocol import GameSettings, Role
from ermas_envs.registry import GAME_NAMES, settings_class
from ermas_envs.tables import TEXT_SUFFIXES, TYPED_SUFFIXES

UNIFORM, BEST_CONSTANT = "uniform", "best_constant"
MODEL = "planner_policy.model"
TABLE_SUFFIXES = (".npy", *TEXT_SUFFIXES, *TYPED_SUFFIXES)

Location = str | PathLike[str]
PlannerSource = Location | Callable[..., Any]

logger = logging.getLogger("ermas")


class Planner:
    """Picks uniformly among the allowed actions. The other kinds of planner extend this one."""

    file: Path | None = None
    """The file of its weights."""
    run: Path | None = None
    """The run or stage that trained it, if that is one of ours."""
    commits: bool | None = None
    """Whether it commits, wherever it plays. None leaves that to the config."""
    _commits_because = ""

    def __init__(self, source: str):
        self.source = source

    @property
    def trained(self) -> Config | None:
        """The config of its run."""
        return None

    def changes(self, game: GameSettings) -> dict[str, Any]:
        """What it needs of a config, by dotted key: its network, and its own keys of `env`."""
        return {MODEL: {"custom_model": "random"}}

    def arrays(self, config: Config) -> Weights | None:
        """Its weights, if it has any. `config` already has its `changes`."""
        return None

    def identity(self, game: GameSettings) -> Any:
        """JSON that, with its weights, tells it from other planners wherever its files lie."""
        return self.changes(game)

    def place_in(self, config: Config) -> tuple[Config, Weights]:
        """`config` with this planner in it, and the weights, with a description of their network.

        Raises `InputError` if the planner does not fit the game.
        """
        try:
            changes = self.changes(config.env) | self._own_commitment(config)
            config = _updated(config, json.dumps(changes))
            weights = self.arrays(config)
            if weights is None or not weights.tensors:
                weights = Weights({}, {"teams": 1, "every_step": False})
            else:
                weights = fit_weights(weights, config, "planner")
        except InputError as error:
            raise InputError(f"{self.source} does not fit this game: {_sentence(error)}") from error
        model = Blueprint.of(config, "planner").to_json()
        return config, Weights(weights.tensors, weights.description | {"model": model})

    def _own_commitment(self, config: Config) -> dict[str, Any]:
        if self.commits in (None, bool(config.general.planner_commits)):
            return {}
        if reason := self._commits_because:
            how = "with" if self.commits else "without"
            logger.warning("%s plays %s commitment, since %s.", self.source, how, reason)
            self._commits_because = ""  # Once is enough.
        return {"general.planner_commits": self.commits}


class StoredPlanner(Planner):
    """From a run, a checkpoint or a weight file. It is read once, so the run may go on training."""

    file: Path
    _commits_because = "it was trained that way"

    def __init__(self, path: Path, trained: Config | None = None, source: str | None = None):
        super().__init__(source or str(path))
        self.file, warnings = find_weights(path, "planner")
        for warning in warnings:
            logger.warning("%s", warning)
        self.weights = load_weights(str(self.file), "planner", remap=True)
        self._known_config = trained
        if is_trained(source):  # The package's planners commit, and their test expects that.
            self._commits_because = ""
        checkpoints = self.file.resolve().parent.parent
        if checkpoints.name == CHECKPOINTS and (checkpoints.parent / RESOLVED_FILE).exists():
            self.run = checkpoints.parent
        description = self.weights.description.get("model")
        self.blueprint = Blueprint.from_json(description) if description else None
        """None for a published file, which does not describe its network."""
        self.commits = self.blueprint is not None and self.blueprint.role.commits
        if self.blueprint and self.blueprint.architecture == FUNCTION and self.trained:
            # The run's config knows where the function's module lies now.
            self.blueprint = Blueprint.of(self.trained, "planner")
            self.weights.description["model"] = self.blueprint.to_json()
        if self.blueprint and not self.blueprint.role.has_choice and not (self.run or trained):
            raise InputError(
                f"{path}: this planner had nothing to decide. Give its whole run, whose config "
                f"holds the policy, or one of {', '.join(built_in_names())}."
            )

    @cached_property
    def trained(self) -> Config | None:
        """Read on first use: it may name a user's module, which the weights alone do not need."""
        if self._known_config or self.run is None:
            return self._known_config
        try:
            return load_run_config(self.run)
        except InputError:  # A file of its game is gone, but it may still play another game.
            return config_from_dict(read_file(self.run / RESOLVED_FILE))

    def changes(self, game: GameSettings) -> dict[str, Any]:
        network = model_section(self.weights.tensors)
        if self.blueprint:
            options = dict(self.blueprint.options)
            network = {"custom_model": self.blueprint.architecture, "custom_model_config": options}
        own = {}
        if self.trained:
            values = game_values(self.trained.env)
            own = {key: values[key] for key in self.trained.env.planner_keys if key in values}
        return _game_changes(own, game) | {MODEL: network}

    def arrays(self, config: Config) -> Weights:
        # Arrays of equal shapes may still split into other actions.
        needed = config.env.spec().planner
        own = self.blueprint.role if self.blueprint else needed
        if (own.heads, own.bounds) != (needed.heads, needed.bounds):
            raise InputError(f"it has {actions_of(own)}, but the game has {actions_of(needed)}")
        return self.weights


class BuiltInPlanner(Planner):
    """One that the game plays by itself, as its `built_in_planners` declare."""

    commits = False
    _commits_because = "it is a formula, and has no action to commit to"

    def __init__(self, source: str, values: Mapping[str, Any]):
        super().__init__(source)
        self._values = values

    def changes(self, game: GameSettings) -> dict[str, Any]:
        changes = _game_changes(self._values, game)
        for key, value in changes.items():
            if callable(value):  # It is computed from the numbers after the planner's name.
                changes[key] = value(game, numbers_in(self.source))
        return changes | super().changes(game)


class GivenPlanner(Planner, ABC):
    """Rows of numbers, as `network_outputs` takes them: one for each state, or one for all."""

    as_network = False
    """A network can be exported, but keeps only about seven digits of a continuous action."""

    @abstractmethod
    def rows(self, role: Role) -> NDArray[np.float64]:
        """Raises `InputError` if they do not fit the role."""

    def changes(self, game: GameSettings) -> dict[str, Any]:
        role = game.spec().planner
        first, *others = self.rows(role).tolist()
        if role.bounds and not others and not self.as_network:
            return {MODEL: {"custom_model": CONSTANT_MODEL, "custom_model_config": {"row": first}}}
        return {MODEL: {"custom_model": "ppo_table" if others else "ppo_linear"}}

    def arrays(self, config: Config) -> Weights:
        outputs = self._outputs(config.env.spec().planner)
        return _zeros_but(config, "logits/bias" if len(outputs) == 1 else "logits/table", outputs)

    def _outputs(self, role: Role) -> NDArray[np.float64]:
        return network_outputs(role, self.rows(role))


class ConstantPlanner(GivenPlanner):
    """Always takes the same action."""

    def __init__(self, source: str):
        super().__init__(source)
        self._values = numbers_in(source)

    def _outputs(self, role: Role) -> NDArray[np.float64]:
        outputs = super()._outputs(role)
        outputs[:, : role.logits] += CERTAIN_LOGIT
        return outputs

    def rows(self, role: Role) -> NDArray[np.float64]:
        return constant_row(role, self._values)


class BestConstant(Planner):
    """The constant action with the best worst case, which `eval` and `audit` search for."""

    def __init__(self, source: str):
        super().__init__(source)
        self.epsilon = source.partition(":")[2].strip() if ":" in source else None
        """As typed. None leaves it to the command."""

    def changes(self, game: GameSettings) -> dict[str, Any]:
        raise InputError("only eval and audit search for it. Give the constant:K that they name")


class TablePlanner(GivenPlanner):
    """Action probabilities from a file: one row for each state, or one row for all."""

    def __init__(self, path: Path):
        super().__init__(str(path))
        self._lines: list[int] = []
        try:
            if path.suffix.lower() == ".npy":
                self._table = _read_npy(path)
            else:
                from ermas_envs.tables.table import TableFile

                file = TableFile(path, has_header=False)
                self._table, self._lines = file.matrix(), file.lines
        except OSError as error:
            raise InputError(f"{path}: cannot read: {error.strerror}.") from error

    def rows(self, role: Role) -> NDArray[np.float64]:
        rows, states = len(self._table), role.states
        if rows not in (1, states):
            advice = f"Give one for each of its {states:,} states, or one for all"
            if not states:
                advice = "The game's states are not numbered, so give one row, or a function"
            raise InputError(f"it has {rows:,} rows. {advice}")
        try:
            network_outputs(role, self._table)
        except BadRowError as error:
            place = f"line {self._lines[error.row]}" if self._lines else f"row {error.row}"
            raise InputError(f"{place}: {error}") from error
        return self._table


class FunctionPlanner(Planner):
    """A user's function from an observation to action probabilities, or to a continuous action."""

    def __init__(self, source: str, reference: str):
        super().__init__(source)
        self._reference = reference
        self._tried_on: set[Role] = set()
        function = user_code.load(reference)
        if isinstance(function, type) or not callable(function):
            raise InputError(f"{source}: is not a function. Name one that takes an observation.")

    def changes(self, game: GameSettings) -> dict[str, Any]:
        options = {"function": self._reference}
        return {MODEL: {"custom_model": FUNCTION, "custom_model_config": options}}

    def identity(self, game: GameSettings) -> Any:
        files = user_code.input_files(self._reference).values()
        return [self._reference.rpartition(":")[2], *(sha256(f.read_bytes()) for f in files)]

    def place_in(self, config: Config) -> tuple[Config, Weights]:
        """Try the function on an episode's first observation, before anything trains."""
        config, weights = super().place_in(config)
        role = config.env.spec().planner
        if role.has_choice and role not in self._tried_on:
            game = config.env.game_class()([config.env], 1, CPU)
            game.reset(np.zeros(1, np.int64))
            Function(role, 1, self._reference).outputs(game.observe("planner").features[0])
            self._tried_on.add(role)
        return config, weights


def find_planners(source: PlannerSource, folder: Path | None = None) -> list[Planner]:
    """A sweep gives one planner for each point, and anything else gives one.

    A function's module is looked for in `folder`, the config's, and then in the working directory.
    """
    if callable(source):
        reference = user_code.reference_to(source)
        return [FunctionPlanner(reference, reference)]
    if not str(source).strip():
        raise InputError("Name a planner, such as a run directory or uniform.")
    if isinstance(source, str) and (named := _by_name(source.strip())):
        return [named]
    if is_trained(source):
        return [StoredPlanner(run, source=str(source)) for run in trained_runs(str(source))]
    path = expanded(source)
    if isinstance(source, str) and user_code.is_reference(source) and not os.path.exists(path):  # noqa: PTH110
        reference = user_code.locate(source, Files(folder, (), False, "").find)
        return [FunctionPlanner(source, reference)]
    _check_path(path)
    if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
        return [TablePlanner(path)]
    points = sorted(point for point in path.glob(f"{POINTS}/*") if point.is_dir())
    return [StoredPlanner(each) for each in points or [path]]


def find_planner(source: PlannerSource, folder: Path | None = None) -> Planner:
    """For a command that takes one planner. A sweep is refused, with the names of some points."""
    if not callable(source) and os.path.isdir(expanded(source) / POINTS):  # noqa: PTH112
        find_weights(expanded(source), "planner")
    first, *others = find_planners(source, folder)
    if others:
        logger.warning("%s has several seeds. Using the first. To choose, add /SEED.", source)
    return first


def built_in_names() -> list[str]:
    """As users write them. A capital letter after a colon stands for numbers."""
    return [UNIFORM, f"{CONSTANT}K", BEST_CONSTANT, *_declared_by_games()]


def expanded(path: Location) -> Path:
    """`Path.expanduser` would raise for a name such as "~old", which may be an ordinary folder."""
    return Path(path).expanduser() if Path(path).parts[:1] == ("~",) else Path(path)


def game_values(game: GameSettings) -> dict[str, Any]:
    """The `env` section by dotted key, as games write their declarations."""
    return dict(leaves(game.model_dump(mode="json", by_alias=True)))


@lru_cache(maxsize=1024)
def _updated(config: Config, changes: str) -> Config:
    """Validation is slow, and the planners of many seeds need the same changes."""
    return config.updated(json.loads(changes))


def _declared_by_games() -> dict[str, Mapping[str, Any]]:
    games = map(settings_class, GAME_NAMES)
    return {name: values for game in games for name, values in game.built_in_planners.items()}


def _by_name(source: str) -> Planner | None:
    if source == UNIFORM:
        return Planner(source)
    if source.startswith(CONSTANT):
        return ConstantPlanner(source)
    if source.partition(":")[0] == BEST_CONSTANT:
        return BestConstant(source)
    for name, values in _declared_by_games().items():
        if name.partition(":")[:2] == source.partition(":")[:2]:
            return BuiltInPlanner(source, values)
    return None


def _check_path(path: Path) -> None:
    choices = (
        "Give a run, a checkpoint, a weight file, a .npy or .csv table, module:function, or one "
        f"of {', '.join(built_in_names())}."
    )
    if path.suffix in (".keras", ".pt2") and not os.path.isdir(path):  # noqa: PTH112
        raise InputError(
            f"{path}: names an exported model, which Keras or torch loads by itself. "
            "Give the run that it came from."
        )
    # Unlike Path.exists, this does not raise for a name that is too long.
    if not os.path.exists(path) and ".tf.weights." not in path.name:  # noqa: PTH110
        raise InputError(f"{path}: no such file or directory. {choices}")
    if path.suffix.lower() in (".yaml", ".yml", ".txt", ".py", ".npz", ".xlsx") and path.is_file():
        raise InputError(f"{path}: is not a planner. {choices}")


def _game_changes(values: Mapping[str, Any], game: GameSettings) -> dict[str, Any]:
    present = game_values(game)
    if missing := [key for key in values if key not in present]:
        raise InputError(f"it needs env.{missing[0]}, which this game does not have")
    return {f"env.{key}": value for key, value in values.items()}


def _sentence(error: Exception) -> str:
    return f"{str(error).rstrip('.')}."


def _zeros_but(config: Config, name: str, values: NDArray[np.float64]) -> Weights:
    """Weights that are zero except for one array. A model without weights gets none."""
    parameters = Blueprint.of(config, "planner").build().parameters
    tensors = {key: np.zeros((1, *each.shape), np.float32) for key, each in parameters.items()}
    if tensors:
        tensors[name][0] = values
    return Weights(tensors, {"teams": 1, "every_step": False})


def _read_npy(path: Path) -> NDArray[np.float64]:
    try:
        table = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: is not an array of numbers that numpy.save wrote.") from error
    if not isinstance(table, np.ndarray) or table.dtype.kind not in "biuf":
        raise InputError(f"{path}: is not an array of numbers that numpy.save wrote.")
    if table.ndim not in (1, 2):
        raise InputError(f"{path}: has shape {table.shape}. Give an array [states, actions].")
    return np.atleast_2d(np.asarray(table, np.float64))
