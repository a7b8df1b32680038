"""What a design earns on types that its search did not see, by repeated cross-validation.

A search fits its sample, so the worst case there is too high. Here the search is repeated on parts
of the sample, and each result is measured on the rest. Having seen fewer types, those designs are a
little worse than the one from the whole sample, so the estimate errs on the low side.
"""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ermas.exact.mechanisms.assessment import Assessor
from ermas.exact.mechanisms.search.searcher import Searcher
from ermas.exact.mechanisms.search.trials import Journal
from ermas.runs.progress import counting
from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.population import Floats, Ints

FOLDS, REPEATS = 3, 3
EFFORT = 0.25
"""Of each of these searches, as a share of the main one's."""


def check_sample(mechanism: Mechanism) -> None:
    if mechanism.sample and (rows := len(mechanism.observations)) < 2 * FOLDS:
        raise InputError(
            f"sample=True: the types have {rows} rows, and at least {2 * FOLDS} are needed to hold "
            "some out. Give a row for each member of the sample."
        )


def out_of_sample(
    mechanism: Mechanism,
    epsilons: Sequence[float],
    starts: Sequence[Floats],
    effort: float,
    seed: int,
    folder: Path,
    progress: bool,
) -> list[dict[str, Any]]:
    """For each ε, the mean worst case on held-out types, and its standard error."""
    generator, count = np.random.default_rng([seed, 3]), len(mechanism.observations)
    orders = [generator.permutation(count) for _ in range(REPEATS)]
    folds = [[fold] for order in orders for fold in np.array_split(order, FOLDS)]
    scores = []
    for (fold,) in counting(folds, len(folds), "Out of sample", "folds", progress):
        seen = _among(mechanism, np.delete(np.arange(count), fold))
        searcher, points = Searcher(seen, EFFORT * effort, seed), []
        for epsilon in epsilons:
            file = folder / f"fold-{seen.fingerprint}-epsilon={epsilon!r}.json"
            with closing(Journal(file)) as journal:
                points.append(searcher.run(epsilon, starts, journal).point)
        scores.append(_held_out(mechanism, fold, points, epsilons))
    # The folds overlap, so their mean is less certain than that of independent ones would be. This
    # is Nadeau and Bengio's correction.
    errors = np.std(scores, axis=0, ddof=1) * np.sqrt(1 / len(folds) + 1 / (FOLDS - 1))
    return [
        {"out_of_sample": mean, "out_of_sample_se": error}
        for mean, error in zip(np.mean(scores, axis=0), errors, strict=True)
    ]


def _held_out(
    mechanism: Mechanism, fold: Ints, points: Sequence[Floats], epsilons: Sequence[float]
) -> Floats:
    """A worst case among n types has a bias like 1/n. That of the fold's halves cancels it."""
    assessors = [Assessor(_among(mechanism, rows)) for rows in (fold, *np.array_split(fold, 2))]
    whole, first, second = (
        np.array([each.estimate(*pair)[0] for pair in zip(points, epsilons, strict=True)])
        for each in assessors
    )
    weights = mechanism.observations.weights[fold]
    share = np.array_split(weights, 2)[0].sum() / weights.sum()
    return np.asarray(2 * whole - share * first - (1 - share) * second)


def _among(mechanism: Mechanism, rows: Ints) -> Mechanism:
    sample = mechanism.observations
    return mechanism.among(sample.subset(rows, sample.weights[rows]).distinct())
