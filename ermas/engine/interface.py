"""What the outer loop asks of an engine. One engine trains a batch of runs side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ermas.runs.checkpoints import Weights
from ermas_envs.protocol import GameSettings, RoleName, State

Floats = NDArray[np.float64]


class Start(NamedTuple):
    """The weights that a run starts from, already fitted to its models. None is random."""

    agents: Weights | None = None
    planner: Weights | None = None


class Evaluation(NamedTuple):
    returns: Floats
    """[runs, teams, 1 + probes, episodes, players]: the team as it is, then with each probe."""
    metrics: list[dict[str, float]]
    """For each run, the game's own figures for the teams as they are."""


class Engine(Protocol):
    def set_hyperparameter(self, role: RoleName, name: str, values: Floats) -> None:
        """One value for each run."""

    def set_multipliers(self, multipliers: Floats) -> None:
        """[runs, teams, agents]. Until this is called, agents maximise their own return."""

    def train(self) -> None:
        """One PPO iteration of the agents and the planner."""

    def probe(self, agents: Sequence[int], iterations: int) -> None:
        """Train a copy of each of these agents on its own reward, against everyone else frozen."""

    def evaluate(self, agents: Sequence[int], key: int) -> Evaluation:
        """Play whole episodes. A team and its probes share the random numbers that `key` names."""

    def step_away(self, agent: int, beta: Floats) -> None:
        """θ ← θ + β·(θ − θ_probe) for the agent's policy, but not its critic. β: [runs, teams]."""

    def restart_team(self, team: int, key: int) -> None:
        """Give this team of each run new agents."""

    def returns(self) -> Floats:
        """[runs, teams, players]: the mean return of the latest training episodes."""

    def diagnostics(self) -> list[dict[str, float]]:
        """For each run, the learners' statistics and the game's own figures."""

    def finite(self) -> NDArray[np.bool_]:
        """[runs]: whether all weights and losses are finite."""

    def team_settings(self, run: int) -> Sequence[GameSettings]:
        """The game that each of the run's teams plays."""

    def weights(self, run: int, role: RoleName) -> Weights: ...

    def record_episode(self, run: int, stem: Path, pictures: bool) -> None:
        """Write a dense log of one episode, if the game has them."""

    def save(self) -> list[State]:
        """For each run, everything needed to continue exactly."""

    def restore(self, states: Sequence[State]) -> None: ...


@runtime_checkable
class CurriculumEngine(Engine, Protocol):
    """An engine whose games can change while it trains."""

    def set_task(self, tasks: Sequence[GameSettings], key: int) -> None:
        """Give each run's games these settings, and start new episodes from the seeds of `key`.

        All runs have the same agents present. The task is not saved: set it before `restore`.
        """


@runtime_checkable
class PopulationEngine(Engine, Protocol):
    """An engine whose runs can be the members of one population."""

    def finite_sides(self) -> dict[RoleName, NDArray[np.bool_]]:
        """`finite`, for each role alone."""

    def cross_play(self, key: int) -> Floats:
        """[runs, runs, teams, players]: mean returns of each run's planner with each run's teams.

        All pairs play the same games, on the random numbers that `key` names.
        """

    def inherit(self, role: RoleName, parents: NDArray[np.int64]) -> None:
        """Give run r the role's weights, optimiser and hyperparameters of run `parents[r]`."""
