"""Any game as a PettingZoo parallel environment."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from pettingzoo import ParallelEnv
from pydantic import ValidationError

from ermas_envs.adapters import spaces
from ermas_envs.commitment.settings import CommittedSettings
from ermas_envs.device import CPU
from ermas_envs.errors import InputError, SettingError
from ermas_envs.keys import dotted
from ermas_envs.protocol import GameSettings
from ermas_envs.registry import game_name, parse_settings, settings_class
from ermas_envs.tasks import task_of, task_values

PLANNER = "p"

ByPlayer = dict[str, Any]


def parallel_env(env_section: Mapping[str, Any], planner_commits: bool = False) -> "GameEnv":
    """The game that a config's `env` section describes, with players "0", "1", … and "p".

    With `planner_commits`, each episode starts with one more step, in which only the planner
    decides and nobody is paid. Its action is then shown to the agents, and holds until the end.
    """
    return GameEnv(checked_settings(env_section), planner_commits)


def checked_settings(section: Any, implied_game: str | None = None) -> GameSettings:
    """The settings of `section`, with files found from the working directory."""
    with _explained(section, implied_game):
        values = {**section, "env_name": section.get("env_name") or implied_game}
        if implied_game not in (None, game_name(values)):
            problem = f"is {values['env_name']!r}, but this class plays {implied_game!r}."
            raise SettingError("env_name", f"{problem} Remove the key, or use that game's class.")
        settings = parse_settings(values).locate_files(_existing_file)
    for notice in settings.notices():
        warnings.warn(notice, stacklevel=3)
    return settings


def _existing_file(name: str) -> Path | None:
    with suppress(OSError, RuntimeError, ValueError):
        return path if (path := Path(name).expanduser().resolve()).is_file() else None
    return None


@contextmanager
def _explained(section: Any, game: str | None = None) -> Iterator[None]:
    """A fault in these keys of `env` becomes one line that names its key."""
    if not isinstance(section, Mapping):
        raise InputError(f"env: expected a mapping such as {{'n_agents': 2}}, not {section!r}.")
    try:
        yield
    except SettingError as error:
        raise InputError(f"env.{dotted(error.key)}: {error}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        key, cause = dotted(["env", *problem["loc"]]), problem.get("ctx", {}).get("error")
        if isinstance(cause, SettingError):
            raise InputError(f"{key}.{dotted(cause.key)}: {cause}") from None
        if problem["type"] != "extra_forbidden":
            raise InputError(
                f"{key}: {cause or problem['msg']} (got {problem['input']!r})."
            ) from None
        known = settings_class(game or game_name(section)).model_fields
        close = get_close_matches(dotted(problem["loc"]), known, n=1)
        hint = f"Did you mean env.{close[0]}?" if close else "Remove it."
        raise InputError(f"unknown key {key}. {hint}") from None


class GameEnv(ParallelEnv):  # type: ignore[misc]
    """One environment. Every player who is present stays until the episode ends."""

    metadata = {"name": "ermas_v0", "render_modes": [], "is_parallelizable": True}  # noqa: RUF012
    render_mode = None

    def __init__(self, settings: GameSettings, planner_commits: bool = False):
        self.settings, self._commits = settings, planner_commits
        self._task, self.training_aids = settings, settings.training_aids
        spec = self._played().spec()
        self.episode_length = spec.episode_length + planner_commits
        self._roles = {str(k): spec.agent for k in range(spec.n_agents)} | {PLANNER: spec.planner}
        self.possible_agents = list(self._roles)
        self.agents: list[str] = []
        roles = self._roles.items()
        self.observation_spaces = {name: spaces.observation_space(role) for name, role in roles}
        self.action_spaces = {name: spaces.action_space(role) for name, role in roles}
        self._game: Any = self._played().game_class()([self._played()], 1, CPU)
        self._seeds, self._finished = np.random.default_rng(), False
        self._game.reset(self._seeds.integers(2**63, size=1))
        self._first_state = self._game.state()

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def set_task(self, task: Mapping[str, Any]) -> None:
        """From the next `reset` on, play with these changes to the section that built the game."""
        with _explained(task):
            self._task = task_of(self.settings, task)

    def get_task(self) -> dict[str, Any]:
        """Each key that a task may change, with its value in the next episode."""
        return task_values(self._task)

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[ByPlayer, ByPlayer]:
        """Start an episode. A seed also clears what outlives episodes, such as tax annealing."""
        if seed is not None:
            if not isinstance(seed, Integral) or seed < 0:
                raise InputError(f"seed is {seed!r}. Give an integer, 0 or more, or None.")
            self._seeds = np.random.default_rng(seed)
            self._game.load_state(self._first_state)
        if self._game.get_task() != (self._played(),):
            self._game.set_task([self._played()])
            self._finished = False
        if seed is None and self._finished:
            self._game.restart()
        else:
            self._game.reset(self._seeds.integers(2**63, size=1))
        self.agents, self._finished = self._present(), False
        return self._observations(), self._infos()

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByPlayer, ByPlayer, ByPlayer, ByPlayer, ByPlayer]:
        """Players whose info has `decides` false may be left out of `actions`."""
        if not self.agents:
            raise InputError("no episode is running. Call reset() before step().")
        *agents, planner = self._choices(actions)
        spec = self._game.spec
        planner_action = np.array([[planner]], spec.planner.action_dtype)
        if self._is_committing():
            self._game.commit(planner_action)
            paid = dict.fromkeys(self.possible_agents, 0.0)
        else:
            self._game.step(np.array([agents], spec.agent.action_dtype), planner_action)
            self._finished = bool(self._game.done[0])
            paid = dict(zip(self.possible_agents, self._game.rewards[0].tolist(), strict=True))
        players = self._present()
        rewards = {player: paid[player] for player in players}
        if self._finished:
            self.agents = []
        ended, truncated = dict.fromkeys(players, self._finished), dict.fromkeys(players, False)
        return self._observations(), rewards, ended, truncated, self._infos()

    def metrics(self) -> dict[str, float]:
        """The game's own figures for the latest finished episode."""
        return dict(self._game.metrics()[0])

    def _played(self) -> GameSettings:
        return CommittedSettings(inner=self._task) if self._commits else self._task

    def _is_committing(self) -> bool:
        return self._commits and bool(self._game.planner_acts)

    def _present(self) -> list[str]:
        return [*self.possible_agents[: self._game.get_task()[0].agents_present()], PLANNER]

    def _deciding(self) -> dict[str, bool]:
        if self._is_committing():
            return {player: player == PLANNER for player in self._roles}
        deciding = dict(zip(self._roles, map(bool, self._game.active[0]), strict=True))
        deciding[PLANNER] &= bool(self._game.planner_acts)
        return deciding

    def _infos(self) -> ByPlayer:
        deciding = self._deciding()
        return {player: {"decides": deciding[player]} for player in self._present()}

    def _choices(self, actions: Mapping[str, Any]) -> list[list[float]]:
        """Every player's checked action, with a stand-in for those who need none."""
        players = self.possible_agents
        if not isinstance(actions, Mapping):
            raise InputError(f"actions must be a mapping with the keys {players}.")
        for player in actions:
            if player not in self._roles:
                raise InputError(f"there is no player {player!r}. The players are {players}.")
        for player, decides in self._deciding().items():
            if decides and player not in actions:
                raise InputError(f"player {player!r} decides in this step. Give it an action.")
        return [spaces.flat_action(role, player, actions) for player, role in self._roles.items()]

    def _observations(self) -> ByPlayer:
        seats = [
            (features, None if observed.mask is None else observed.mask[0, seat])
            for observed in (self._game.observe("agent"), self._game.observe("planner"))
            for seat, features in enumerate(observed.features[0])
        ]
        seen = dict(zip(self._roles, seats, strict=True))
        return {name: spaces.by_field(self._roles[name], *seen[name]) for name in self._present()}

    def __getstate__(self) -> dict[str, Any]:
        """A game's arrays may be views of each other, so copies go through its state."""
        return self.__dict__ | {"_game": (self._game.get_task(), self._game.state())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        task, arrays = state["_game"]
        self._game = self._played().game_class()(task, 1, CPU)
        self._game.load_state(arrays)
