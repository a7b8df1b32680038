"""Worst cases over groups of conditions, and the choice of each method's winner by them."""

import math
import statistics
from collections.abc import Mapping, Sequence

from ermas.evaluation.conditions import NOMINAL
from ermas.evaluation.intervals import worst_by_seed
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import Lines, Table
from ermas.figures.candidates import Candidate
from ermas.figures.preset import Cells, Conditions

Groups = Mapping[str, Sequence[str]]
Scores = dict[str, dict[str, float]]
"""By method, then by setting."""


def group_conditions(conditions: Sequence[str], groups: Groups) -> Lines:
    """Each group's conditions after the nominal one. A group that has none is left out."""
    found = {
        group: [name for name in conditions if name.partition("=")[0] in keys]
        for group, keys in groups.items()
    }
    return {group: [NOMINAL, *names] for group, names in found.items() if names}


def score(rows: Sequence[Row], groups: Lines, cells: Conditions) -> float:
    """The mean, over groups, tables and seeds, of the worst case. A failed run scores −∞."""
    worst = [
        worst_by_seed(where(rows, table=table), conditions).get(seed, -math.inf)
        for conditions in (groups or {NOMINAL: [NOMINAL]}).values()
        for table in (cells.tables if isinstance(cells, Cells) else [None])
        for seed in cells.seed_range
    ]
    return statistics.fmean(worst)


def scores_of(
    rows: Sequence[Row], candidates: Sequence[Candidate], groups: Groups, cells: Conditions
) -> Scores:
    lines = group_conditions(distinct(rows, "condition"), groups)
    scores: Scores = {}
    for candidate in candidates:
        own = where(rows, method=candidate.method, setting=candidate.setting or None)
        scores.setdefault(candidate.method, {})[candidate.setting] = score(own, lines, cells)
    return scores


def winner(candidates: Sequence[Candidate], scores: Scores) -> Candidate:
    """The first of the best."""
    return max(candidates, key=lambda each: scores.get(each.method, {}).get(each.setting, 0.0))


def validation_table(scores: Scores, winners: Mapping[str, Candidate]) -> Table:
    rows = [
        [
            method,
            setting or "default",
            "chosen" if setting == winners[method].setting else "",
            f"{value:,.1f}" if math.isfinite(value) else "failed",
        ]
        for method, own in scores.items()
        for setting, value in own.items()
    ]
    title = "Validation: each candidate's mean worst case"
    return Table(title, ["method", "setting", "", "score"], rows, labels=3)
