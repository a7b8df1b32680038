"""Keep each copy of a user's environment on its own random numbers."""

import gc
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from logging import Logger
from types import FunctionType, ModuleType
from typing import Any, Literal

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ermas_envs.user_code import blamed

Libraries = frozenset[Literal["numpy", "python"]]
"""Those whose global generators an environment draws from."""
BOTH: Libraries = frozenset(("numpy", "python"))

MOST_SEARCHED, LONGEST_SEARCHED = 20_000, 1000
"""The search for generators visits so many objects, and enters no longer container."""
_FIRST_STATE = random.Random(0).getstate()


class GlobalGenerators:
    """Many environments draw from NumPy's or Python's global generator, so each copy has its own.

    Inside `with`, these stand in for the global ones. It does not put the caller's back.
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


@contextmanager
def sandbox(subject: str) -> Iterator[None]:
    """For a user's code outside episodes. It always draws the same global random numbers, prints
    to the standard error, and is blamed for its faults as `subject`."""
    generator, python_state = get_bit_generator(), random.getstate()
    try:
        with GlobalGenerators(), redirect_stdout(sys.stderr), blamed(subject):
            yield
    finally:
        set_bit_generator(generator)
        random.setstate(python_state)


class Shelter:
    """For episodes: prints go to the standard error, and the caller's global generators are safe.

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


def held_generators(env: Any) -> list[Any]:
    """The generators that `env` holds, at any depth and in a repeatable order."""
    kinds: tuple[type, ...] = (np.random.BitGenerator, np.random.RandomState, random.Random)
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    found, objects, seen = [], [env], {id(env)}
    for value in objects:  # It grows meanwhile.
        if isinstance(value, kinds):
            found.append(value)
        elif len(objects) < MOST_SEARCHED:
            new = {id(part): part for part in _parts(value) if id(part) not in seen}
            seen.update(new)
            objects += new.values()
    return [each for each in found if not isinstance(each, random.SystemRandom)]


def _parts(value: Any) -> list[Any]:
    """Classes, modules and loggers belong to no single copy."""
    is_long = isinstance(value, list | tuple | dict) and len(value) > LONGEST_SEARCHED
    if is_long or isinstance(value, type | ModuleType | Logger | set | frozenset):
        return []
    if isinstance(value, FunctionType):
        return list(value.__closure__ or ())
    return gc.get_referents(value)


def reseed(generators: list[Any], seed: int) -> None:
    """In place, and each with numbers of its own."""
    for index, generator in enumerate(generators):
        if isinstance(generator, np.random.BitGenerator):
            generator.state = type(generator)([seed, index]).state
        elif isinstance(generator, np.random.RandomState):
            generator.seed([seed, index])
        elif isinstance(generator, random.Random):
            generator.seed(f"{seed} {index}")
        else:
            generator.manual_seed(seed + index)


def next_draw(generator: Any) -> float:
    """Generators in equal states give equal draws."""
    if isinstance(generator, np.random.BitGenerator):
        return float(generator.random_raw())
    if isinstance(generator, np.random.RandomState | random.Random):
        return generator.random()
    return float(sys.modules["torch"].rand(1, generator=generator, device=generator.device))
