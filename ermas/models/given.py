"""Policies that a user gives as probabilities and actions, in the terms of a network's outputs."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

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
