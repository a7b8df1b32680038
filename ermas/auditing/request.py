"""What a user asks of an audit, checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from ermas.config.policy import MAX_FLOAT32
from ermas.exact.points import checked_epsilons
from ermas.exact.recipes import BUDGETS, Effort
from ermas_envs.errors import InputError

METHODS = ("auto", "program", "sampler", "teams")
DEFAULT_SHARES = (0.0, 0.05, 0.2)
MOST_EPSILONS = 1000
MOST_REPEATS = 10**12
SEEDS = 2**32

Numbers = str | float | Iterable[float]


@dataclass(frozen=True)
class Request:
    given_epsilons: Sequence[float] | None = None
    effort: Effort = "standard"
    method: str = "auto"
    episodes: int | None = None
    """The training budget of each adversary team. By default it follows from `effort`."""
    probe_iterations: int | None = None
    """The same for the probes that measure a team's regret."""
    seed: int = 0
    keep_witnesses: bool = True
    """Whether a grid game's witnesses are saved. They can take tens of megabytes."""

    def epsilons(self, scale: float) -> list[float]:
        """In rising order. By default they are shares of `scale`."""
        defaults = [float(f"{share * scale:.6g}") for share in DEFAULT_SHARES]
        return sorted(set(self.given_epsilons or defaults))


def parse_numbers(given: Numbers, option: str, example: str) -> list[float]:
    try:
        if isinstance(given, str):
            return [_number(part) for part in given.replace("−", "-").replace(",", " ").split()]
        return [float(each) for each in (given if isinstance(given, Iterable) else [given])]
    except (ValueError, TypeError, ArithmeticError):
        raise InputError(f"{option} {given}: write numbers, as in {option} {example}.") from None


def _number(text: str) -> float:
    """A decimal, or a fraction such as 1/3."""
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator) if slash else float(text)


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
    epsilons = None if epsilon is None else _epsilons(epsilon)
    return Request(epsilons, cast(Effort, effort), method, episodes, probe_iterations, seed)


def _epsilons(given: Numbers) -> list[float]:
    values = checked_epsilons(parse_numbers(given, "--epsilon", "0,10,50"))
    if len(values) > MOST_EPSILONS or max(map(abs, values)) > MAX_FLOAT32:
        raise InputError(
            f"--epsilon: give at most {MOST_EPSILONS:,} values, each within ±{MAX_FLOAT32:.2g}."
        )
    return values
