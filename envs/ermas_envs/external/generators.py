"""Keep each copy of a user's environment on its own random numbers."""

import random
import sys
from typing import Literal

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

Libraries = frozenset[Literal["numpy", "python"]]
"""Those whose global generators an environment draws from."""
BOTH: Libraries = frozenset(("numpy", "python"))

_FIRST_STATE = random.Random(0).getstate()


class GlobalGenerators:
    """Many environments draw from NumPy's or Python's global generator, so each copy has its own.

    Inside `with`, these stand in for the global ones. Enter it only within a `Shelter`.
    """

    def __init__(self, libraries: Libraries = BOTH):
        self._numpy = np.random.MT19937(0) if "numpy" in libraries else None
        self._python = _FIRST_STATE if "python" in libraries else None

    def seed(self, seed: int) -> None:
        if self._numpy is not None:
            set_bit_generator(self._numpy)
            np.random.seed(seed)
        if self._python is not None:
            self._python = random.Random(seed).getstate()

    def __enter__(self) -> None:
        if self._numpy is not None:
            set_bit_generator(self._numpy)
        if self._python is not None:
            random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        if self._python is not None:
            self._python = random.getstate()


class Shelter:
    """Inside `with`, prints go to the standard error, and the caller's global generators are safe.

    Swapping generators for each copy costs more than many games' steps, so it is done only for
    the libraries that a shelter has seen in use.
    """

    def __init__(self) -> None:
        self.used: Libraries = frozenset()
        """The libraries whose global generators were drawn from or seeded inside it, so far."""
        # The twins stay in step until someone else draws from the first.
        self._decoy, self._twin = np.random.MT19937(0), np.random.MT19937(0)

    def __enter__(self) -> None:
        self._callers = get_bit_generator(), random.getstate(), sys.stdout
        set_bit_generator(self._decoy)
        sys.stdout = sys.stderr

    def __exit__(self, *_: object) -> None:
        generator, python_state, sys.stdout = self._callers
        set_bit_generator(generator)
        if self._decoy.random_raw() != self._twin.random_raw():
            self.used |= {"numpy"}
        if "python" in self.used or random.getstate() != python_state:
            self.used |= {"python"}
            random.setstate(python_state)
