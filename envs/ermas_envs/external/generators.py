"""Many environments draw from NumPy's or Python's global generator. Each copy gets its own."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class GlobalGenerators:
    """Inside `with`, these stand in for the global ones. Enter it only within `sheltered`."""

    def __init__(self) -> None:
        self._numpy = np.random.MT19937(0)
        self._python = random.Random(0).getstate()

    def seed(self, seed: int) -> None:
        with self:
            np.random.seed(seed)
            random.seed(seed)

    def __enter__(self) -> None:
        set_bit_generator(self._numpy)
        random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        self._python = random.getstate()


@contextmanager
def sheltered() -> Iterator[None]:
    """Keep the caller's global generators as they are, and prints out of the standard output."""
    generator, python_state = get_bit_generator(), random.getstate()
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        set_bit_generator(generator)
        random.setstate(python_state)
