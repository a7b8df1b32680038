"""PettingZoo's parallel API, RLlib's and RLlib's older one, behind one interface."""

import inspect
import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from ermas_envs.adapters.foundation import PLANNER, FoundationEnv, is_foundation
from ermas_envs.external.faults import UnsupportedError

EVERYONE = "__all__"
KINDS = "a PettingZoo parallel environment, an RLlib MultiAgentEnv or the settings of a game"

ByName = Mapping[Hashable, Any]


class Turn(NamedTuple):
    """What an environment says after a reset or a step."""

    observations: ByName
    """Of the players who act next, and no others."""
    infos: ByName
    rewards: ByName
    over: bool


class Dialect:
    """One environment. Who acts next, and when an episode ends, follow its own library's rules."""

    def __init__(self, env: Any):
        env = FoundationEnv(env) if is_foundation(env) else env
        self.env: Any = env
        _check_kind(env)
        self._is_pettingzoo = isinstance(env, ParallelEnv) or callable(
            getattr(env, "observation_space", None)
        )
        parameters = inspect.signature(env.reset).parameters.values()
        self._takes_seed = any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in parameters)
        self._finished: set[Hashable] = set()
        self.players = self._find_players()

    def attribute(self, name: str) -> Any:
        """Looks below any wrappers too. None if there is none."""
        found = getattr(self.env, name, None)
        return getattr(getattr(self.env, "unwrapped", None), name, None) if found is None else found

    def space(self, kind: str, player: Hashable) -> Any:
        """`kind` is "observation" or "action"."""
        with warnings.catch_warnings(action="ignore"):  # PettingZoo deprecates the plural.
            one, many, planners = (
                getattr(self.env, f"{kind}_space{ending}", None) for ending in ("", "s", "_pl")
            )
        if isinstance(many, Mapping) and player in many:
            return many[player]
        if callable(one):
            return one(player)
        if player == PLANNER and planners is not None:
            return planners
        if isinstance(one, Mapping) and all(name in one.keys() for name in self.players):  # noqa: SIM118
            return one[player]
        if one is None and callable(ask := getattr(self.env, f"get_{kind}_space", None)):
            one = ask(player)
        if one is None:
            raise UnsupportedError(f"{player} has no {kind} space. Set {kind}_spaces.")
        return one

    def reset(self, seed: int) -> Turn:
        if not self._takes_seed and callable(set_seed := getattr(self.env, "seed", None)):
            set_seed(seed)
        result = self.env.reset(seed=seed) if self._takes_seed else self.env.reset()
        is_pair = isinstance(result, tuple) and len(result) == 2
        observations, infos = result if is_pair else (result, {})
        _check_mappings("reset", observations=observations, infos=infos or {})
        self._finished.clear()
        return Turn(self._acting(observations, infos or {}), infos or {}, {}, False)

    def step(self, actions: ByName) -> Turn:
        result = self.env.step(actions)
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            raise UnsupportedError(
                "step must return observations, rewards, terminations, truncations and infos."
            )
        observations, rewards, *endings, infos = result
        infos = infos or {}
        _check_mappings("step", observations=observations, rewards=rewards, infos=infos)
        _check_mappings("step", terminations=endings[0], truncations=endings[-1])
        if self._is_pettingzoo:
            self._finished.clear()  # Here a player may come back.
        self._finished.update(name for each in endings for name, ends in each.items() if ends)
        everyone = self.env.agents if self._is_pettingzoo else self.players
        over = EVERYONE in self._finished or self._finished.issuperset(everyone)
        return Turn({} if over else self._acting(observations, infos), infos, rewards, over)

    def _acting(self, observations: ByName, infos: ByName) -> ByName:
        return {
            name: observation
            for name, observation in observations.items()
            if name not in self._finished
            and (not self._is_pettingzoo or name in self.env.agents)
            and info_of(infos, name).get("decides", True)
        }

    def _find_players(self) -> list[Hashable]:
        names = getattr(self.env, "possible_agents", None)
        if names is None and self._is_pettingzoo:
            raise UnsupportedError("it has no possible_agents. List every player there.")
        for other in ("agents", "_agent_ids", "observation_spaces"):
            names = names or getattr(self.env, other, None)
        if not names or not all(isinstance(name, str | int | tuple) for name in names):
            return list(self.reset(1).observations)
        return sorted(names, key=str) if isinstance(names, set | frozenset) else list(names)


def info_of(infos: ByName, player: Hashable) -> Mapping[str, Any]:
    info = infos.get(player)
    return info if isinstance(info, dict) else {}


def _check_kind(env: Any) -> None:
    name = type(env).__name__
    if isinstance(env, AECEnv):
        raise UnsupportedError(
            f"{name} is a turn-based (AEC) environment, which is not supported. Name the module's "
            "parallel_env, or convert it with pettingzoo.utils.aec_to_parallel."
        )
    is_rllib = any(base.__name__ == "MultiAgentEnv" for base in type(env).__mro__)
    if isinstance(env, gymnasium.Env) and not is_rllib and not hasattr(env, "possible_agents"):
        raise UnsupportedError(f"{name} is a single-agent Gymnasium environment. Return {KINDS}.")
    if isinstance(env, type):
        raise UnsupportedError(f"it returned the class {env.__name__}. Return an instance.")
    if not all(callable(getattr(env, method, None)) for method in ("reset", "step")):
        raise UnsupportedError(f"it returned {name}, which is not an environment. Return {KINDS}.")


def _check_mappings(method: str, **parts: object) -> None:
    for name, part in parts.items():
        if not isinstance(part, dict | Mapping):
            raise UnsupportedError(
                f"{method} returned its {name} as {type(part).__name__}. Return a dict by player."
            )
