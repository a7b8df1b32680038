"""What an audit says about one ε."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypeVar

from ermas.exact.arrays import Floats
from ermas_envs.errors import InputError

Play = TypeVar("Play")

GAP_TOLERANCE = 1e-7
"""A witness meets its bound within this share of the objective's typical range."""


@dataclass(frozen=True, eq=False)
class AuditPoint(Generic[Play]):
    """The true worst case lies between `lower_bound` and `worst_case`, and both are proven."""

    epsilon: float
    worst_case: float | None = None
    """The exact value of `witness`. None if there is none, and then `reason` says why."""
    lower_bound: float | None = None
    """None if no play is feasible."""
    regrets: Floats | None = None
    witness: Play | None = None
    reason: str | None = None
    without_threats: "AuditPoint[Play] | None" = None
    """In a Markov game, the same point when agents do not punish each other's past moves."""
    nearest: "AuditPoint[Play] | None" = None
    """If sampled play missed ε: that play, as a point at the regret that it really has."""
    tolerance: float = 0.0
    """How far apart the two ends may be, and still count as meeting."""
    method: str = ""
    """In a normal-form game, what found the point."""

    @property
    def max_regret(self) -> float | None:
        return None if self.regrets is None else float(self.regrets.max())

    @property
    def infeasible(self) -> bool:
        """Whether it is proven that no play has regrets of at most ε."""
        return self.lower_bound is None

    @property
    def kind(self) -> Literal["exact", "bound"]:
        """Exact where the two ends meet, or where infeasibility is proven."""
        if self.lower_bound is None:
            return "exact"
        if self.worst_case is None:
            return "bound"
        return "exact" if self.worst_case - self.lower_bound <= self.tolerance else "bound"

    def summary(self) -> dict[str, float | str | None]:
        """One entry of the JSON curve."""
        names = ("epsilon", "worst_case", "lower_bound", "max_regret", "kind")
        return {name: getattr(self, name) for name in names}


def proven_infeasible(epsilon: float, method: str = "") -> AuditPoint[Play]:
    reason = f"no play keeps every regret at or below {epsilon:g}: this ε is proven infeasible."
    return AuditPoint(epsilon, reason=reason, method=method)


def none_found(epsilon: float, lower_bound: float, method: str = "") -> AuditPoint[Play]:
    reason = f"no play was proven to keep every regret at or below {epsilon:g}, but some may exist."
    return AuditPoint(epsilon, lower_bound=lower_bound, reason=reason, method=method)


def checked_epsilons(epsilons: Iterable[float]) -> list[float]:
    values = [float(epsilon) + 0.0 for epsilon in epsilons]
    if not values or not all(map(math.isfinite, values)):
        raise InputError(f"ε must be one or more finite numbers, such as 0,10,50, not {values}.")
    return values


def never_rising(points: Iterable[AuditPoint[Play]]) -> dict[float, AuditPoint[Play]]:
    """The points by ε. A witness also serves every larger ε, and no bound is left above one."""
    curve: dict[float, AuditPoint[Play]] = {}
    best, lowest = None, math.inf
    for point in sorted(points, key=lambda each: each.epsilon):
        if point.worst_case is not None and point.worst_case <= lowest:
            best, lowest = point, point.worst_case
        if best is not None:
            bound = lowest if point.lower_bound is None else min(point.lower_bound, lowest)
            point = replace(best, epsilon=point.epsilon, lower_bound=bound)
        curve[point.epsilon] = point
    return curve
