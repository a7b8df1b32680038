"""The interface of every way to measure regret, and the simplest way: the gain of a probe.

| Measure | Finds | File |
|---|---|---|
| `ProbeGain` | What each agent's probe gains, as published | here |
| `RunningPool` | The best gain over a pool of deviations, at little cost | `pool.py` |
| `PoolSearch` | The same with a thorough search, after training | `pool.py` |
| `ExactRegret` | The gain of a best response, in Markov and normal-form games | `exact.py` |
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ermas.engine.interface import Engine, Floats


@dataclass(frozen=True)
class Regret:
    """Arrays [runs, teams, agents]. Absent or unmeasured agents, and diverged runs, get NaN."""

    value: Floats
    """Exact, or else an estimate of a lower bound, which chance may put a little below 0."""
    standard_error: Floats
    is_exact: bool

    @classmethod
    def of_gains(cls, engine: Engine[Any], agents: Sequence[int], gains: Floats) -> Self:
        """From these agents' `paired_gains`."""
        layout = engine.layout
        value, error = np.full((2, layout.runs, layout.teams, layout.agents), np.nan)
        value[..., agents], error[..., agents] = mean_and_error(gains)
        return cls(value, error, False)

    @property
    def error_of_mean(self) -> Floats:
        """[runs, 1, agents]: the standard error of the mean over the teams."""
        squares = (self.standard_error**2).sum(axis=1, keepdims=True)
        return np.asarray(np.sqrt(squares) / self.value.shape[1])


class RegretMeasure(ABC):
    """Measures the regret of the engine's teams as they are now, against their planner."""

    def __init__(self, engine: Engine[Any]):
        self.engine = engine

    @abstractmethod
    def measure(self, agents: list[int], key: int) -> Regret:
        """Of at least these agents. `key` names the random numbers."""


class ProbeGain(RegretMeasure):
    """The probes must have been trained. They inherit their agents' blind spots."""

    def measure(self, agents: list[int], key: int) -> Regret:
        gains = paired_gains(self.engine.evaluate(agents, key).returns, agents)
        return Regret.of_gains(self.engine, agents, gains)


def paired_gains(returns: Floats, agents: Sequence[int]) -> Floats:
    """[runs, teams, these agents, episodes]: the probes' gains in `Engine.evaluate`'s returns."""
    pairs = enumerate(agents, start=1)
    return np.stack([returns[:, :, k, :, i] - returns[:, :, 0, :, i] for k, i in pairs], axis=2)


def mean_and_error(gains: Floats) -> tuple[Floats, Floats]:
    mean, episodes = gains.mean(axis=-1), gains.shape[-1]
    return mean, gains.std(axis=-1, ddof=1) / np.sqrt(episodes) if episodes > 1 else mean * np.nan


def probed_agents(turn: int, agents: int, probes: int) -> list[int]:
    """The agents whose turn it is. All are probed equally often."""
    return sorted({(turn * probes + offset) % agents for offset in range(probes)})
