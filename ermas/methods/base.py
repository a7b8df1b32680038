"""What the training session asks of a method."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.interface import Engine, Floats
from ermas_envs.protocol import Section

Metrics = dict[str, Floats]
"""What an iteration logs: arrays [runs], [runs, teams] or [runs, teams, agents].

A row of `metrics.jsonl` gets the mean over teams, as `NAME` or `NAME/agent_I`. NaN is left out.
"""


class Method(ABC):
    """A way to train a planner. One object trains a batch of runs, such as several seeds."""

    class Settings(Section):
        """The keys of `method.settings`, as pydantic fields. Subclass it to add some."""

    def __init__(self, engine: Engine[Any]):
        self.engine = engine
        layout, given = engine.layout, engine.configs[0].method
        self.shape = (layout.runs, layout.teams, layout.agents)
        self.settings: Any = self.Settings.model_validate(given.settings if given else {})
        self.state: dict[str, NDArray[Any]] = {}
        """All that the method remembers between iterations. Checkpoints save and restore it.

        Fill it in `__init__`, with arrays whose first axis is the run.
        """

    @abstractmethod
    def iterate(self, iteration: int) -> Metrics:
        """One outer iteration, counted from 0. It must call `engine.train()` at least once."""

    @classmethod  # noqa: B027
    def check(cls, config: Config) -> None:
        """Raise `SettingError` if this method cannot train the config."""

    def team_restarted(self, team: int) -> None:  # noqa: B027
        """Forget what was learned about this team, which has just been given new agents."""

    def fitness_weights(self, runs: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """How a population scores these runs' agents.

        The weights on each agent's own return and on the planner's, both [agents].
        """
        return np.ones(self.shape[-1]), np.zeros(self.shape[-1])
