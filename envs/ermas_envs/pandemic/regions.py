"""The regions of a nation: generated from a seed, or read from a user's table."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError

MAX_REGIONS = 10_000
MAX_CONTACT_RATE = 100.0
SMALLEST, LARGEST = 500_000, 20_000_000
"""The range of generated populations."""


class Regions(NamedTuple):
    populations: NDArray[np.float64]
    contact_rates: NDArray[np.float64]
    """β: the people whom one case infects in a day, with all susceptible and nothing closed."""
    names: tuple[str, ...] = ()
    lines: tuple[int, ...] = ()
    """Each region's line in its file."""

    def weights(self) -> NDArray[np.float64]:
        """Each region's share of the nation."""
        relative = self.populations / self.populations.max()  # Their own sum might overflow.
        return np.asarray(relative / relative.sum())


def generate(count: int, seed: int, contact_rate: float, spread: float) -> Regions:
    """Populations are log-uniform, and contact rates uniform within a share `spread` of the mean.

    A larger count adds regions, and keeps the first ones.
    """
    sizes, contacts = np.random.default_rng(seed).random((count, 2)).T
    populations = np.round(SMALLEST * (LARGEST / SMALLEST) ** sizes)
    return Regions(populations, contact_rate * (1 + spread * (2 * contacts - 1)))


def read(path: Path) -> Regions:
    """The columns `population` and `contact_rate`, and perhaps `name`."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise InputError(f"env.regions_file: there is no file {str(path)!r}.") from error
    return _read_once(path.absolute(), (status.st_mtime_ns, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=8)
def _read_once(path: Path, version: tuple[int, ...]) -> Regions:
    from ermas_envs.tables.table import TableFile

    table = TableFile(path)
    if len(table) > MAX_REGIONS:
        raise InputError(
            f"{table.place(MAX_REGIONS)}: a nation has at most {MAX_REGIONS:,} regions, and this "
            f"file has {len(table):,}. Merge or remove some."
        )
    populations, rates = table.numbers("population"), table.numbers("contact_rate", minimum=0)
    for row in np.flatnonzero(populations <= 0)[:1]:
        raise InputError(
            f"{table.place(row)}: the population is {populations[row]:.12g}, but must be more "
            "than 0. Correct it, or remove the row."
        )
    for row in np.flatnonzero(rates > MAX_CONTACT_RATE)[:1]:
        raise InputError(
            f"{table.place(row)}: the contact_rate is {rates[row]:g}, but must be at most "
            f"{MAX_CONTACT_RATE:g}. It counts infections per case and day, such as 0.25."
        )
    names = table.texts("name") if "name" in table else ()
    return Regions(populations, rates, tuple(names), tuple(table.lines))
