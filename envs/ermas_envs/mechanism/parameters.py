"""A mechanism's parameters with their ranges, its scenarios, and its constraints."""

import math
from collections.abc import Collection, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ermas_envs.errors import InputError
from ermas_envs.mechanism.population import Floats

Parameters = Mapping[str, Any]
"""Each parameter's number or array, and the constants of one scenario."""

MOST_NUMBERS, MOST_SCENARIOS = 1000, 1000
RESERVED_NAMES = (
    *("epsilon", "share", "worst_case", "lower_bound", "nominal", "max_regret", "kind", "design"),
    *("scenario", "feasible", "reason", "ranges"),
    *("worst_case_se", "out_of_sample", "out_of_sample_se"),
)
"""These stand beside the parameters in a row of results."""
FIGURE_SUFFIXES = ("_nominal", "_worst", "_bound")
"""A figure's name with each of these does too."""


class Space:
    """The parameters as one vector of numbers, a *point*, between `low` and `high`."""

    def __init__(self, ranges: Any):
        if not isinstance(ranges, Mapping) or not ranges:
            raise InputError("parameters: give names with ranges, as in {'price': (0, 1)}.")
        self.ranges = {name: _checked_range(name, given) for name, given in ranges.items()}
        self.shapes = {name: (*given, ())[2] for name, given in self.ranges.items()}
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        if sum(sizes) > MOST_NUMBERS:
            raise InputError(
                f"parameters: they hold {sum(sizes):,} numbers, and at most {MOST_NUMBERS:,} may."
            )
        self.owners = np.arange(len(sizes)).repeat(sizes)
        """For each number, the place of its parameter's name."""
        self.low, self.high = np.array([each[:2] for each in self.ranges.values()])[self.owners].T
        self.origin = np.clip(0.0, self.low, self.high)
        """The point nearest to 0, from which sizes are measured."""
        self._ends = np.cumsum(sizes).tolist()

    def __len__(self) -> int:
        return len(self.low)

    def named(self, point: Floats) -> dict[str, Any]:
        return {
            name: point[end - math.prod(shape) : end].reshape(shape)
            if shape
            else point.item(end - 1)
            for (name, shape), end in zip(self.shapes.items(), self._ends, strict=True)
        }

    def largest(self, values: Floats) -> Floats:
        """For each number, the largest of `values` among those of its parameter."""
        return np.asarray(np.maximum.reduceat(values, [0, *self._ends[:-1]])[self.owners])

    def labels(self) -> list[str]:
        """A name for each number, such as price[2]."""
        return [
            f"{name}{list(place) if place else ''}"
            for name, shape in self.shapes.items()
            for place in np.ndindex(shape)
        ]

    def point(self, values: Any, subject: str) -> Floats:
        """From a user's value for each parameter. One number may stand for a whole array."""
        example = ",".join(f"{name}={each[0]:g}" for name, each in self.ranges.items())
        if not isinstance(values, Mapping):
            raise InputError(f"{subject}: give a dict with a value for each parameter.")
        for name in sorted(values.keys() ^ self.ranges.keys(), key=lambda n: n not in values)[:1]:
            problem = f"there is no parameter {name}" if name in values else f"{name} is missing"
            raise InputError(f"{subject}: {problem}. Give them all, as in {example}.")
        parts = []
        for name, (low, high, *_) in self.ranges.items():
            shape = self.shapes[name]
            try:
                part = np.array(values[name], float)
            except (TypeError, ValueError):
                part = np.array(math.nan)
            if part.shape not in (shape, ()) or not ((low <= part) & (part <= high)).all():
                wanted = f"an array of the shape {shape}, with numbers" if shape else "a number"
                given = " ".join(str(values[name]).split())[:60]
                raise InputError(
                    f"{subject} {name}={given}: must be {wanted} from {low:g} to {high:g}."
                )
            parts.append(np.broadcast_to(part, shape).ravel())
        return np.concatenate(parts)


class Constraint(NamedTuple):
    """`sign` × the figure's mean must be at least `sign` × `limit`."""

    figure: str
    sign: float
    limit: float

    def __str__(self) -> str:
        return f"{self.figure} {'≥' if self.sign > 0 else '≤'} {self.limit:.10g}"


def read_constraints(given: Any) -> list[Constraint]:
    """One for each end that is given."""
    constraints = []
    for name, ends in _named(given, "constraints", "{'revenue': (0, None)}").items():
        try:
            low, high = ends
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            is_valid = low <= high and (math.isfinite(low) or math.isfinite(high))
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(
                f"constraints: nothing can be done with {ends} for {name}. Give the lower end, "
                "then the upper end, with None for an open one, as in (0, None)."
            )
        both = [Constraint(name, 1.0, float(low)), Constraint(name, -1.0, float(high))]
        constraints += [each for each in both if math.isfinite(each.limit)]
    return constraints


def read_scenarios(given: Any, parameters: Collection[str]) -> list[dict[str, Any]]:
    """Every combination of the constants' values. Without constants, that is one empty dict."""
    choices = {}
    for name, values in _named(given, "scenarios", "{'elasticity': [0.2, 0.5]}").items():
        if name in parameters:
            raise InputError(
                f"scenarios: {name!r} is also a parameter's name. The planner chooses a parameter, "
                "and does not know a scenario. Rename one of them."
            )
        listed = np.array(values, object)
        choices[name] = [x.item() if isinstance(x, np.generic) else x for x in listed.flat]
        if listed.ndim != 1 or not len(listed) or not all(map(_is_constant, choices[name])):
            raise InputError(f"scenarios: give {name} a list of finite numbers or words.")
    if (count := math.prod(map(len, choices.values()))) > MOST_SCENARIOS:
        raise InputError(
            f"scenarios: they make {count:,} combinations, and at most {MOST_SCENARIOS:,} may."
        )
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def read_baselines(given: Any, space: Space) -> dict[str, Floats]:
    baselines = _named(given, "baselines", "{'today': {'price': 0.5}}")
    for name in baselines:
        if name == "nominal" or name.startswith("ε = "):
            raise InputError(f"baselines: {name!r} is the name of a design. Choose another.")
    return {name: space.point(own, f"baselines[{name!r}]") for name, own in baselines.items()}


def written(parameters: Parameters) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in parameters.items())


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_text, value.flat[:4]))}{', …' * (value.size > 4)}]"
    return value if isinstance(value, str) else f"{value:.10g}"


def _is_constant(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value))


def is_name(name: Any) -> bool:
    return isinstance(name, str) and name.isprintable() and name != ""


def _named(given: Any, subject: str, example: str) -> Mapping[str, Any]:
    if given is not None and not (isinstance(given, Mapping) and all(map(is_name, given))):
        raise InputError(f"{subject}: give a dict with names as its keys, as in {example}.")
    return given or {}


def _checked_range(name: Any, given: Any) -> tuple[Any, ...]:
    """(low, high), or (low, high, shape) for an array."""
    if not is_name(name) or name in RESERVED_NAMES:
        raise InputError(
            f"parameters: {name!r} cannot be a parameter's name. Choose a word other than "
            f"{', '.join(RESERVED_NAMES)}."
        )
    try:
        low, high, *rest = given
        low, high = float(low), float(high)
    except (TypeError, ValueError):
        low, high, rest = math.nan, math.nan, []
    if not math.isfinite(high - low) or len(rest) > 1:
        raise InputError(f"parameters: give {name} two finite ends, as in (0, 1), not {given}.")
    if low >= high:
        raise InputError(
            f"parameters: the range of {name}, {given}, is empty. Give the lower end first. "
            "Write a constant into the outcome function."
        )
    if not rest:
        return low, high
    shape = tuple(rest[0]) if isinstance(rest[0], tuple | list) else (rest[0],)
    if not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise InputError(
            f"parameters: give the shape of {name} as positive whole numbers, as in "
            f"(0, 1, (24, 3)), not {rest[0]}."
        )
    return low, high, tuple(map(int, shape))
