"""The audit of a mechanism at given parameters, and what `design` shares with it."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ermas.auditing.findings import Findings, exact_point, with_shares
from ermas.auditing.request import Request
from ermas.config import Config, load_config
from ermas.config.overrides import Overrides
from ermas.exact.mechanisms.by_type import deviations, type_name
from ermas.exact.mechanisms.solvers import WorstCase, solver_for
from ermas.runs.files import write_atomically
from ermas_envs.errors import InputError
from ermas_envs.external.settings import CustomSettings
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.parameters import RESERVED_NAMES, written
from ermas_envs.mechanism.settings import MechanismSettings
from ermas_envs.stakes import stakes_of

WITNESS_FILE = "witnesses.npz"

MechanismSource = Mechanism | str | PathLike[str] | Mapping[str, Any]
GivenParameters = str | Sequence[str] | Mapping[str, float]


def find_mechanism(
    source: MechanismSource, overrides: Overrides
) -> tuple[Mechanism, Config | None]:
    """The mechanism, and its config if it came from one."""
    if isinstance(source, Mechanism):
        if overrides:
            raise InputError("overrides: change a config, but this is a Mechanism. Leave them out.")
        return source, None
    if not isinstance(source, str | PathLike | Mapping):
        raise InputError(f"Give an ermas.Mechanism or a config, not {source!r}.")
    given = source if isinstance(source, str | Mapping) else Path(source)
    loaded = load_config(given, overrides=overrides, strict=False)
    if len(loaded.points) > 1:
        raise InputError(f"{loaded.where('env')}: is a sweep. Choose one of its points with --set.")
    config = loaded.points[0].config
    game = config.env.batched() if isinstance(config.env, CustomSettings) else None
    if not isinstance(game, MechanismSettings):
        raise InputError(
            f"{loaded.where('env')}: is not a mechanism. Set env.factory to a module:function that "
            "returns an ermas.Mechanism."
        )
    return game.mechanism, config


def epsilons_for(mechanism: Mechanism, request: Request) -> tuple[list[float], float]:
    """In rising order, and an ε of 100%. That is the same as when the mechanism is a game."""
    base = stakes_of(MechanismSettings(mechanism=mechanism)).epsilon_base
    epsilons = request.epsilons(base)
    if epsilons[0] < 0:
        raise InputError(f"--epsilon {epsilons[0]:g}: must be 0 or more for a mechanism.")
    return epsilons, base


def base_note(base: float) -> list[str]:
    spread = "the standard deviation of an agent's utility under random parameters and actions"
    return [f"An ε of 100% is {base:g}: {spread}."] if base else []


def regret_note(regret: str, agents: int) -> str:
    if regret == "average":
        return "ε limits an agent's regret on average over its types."
    if agents == 1:
        return "ε limits everyone's regret: no type ever takes an action that costs it more."
    return "ε limits each type's expected regret."


def audit_mechanism(
    mechanism: Mechanism, given: GivenParameters, request: Request
) -> tuple[Findings, dict[str, Any]]:
    """The findings, and a description of what was audited."""
    parameters, solver = _checked_parameters(mechanism, given), solver_for(mechanism)
    epsilons, base = epsilons_for(mechanism, request)
    points = solver.prove(parameters, epsilons)
    nominal, nominal_actions = solver.nominal_play(parameters)
    details = {
        "nominal": nominal,
        "type_name": type_name(mechanism),
        "deviations": [row for p in points for row in deviations(mechanism, p, nominal_actions)],
    }
    notes = [f"The nominal objective is {nominal:.6g}."]
    notes += [regret_note(mechanism.regret, mechanism.agents), *solver.notes]
    files = {WITNESS_FILE: partial(save_witnesses, mechanism, points)}
    curve = [exact_point(point) for point in points]
    findings = Findings(solver.method, "the objective", curve, notes, details, files)
    game = {"title": "a mechanism", "agents": mechanism.agents, "types": len(mechanism.population)}
    audited = {"target": written(parameters), "parameters": parameters, "game": game}
    return with_shares(findings, base, "play"), audited


def save_witnesses(mechanism: Mechanism, points: Sequence[WorstCase], path: Path) -> None:
    population = mechanism.population
    arrays: dict[str, Any] = {"actions": mechanism.actions, "weights": population.weights}
    arrays |= {f"types/{name}": column for name, column in population.columns.items()}
    for point in points:
        parts = vars(point.witness).items() if point.witness else ()
        arrays |= {f"epsilon={point.epsilon!r}/{name}": part for name, part in parts}
    np.savez_compressed(content := io.BytesIO(), **arrays)
    write_atomically(path, content.getvalue())


def _checked_parameters(mechanism: Mechanism, given: GivenParameters) -> dict[str, float]:
    """A mapping may be a row of a design, whose other entries are passed over."""
    example = ",".join(f"{name}={low:g}" for name, (low, _) in mechanism.parameters.items())
    values: dict[str, Any] = {}
    if isinstance(given, Mapping):
        values = {key: value for key, value in given.items() if key not in RESERVED_NAMES}
    else:
        for item in ",".join([given] if isinstance(given, str) else given).split(","):
            name, _, value = (part.strip() for part in item.rpartition("="))
            if not name or name in values:
                raise InputError(f"--parameters {item}: give each once, as in {example}.")
            values[name] = value
    if values.keys() != mechanism.parameters.keys():
        name = sorted(values.keys() ^ mechanism.parameters.keys(), key=lambda n: n not in values)[0]
        problem = f"there is no parameter {name}" if name in values else f"{name} is missing"
        raise InputError(f"--parameters: {problem}. Give them all, as in {example}.")
    parameters = {}
    for name, (low, high) in mechanism.parameters.items():
        try:
            parameters[name] = float(values[name])
        except (TypeError, ValueError):
            parameters[name] = math.nan
        if not low <= parameters[name] <= high:
            raise InputError(
                f"--parameters {name}={values[name]}: must be a number from {low:g} to {high:g}."
            )
    return parameters
