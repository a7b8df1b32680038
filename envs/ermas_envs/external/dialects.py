"""PettingZoo's two APIs, RLlib's and RLlib's older one, behind one interface."""

import inspect
import warnings
from collections.abc import Hashable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper as TakingTurns

from ermas_envs.adapters.foundation import PLANNER, FoundationEnv, is_foundation
from ermas_envs.adapters.spaces import MASK
from ermas_envs.external.faults import UnsupportedError, listed

EVERYONE = "__all__"
KINDS = "a PettingZoo environment, an RLlib MultiAgentEnv or the settings of a game"
SEARCH_STEPS = 1000
"""How long to play in search of the players of an environment that does not list them."""
LONGEST = 10**6
"""A larger limit on an episode's steps is a way to say that there is none."""
_NOBODY: Set[Hashable] = frozenset()

ByName = Mapping[Hashable, Any]


@dataclass(slots=True)
class Turn:
    """What an environment says after a reset or a step."""

    observations: ByName
    """Of the players who act next, and no others."""
    infos: ByName
    rewards: ByName
    over: bool


class Dialect:
    """One environment. Who acts next, and when an episode ends, follow its own library's rules."""

    def __init__(self, env: Any, players: list[Hashable] | None = None):
        """`players` saves the search for them, if another copy has done it."""
        self.env: Any = _converted(env)
        _check_kind(self.env)
        self.is_turn_based = isinstance(self.env, TakingTurns)
        self._is_pettingzoo = isinstance(self.env, ParallelEnv) or callable(
            getattr(self.env, "observation_space", None)
        )
        parameters = inspect.signature(self.env.reset).parameters.values()
        self._takes_seed = any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in parameters)
        self.was_reset = False
        self._finished: set[Hashable] = set()
        self._unobserved: list[Hashable] = []
        self.players: list[Hashable] = []
        self.players = players or self._find_players()

    def attribute(self, name: str) -> Any:
        """Looks below any wrappers too. None if there is none."""
        found = getattr(self.env, name, None)
        return getattr(getattr(self.env, "unwrapped", None), name, None) if found is None else found

    def space(self, kind: str, player: Hashable) -> Any:
        """`kind` is "observation" or "action"."""
        try:
            return self._space(kind, player)
        except (AttributeError, LookupError):  # Some make their spaces in `reset`.
            self.reset(1)
            return self._space(kind, player)

    def _space(self, kind: str, player: Hashable) -> Any:
        """As in both libraries, a method of the environment's own outranks its attributes."""
        with warnings.catch_warnings(action="ignore"):  # PettingZoo deprecates the plural.
            one = getattr(self.env, f"{kind}_space", None)
            if callable(one):
                return one(player)
            many, planners = (getattr(self.env, f"{kind}_space{end}", None) for end in ("s", "_pl"))
        ask = getattr(self.env, f"get_{kind}_space", None)
        if callable(ask) and not getattr(ask, "__qualname__", "").startswith("MultiAgentEnv."):
            return ask(player)
        if isinstance(many, Mapping) and player in many:
            return many[player]
        if player == PLANNER and planners is not None:
            return planners
        if isinstance(one, Mapping) and all(name in one.keys() for name in self.players):  # noqa: SIM118
            return one[player]
        if one is None:
            raise UnsupportedError(f"{player} has no {kind} space. Set {kind}_spaces.")
        return one

    def reset(self, seed: int) -> Turn:
        self.was_reset = True
        if not self._takes_seed and callable(set_seed := getattr(self.env, "seed", None)):
            set_seed(seed)
        result = self.env.reset(seed=seed) if self._takes_seed else self.env.reset()
        is_pair = isinstance(result, tuple) and len(result) == 2
        observations, infos = result if is_pair else (result, {})
        infos = infos or {}
        if not type(observations) is type(infos) is dict:
            _check_mappings("reset", observations=observations, infos=infos)
        self._finished.clear()
        present = self.env.agents if self._is_pettingzoo else self.players
        return Turn(self._acting(present, observations, infos), infos, {}, False)

    def step(self, actions: ByName) -> Turn:
        try:
            result = self.env.step(actions)
        except KeyError as error:
            if error.args and error.args[0] in self._unobserved:
                raise no_observation(error.args[0]) from error
            raise
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            raise UnsupportedError(
                "step must return observations, rewards, terminations, truncations and infos."
            )
        # RLlib's older API has one dict for both ways to end.
        seen, rewards, ends, cuts, infos = result[0], result[1], result[2], result[-2], result[-1]
        infos = infos or {}
        if not type(seen) is type(rewards) is type(ends) is type(cuts) is type(infos) is dict:
            _check_mappings("step", observations=seen, rewards=rewards, infos=infos)
            _check_mappings("step", terminations=ends, truncations=cuts)
        # Who has finished gets a last observation. With a later one, it is back in play.
        ending: Set[Hashable] = _NOBODY
        if any(ends.values()) or any(cuts.values()):
            ending = {name for each in (ends, cuts) for name in each if each[name]}
        if self._is_pettingzoo:
            present = self.env.agents
            over = not present or (bool(ending) and ending >= set(present))
        else:
            present = self.players
            self._finished = (self._finished - seen.keys()) | ending
            over = self._finished.issuperset(present)
        if over or EVERYONE in ending:
            return Turn({}, infos, rewards, True)
        return Turn(self._acting(present, seen, infos, ending), infos, rewards, False)

    def close(self) -> None:
        with suppress(Exception):  # Many have no `close`, and no result depends on it.
            self.env.close()

    def count(self, attribute: str) -> int | None:
        """A number of steps. A turn-based game's attribute may count rounds, and is unused."""
        value = None if self.is_turn_based else self.attribute(attribute)
        return int(value) if isinstance(value, Integral) and 0 < int(value) <= LONGEST else None

    def _acting(
        self, present: Any, observations: ByName, infos: ByName, excused: Set[Hashable] = _NOBODY
    ) -> ByName:
        present = [self.env.aec_env.agent_selection] if self.is_turn_based else present
        for name, info in infos.items():
            if isinstance(info, dict) and "decides" in info and not info["decides"]:
                excused = excused | {name}
        if not excused and type(present) is list and list(observations) == present:
            self._unobserved = []
            return observations
        self._unobserved = [name for name in present if name not in observations]
        allowed = set(present) if self._is_pettingzoo else observations.keys() - {"__common__"}
        allowed -= excused
        return {name: seen for name, seen in observations.items() if name in allowed}

    def _find_players(self) -> list[Hashable]:
        names = getattr(self.env, "possible_agents", None)
        if self._is_pettingzoo:
            names = self._players_seen() if names is None or not len(names) else names
        else:
            for other in ("agents", "_agent_ids", "observation_spaces"):
                names = names or getattr(self.env, other, None)
            if not names or not all(isinstance(name, str | int | tuple) for name in names):
                return list(self.reset(1).observations)
        return sorted(names, key=str) if isinstance(names, set | frozenset) else list(names)

    def _players_seen(self) -> Any:
        """PettingZoo lets an environment leave out `possible_agents`, or set it in `reset`."""
        turn = self.reset(1)
        if names := getattr(self.env, "possible_agents", None):
            return names
        seen = dict.fromkeys(self.env.agents)
        for step in range(SEARCH_STEPS):
            actions = {}
            for name, observation in turn.observations.items():
                space = self.space("action", name)
                space.seed(step)
                actions[name] = space.sample(mask_of(observation, turn.infos.get(name)))
            turn = self.step(actions)
            turn = self.reset(step + 2) if turn.over else turn
            seen |= dict.fromkeys(self.env.agents)
        return seen

    def check_is_no_player(self, name: Hashable) -> None:
        """PettingZoo allows entries for no one, such as `common`. A player must have a seat."""
        if not self._is_pettingzoo or name in self.env.agents:
            raise UnsupportedError(
                f"{name!r} has appeared, but the players are {listed([*self.players])}. "
                "List every player in possible_agents."
            )


def mask_of(observation: Any, info: Any) -> Any:
    if isinstance(observation, dict) and (mask := observation.get(MASK)) is not None:
        return mask
    return info.get(MASK) if isinstance(info, dict) else None


def no_observation(player: Hashable) -> UnsupportedError:
    return UnsupportedError(
        f"{player} has to act, but got no observation. Return one for it from reset and step. "
        "If it has nothing to see, give it the space Discrete(1) and the observation 0."
    )


def _converted(env: Any) -> Any:
    if is_foundation(env):
        return FoundationEnv(env)
    if isinstance(env, AECEnv):
        if not hasattr(env, "metadata"):
            env.metadata = {}
        with warnings.catch_warnings(action="ignore"):  # It asks for a `render_mode`.
            return TakingTurns(env)
    return env


def _check_kind(env: Any) -> None:
    name = type(env).__name__
    is_rllib = any(base.__name__ == "MultiAgentEnv" for base in type(env).__mro__)
    if isinstance(env, gymnasium.Env) and not is_rllib and not hasattr(env, "possible_agents"):
        raise UnsupportedError(
            f"{type(env.unwrapped).__name__} follows Gymnasium's API, which does not name players, "
            "and training needs a planner and agents. If it has several players, list their names "
            "in possible_agents, make both spaces a Dict by name, and let reset and step take and "
            "return dicts by name, also for terminations and truncations."
        )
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
