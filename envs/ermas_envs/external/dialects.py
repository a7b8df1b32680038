"""Build a user's environment, and put PettingZoo's two APIs and RLlib's two behind one."""

import inspect
import json
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from contextlib import redirect_stdout, suppress
from numbers import Integral
from typing import Any, NamedTuple

import gymnasium
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper as TakingTurns

from ermas_envs import user_code
from ermas_envs.adapters import foundation
from ermas_envs.adapters.spaces import MASK
from ermas_envs.errors import InputError
from ermas_envs.external.generators import sandbox

CONFIG_PARAMETERS = ("config", "env_config", "env_context")
"""RLlib's environments take all their settings as one mapping, under such a name."""
SEARCH_STEPS = 1000
"""How long to play in search of the players of an environment that does not list them."""
LONGEST = 10**6
"""A larger limit on an episode's steps is a way to say that there is none."""
MOST_NAMES = 12
_NOBODY: Set[Hashable] = frozenset()

ByName = Mapping[Hashable, Any]
Turn = tuple[ByName, ByName, ByName, bool]
"""After a reset or a step: the observations of those who act next, the masks that came in infos,
the rewards, and whether the episode is over."""


class UnsupportedError(InputError):
    """The environment does something that we refuse. `key` is the key of `env` to change."""

    def __init__(self, message: str, key: str = "factory"):
        super().__init__(message)
        self.key = key


def listed(names: Iterable[object]) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:MOST_NAMES]) + ", …" * (len(texts) > MOST_NAMES)


class Factory(NamedTuple):
    """Hashable and picklable, so that any process can build the same environment."""

    reference: str
    arguments: str
    """A JSON object. Each call gets its own copy."""

    def build(self) -> Any:
        """Every copy is built from the same random numbers, so that all are the same game."""
        call = _fitted(self)
        with sandbox(f"calling {self.reference}"):
            return call(json.loads(self.arguments))

    def function(self) -> Any:
        foundation.allow_new_numpy()  # Any factory may build a Foundation scenario.
        if self.reference == foundation.FACTORY:
            foundation.check_installed()
        with sandbox(f"importing {self.reference}"):
            found = user_code.load(self.reference)
        if not callable(found):
            raise UnsupportedError(f"{self.reference} is not a function or class. Name one.")
        is_foundations = self.reference.endswith(foundation.FACTORY)
        return (lambda **section: foundation.make_scenario(section)) if is_foundations else found

    def parameters(self) -> list[str]:
        """The arguments that its signature names."""
        function = self.function()
        with suppress(ValueError):  # It has no signature.
            known = inspect.signature(function).parameters.values()
            return [p.name for p in known if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        return []


@user_code.cached
def _fitted(factory: Factory) -> Any:
    """The factory's function, taking its arguments as one mapping."""
    function, known, given = factory.function(), factory.parameters(), json.loads(factory.arguments)
    if known and known[0] in CONFIG_PARAMETERS and given.keys().isdisjoint(known):
        return function
    try:
        with suppress(ValueError):
            inspect.signature(function).bind(**given)
    except TypeError as error:
        takes = f"It takes {listed(known) or 'no arguments'}."
        raise UnsupportedError(f"do not fit the factory: {error}. {takes}", "kwargs") from None
    return lambda arguments: function(**arguments)


class Dialect:
    """One environment. Who acts next, and when an episode ends, follow its own library's rules."""

    def __init__(self, env: Any, players: list[Hashable] | None = None):
        """`players` saves the search for them, if another copy has done it."""
        self.env = env = _checked(env)
        self._is_turn_based = isinstance(env, TakingTurns)
        has_space_method = callable(getattr(env, "observation_space", None))
        self._is_pettingzoo = isinstance(env, ParallelEnv) or has_space_method
        parameters = inspect.signature(env.reset).parameters.values()
        self._takes_seed = any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in parameters)
        self._finished: set[Hashable] = set()
        self._unobserved: list[Hashable] = []
        self.players: list[Hashable] = []
        self.players = players or self._find_players()

    def attribute(self, name: str) -> Any:
        """Looks below any wrappers too. None if there is none."""
        found = getattr(self.env, name, None)
        return getattr(getattr(self.env, "unwrapped", None), name, None) if found is None else found

    def method(self, name: str) -> Callable[..., Any] | None:
        return method if callable(method := self.attribute(name)) else None

    def count(self, attribute: str) -> int | None:
        """A number of steps. A turn-based game's attribute may count rounds, and is unused."""
        value = None if self._is_turn_based else self.attribute(attribute)
        return int(value) if isinstance(value, Integral) and 0 < int(value) <= LONGEST else None

    def space(self, kind: str, player: Hashable) -> Any:
        """`kind` is "observation" or "action"."""
        with suppress(AttributeError, LookupError):
            return self._space(kind, player)
        self.reset(1)  # Some make their spaces there.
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
        if player == foundation.PLANNER and planners is not None:
            return planners
        if one is None:
            raise UnsupportedError(f"{player} has no {kind} space. Set {kind}_spaces.")
        return one[player] if isinstance(one, Mapping) and set(self.players) <= set(one) else one

    def reset(self, seed: int) -> Turn:
        if not self._takes_seed and callable(set_seed := getattr(self.env, "seed", None)):
            set_seed(seed)
        result = self.env.reset(seed=seed) if self._takes_seed else self.env.reset()
        seen, infos = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        _check_mappings("reset", observations=seen, infos=infos or {})
        self._finished.clear()
        present = self.env.agents if self._is_pettingzoo else self.players
        return self._turn(present, seen, infos or {}, {}, _NOBODY)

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
        if not type(seen) is type(rewards) is type(ends) is type(cuts) is type(infos) is dict:
            _check_mappings(
                "step", observations=seen, rewards=rewards, infos=(infos := infos or {})
            )
            _check_mappings("step", terminations=ends, truncations=cuts)
        # Who has finished gets a last observation. With a later one, it is back in play.
        ending = _NOBODY
        if any(ends.values()) or any(cuts.values()):
            ending = {name for each in (ends, cuts) for name in each if each[name]}
        if self._is_pettingzoo:
            present = self.env.agents
            over = not present or (ending and ending >= set(present))
        else:
            present = self.players
            self._finished = (self._finished - seen.keys()) | ending
            over = self._finished.issuperset(present)
        if over or "__all__" in ending:
            return {}, {}, rewards, True
        return self._turn(present, seen, infos, rewards, ending)

    def _turn(
        self, present: Any, seen: ByName, infos: ByName, rewards: ByName, excused: Set[Hashable]
    ) -> Turn:
        """Those who are present act if they have an observation, and are not excused."""
        present, masks = [self.env.aec_env.agent_selection] if self._is_turn_based else present, {}
        for name, info in infos.items():
            if isinstance(info, dict) and info:
                excused = excused if info.get("decides", True) else excused | {name}
                if MASK in info:
                    masks[name] = info[MASK]
        if not excused and type(present) is list and list(seen) == present:
            self._unobserved = []
            return seen, masks, rewards, False
        self._unobserved = [name for name in present if name not in seen]
        acting = (set(present) if self._is_pettingzoo else seen.keys() - {"__common__"}) - excused
        return {name: seen[name] for name in seen if name in acting}, masks, rewards, False

    def close(self) -> None:
        """Many have no `close`, and no result depends on it."""
        with suppress(Exception), redirect_stdout(sys.stderr):
            self.env.close()

    def _find_players(self) -> list[Hashable]:
        names = getattr(self.env, "possible_agents", None)
        if self._is_pettingzoo:
            names = self._players_seen() if names is None or not len(names) else names
        else:
            for other in ("agents", "_agent_ids", "observation_spaces"):
                names = names or getattr(self.env, other, None)
            if not names or not all(isinstance(name, str | int | tuple) for name in names):
                return list(self.reset(1)[0])
        return sorted(names, key=str) if isinstance(names, set | frozenset) else list(names)

    def _players_seen(self) -> Any:
        """PettingZoo lets an environment leave out `possible_agents`, or set it in `reset`."""
        observations, masks, _, _ = self.reset(1)
        if names := getattr(self.env, "possible_agents", None):
            return names
        seen = dict.fromkeys(self.env.agents)
        for step in range(SEARCH_STEPS):
            actions = {}
            for name, observation in observations.items():
                space = self.space("action", name)
                space.seed(step)
                actions[name] = space.sample(mask_of(observation, masks.get(name)))
            turn = self.step(actions)
            observations, masks, _, _ = self.reset(step + 2) if turn[-1] else turn
            seen |= dict.fromkeys(self.env.agents)
        return seen

    def check_is_no_player(self, name: Hashable) -> None:
        """PettingZoo allows entries for no one, such as `common`. A player must have a seat."""
        if not self._is_pettingzoo or name in self.env.agents:
            raise UnsupportedError(
                f"{name!r} has appeared, but the players are {listed(self.players)}. "
                "List every player in possible_agents."
            )


def mask_of(observation: Any, otherwise: Any) -> Any:
    mask = observation.get(MASK) if isinstance(observation, dict) else None
    return otherwise if mask is None else mask


def no_observation(player: Hashable) -> UnsupportedError:
    return UnsupportedError(
        f"{player} has to act, but got no observation. Return one for it from reset and step. "
        "If it has nothing to see, give it the space Discrete(1) and the observation 0."
    )


def _checked(env: Any) -> Any:
    """`env` with a `reset` and a `step` that deal in dicts by player."""
    if foundation.is_foundation(env):
        return foundation.FoundationEnv(env)
    if isinstance(env, AECEnv):
        if not hasattr(env, "metadata"):
            env.metadata = {}
        with warnings.catch_warnings(action="ignore"):  # It asks for a `render_mode`.
            return TakingTurns(env)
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
        raise UnsupportedError(
            f"it returned {type(env).__name__}, which is not an environment. Return a PettingZoo "
            "environment, an RLlib MultiAgentEnv or the settings of a game."
        )
    return env


def _check_mappings(method: str, **parts: object) -> None:
    for name, part in parts.items():
        if not isinstance(part, (dict, Mapping)):
            raise UnsupportedError(
                f"{method} returned its {name} as {type(part).__name__}. Return a dict by player."
            )
