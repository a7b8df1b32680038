"""The cheapest lottery over a few options whose mean loads stay within limits."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from ermas.exact.arrays import Floats

_TOLERANCES = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
_INFEASIBLE = 2


class Lottery(NamedTuple):
    weights: Floats
    multipliers: Floats
    """What a unit more of each limit would save."""


def cheapest_lottery(
    costs: Floats, loads: Floats | sparse.sparray, limits: Floats, penalty: float | None = None
) -> Lottery | None:
    """Minimise costs·w subject to loads·w ≤ limits over distributions w, or None if none is found.

    With a `penalty`, a limit may be exceeded at that cost per unit. Shapes: [options],
    [limits, options], [limits]. Each row is scaled for HiGHS, whose tolerances are absolute. An
    outlier can still mislead it, so neither a lottery nor None is a proof.
    """
    rows = sparse.csr_array(loads)
    row_scale = np.ravel(abs(rows).max(axis=1).toarray())
    row_scale[row_scale == 0] = 1.0
    cost_scale = float(np.ptp(costs)) or 1.0
    rows, objective = sparse.diags_array(1 / row_scale) @ rows, (costs - costs.min()) / cost_scale
    if penalty is not None:
        rows = sparse.hstack([rows, -sparse.eye_array(len(limits))])
        objective = np.concatenate([objective, penalty * row_scale / cost_scale])
    is_weight = (np.arange(len(objective)) < len(costs))[None].astype(np.float64)
    scaled_limits = np.clip(limits / row_scale, -1e6, 2.0)
    for method, options in [("highs", _TOLERANCES), ("highs-ipm", {})]:
        result = linprog(
            objective, rows, scaled_limits, is_weight, [1.0], method=method, options=options
        )
        if result.status == _INFEASIBLE:
            return None
        if result.success:
            weights = np.maximum(result.x[: len(costs)], 0.0)
            multipliers = np.maximum(-result.ineqlin.marginals, 0.0) * cost_scale / row_scale
            return Lottery(weights / weights.sum(), multipliers)
    return None
