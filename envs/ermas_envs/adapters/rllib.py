"""The games as RLlib multi-agent environments, under their published class names."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ermas_envs.adapters.foundation import FoundationEnv, make_scenario
from ermas_envs.adapters.parallel import PLANNER, ByPlayer, GameEnv, checked_settings
from ermas_envs.errors import InputError

try:
    from ray.rllib.env.multi_agent_env import MultiAgentEnv
except ModuleNotFoundError as error:
    message = 'The RLlib classes need Ray: pip install "ray[rllib]"'
    raise ModuleNotFoundError(message, name=error.name) from None


class GameWrapper(MultiAgentEnv):  # type: ignore[misc]
    """Built from `{"env_config_dict": env_section}`. This class plays whichever game that names.

    `observation_space` and `action_space` are an agent's. The planner's end in `_pl`.
    """

    game: ClassVar[str | None] = None

    def __init__(self, env_config: Mapping[str, Any] | None = None):
        if not isinstance(env_config, Mapping) or "env_config_dict" not in env_config:
            raise InputError(
                'env_config has no "env_config_dict". '
                f'Use {type(self).__name__}({{"env_config_dict": env_section}}).'
            )
        self.env = self._build(env_config["env_config_dict"])
        self.episode_length, self.training_aids = self.env.episode_length, self.env.training_aids
        self.possible_agents = list(self.env.possible_agents)
        self.agents = list(self.possible_agents)
        self.observation_spaces = dict(self.env.observation_spaces)
        self.action_spaces = dict(self.env.action_spaces)
        self.observation_space = self.observation_spaces["0"]
        self.action_space = self.action_spaces["0"]
        self.observation_space_pl = self.observation_spaces[PLANNER]
        self.action_space_pl = self.action_spaces[PLANNER]
        super().__init__()

    def _build(self, section: Any) -> GameEnv | FoundationEnv:
        return GameEnv(checked_settings(section, self.game))

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[ByPlayer, ByPlayer]:
        observations, infos = self.env.reset(seed, options)
        self.agents = list(observations)
        return observations, infos

    def step(self, action_dict: Mapping[str, Any]) -> tuple[ByPlayer, ...]:
        observations, rewards, terminated, truncated, infos = self.env.step(action_dict)
        terminated["__all__"], truncated["__all__"] = not self.env.agents, False
        return observations, rewards, terminated, truncated, infos

    def set_task(self, task: Mapping[str, Any]) -> None:
        """From the next `reset` on, play with these changes to `env_config_dict`."""
        self.env.set_task(task)

    def get_task(self) -> dict[str, Any]:
        return self.env.get_task()

    def metrics(self) -> dict[str, float]:
        """The game's own figures for the latest finished episode."""
        return self.env.metrics()


class BimatrixEnvWrapper(GameWrapper):
    """The bimatrix game."""

    game = "toy"


class CoopBimatrixEnvWrapper3(GameWrapper):
    """The N-matrix game."""

    game = "cooptoy3"


class AIEnvWrapper(GameWrapper):
    """The Gather-Trade-Build economy."""

    game = "aie"


class RLlibEnvWrapper(GameWrapper):
    """Foundation itself. `env_config_dict` holds the arguments of its `make_env_instance`."""

    env: FoundationEnv

    def _build(self, section: Any) -> FoundationEnv:
        return FoundationEnv(make_scenario(section))

    def save_state(self) -> dict[str, Any]:
        return self.env.save_state()

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.env.load_state(state)
