"""The audit of a mechanism at given parameters, and what `design` shares with it."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ermas.auditing.findings import PLANNER_RETURN, Findings, exact_point, with_shares
from ermas.auditing.folder import save_arrays
from ermas.auditing.request import Request
from ermas.config import Config, load_config
from ermas.config.overrides import Overrides, overridden_keys
from ermas.exact.mechanisms.assessment import Assessor, assessed_types
from ermas.exact.mechanisms.by_type import deviations, type_name
from ermas.exact.mechanisms.solvers import WorstCase
from ermas.runs.files import plain
from ermas_envs.errors import InputError
from ermas_envs.external.settings import CustomSettings
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.parameters import FIGURE_SUFFIXES, RESERVED_NAMES, written
from ermas_envs.mechanism.population import Floats
from ermas_envs.mechanism.settings import MechanismSettings
from ermas_envs.stakes import stakes_of

if TYPE_CHECKING:  # A mechanism is audited without loading torch.
    from ermas.auditing.subjects import Seated
    from ermas.worst_cases.solvers import Solver

WITNESS_FILE = "witnesses.npz"

MechanismSource = Mechanism | str | PathLike[str] | Mapping[str, Any]
GivenParameters = str | Sequence[str] | Mapping[str, Any]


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
    for key in overridden_keys(overrides):
        if key.partition(".")[0] not in ("env", "metadata"):
            raise InputError(f"--set {key}: has no effect, since nothing is learned. Leave it out.")
    given = source if isinstance(source, str | Mapping) else Path(source)
    loaded = load_config(given, overrides=overrides, strict=False)
    if any(point.config.env != loaded.points[0].config.env for point in loaded.points):
        raise InputError(f"{loaded.where('env')}: is a sweep. Choose one of its points with --set.")
    config = loaded.points[0].config
    game = config.env.batched() if isinstance(config.env, CustomSettings) else None
    if not isinstance(game, MechanismSettings):
        raise InputError(
            f"{loaded.where('env')}: is not a mechanism. Set env.factory to a module:function that "
            "returns an ermas.Mechanism."
        )
    return game.mechanism, config


def check_epsilons(epsilons: Sequence[float]) -> None:
    if epsilons[0] < 0:
        raise InputError(f"--epsilon {epsilons[0]:g}: must be 0 or more for a mechanism.")


def epsilons_for(mechanism: Mechanism, request: Request) -> tuple[list[float], float]:
    """In rising order, and an ε of 100%. That is the same as when the mechanism is a game."""
    base = stakes_of(MechanismSettings(mechanism=mechanism)).epsilon_base
    check_epsilons(epsilons := request.epsilons(base))
    return epsilons, base


def regret_note(regret: str, agents: int, concept: str) -> str:
    note = "ε limits each type's expected regret."
    if regret == "average":
        note = "ε limits an agent's regret on average over its types."
    elif agents == 1:
        note = "ε limits everyone's regret: no type ever takes an action that costs it more."
    swaps = " A deviation may depend on the action that the agent was about to take."
    return note + swaps * (concept == "correlated" and agents > 1)


def coverage_note(mechanism: Mechanism) -> str:
    """Which types the proofs cover."""
    count = len(mechanism.population)
    if mechanism.distribution:
        return (
            f"The proofs cover {count:,} newly drawn types, which no search saw. For the "
            "distribution the figures are estimates."
        )
    if mechanism.sample:
        return f"The proofs cover only the sample's {count:,} types, not its population."
    return f"The proofs cover the given types ({count:,} distinct), and no others."


def shortfall(mechanism: Mechanism, row: Mapping[str, Any]) -> str:
    """What each constrained figure may reach, from a row of results."""
    reached = {each.figure: row[f"{each.figure}_bound"] for each in mechanism.constraints}
    limits = " and ".join(map(str, mechanism.constraints))
    return " and ".join(f"{k} may be {x:.6g}" for k, x in reached.items()) + f", against {limits}"


def assessor_for(mechanism: Mechanism, seed: int) -> Assessor:
    """From a distribution it draws other types than a search does."""
    return Assessor(assessed_types(mechanism, np.random.default_rng([seed, 4])))


def audit_mechanism(
    mechanism: Mechanism, given: GivenParameters, request: Request
) -> tuple[Findings, dict[str, Any]]:
    """The findings, and a description of what was audited."""
    point, assessor = _given_point(mechanism, given), assessor_for(mechanism, request.seed)
    epsilons, base = epsilons_for(mechanism, request)
    parameters, types = mechanism.space.named(point), len(assessor.mechanism.population)
    game = {"title": "a mechanism", "agents": mechanism.agents, "types": types}
    audited = {"target": written(parameters), "parameters": plain(parameters), "game": game}
    return with_shares(_findings(assessor, point, epsilons), base), audited


def audit_constant(
    solver: "Solver", seated: "Seated", epsilons: list[float], request: Request
) -> Findings:
    """A planner who always chooses the same parameters."""
    check_epsilons(epsilons)
    assessor = assessor_for(solver.game.mechanism, request.seed)
    findings = _findings(assessor, solver.strategy(seated.planner), epsilons)
    return replace(findings, objective=PLANNER_RETURN)


def _findings(assessor: Assessor, point: Floats, epsilons: list[float]) -> Findings:
    design, mechanism, solver = assessor.prove(point, epsilons), assessor.mechanism, assessor.solver
    plays = zip(design.cases, design.nominal_actions, strict=True)
    details = {
        "nominal": design.nominal,
        "type_name": type_name(mechanism),
        "deviations": [row for play in plays for row in deviations(mechanism, *play)],
    }
    curve = [
        exact_point(case) | own | _interval(case, own.get("worst_case_se"))
        for case, own in zip(design.cases, design.details, strict=True)
    ]
    means = {"objective": design.nominal} | design.nominal_figures
    notes = [f"The nominal {name} is {mean:.6g}." for name, mean in means.items()]
    notes += [note for each in curve if (note := _details_note(mechanism, each))]
    notes += [coverage_note(mechanism), *solver.notes]
    background = [regret_note(mechanism.regret, mechanism.agents, mechanism.concept)]
    files = {WITNESS_FILE: partial(save_witnesses, mechanism, design.cases)}
    return Findings(
        solver.method, "the objective", curve, notes, background, "play", details, files
    )


def _interval(case: WorstCase, error: float | None) -> dict[str, Any]:
    """On drawn types the regret is exact, and the objective is an estimate."""
    if error is None or case.worst_case is None:
        return {}
    ends = [case.worst_case - 1.96 * error, case.worst_case + 1.96 * error]
    regret = {"regret_interval": [case.max_regret] * 2, "regret_kind": "exact"}
    return {"kind": "estimate", "interval": ends, **regret}


def _details_note(mechanism: Mechanism, point: Mapping[str, Any]) -> str:
    parts = [f"the worst scenario is {written(point['scenario'])}"] if "scenario" in point else []
    constrained = {each.figure for each in mechanism.constraints}
    for name in mechanism.figures:
        if name not in constrained and (mean := point[f"{name}_worst"]) is not None:
            parts.append(f"{name} is {mean:.6g} in the worst case")
    if constrained:
        verdict = "the constraints hold" if point["feasible"] else "a constraint is not met"
        parts.append(f"{verdict}: {shortfall(mechanism, point)}")
    return f"At ε = {point['epsilon']:g}, {'; '.join(parts)}." if parts else ""


def save_witnesses(mechanism: Mechanism, points: Sequence[WorstCase], path: Path) -> None:
    population = mechanism.population
    arrays: dict[str, Any] = {"actions": mechanism.actions, "weights": population.weights}
    arrays |= {f"types/{name}": column for name, column in population.columns.items()}
    for point in points:
        parts = vars(point.witness).items() if point.witness else ()
        arrays |= {f"epsilon={point.epsilon!r}/{name}": part for name, part in parts}
    save_arrays(arrays, path)


def _given_point(mechanism: Mechanism, given: GivenParameters) -> Floats:
    """A mapping may be a row of a design, whose other entries are passed over."""
    if isinstance(given, Mapping):
        others = {name + end for name in mechanism.figures for end in FIGURE_SUFFIXES}
        values = {k: v for k, v in given.items() if k not in {*RESERVED_NAMES, *others}}
        return mechanism.space.point(values, "--parameters")
    text, values = ",".join([given] if isinstance(given, str) else given), {}
    if text in mechanism.baselines:
        return mechanism.baselines[text]
    for item in re.split(r",(?=[^,\[\]]*=)", text):  # Only a comma before a name separates.
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not name or name in values:
            example = ",".join(f"{k}={ends[0]:g}" for k, ends in mechanism.parameters.items())
            raise InputError(f"--parameters {item}: give each once, as in {example}.")
        values[name] = value
        with suppress(ValueError, RecursionError):
            values[name] = json.loads(value) if value.startswith("[") else value
    return mechanism.space.point(values, "--parameters")
