"""Any scenario of Foundation (the `ai-economist` package) as a PettingZoo parallel environment."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ermas_envs.errors import InputError

PACKAGE, PLANNER, COLLATED = "ai_economist", "p", "a"
FACTORY = f"{PACKAGE}.foundation:make_env_instance"
INSTALL = "pip install --no-deps ai-economist==1.7.1 pycryptodome GPUtil"
ANNEALING, WARMUP = "tax_annealing_schedule", "energy_warmup_constant"
"""A cap on tax rates that rises in training, and a cost of labour that does."""
_COUNTERS = ("_completions", "_auto_warmup_integrator")
"""What Foundation's annealing schedules read."""

ByPlayer = dict[str, Any]


def allow_new_numpy() -> None:
    """Foundation uses `np.int`, which NumPy has dropped."""
    vars(np).setdefault("int", int)


def is_foundation(env: object) -> bool:
    return any(base.__module__.startswith(f"{PACKAGE}.") for base in type(env).__mro__)


def check_installed() -> None:
    for package in (PACKAGE, "Crypto", "GPUtil"):
        if find_spec(package) is None:
            raise InputError(f"Foundation needs {package}. Run: {INSTALL}")


def make_scenario(section: Mapping[str, Any]) -> Any:
    """`make_env_instance(**section)`. A component without settings takes its defaults."""
    allow_new_numpy()
    check_installed()
    from ai_economist import foundation

    if not isinstance(section, Mapping):
        raise InputError(f"env_config_dict is {section!r}. Give a mapping with a scenario_name.")
    known, name = foundation.scenarios.entries, section.get("scenario_name")
    if not isinstance(name, str) or not foundation.scenarios.has(name):
        raise InputError(f"scenario_name is {name!r}. Choose from {', '.join(known)}.")
    components = [
        {key: value or {} for key, value in each.items()} if isinstance(each, Mapping) else each
        for each in section.get("components") or []
    ]
    # A section of the built-in economy may leave these out, but Foundation requires them.
    usual = {"n_agents": 4, "world_size": [25, 25]} if "wood_and_stone" in name else {}
    return foundation.make_env_instance(**{**usual, **section, "components": components})


class FoundationEnv(ParallelEnv):  # type: ignore[misc]
    """The players are "0", "1", … and "p". An `action_mask` holds all heads end to end."""

    metadata = {"name": "foundation_v0", "render_modes": []}  # noqa: RUF012
    render_mode = None
    training_aids: ClassVar[Mapping[str, Any]] = {ANNEALING: None, WARMUP: 0.0}

    def __init__(self, scenario: Any):
        self.scenario, self.episode_length = scenario, scenario.episode_length
        scenario._flatten_masks = True
        players = {str(player.idx): player for player in scenario.all_agents}
        self.possible_agents = list(players)
        self.action_spaces = {name: _action_space(player) for name, player in players.items()}
        self.observation_spaces: dict[str, spaces.Space[Any]] = {
            name: _map_leaves(
                lambda part: spaces.Box(-np.inf, np.inf, part.shape), seen, spaces.Dict
            )
            for name, seen in self.reset()[0].items()
        }

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[ByPlayer, ByPlayer]:
        """Foundation draws from the global generators, so a seed sets those."""
        if seed is not None:
            self.scenario.seed(int(seed) % (2**32 - 1) + 1)  # It refuses 0.
        self.agents = list(self.possible_agents)
        return self._observations(self.scenario.reset()), self._infos()

    def step(self, actions: Mapping[str, Any]) -> tuple[ByPlayer, ...]:
        observations, rewards, done, _ = self.scenario.step(dict(actions))
        rewards = {name: float(reward) for name, reward in self._by_player(rewards).items()}
        over, players = bool(done["__all__"]), self.possible_agents
        self.agents = [] if over else self.agents
        ended, truncated = dict.fromkeys(players, over), dict.fromkeys(players, False)
        return self._observations(observations), rewards, ended, truncated, self._infos()

    def metrics(self) -> dict[str, float]:
        """The scenario's social figures for the latest finished episode."""
        figures = self.scenario.previous_episode_metrics or {}
        return {name: value for name, value in figures.items() if name.startswith("social")}

    def get_task(self) -> dict[str, Any]:
        """The training aids that this scenario has. Nothing else can change once it is built."""
        return {name: getattr(owner, name) for name, owner in self._owners_of_aids().items()}

    def set_task(self, task: Mapping[str, Any]) -> None:
        owners = self._owners_of_aids()
        for name, value in task.items():
            if name not in owners:
                raise InputError(f"Foundation cannot change {name} in a task. Use AIEnvWrapper.")
            setattr(owners[name], name, value)
            if name == ANNEALING and value is not None:
                owners[name]._annealing_warmup, owners[name]._annealing_slope = value

    def _owners_of_aids(self) -> dict[str, Any]:
        parts = [self.scenario, *self.scenario.components]
        return {name: part for part in parts for name in self.training_aids if hasattr(part, name)}

    def save_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self.scenario).items() if name in _COUNTERS}

    def load_state(self, state: Mapping[str, Any]) -> None:
        vars(self.scenario).update({name: state[name] for name in _COUNTERS if name in state})

    def _infos(self) -> ByPlayer:
        return {player: {} for player in self.possible_agents}

    def _observations(self, observations: ByPlayer) -> ByPlayer:
        arrays = partial(np.array, dtype=np.float32, ndmin=1)
        return dict(_map_leaves(arrays, self._by_player(observations)))

    def _by_player(self, values: ByPlayer) -> ByPlayer:
        """Some scenarios collate their agents, along the last axis of each array."""
        if COLLATED not in values:
            return values
        return {
            name: _map_leaves(partial(np.take, indices=k, axis=-1), values[COLLATED])
            for k, name in enumerate(self.possible_agents[:-1])
        } | {PLANNER: values[PLANNER]}


def _map_leaves(function: Callable[[Any], Any], tree: Any, node: Callable[..., Any] = dict) -> Any:
    if isinstance(tree, Mapping):
        return node({key: _map_leaves(function, part, node) for key, part in tree.items()})
    return function(tree)


def _action_space(player: Any) -> spaces.Space[Any]:
    sizes = player.action_spaces
    return spaces.MultiDiscrete(sizes) if player.multi_action_mode else spaces.Discrete(sizes)
