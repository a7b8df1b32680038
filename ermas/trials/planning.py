"""A trial trains fresh agents against one frozen planner under one condition."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ermas.config import Config
from ermas.models.blueprint import Blueprint
from ermas.planners import Planner
from ermas.runs.checkpoints import (
    WEIGHT_FILES,
    Checkpoint,
    Weights,
    encode_checkpoint,
    find_weights,
    runs_in,
    sha256,
)
from ermas.runs.files import write_atomically
from ermas.runs.inputs import content_key
from ermas.training.jobs import Job
from ermas.training.starts import fit_weights
from ermas.trials.conditions import Condition
from ermas_envs.errors import InputError

TEST_SEEDS = 2**40
"""Test agents take their seeds from here on, far above any seed that training draws."""
TRIALS, PLANNERS = "trials", "planners"
LONGEST_NAME = 40


def safe_name(text: str) -> str:
    """A folder name that every file system accepts. It is not unique: add a `digest`."""
    return re.sub(r"[^A-Za-z0-9.=+-]+", "_", text)[:LONGEST_NAME].strip("._-=+") or "_"


def digest(*parts: Any) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode())[:12]


@dataclass(frozen=True)
class FrozenCopy:
    """A planner's weights, named by their content, so that its source may move or train on."""

    path: Path
    content: bytes

    def write(self) -> None:
        if not self.path.is_file() or self.path.read_bytes() != self.content:
            write_atomically(self.path, self.content)


@dataclass(frozen=True)
class Trial:
    labels: Mapping[str, Any]
    """The columns that identify its row of the results."""
    job: Job
    copy: FrozenCopy | None
    condition: Condition


def frozen_copy(folder: Path, weights: Weights, config: Config) -> FrozenCopy:
    fitted = fit_weights(weights, config, "planner")
    model = Blueprint.of(config, "planner").to_json()
    described = Weights(fitted.tensors, {**fitted.description, "model": model})
    files = encode_checkpoint(Checkpoint(0, 0, 0, Weights({}, {}), described, {}), keep=False)
    content = files[WEIGHT_FILES["planner"]]
    return FrozenCopy(folder.absolute() / PLANNERS / f"{sha256(content)[:12]}.safetensors", content)


def agents_copy(folder: Path, agents: Weights) -> FrozenCopy:
    files = encode_checkpoint(Checkpoint(0, 0, 0, agents, Weights({}, {}), {}), keep=False)
    content = files[WEIGHT_FILES["agent"]]
    return FrozenCopy(folder.absolute() / "agents" / f"{sha256(content)[:12]}.safetensors", content)


def starting_from(config: Config, **sources: Path | str | None) -> Config:
    """With the weights of `agents`, `planner` or both. It skips validation, which is slow."""
    restore = {f"restore_tf_weights_{role}": path and str(path) for role, path in sources.items()}
    return config.model_copy(update={"general": config.general.model_copy(update=restore)})


def _agents_of_seed(config: Config, seed: int) -> str | None:
    """The run from which a seed's agents start. If the config names several, they take turns."""
    if (source := config.general.restore_tf_weights_agents) is None:
        return None
    return (runs := runs_in(source))[seed % len(runs)]


def fingerprint(config: Config) -> str:
    """A digest of all that decides a run's result. Files count by content, wherever they lie.

    A planner counts by its file's name, since its frozen copy may not be written yet.
    """
    values, general = content_key(starting_from(config, agents=None, planner=None)), config.general
    planner, agents = general.restore_tf_weights_planner, general.restore_tf_weights_agents
    values["general"]["restore_tf_weights_planner"] = planner and Path(planner).name
    values["general"]["restore_tf_weights_agents"] = agents and _agents_checksum(agents)
    return digest(values)


def _agents_checksum(source: str) -> str:
    try:
        return sha256(find_weights(source, "agent")[0].read_bytes())
    except InputError:
        return source  # Checking the job reports this, and a dry run goes on.


def plan_trial(
    folder: Path,
    nominal: Config,
    method: str,
    planner: Planner,
    condition: Condition,
    seed: int,
    **labels: Any,
) -> Trial:
    """Raises `InputError` if the planner does not fit. Writes nothing."""
    config = condition.applied(nominal) if condition.changes else nominal
    try:
        config, weights = planner.place_in(config)
    except InputError as error:
        under = f", under {condition.name}" if condition.changes else ""
        raise InputError(f"--planner {method}{under}: {error}") from error
    copy = frozen_copy(folder, weights, config) if weights.tensors else None
    agents = _agents_of_seed(config, seed)
    sections = {
        "trainer": config.trainer.model_copy(update={"seed": TEST_SEEDS + seed}),
        "metadata": config.metadata.model_copy(update={"name": method}),
    }
    config = config.model_copy(update=sections)
    config = starting_from(config, agents=agents, planner=copy.path if copy else None)
    parent = folder / TRIALS / f"method-{safe_name(method)}"
    stem = f"{safe_name(condition.name)}-seed={seed}"
    path = parent / f"{stem}-{digest(fingerprint(config), condition.name)}"
    row = {"method": method, "condition": condition.name, "seed": seed, **labels}
    row["planner"] = digest(copy and copy.path.name, planner.identity(config.env))
    row["training_seed"] = planner.trained and planner.trained.trainer.seed
    return Trial(row, Job(config, path), copy, condition)
