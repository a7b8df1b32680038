"""A normal-form game in memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ermas_envs.errors import InputError

MAX_PAYOFF_ENTRIES = 50_000_000
MAX_PLAYERS = 30
MAX_PAYOFF = 1e100


def check_payoff_shape(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or shape[-1] != len(shape) - 1 or min(shape) < 1:
        raise InputError(
            f"payoffs of shape {shape} are not a game. Give one axis for each player's actions "
            "and a last axis for the players: (3, 4, 2) for a 3×4 game."
        )
    if shape[-1] > MAX_PLAYERS:
        raise InputError(f"the game has {shape[-1]} players, and the limit is {MAX_PLAYERS}.")


@dataclass(frozen=True, eq=False)
class NormalForm:
    """Players, their strategies' labels, and their payoffs."""

    payoffs: NDArray[np.float64]
    """[A_0, …, A_{n−1}, n]"""
    players: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...] | None = None
    """Each player's strategy labels, if the file has any. They may be empty or repeated."""
    title: str = ""
    comment: str = ""

    @classmethod
    def from_payoffs(cls, payoffs: ArrayLike) -> Self:
        table = np.asarray(payoffs)
        check_payoff_shape(table.shape)
        if table.dtype.kind not in "biuf":
            raise InputError(f"payoffs must be real numbers, not {table.dtype}.")
        table = table.astype(np.float64, copy=False)
        usable = np.abs(table) <= MAX_PAYOFF
        if not usable.all():
            where = tuple(int(i) for i in np.unravel_index(usable.argmin(), table.shape))
            raise InputError(
                f"the payoff at {where} is {table[where]}. Use numbers within ±{MAX_PAYOFF:g}."
            )
        return cls(table, tuple(f"Player {k + 1}" for k in range(table.shape[-1])))

    @property
    def shape(self) -> tuple[int, ...]:
        """How many strategies each player has."""
        return tuple(self.payoffs.shape[:-1])

    def player_index(self, player: int | str | None) -> int:
        """The axis of a player given by number, counting from 1, or by name. None is the last.

        Text that is the number of a player means that number, whatever the players' names.
        """
        count = len(self.players)
        if player is None:
            return count - 1
        numbers = [str(k + 1) for k in range(count)]
        if str(player) in numbers:
            return int(player) - 1
        if self.players.count(str(player)) == 1:
            return self.players.index(str(player))
        problem = "several players are called" if player in self.players else "there is no player"
        known = ", ".join(f"{k} ({name!r})" for k, name in zip(numbers, self.players, strict=True))
        raise InputError(f"{problem} {player!r}. Players count from 1: choose from {known}.")

    def planner_last(self, planner: int) -> NDArray[np.float64]:
        """The payoffs with the player on axis `planner` moved to the end."""
        count = len(self.players)
        order = [*(k for k in range(count) if k != planner), planner]
        return np.ascontiguousarray(self.payoffs.transpose(*order, count)[..., order])
