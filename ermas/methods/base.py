"""What the training loop asks of a method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.interface import Engine, Floats
from ermas.engine.ppo import ppo_loss
from ermas.runs.metrics import STEP_AXIS
from ermas_envs.protocol import Section, SettingError

NEARLY_UNIFORM = 0.05
"""A planner is flagged if it has lost less than this share of the uniform policy's entropy."""

Metrics = dict[str, Floats]
"""What an iteration logs: arrays [runs], [runs, teams] or [runs, teams, agents].

A row of `metrics.jsonl` gets the mean over teams, as `NAME` or `NAME/agent_I`. NaN is left out.
"""


class Method(ABC):
    """A way to train a planner. One object trains a batch of runs, such as several seeds."""

    title: ClassVar[str] = ""
    """What reports call it. By default, its name in the config."""
    axis: ClassVar[str] = STEP_AXIS
    """The key of `metrics.jsonl` that holds its `progress`, against which curves are drawn."""
    has_epsilon: ClassVar[bool] = False
    """Whether it trains against agents within `ermas.epsilon`. Results are then shown beside ε."""
    sees_responses: ClassVar[bool] = False
    """Whether its planner learns how agents respond even to an action that they do not see."""
    checks_regret = True
    """Whether a run ends by measuring each team's regret."""
    pairs_probes: ClassVar[bool] = False
    """Whether it trains by `engine.train_in_pairs`, which only the native engine has."""
    planner_state: ClassVar[tuple[str, ...]] = ()
    """The keys of `state` that follow the planner in a population. The rest follow the agents."""
    loss = staticmethod(ppo_loss)
    """What every policy descends. Override it with a static method, and autograd follows that."""

    class Settings(Section):
        """The keys of `method.settings`, as pydantic fields. Subclass it to add some."""

    def __init__(self, engine: Engine[Any]):
        self.engine = engine
        layout, given = engine.layout, engine.configs[0].method
        self.shape = (layout.runs, layout.teams, layout.agents)
        self.settings: Any = self.Settings.model_validate(given.settings)
        self.state: dict[str, NDArray[Any]] = {}
        """All that the method remembers between iterations. Checkpoints save and restore it.

        Fill it in `__init__`, with arrays whose first axis is the run.
        """

    @abstractmethod
    def iterate(self, iteration: int) -> Metrics:
        """One outer iteration, counted from 0. It must call `engine.train()` at least once."""

    @property
    def progress(self) -> int:
        """What checkpoints are named and spaced by."""
        return self.engine.timesteps

    def episodes(self, length: int) -> int:
        """How much of `general.episodes` is used up, if an episode has `length` steps."""
        return self.engine.timesteps // length

    def summary(self, run: int) -> dict[str, Any]:
        """What it adds to a finished run's `summary.json`."""
        entropy = self.engine.diagnostics()[run].get("learner/planner/entropy")
        if entropy is None:
            return {}
        # The uniform distribution of a continuous action has an entropy of 0.
        most = sum(map(math.log, self.engine.models["planner"].role.heads))
        return {"planner_is_nearly_uniform": most - entropy < NEARLY_UNIFORM * (most or 1)}

    @classmethod
    def remarks(cls, summary: Mapping[str, Any]) -> list[str]:
        """Sentences about a finished run, for the terminal."""
        return []

    @classmethod
    def concerns(cls, summary: Mapping[str, Any]) -> list[str]:
        """Warnings about a finished run. Each continues the words "At the end, "."""
        advice = (
            "the planner is still close to uniform. Train for longer, raise planner_policy.lr or "
            "lower planner_policy.entropy_coeff, and check that its action changes its reward."
        )
        return [advice] if summary.get("planner_is_nearly_uniform") else []

    @classmethod  # noqa: B027
    def check(cls, config: Config) -> None:
        """Raise `SettingError` if this method cannot train the config."""

    def restart_a_team(self, turn: int, key: int) -> None:
        """Called every `ermas.team_restart_iterations`. The oldest team gets new agents."""
        self.engine.restart_team(turn % self.shape[1], key)
        self.team_restarted(turn % self.shape[1])

    def team_restarted(self, team: int) -> None:  # noqa: B027
        """Forget what was learned about this team, which has just been given new agents."""

    def mean_over_teams(self, values: Floats) -> Floats:
        """[runs, teams, episodes, players] without its teams, for a run's final returns."""
        return np.asarray(values.mean(axis=1))

    def fitness_weights(self, runs: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """How a population scores these runs' agents.

        The weights on each agent's own return and on the planner's, both [agents].
        """
        return np.ones(self.shape[-1]), np.zeros(self.shape[-1])

    def per_run(self, key: str) -> Floats:
        """A key of the `ermas` section as [runs, 1, 1]."""
        values = [getattr(config.ermas, key) for config in self.engine.configs]
        return np.array(values, float)[:, None, None]


def team_shares(fractions: Floats, robustness: float | None) -> Floats:
    """The planner's weight on each team. Selfish ones share 1 − robustness, and others the rest."""
    is_selfish = fractions == 0
    if robustness is None or is_selfish.all() or not is_selfish.any():
        return np.full(fractions.shape, 1 / fractions.size)
    shares = np.where(is_selfish, 1 - robustness, robustness)
    return np.asarray(shares / np.where(is_selfish, is_selfish.sum(), (~is_selfish).sum()))


def check_robustness(config: Config) -> None:
    fractions = config.ermas.epsilon_fractions
    if config.ermas.robustness is not None and not (0 in fractions and any(fractions)):
        raise SettingError(
            ("ermas", "robustness"),
            "weighs selfish teams against the others, so it needs both kinds. Give several "
            "ermas.teams their ermas.epsilon_fractions, as in [1, 0], or set this to null.",
        )
