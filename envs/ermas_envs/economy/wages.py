"""A distribution of wages from a user's table. A wage is an agent's pay for a house."""

import logging
import re
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError

if TYPE_CHECKING:
    from ermas_envs.tables.table import TableFile

WAGE, WEIGHT = "wage", "weight"
MAX_WAGE = 1e12
_LIKE_A_WEIGHT = re.compile(
    r"w[ei]{2}g[ht]{1,2}|wgh?t|wt\b|freq|prob|gewicht|poids|peso"
    r"|(\b|_)(n|w|counts?|shares?)(\b|_)",
    re.IGNORECASE,
)

logger = logging.getLogger("ermas")


class Wages(NamedTuple):
    levels: NDArray[np.float64]
    """Distinct, and ascending."""
    shares: NDArray[np.float64]
    """The probability of a wage up to each level. The last is 1."""

    def by_rank(self, agents: int) -> NDArray[np.float64]:
        """The expected lowest, second lowest, … wage among so many independent draws."""
        from scipy.special import betainc

        # The k-th lowest of n draws is at most x with the probability I_F(x)(k, n − k + 1).
        ranks = (betainc(k, agents - k + 1, self.shares) for k in range(1, agents + 1))
        return np.array([np.diff(at_most, prepend=0) @ self.levels for at_most in ranks])


def read_wages(path: Path, scale: float) -> Wages:
    """Raises `InputError` with the line of the first fault."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise InputError(f"there is no file {str(path)!r}.") from error
    version = status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return _read_once(path.absolute(), scale, version)


@lru_cache(maxsize=8)
def _read_once(path: Path, scale: float, version: tuple[int, ...]) -> Wages:
    from ermas_envs.tables.table import TableFile

    table = TableFile(path)
    wages = table.numbers(WAGE)
    for row in np.flatnonzero((wages <= 0) | (wages > MAX_WAGE / scale))[:1]:
        needed = "positive" if wages[row] <= 0 else f"at most {MAX_WAGE:g} coin"
        raise InputError(
            f"{table.place(row)}: the wage is {wages[row]:g}, but must be {needed}. Correct it, or "
            "remove the row."
        )
    weights = _weights(table)
    if not weights.any():
        raise InputError(f"{path}: every weight is 0. Give each wage its frequency.")
    levels, places = np.unique(wages, return_inverse=True)
    totals = np.bincount(places, weights / weights.max()).cumsum()
    return Wages(scale * levels, totals / totals[-1])


def _weights(table: "TableFile") -> NDArray[np.float64]:
    """Equal without their column, unless it seems to be there under another name."""
    if WEIGHT in table:
        return table.numbers(WEIGHT, minimum=0)
    unused = table.numeric_names(besides=WAGE)
    for name in filter(_LIKE_A_WEIGHT.search, unused):
        raise InputError(
            f"{table.path}: has a column {name!r}, but none called {WEIGHT}. If it holds the "
            f"weights, call it {WEIGHT}. If not, remove it."
        )
    if unused:
        logger.warning(
            "%s: every row counts equally. If a column such as %r holds weights, call it %s.",
            *(table.path, unused[0], WEIGHT),
        )
    return np.ones(len(table))
