"""Per-run figures for the log, from per-member and per-policy ones."""

import math
from collections.abc import Sequence

import numpy as np

from ermas.engine.bank import Hyper, Statistic
from ermas.engine.trajectory import Trajectory
from ermas_envs.protocol import RoleName

_LOGGED = (Hyper.lr, Hyper.entropy_coeff, Hyper.kl_coeff)


def mean_metrics(members: Sequence[dict[str, float]], runs: int) -> list[dict[str, float]]:
    """Average each run's teams, leaving out what a team does not know."""
    teams = len(members) // runs
    if teams == 1:
        return list(members)
    means = []
    for run in range(runs):
        own = members[run * teams : (run + 1) * teams]
        known = {
            key: [m[key] for m in own if math.isfinite(m.get(key, math.nan))] for key in own[0]
        }
        means.append({key: sum(v) / len(v) if v else math.nan for key, v in known.items()})
    return means


def learner_figures(role: RoleName, trajectory: Trajectory, runs: int) -> list[dict[str, float]]:
    """Means over each run's learning policies."""
    if trajectory.block is None:
        return [{} for _ in range(runs)]
    bank, slots = trajectory.bank, trajectory.block.policies
    statistics, hyper = bank.statistics.cpu().numpy()[slots], bank.hyper.cpu().numpy()[slots]
    columns = np.concatenate([statistics, hyper[:, _LOGGED]], axis=1, dtype=np.float64)
    names = [f"learner/{role}/{column.name}" for column in (*Statistic, *_LOGGED)]
    means = columns.reshape(runs, -1, len(names)).mean(axis=1)
    return [dict(zip(names, row, strict=True)) for row in means.tolist()]
