"""A finite game written out as tables, for exact work."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class MarkovGame:
    """A finite-horizon Markov game with S states, N agents and a planner, who comes last.

    Players choose actions at once. Then `slip` and `override` may change what is carried out,
    the game moves to the next state, and everyone is paid for the state reached.
    """

    next_state: NDArray[np.int32]
    """[S, A_0, …, A_{N−1}, A_p]"""
    rewards: NDArray[np.float64]
    """[S, N + 1]: the expected reward for reaching each state."""
    start: NDArray[np.float64]
    """[S]: the distribution of the first state."""
    horizon: int
    seen: NDArray[np.int32]
    """[S, 2]: the row of the agents' and of the planner's observation table in each state."""
    slip: float = 0.0
    """Each agent's action is replaced by a uniform one with this probability, independently."""
    override: float = 0.0
    """With this probability the game moves by `overridden_next_state` instead."""
    overridden_next_state: NDArray[np.int32] | None = None

    @property
    def states(self) -> int:
        return len(self.start)

    @property
    def n_agents(self) -> int:
        return int(self.rewards.shape[1]) - 1
