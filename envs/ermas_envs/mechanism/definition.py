"""`Mechanism`: what a user declares, and checked calls of the user's functions."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from ermas_envs import user_code, user_files
from ermas_envs.errors import InputError
from ermas_envs.mechanism.parameters import (
    FIGURE_SUFFIXES,
    Space,
    is_name,
    read_baselines,
    read_constraints,
    read_scenarios,
    written,
)
from ermas_envs.mechanism.parameters import Parameters as Parameters
from ermas_envs.mechanism.population import (
    Floats,
    Ints,
    Population,
    action_values,
    read_population,
)

Regret = Literal["average", "each_type"]
Concept = Literal["coarse", "correlated"]

MAX_AGENTS = 100
CALL_SIZE = 2**13
"""The most types in one call of a user's function, so that its arrays stay in the CPU's cache."""
RESULTS = "Return the utilities [..., agents], the objective [...] and any {name: figure [...]}."
TRIAL_ROWS = 2048
STANDING_DRAWS = 2**16
"""So many types stand for a distribution in trial calls, and in the mechanism as a game."""


class Mechanism:
    """Parameters that a planner chooses, agents with private types, and what follows from both.

    `outcome(parameters, types, actions)` gets a dict of numbers and arrays [..., agents]. It
    returns the agents' utilities [..., agents], the planner's objective [...], and perhaps a dict
    of named figures [...]. docs/design.md describes the other arguments.
    """

    def __init__(
        self,
        outcome: Callable[..., Any],
        parameters: Mapping[str, tuple[Any, ...]],
        types: Any = None,
        weights: Any = None,
        actions: Any = None,
        agents: int = 1,
        regret: Regret = "average",
        intended: Callable[..., Any] | None = None,
        schedule: Callable[..., Any] | None = None,
        *,
        constraints: Mapping[str, tuple[float | None, float | None]] | None = None,
        scenarios: Mapping[str, Any] | None = None,
        concept: Concept = "coarse",
        sample: bool = False,
        baselines: Mapping[str, Parameters] | None = None,
    ):
        functions = {"outcome": outcome, "intended": intended, "schedule": schedule}
        for name, function in functions.items():
            if not callable(function) and (function is not None or name == "outcome"):
                raise InputError(f"{name}: give a function, not {function!r}.")
        if not isinstance(agents, int | np.integer) or not 1 <= agents <= MAX_AGENTS:
            raise InputError(f"agents={agents!r}: give a whole number from 1 to {MAX_AGENTS}.")
        if regret not in get_args(Regret):
            raise InputError(f"regret={regret!r}: choose 'average' or 'each_type'.")
        if concept not in get_args(Concept):
            raise InputError(f"concept={concept!r}: choose 'coarse' or 'correlated'.")
        if sample not in (True, False):
            raise InputError(f"sample={sample!r}: give True or False.")
        self.outcome: Callable[..., Any] = outcome
        self.intended: Callable[..., Any] | None = intended
        self.schedule: Callable[..., Any] | None = schedule
        self.space = Space(parameters)
        self.parameters = self.space.ranges
        self.actions: NDArray[Any] = action_values(actions)
        self.agents: int = int(agents)
        self.regret: Regret = regret
        self.concept: Concept = concept
        self.constraints = read_constraints(constraints)
        self.scenarios = read_scenarios(scenarios, self.parameters)
        self.baselines = read_baselines(baselines, self.space)
        self.sample = bool(sample)
        self.distribution: Callable[..., Any] | None = types if callable(types) else None
        self.measured = (0, 1.0)
        """Which of the objective and the figures `play` returns as the objective, and its sign."""
        self._given, self._given_joint = self._read_types(types, weights)

    def _read_types(self, types: Any, weights: Any) -> tuple[Population, Floats | None]:
        if self.distribution:
            if self.agents > 1 or weights is not None or self.sample:
                raise InputError(
                    "types: a function that draws them serves one agent, without weights or "
                    "sample=True. Otherwise give a grid of types, with their weights."
                )
            return self._draw(np.random.default_rng(0), STANDING_DRAWS), None
        folders = [Path(), *_folder_of(self.outcome)]
        if np.array(weights, object).ndim < 2:
            return read_population(types, weights, folders), None
        if self.sample:
            raise InputError("sample=True: needs one weight for each row, not joint weights.")
        population = read_population(types, None, folders)
        joint = _joint_weights(weights, len(population), self.agents)
        marginals = [np.moveaxis(joint, agent, 0) for agent in range(self.agents)]
        shares = np.mean(marginals, axis=0).reshape(len(population), -1).sum(axis=1)
        return replace(population, weights=shares), joint

    @cached_property
    def population(self) -> Population:
        """The distinct types. Trial calls show which columns matter, and refuse faulty code."""
        trial = self.among(self._given)
        self.figures = trial.figures
        for parameters, types, actions in trial._trials():
            trial._check_rows_stand_alone(parameters, types, actions)
            if self.intended:
                trial.intended_actions(parameters, types)
        return self._given.distinct()

    @cached_property
    def figures(self) -> tuple[str, ...]:
        """The names of the figures that the outcome function returns."""
        parameters, types, actions = next(self._trials())
        names = tuple(self._call(parameters, types, actions)[2])
        for name in names:
            if not is_name(name) or any(name + end in self.parameters for end in FIGURE_SUFFIXES):
                problem = f"returns a figure named {name!r}"
                advice = "Choose a word that no parameter's name starts with."
                raise _refusal(self.outcome, parameters, problem, advice)
        for name in (each.figure for each in self.constraints if each.figure not in names):
            returned = f"only {', '.join(names)}" if names else "no figures"
            raise InputError(
                f"constraints: there is no figure {name!r}, since outcome returns {returned}. "
                f"Return it in a third value, as in {{{name!r}: …}}."
            )
        return names

    @cached_property
    def joint(self) -> Floats | None:
        """With correlated types, their probabilities: an axis of distinct types for each agent."""
        if self._given_joint is None:
            return None
        distinct, present = self.population, np.flatnonzero(self._given.weights)
        merges = np.ones((len(present), len(distinct)), bool)
        for name, column in distinct.columns.items():
            merges &= self._given.columns[name][present, None] == column
        joint = self._given_joint[np.ix_(*[present] * self.agents)]
        for _ in range(self.agents):
            joint = np.tensordot(joint, merges, (0, 0))
        return joint

    @cached_property
    def observations(self) -> Population:
        """The types as they were given, a row for each member of a sample."""
        return self._as_read(self._given)

    def drawn(self, generator: np.random.Generator, count: int) -> Self:
        """The same mechanism, offered to new types from its distribution."""
        return self.among(self._as_read(self._draw(generator, count)))

    def among(self, population: Population) -> Self:
        """The same mechanism, offered to other types."""
        other = copy(self)
        vars(other).pop("fingerprint", None)
        other.population = population
        return other

    def measuring(self, figure: str, sign: float) -> Self:
        """The same mechanism, with `sign` × a figure as its objective."""
        other = self.among(self.population)
        other.measured = (1 + self.figures.index(figure), sign)
        return other

    def play(self, parameters: Parameters, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        """Utilities [rows, agents] and the objective [rows], for type numbers and action values."""
        utilities, values = self.play_all(parameters, types, actions)
        place, sign = self.measured
        return utilities, sign * values[place]

    def play_all(self, parameters: Parameters, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        """Utilities [rows, agents], and the objective with the figures below it, [values, rows]."""
        utilities, values = np.empty(types.shape), np.empty((1 + len(self.figures), len(types)))
        step = max(CALL_SIZE // self.agents, 1)
        for rows in (slice(start, start + step) for start in range(0, len(types), step)):
            utilities[rows], *parts = self._play(parameters, types[rows], actions[rows])
            for row, part in zip(values, parts, strict=True):
                row[rows] = part
        return utilities, values

    def play_each(self, points: Floats, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        """`play_all`, where each row has its own parameters: `points` is [rows, numbers]."""
        if self._takes_columns:
            with suppress(InputError):  # The calls below name the row at fault.
                return self._play_columns(points, types, actions)
        return self._play_rows(points, types, actions)

    def _play_columns(self, points: Floats, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        """One call, in which each parameter is a column [rows, 1]."""
        columns = dict(zip(self.parameters, points.T[:, :, None], strict=True))
        utilities, *values = self._play(columns | self.scenarios[0], types, actions)
        return utilities, np.array(values)

    def _play_rows(self, points: Floats, types: Ints, actions: Any) -> tuple[Floats, Floats]:
        """A call for each row. Checks would take longer than the calls, so they come at the end."""
        rows = [self.space.named(point) | self.scenarios[0] for point in points.copy()]
        calls = list(zip(rows, types[:, None], actions[:, None], strict=True))
        with suppress(Exception), _calling("outcome", {}):
            results = [self.outcome(p, self.population.take(t), a.copy()) for p, t, a in calls]
            parts = [[each[place] for each in results] for place in (0, 1)]
            parts += [[each[2][name] for each in results] for name in self.figures]
            utilities, *columns = map(np.concatenate, parts)
            values = np.array(columns, float)
            fits = utilities.shape == types.shape and values.shape[1:] == types.shape[:1]
            if fits and np.isfinite(utilities).all() and np.isfinite(values).all():
                return utilities, values
        checked = zip(*(self.play_all(*call) for call in calls), strict=True)
        return np.concatenate(next(checked)), np.concatenate(next(checked), axis=1)

    @cached_property
    def _takes_columns(self) -> bool:
        """Whether one call gives what a call for each row does. Most NumPy formulas allow it."""
        if any(self.space.shapes.values()):
            return False
        types, actions = (each[:256] for each in next(self._trials())[1:])
        shape = (len(types), len(self.space))
        points = np.random.default_rng(0).uniform(self.space.low, self.space.high, shape)
        with suppress(InputError):
            together = self._play_columns(points, types, actions)
            return all(map(agree, self._play_rows(points, types, actions), together))
        return False

    def intended_actions(self, parameters: Parameters, types: Ints) -> NDArray[Any]:
        """Action values [rows, agents]. They need not be among `actions`."""
        assert self.intended is not None
        with _calling("intended", parameters):
            actions = np.asarray(self.intended(_copied(parameters), self.population.take(types)))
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
            result = self.schedule(_copied(self.scenarios[0] | dict(parameters)))
        with suppress(AttributeError, TypeError, ValueError):
            columns = {str(name): np.array(values, float) for name, values in result.items()}
            x, y = columns.values()
            if x.ndim == 1 and x.shape == y.shape and np.isfinite([x, y]).all():
                return columns
        advice = "Return two lists of numbers by name, as in {'income': […], 'rate': […]}."
        raise _refusal(self.schedule, parameters, "returns no curve", advice)

    def seems_symmetric(self) -> bool:
        """Whether shuffling the agents only shuffles their utilities, in random trials."""
        generator, joint = np.random.default_rng(0), self.joint
        if joint is not None and not all(
            agree(joint, joint.swapaxes(0, agent)) for agent in range(1, self.agents)
        ):
            return False
        for parameters, types, actions in self._trials():
            order = generator.random(types.shape).argsort(axis=1)
            shuffled = [np.take_along_axis(each, order, 1) for each in (types, actions)]
            utilities, values = self.play_all(parameters, types, actions)
            moved, same = self.play_all(parameters, *shuffled)
            expected = np.take_along_axis(utilities, order, 1), *values
            if not all(map(agree, expected, (moved, *same))):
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
        parts += [user_files.description(each) for each in (self.outcome, self.intended)]
        arrays = [self.actions, population.weights, *population.columns.values()]
        arrays += [] if self.joint is None else [self.joint]
        if self.constraints or self.scenarios[0] or self.concept != "coarse":
            parts += [self.constraints, self.scenarios, self.concept]
        for parameters, types, actions in self._trials():
            arrays += self.play_all(parameters, types, actions)
            arrays += [self.intended_actions(parameters, types)] if self.intended else []
        digest = hashlib.sha256(repr(parts).encode())
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def _trials(self) -> Iterator[tuple[Parameters, Ints, NDArray[Any]]]:
        """Random play at the middle of the ranges, at both ends and at random parameters."""
        generator, space = np.random.default_rng(0), self.space
        shape = (TRIAL_ROWS, self.agents)
        for number, place in enumerate((0.5, 0.0, 1.0, *generator.random((5, len(space))))):
            parameters = space.named((1 - place) * space.low + place * space.high)
            types = generator.choice(np.flatnonzero(self.population.weights), shape)
            actions = generator.choice(self.actions, shape)
            yield parameters | self.scenarios[-number % len(self.scenarios)], types, actions

    def _check_rows_stand_alone(self, parameters: Parameters, types: Ints, actions: Any) -> None:
        half = len(types) // 2 + 1
        among_all = (each[half:] for each in self._play(parameters, types, actions))
        if not all(map(agree, among_all, self._play(parameters, types[half:], actions[half:]))):
            problem = "gives different results for the same types and actions"
            advice = "Draw no random numbers, and take sums and means only over axis=-1."
            raise _refusal(self.outcome, parameters, problem, advice)

    def _draw(self, generator: np.random.Generator, count: int) -> Population:
        assert self.distribution is not None
        with _calling("types", {"n": count}):
            population = read_population(self.distribution(generator, count), None, [])
        if len(population) != count:
            problem = f"returns {len(population):,} types"
            raise _refusal(self.distribution, {"n": count}, problem, "Return n of them.")
        return population

    def _as_read(self, population: Population) -> Population:
        """Only the columns that the outcome function reads, and the rows with some weight."""
        columns = {name: population.columns[name] for name in self.population.columns}
        rows = np.flatnonzero(population.weights)
        return replace(population, columns=columns).subset(rows, population.weights[rows])

    def _call(
        self, parameters: Parameters, types: Ints, actions: Any
    ) -> tuple[Floats, Floats, dict[str, Floats]]:
        # With the agents apart in memory, NumPy reduces over them many times faster.
        given = self.population.take(np.asfortranarray(types)), np.array(actions, order="F")
        with _calling("outcome", parameters):
            result = self.outcome(_copied(parameters), *given)
        try:
            utilities, objective, *rest = result if isinstance(result, tuple | list) else ()
            (figures,) = rest or [{}]
            return _real(utilities), _real(objective), {k: _real(v) for k, v in figures.items()}
        except (AttributeError, TypeError, ValueError):
            problem = "does not return two arrays of real numbers"
            raise _refusal(self.outcome, parameters, problem, RESULTS) from None

    def _play(self, parameters: Parameters, types: Ints, actions: Any) -> list[Floats]:
        """The utilities, the objective and each figure, checked."""
        utilities, objective, figures = self._call(parameters, types, actions)
        if (utilities.shape, objective.shape) != (types.shape, types.shape[:1]):
            problem = (
                f"returns the shapes {utilities.shape} and {objective.shape} instead of "
                f"{types.shape} and {types.shape[:1]}"
            )
            raise _refusal(self.outcome, parameters, problem, RESULTS)
        if figures.keys() != set(self.figures):
            problem = f"returns the figures {list(figures)} instead of {list(self.figures)}"
            raise _refusal(self.outcome, parameters, problem, "Always return the same ones.")
        results = {"a utility": utilities, "an objective": objective}
        for name in self.figures:
            if (shape := figures[name].shape) != objective.shape:
                problem = f"returns {name} with the shape {shape} instead of {objective.shape}"
                raise _refusal(self.outcome, parameters, problem, RESULTS)
            results[f"a figure {name}"] = figures[name]
        for name, values in results.items():
            if not np.isfinite(values).all():
                place = tuple(np.argwhere(~np.isfinite(values))[0])
                case = self._case(types[place[0]], actions[place[0]])
                advice = "Return finite numbers. Give a forbidden action a low utility."
                problem = f"gives {name} of {str(values[place]).replace('nan', 'NaN')} for {case}"
                raise _refusal(self.outcome, parameters, problem, advice)
        return list(results.values())

    def _case(self, types: Ints, actions: NDArray[Any]) -> str:
        columns = getattr(self.population.columns, "used", self.population.columns)
        parts = [f"{name} {column[types].tolist()}" for name, column in columns.items()]
        return " and ".join([*parts, f"action {actions.tolist()}"])


def agree(first: Floats, second: Floats) -> bool:
    """Equal but for rounding. A large penalty among the values excuses no more than 10⁻⁶."""
    typical = float(np.median(np.abs(first[first != 0]))) if first.any() else 1.0
    cancelled = np.minimum(1e-11 * (np.abs(second) + typical), 1e-6)
    return bool(np.allclose(first, second, rtol=2e-15, atol=cancelled))


def _copied(parameters: Parameters) -> dict[str, Any]:
    """A user's function may change what it is given."""
    return {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in parameters.items()}


def _real(values: Any) -> Floats:
    return np.asarray(values).astype(np.float64, casting="same_kind", copy=False)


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


def _joint_weights(given: Any, types: int, agents: int) -> Floats:
    if (shape := np.array(given, object).shape) != (types,) * agents:
        joint = f", or joint weights of the shape {(types,) * agents}" * (agents > 1)
        raise InputError(
            f"weights: have the shape {shape}. Give one for each of the {types:,} types{joint}."
        )
    with suppress(TypeError, ValueError):
        weights = _real(given)
        if np.isfinite(weights).all() and weights.min() >= 0 and weights.any():
            return np.asarray(weights / weights.sum())
    raise InputError("weights: give finite numbers, none negative and not all 0.")
