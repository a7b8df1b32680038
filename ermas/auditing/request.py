"""What a user asks of an audit, checked."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from ermas.config.policy import MAX_FLOAT32
from ermas.exact.markov.recipes import BUDGETS, Effort
from ermas.exact.points import checked_epsilons
from ermas_envs.errors import InputError
from ermas_envs.stakes import parse_share, share_of

METHODS = ("auto", "program", "sampler", "teams")
DEFAULT_SHARES = (0.0, 0.05, 0.2)
MOST_EPSILONS = 1000
MOST_REPEATS = 10**12
SEEDS = 2**32

Numbers = str | float | Iterable[float | str]

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class Request:
    given_epsilons: Sequence[float] = ()
    effort: Effort = "standard"
    method: str = "auto"
    episodes: int | None = None
    """The training budget of each adversary team. By default it follows from `effort`."""
    probe_iterations: int | None = None
    """The same for the probes that measure a team's regret."""
    seed: int = 0
    shares: Sequence[float] = ()
    """More values of ε, as shares of the game's base. Without any ε, `DEFAULT_SHARES` apply."""
    with_uniform: bool = False
    """Whether a grid game's curve also shows the uniform planner."""
    check_episodes: int = 0
    """Adversary teams are measured on at least so many episodes, whatever the effort."""

    def epsilons(self, base: float) -> list[float]:
        """In rising order, for a game with this `Stakes.epsilon_base`."""
        if not self.given_epsilons and not self.shares:
            return [share_of(share, base) for share in DEFAULT_SHARES] if base else [0.0]
        try:
            return sorted({*self.given_epsilons, *(share_of(share, base) for share in self.shares)})
        except InputError as error:
            raise InputError(f"--epsilon: {error}") from error


def checked_request(
    epsilon: Numbers | None,
    method: str,
    effort: str,
    episodes: int | None,
    probe_iterations: int | None,
    seed: int,
) -> Request:
    for option, value, choices in [("--method", method, METHODS), ("--effort", effort, BUDGETS)]:
        if value not in choices:
            raise InputError(f"{option} {value}: choose from {', '.join(choices)}.")
    for option, count in [("--episodes", episodes), ("--probe-iterations", probe_iterations)]:
        if count is not None and not 1 <= count <= MOST_REPEATS:
            raise InputError(f"{option} {count}: must be from 1 to {MOST_REPEATS:,}.")
    if not 0 <= seed < SEEDS:
        raise InputError(f"--seed {seed}: must be from 0 to {SEEDS - 1}.")
    numbers, shares = ([], []) if epsilon is None else _parse_epsilons(epsilon)
    return Request(
        numbers, cast(Effort, effort), method, episodes, probe_iterations, seed, shares=shares
    )


def parse_strategy(given: Numbers) -> list[float]:
    return [_number(item, "--strategy", "0.25,0.75") for item in _items(given, "--strategy")]


def _parse_epsilons(given: Numbers) -> tuple[list[float], list[float]]:
    """The plain numbers, and the shares."""
    numbers, shares = [], []
    for item in _items(given, "--epsilon"):
        if isinstance(item, str) and (share := parse_share(item)) is not None:
            shares.append(share)
        else:
            numbers.append(_number(item, "--epsilon", "0,10,50 or --epsilon 1%,5%") + 0.0)
    values = checked_epsilons(numbers + shares)
    if len(values) > MOST_EPSILONS or max(map(abs, values)) > MAX_FLOAT32:
        raise InputError(
            f"--epsilon: give at most {MOST_EPSILONS:,} values, each within ±{MAX_FLOAT32:.2g}."
        )
    return numbers, shares


def _items(given: Numbers, option: str) -> list[float | str]:
    """Commas and spaces separate values. In 1,000 and 0,05 they were meant otherwise."""
    items: list[float | str] = []
    for each in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        if not isinstance(each, str):
            items.append(each)
            continue
        if re.search(r"\d[,\s]0\d", each):
            raise InputError(
                f"{option} {each}: a comma or a space separates two values here. Write a thousand "
                "as 1000, and decimals with a point, as in 0.05."
            )
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", each.strip()):
            first, second = each.split(",")
            logger.warning(
                "%s %s is read as two values. For one, write %s.", option, each, first + second
            )
        items += re.sub(r"\s+%", "%", each).replace("−", "-").replace(",", " ").split()
    return items


def _number(item: float | str, option: str, example: str) -> float:
    """A decimal, or a fraction such as 1/3."""
    try:
        if isinstance(item, str) and "/" in item:
            numerator, _, denominator = item.partition("/")
            return float(numerator) / float(denominator)
        return float(item)
    except (ValueError, TypeError, ArithmeticError):
        raise InputError(f"{option} {item}: write numbers, as in {option} {example}.") from None
