"""The cheapest lottery over a few options whose mean loads stay within limits."""

from typing import NamedTuple

import numpy as np

from ermas.exact.arrays import Floats
from ermas.exact.highs import solve_program


class Lottery(NamedTuple):
    weights: Floats
    multipliers: Floats
    """What a unit more of each limit would save."""


def cheapest_lottery(
    costs: Floats, loads: Floats, limits: Floats, penalty: float | None = None
) -> Lottery | None:
    """Minimise costs·w subject to loads·w ≤ limits over distributions w, or None if none is found.

    With a `penalty`, a limit may be exceeded at that cost per unit. Shapes: [options],
    [limits, options], [limits]. Each row is scaled for HiGHS, whose tolerances are absolute. An
    outlier can still mislead it, so neither a lottery nor None is a proof.
    """
    row_scale = np.abs(loads).max(axis=1)
    row_scale[row_scale == 0] = 1.0
    cost_scale = float(np.ptp(costs)) or 1.0
    rows, objective = loads / row_scale[:, None], (costs - costs.min()) / cost_scale
    if penalty is not None:
        rows = np.hstack([rows, -np.eye(len(limits))])
        objective = np.concatenate([objective, penalty * row_scale / cost_scale])
    is_weight = (np.arange(len(objective)) < len(costs))[None].astype(np.float64)
    scaled_limits = np.clip(limits / row_scale, -1e6, 2.0)
    result = solve_program(objective, rows, scaled_limits, is_weight, [1.0])
    if not result.success:
        return None
    weights = np.maximum(result.x[: len(costs)], 0.0)
    multipliers = np.maximum(-result.ineqlin.marginals, 0.0) * cost_scale / row_scale
    return Lottery(weights / weights.sum(), multipliers)
