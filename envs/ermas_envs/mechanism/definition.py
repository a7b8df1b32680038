"""`Mechanism`: what a user declares, and checked calls of the user's functions."""

import hashlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from ermas_envs import user_code
from ermas_envs.errors import InputError
from ermas_envs.mechanism.population import (
    Floats,
    Ints,
    Population,
    action_values,
    read_population,
)

Regret = Literal["average", "each_type"]
Parameters = Mapping[str, float]

MAX_PARAMETERS, MAX_AGENTS = 30, 100
RESERVED_NAMES = (
    *("epsilon", "share", "worst_case", "lower_bound", "nominal", "max_regret", "kind"),
    "design",
)
"""These stand beside the parameters in a row of results."""
CALL_SIZE = 2**13
"""The most types in one call of a user's function, so that its arrays stay in the CPU's cache."""
TRIAL_ROWS = 2048


class Mechanism:
    """Parameters that a planner chooses, agents with private types, and what follows from both.

    `outcome(parameters, types, actions)` gets a dict of numbers and arrays [..., agents]. It
    returns the agents' utilities [..., agents] and the planner's objective [...].
    docs/design.md describes the other arguments.
    """

    def __init__(
        self,
        outcome: Callable[..., Any],
        parameters: Mapping[str, tuple[float, float]],
        types: Any = None,
        weights: Any = None,
        actions: Any = None,
        agents: int = 1,
        regret: Regret = "average",
        intended: Callable[..., Any] | None = None,
        schedule: Callable[..., Any] | None = None,
    ):
        functions = {"outcome": outcome, "intended": intended, "schedule": schedule}
        for name, function in functions.items():
            if not callable(function) and (function is not None or name == "outcome"):
                raise InputError(f"{name}: give a function, not {function!r}.")
        if not isinstance(agents, int | np.integer) or not 1 <= agents <= MAX_AGENTS:
            raise InputError(f"agents={agents!r}: give a whole number from 1 to {MAX_AGENTS}.")
        if regret not in get_args(Regret):
            raise InputError(f"regret={regret!r}: choose 'average' or 'each_type'.")
        self.outcome: Callable[..., Any] = outcome
        self.intended: Callable[..., Any] | None = intended
        self.schedule: Callable[..., Any] | None = schedule
        self.parameters: dict[str, tuple[float, float]] = _ranges(parameters)
        self.actions: NDArray[Any] = action_values(actions)
        self.agents: int = int(agents)
        self.regret: Regret = regret
        self._given: Population = read_population(types, weights, [Path(), *_folder_of(outcome)])

    @cached_property
    def population(self) -> Population:
        """The distinct types. Trial calls show which columns matter, and refuse faulty code."""
        trial = self.among(self._given)
        for parameters, types, actions in trial._trials():
            trial._check_rows_stand_alone(parameters, types, actions)
            if self.intended:
                trial.intended_actions(parameters, types)
        return self._given.distinct()

    def among(self, population: Population) -> Self:
        """The same mechanism, offered to other types."""
        other = copy(self)
        vars(other).pop("fingerprint", None)
        other.population = population
        return other

    def play(self, parameters: Parameters, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        """Utilities [rows, agents] and the objective [rows], for type numbers and action values."""
        utilities, objective = np.empty(types.shape), np.empty(len(types))
        step = max(CALL_SIZE // self.agents, 1)
        for rows in (slice(start, start + step) for start in range(0, len(types), step)):
            utilities[rows], objective[rows] = self._play(parameters, types[rows], actions[rows])
        return utilities, objective

    def play_each(self, values: Floats, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        """`play`, where each row has its own parameters: `values` is [rows, parameters].

        Checking each call would take longer than the call, so that is done only to name a fault.
        """
        rows = [dict(zip(self.parameters, own, strict=True)) for own in values.tolist()]
        calls = list(zip(rows, types[:, None], actions[:, None], strict=True))
        with suppress(Exception), _calling("outcome", {}):
            results = [self.outcome(p, self.population.take(t), a.copy()) for p, t, a in calls]
            utilities, objective = map(np.concatenate, zip(*results, strict=True))
            fits = utilities.shape == types.shape and objective.shape == types.shape[:1]
            if fits and np.isfinite(utilities).all() and np.isfinite(objective).all():
                return utilities, objective
        checked = zip(*(self.play(*call) for call in calls), strict=True)
        return np.concatenate(next(checked)), np.concatenate(next(checked))

    def intended_actions(self, parameters: Parameters, types: Ints) -> NDArray[Any]:
        """Action values [rows, agents]. They need not be among `actions`."""
        assert self.intended is not None
        with _calling("intended", parameters):
            actions = np.asarray(self.intended(dict(parameters), self.population.take(types)))
        if actions.shape not in (types.shape, ()):
            problem = f"returns the shape {actions.shape} for types of shape {types.shape}"
            raise _refusal(self.intended, parameters, problem, "Return an action for each type.")
        if self.actions.dtype.kind != "U" and not (
            actions.dtype.kind in "biuf" and np.isfinite(actions).all()
        ):
            problem = "returns an action that is not a finite number"
            raise _refusal(self.intended, parameters, problem, "Return numbers.")
        if actions.dtype.kind == "b":
            actions = actions.astype(self.actions.dtype)
        return np.broadcast_to(actions, types.shape)

    def levels(self, actions: NDArray[Any]) -> Floats:
        """Action values as numbers that can be averaged. A word counts as its place in the list."""
        if self.actions.dtype.kind == "U":
            actions = (actions[..., None] == self.actions).argmax(axis=-1)
        return actions.astype(np.float64)

    def schedule_at(self, parameters: Parameters) -> dict[str, Floats]:
        """Two named columns: the horizontal axis of a curve, then the vertical one."""
        assert self.schedule is not None
        with _calling("schedule", parameters):
            result = self.schedule(dict(parameters))
        with suppress(AttributeError, TypeError, ValueError):
            columns = {str(name): np.array(values, float) for name, values in result.items()}
            x, y = columns.values()
            if x.ndim == 1 and x.shape == y.shape and np.isfinite([x, y]).all():
                return columns
        advice = "Return two lists of numbers by name, as in {'income': […], 'rate': […]}."
        raise _refusal(self.schedule, parameters, "returns no curve", advice)

    def seems_symmetric(self) -> bool:
        """Whether shuffling the agents only shuffles their utilities, in random trials."""
        generator = np.random.default_rng(0)
        for parameters, types, actions in self._trials():
            order = generator.random(types.shape).argsort(axis=1)
            shuffled = [np.take_along_axis(each, order, 1) for each in (types, actions)]
            utilities, objective = self.play(parameters, types, actions)
            expected = np.take_along_axis(utilities, order, 1), objective
            if not all(map(agree, expected, self.play(parameters, *shuffled))):
                return False
            if self.intended:
                intended = np.take_along_axis(self.intended_actions(parameters, types), order, 1)
                if (intended != self.intended_actions(parameters, shuffled[0])).any():
                    return False
        return True

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the declaration, the data, the functions' code and what they return."""
        population = self.population
        parts: list[Any] = [self.parameters, self.agents, self.regret, list(population.columns)]
        parts += [user_code.description(each) for each in (self.outcome, self.intended)]
        arrays = [self.actions, population.weights, *population.columns.values()]
        for parameters, types, actions in self._trials():
            arrays += self.play(parameters, types, actions)
            arrays += [self.intended_actions(parameters, types)] if self.intended else []
        digest = hashlib.sha256(repr(parts).encode())
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def _trials(self) -> Iterator[tuple[Parameters, Ints, NDArray[Any]]]:
        """Random play at the middle of the ranges, at both ends and at random parameters."""
        generator, count = np.random.default_rng(0), len(self.parameters)
        low, high = np.array(list(self.parameters.values())).T
        shape = (TRIAL_ROWS, self.agents)
        for place in (0.5, 0.0, 1.0, *generator.random((5, count))):
            values = ((1 - place) * low + place * high).tolist()
            types = generator.choice(np.flatnonzero(self.population.weights), shape)
            actions = generator.choice(self.actions, shape)
            yield dict(zip(self.parameters, values, strict=True)), types, actions

    def _check_rows_stand_alone(self, parameters: Parameters, types: Ints, actions: Any) -> None:
        half = len(types) // 2 + 1
        among_all = (each[half:] for each in self.play(parameters, types, actions))
        if not all(map(agree, among_all, self.play(parameters, types[half:], actions[half:]))):
            problem = "gives different results for the same types and actions"
            advice = "Draw no random numbers, and take sums and means only over axis=-1."
            raise _refusal(self.outcome, parameters, problem, advice)

    def _play(self, parameters: Parameters, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        # With the agents apart in memory, NumPy reduces over them many times faster.
        given = self.population.take(np.asfortranarray(types)), np.array(actions, order="F")
        with _calling("outcome", parameters):
            result = self.outcome(dict(parameters), *given)
        advice = "Return the utilities [..., agents] and the objective [...]."
        try:
            utilities, objective = (
                np.asarray(each).astype(np.float64, casting="same_kind", copy=False)
                for each in (result if isinstance(result, tuple | list) else ())
            )
        except (TypeError, ValueError):
            problem = "does not return two arrays of real numbers"
            raise _refusal(self.outcome, parameters, problem, advice) from None
        if (utilities.shape, objective.shape) != (types.shape, types.shape[:1]):
            problem = (
                f"returns the shapes {utilities.shape} and {objective.shape} instead of "
                f"{types.shape} and {types.shape[:1]}"
            )
            raise _refusal(self.outcome, parameters, problem, advice)
        for name, values in [("a utility", utilities), ("an objective", objective)]:
            if not np.isfinite(values).all():
                place = tuple(np.argwhere(~np.isfinite(values))[0])
                case = self._case(types[place[0]], actions[place[0]])
                advice = "Return finite numbers. Give a forbidden action a low utility."
                problem = f"gives {name} of {values[place]} for {case}".replace("nan", "NaN", 1)
                raise _refusal(self.outcome, parameters, problem, advice)
        return utilities, objective

    def _case(self, types: Ints, actions: NDArray[Any]) -> str:
        columns = getattr(self.population.columns, "used", self.population.columns)
        parts = [f"{name} {column[types].tolist()}" for name, column in columns.items()]
        return " and ".join([*parts, f"action {actions.tolist()}"])


def agree(first: Floats, second: Floats) -> bool:
    """Equal but for rounding."""
    typical = float(np.median(np.abs(first[first != 0]))) if first.any() else 1.0
    return bool(np.allclose(first, second, rtol=1e-11, atol=1e-11 * typical))


def written(parameters: Parameters) -> str:
    return ", ".join(f"{name}={value:.10g}" for name, value in parameters.items())


@contextmanager
def _calling(name: str, parameters: Parameters) -> Iterator[None]:
    """Results are checked afterwards, so NumPy's warnings would only be noise."""
    try:
        with redirect_stdout(sys.stderr), np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise user_code.raised(f"With {written(parameters)}, {name}", error) from error


def _refusal(function: Any, parameters: Parameters, problem: str, advice: str) -> InputError:
    name = getattr(function, "__name__", "the function")
    return user_code.refusal(name, function, f"{problem}, with {written(parameters)}. {advice}")


def _folder_of(function: Callable[..., Any]) -> list[Path]:
    with suppress(TypeError):
        return [Path(inspect.getfile(getattr(function, "func", function))).parent]
    return []


def _ranges(given: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(given, Mapping) or not 1 <= len(given) <= MAX_PARAMETERS:
        raise InputError(
            f"parameters: give 1 to {MAX_PARAMETERS} names with ranges, as in {{'price': (0, 1)}}."
        )
    ranges = {}
    for name, ends in given.items():
        if not isinstance(name, str) or not name.isprintable() or name in ("", *RESERVED_NAMES):
            raise InputError(
                f"parameters: {name!r} cannot be a parameter's name. Choose a word other than "
                f"{', '.join(RESERVED_NAMES)}."
            )
        try:
            low, high = map(float, ends)
        except (TypeError, ValueError):
            low = high = math.nan
        if not math.isfinite(high - low):
            raise InputError(f"parameters: give {name} two finite ends, as in (0, 1), not {ends}.")
        if low >= high:
            raise InputError(
                f"parameters: the range of {name}, {ends}, is empty. Give the lower end first. "
                "Write a constant into the outcome function."
            )
        ranges[name] = (low, high)
    return ranges
