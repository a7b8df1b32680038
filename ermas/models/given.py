"""Policies that a user gives, as a function or as numbers, in the terms of a network's outputs."""

import inspect
import reprlib
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from torch import Tensor

from ermas.models.base import Model, Output
from ermas_envs import user_code
from ermas_envs.adapters.spaces import by_field
from ermas_envs.errors import InputError
from ermas_envs.protocol import Role

CERTAIN_LOGIT = 1000.0
"""A difference of logits at which the smaller probability is exactly 0, in double precision too."""
SUM_TOLERANCE = 0.002
"""Enough for a few probabilities that were rounded to three decimals."""


class BadRowError(InputError):
    def __init__(self, row: int, message: str):
        super().__init__(message)
        self.row = row


class Given(Model):
    """A model without weights, which has a row of numbers for each observation."""

    activations = 0
    runs_python = True

    def __init__(self, role: Role, value_heads: int):
        super().__init__(role, value_heads, {})

    @abstractmethod
    def rows(self, features: NDArray[Any]) -> NDArray[np.float64]:
        """For features [n, role.features], n rows that `network_outputs` accepts."""

    def outputs(self, features: NDArray[Any]) -> NDArray[np.float64]:
        """[n, role.features] → [n, role.outputs]"""
        return network_outputs(self.role, self.rows(features))

    def forward(
        self,
        weights: Mapping[str, Tensor],
        features: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
        critic: bool = True,
    ) -> Output:
        shape = features.shape[:3]
        outputs = self.outputs(features.flatten(0, 2).cpu().numpy())
        values = features.new_zeros(*shape, self.value_heads) if critic else None
        return Output(torch.from_numpy(outputs).to(features).unflatten(0, shape), values, None)

    def continuous_actions(self, features: Tensor) -> Tensor:
        """As they were given, in double precision. A network's outputs keep only seven digits."""
        values = self.rows(features.cpu().numpy())[:, self.role.logits :]
        return torch.from_numpy(values.clip(*np.transpose(self.role.bounds))).to(features.device)


class Constant(Given):
    """The same row, whatever it observes."""

    def __init__(self, role: Role, value_heads: int, row: Sequence[float]):
        super().__init__(role, value_heads)
        self._row = np.array([row], float)
        network_outputs(role, self._row)  # Refuses a row that does not fit.

    def rows(self, features: NDArray[Any]) -> NDArray[np.float64]:
        return self._row.repeat(len(features), axis=0)


class Function(Given):
    """A user's function. It must depend on the observation alone: equal ones share one call."""

    def __init__(self, role: Role, value_heads: int, reference: str):
        super().__init__(role, value_heads)
        self.reference = reference

    def rows(self, features: NDArray[Any]) -> NDArray[np.float64]:
        size = self.role.logits + len(self.role.bounds)
        distinct = {row.tobytes(): row for row in features}
        function, seen = user_code.load(self.reference), list(distinct.values())
        if not seen:
            return np.zeros((0, size))
        with redirect_stdout(sys.stderr):
            answers = [self._answer(function, row) for row in seen]
        # Rows of unequal length cannot be stacked. One of them is then wrong, and is named.
        wrong = [index for index, answer in enumerate(answers) if len(answer) != size]
        rows = np.array([answers[wrong[0]]] if wrong else answers)
        try:
            network_outputs(self.role, rows)
        except BadRowError as error:
            row = seen[wrong[0] if wrong else error.row]
            raise self._refusal(function, row, str(error)) from None
        position = {key: index for index, key in enumerate(distinct)}
        return rows[[position[row.tobytes()] for row in features]]

    def _answer(self, function: Any, features: NDArray[Any]) -> NDArray[np.float64]:
        """The function's result as one flat row. It may give a part for each action."""
        try:
            answer = function(by_field(self.role, features, None))
        except (Exception, SystemExit) as error:
            cause = user_code.raised(self._name, error)
            raise InputError(f"{cause} It was given {self._shown(features)}.") from error
        parts = answer if isinstance(answer, list | tuple) and answer else [answer]
        with suppress(TypeError, ValueError, RuntimeError):
            row = np.concatenate([np.ravel(np.asarray(part)) for part in parts])
            if row.dtype.kind in "biuf":
                return row.astype(np.float64)
        problem = f"{reprlib.repr(answer)} is not a number, or a list or array of numbers"
        raise self._refusal(function, features, problem)

    @property
    def _name(self) -> str:
        return self.reference.rpartition(":")[2]

    def _shown(self, features: NDArray[Any]) -> str:
        fields = by_field(self.role, features, None)
        return reprlib.repr({name: values.tolist() for name, values in fields.items()})

    def _refusal(self, function: Any, features: NDArray[Any], problem: str) -> InputError:
        code = getattr(inspect.unwrap(function), "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else self.reference
        return InputError(
            f"{place}: in what {self._name} returns for {self._shown(features)}, {problem}."
        )


def network_outputs(role: Role, rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """[rows, role.outputs], with which a network acts as `rows` say.

    A row holds the probabilities of each discrete action, and then each continuous action's value.
    """
    if rows.shape[1] != role.logits + len(role.bounds):
        wanted = [f"{size} probabilities" for size in role.heads]
        wanted += [f"a value from {low:g} to {high:g}" for low, high in role.bounds]
        if len(wanted) > 3 and len(set(wanted)) == 1:
            wanted = [f"{wanted[0]} for each of {len(wanted)} actions"]
        given = "1 number" if rows.shape[1] == 1 else f"{rows.shape[1]} numbers"
        raise BadRowError(0, f"there must be {', then '.join(wanted)}, not {given}")
    _require(np.isfinite(rows).all(axis=1), rows, "{} holds a number that is not finite")
    *heads, values = np.split(rows, np.cumsum(role.heads, dtype=int), axis=1)
    outputs = []
    for head in heads:
        _require((head >= 0).all(axis=1), head, "the probabilities {} include a negative one")
        is_whole = np.abs(head.sum(axis=1) - 1) <= SUM_TOLERANCE
        _require(is_whole, head, "the probabilities {} do not sum to 1")
        with np.errstate(divide="ignore"):
            outputs.append(np.log(head))
    for value, (low, high) in zip(values.T, role.bounds, strict=True):
        rounding = 1e-6 * max(abs(low), abs(high))  # Spaces keep their bounds in float32.
        is_within = (low - rounding <= value) & (value <= high + rounding)
        _require(is_within, value, f"the action {{}} is not from {low:g} to {high:g}")
        share = np.clip((value - low) / ((high - low) or 1.0), 0, 1)
        # The two outputs of a Beta distribution: the logit of its mean, and its concentration.
        outputs.append(np.stack([logit(share), np.full(len(rows), CERTAIN_LOGIT)], axis=1))
    return np.concatenate(outputs, axis=1).clip(-CERTAIN_LOGIT, CERTAIN_LOGIT)


def constant_row(role: Role, given: list[float]) -> NDArray[np.float64]:
    """The one row of a policy that always takes these actions. One value stands for all."""
    values = given * role.action_size if len(given) == 1 else given
    if len(values) != role.action_size:
        raise InputError(
            f"it has {len(values)} values, but the game has {actions_of(role)}. Give one value "
            "for each action, or one for all"
        )
    row: list[float] = []
    for choice, size in zip(values, role.heads, strict=False):
        if choice not in range(size):
            raise InputError(f"{choice:g} is none of the planner's actions, 0 to {size - 1}")
        row += [action == choice for action in range(size)]
    rows = np.array([row + values[len(role.heads) :]], float)
    network_outputs(role, rows)  # Refuses a value outside its range.
    return rows


def numbers_in(source: str) -> list[float]:
    name, _, text = source.partition(":")
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{source}: write numbers after the colon, with commas between them, as in {name}:0."
        ) from None


def actions_of(role: Role) -> str:
    discrete = [f"action heads of sizes {list(role.heads)}"] if role.heads else []
    continuous = [f"continuous actions within {list(role.bounds)}"] if role.bounds else []
    return " and ".join(discrete + continuous)


def _require(holds: np.bool_ | NDArray[np.bool_], rows: NDArray[np.float64], problem: str) -> None:
    if not holds.all():
        row = int(holds.argmin())
        shown = np.array2string(
            np.asarray(rows[row]),
            max_line_width=10**6,
            separator=", ",
            formatter={"float": "{:g}".format},
            threshold=12,
        )
        raise BadRowError(row, problem.format(shown))
