"""Start a run from other runs' weights, ours or published."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.config import Config
from ermas.config.schema import CONSTANT, WEIGHT_KEYS
from ermas.engine.interface import Start
from ermas.engine.seating import Layout
from ermas.models.base import Model
from ermas.models.blueprint import INDEX_FIELD, Blueprint
from ermas.models.dense import Dense
from ermas.models.given import CERTAIN_LOGIT, constant_row, network_outputs, numbers_in
from ermas.models.published import read_published
from ermas.runs.checkpoints import Weights, find_weights, first_teams, read_weights, runs_in
from ermas_envs.commitment.settings import COMMITMENT
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES, RoleName, SettingError

RESTORE_KEYS: dict[RoleName, str] = dict(zip(ROLES, WEIGHT_KEYS, strict=True))
_VALUE_LAYERS = ("values/", "value/")

logger = logging.getLogger("ermas")


def load_weights(source: str, role: RoleName, remap: bool = False) -> Weights:
    """From a run, a checkpoint or a weight file. Published files have no `model` description."""
    path, warnings = find_weights(source, role)
    for warning in warnings:
        logger.warning("%s", warning)
    if path.suffix == ".safetensors":
        return read_weights(path, role)
    tensors = {name: array[None] for name, array in read_published(path, remap).items()}
    return Weights(tensors, {"teams": 1, "every_step": True})


def _fit_array(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    one_head_short = array.shape[1:] == (*shape[:-1], 1) and shape[-1] == 2
    if name.startswith(_VALUE_LAYERS) and one_head_short:
        array = np.concatenate([array, np.zeros_like(array)], axis=-1)
    if array.shape[1:] != shape:
        raise InputError(f"its {name} has shape {array.shape[1:]}, but this run needs {shape}")
    if not np.isfinite(array).all():
        raise InputError(f"its {name} holds values that are not finite")
    return array


def _fit_tensors(tensors: Mapping[str, NDArray[Any]], model: Model) -> dict[str, NDArray[Any]]:
    if missing := [name for name in model.parameters if name not in tensors]:
        raise InputError(f"it lacks {missing[0]}, which this run's model has")
    if extra := [name for name in tensors if name not in model.parameters]:
        raise InputError(f"it has {extra[0]}, which this run's model lacks")
    return {name: _fit_array(name, tensors[name], p.shape) for name, p in model.parameters.items()}


def _seeing_more(weights: Weights, model: Model) -> Mapping[str, NDArray[Any]]:
    """Feed-forward agents start out giving weights of zero to fields that they have not seen."""
    if "model" not in weights.description or not model.size:
        return weights.tensors
    stored, sees = Blueprint.from_json(weights.description["model"]).role, model.role.slices()
    saw, is_dense = stored.slices(), isinstance(model, Dense)
    if (COMMITMENT in saw) != (COMMITMENT in sees) and (COMMITMENT in saw or not is_dense):
        raise InputError(
            f"its agents trained {'with' if COMMITMENT in saw else 'without'} the planner's "
            "commitment among their observations (general.planner_commits)"
        )
    kept = tuple(field for field in model.role.fields if field.name in saw)
    if not is_dense or kept != stored.fields or INDEX_FIELD in sees.keys() - saw.keys():
        return weights.tensors
    tensors, rows = dict(weights.tensors), np.r_[tuple(sees[field.name] for field in kept)]
    for name in tensors.keys() & model.parameters.keys():
        old, shape = tensors[name], model.parameters[name].shape
        inputs = stored.features, model.role.features
        if name.endswith("/kernel") and (old.shape[1], shape[0]) == inputs and len(set(inputs)) > 1:
            tensors[name] = np.zeros((len(old), shape[0], old.shape[2]), old.dtype)
            tensors[name][:, rows] = old
    return tensors


def fit_weights(weights: Weights, config: Config, role: RoleName) -> Weights:
    """One set of arrays for each policy of the run. Teams take the stored teams in turn.

    Published agents have one value head. The second, for the planner's return, starts at zero.
    """
    model, layout = Blueprint.of(config, role).build(), Layout(config, 1)
    tensors = _fit_tensors(_seeing_more(weights, model), model)
    teams, policies = (layout.teams, layout.policies) if role == "agent" else (1, 1)
    stored_teams = weights.description["teams"]
    stored = len(next(iter(tensors.values()), range(stored_teams))) // stored_teams
    if stored not in (1, policies):
        raise InputError(f"it has {stored} separate policies, but this run has {policies}")
    index = (
        np.arange(teams)[:, None] % stored_teams * stored + np.arange(policies) % stored
    ).ravel()
    every_step = weights.description["every_step"] and model.memory_size > 0
    description = {"teams": teams, "every_step": every_step}
    return Weights({name: array[index] for name, array in tensors.items()}, description)


def _around_constant(source: str, model: Model) -> Weights:
    """A new planner that favours this action, whatever it sees, and still explores."""
    role, flat = model.role, torch.from_numpy(model.initial_weights(0))[None]
    outputs = network_outputs(role, constant_row(role, numbers_in(source)))[0]
    outputs[: role.logits] /= CERTAIN_LOGIT
    outputs[role.logits + 1 :: 2] = 1.0  # The logarithm of the concentration.
    for name, view in model.named(flat).items():
        if name.startswith("logits/"):
            view[:] = 0 if name.endswith("kernel") else torch.from_numpy(outputs.clip(-3, 3))
    tensors = {name: view.contiguous().numpy() for name, view in model.named(flat).items()}
    return Weights(tensors, {"teams": 1, "every_step": False})


def _restore(config: Config, role: RoleName) -> Weights | None:
    key = RESTORE_KEYS[role]
    source = getattr(config.general, key)
    if source is None:
        return None
    if not config.env.spec().role(role).has_choice:
        logger.warning("general.%s is not used: in this game the %s has no choice.", key, role)
        return None
    try:
        if role == "planner" and source.startswith(CONSTANT):
            return _around_constant(source, Blueprint.of(config, role).build())
        runs = runs_in(source) if role == "agent" else [source]
        found = [load_weights(run, role, config.general.remap) for run in runs]
        weights = first_teams(found) if len(found) > 1 else found[0]
    except InputError as error:
        raise SettingError(("general", key), str(error)) from error
    if not weights.tensors and Blueprint.of(config, role).architecture != "random":
        raise SettingError(
            ("general", key),
            f"{source} has no {role} weights: in that run the {role} played at random or had no "
            f"choice. Name a run that trained the {role}, or set this to null to start afresh.",
        )
    try:
        return fit_weights(weights, config, role)
    except InputError as error:
        raise SettingError(
            ("general", key),
            f"{source} does not fit: {error}. Use the game and the {role}_policy.model that "
            "the weights were trained with.",
        ) from error


def load_start(config: Config) -> Start:
    """Raises `SettingError`, naming the key, if the weights are missing or do not fit."""
    return Start(_restore(config, "agent"), _restore(config, "planner"))
