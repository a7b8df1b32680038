"""One user's environment at play, with a record from which its episode can be played again."""

import json
import math
import zlib
from collections.abc import Hashable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.external.dialects import Dialect, Turn, info_of
from ermas_envs.external.factories import Factory, GlobalGenerators
from ermas_envs.external.faults import UnsupportedError
from ermas_envs.external.seats import Player, Seat
from ermas_envs.protocol import GameSpec
from ermas_envs.user_code import blamed, raised

RECORD_VERSION = 1
MAX_SEED = 2**31 - 1

Record = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """All that a process needs to build and play one environment. Picklable."""

    factory: Factory
    players: tuple[str, ...]
    """The agents' names, then the planner's."""
    spec: GameSpec
    task: str | None = None
    """Its task, as JSON. None for an environment without tasks."""


class Frame(NamedTuple):
    """What environments show after a call. The first axis of each array is the environment."""

    agent_features: NDArray[np.float32]
    agent_masks: NDArray[np.uint8]
    planner_features: NDArray[np.float32]
    planner_masks: NDArray[np.uint8]
    active: NDArray[np.uint8]
    rewards: NDArray[np.float64]
    done: NDArray[np.uint8]
    cut: NDArray[np.uint8]
    """1 where the episode is done only because it has reached `episode_length`."""

    @classmethod
    def empty(cls, spec: GameSpec, size: int) -> "Frame":
        agents, players = (size, spec.n_agents), (size, spec.n_agents + 1)
        return cls(
            np.zeros((*agents, spec.agent.features), np.float32),
            np.zeros((*agents, spec.agent.logits), np.uint8),
            np.zeros((size, 1, spec.planner.features), np.float32),
            np.zeros((size, 1, spec.planner.logits), np.uint8),
            np.zeros(players, np.uint8),
            np.zeros(players, np.float64),
            np.zeros(size, np.uint8),
            np.zeros(size, np.uint8),
        )


def players_of(dialect: Dialect, names: tuple[str, ...]) -> list[Player]:
    by_text = {str(name): name for name in dialect.players}
    return [
        Player(name, dialect.space("observation", name), dialect.space("action", name))
        for name in (by_text[text] for text in names)
    ]


class Environment:
    """Shows itself in one row of a frame. Call its methods within `sheltered`."""

    def __init__(self, recipe: Recipe, frame: Frame, row: int):
        self._frame, self._row, spec = frame, row, recipe.spec
        self._limit = spec.episode_length
        built = recipe.factory.build()
        self._generators = GlobalGenerators()
        with self._generators, blamed("reading its spaces"):
            self.dialect = Dialect(built)
            *agents, planner = players_of(self.dialect, recipe.players)
        places = zip(agents, frame.agent_features[row], frame.agent_masks[row], strict=True)
        self._seats = [Seat(player, spec.agent, *arrays) for player, *arrays in places]
        arrays = [frame.planner_features[row, 0], frame.planner_masks[row, 0]]
        self._seats.append(Seat(planner, spec.planner, *arrays))
        self._columns = {seat.name: column for column, seat in enumerate(self._seats)}
        self._checked = [frame.rewards[row].data, frame.agent_features[row].data, arrays[0].data]
        self._acting: list[int] = []
        self._seed = self._episode = self._checksum = 0
        self._actions: list[list[list[float]]] = []
        self.carried: str | None = None
        """What `save_state` gave before this episode, as JSON."""
        self.inherited: str | None = None
        """What `load_state` is to be given before the next."""
        self.metrics: dict[str, float] = {}
        self.strays: set[str] = set()
        """The names under which it has paid rewards to no player."""
        with self._generators, blamed("get_task"):
            self._first_task = recipe.task and deepcopy(self.dialect.attribute("get_task")())
            self._task = as_json(self._first_task)
        self.set_task(recipe.task)

    def set_task(self, task: str | None) -> None:
        """Like the factory, it draws the same random numbers in every copy."""
        self.metrics = {}  # They were another task's.
        if task is not None and task != self._task:
            self._generators.seed(0)
            with self._generators, blamed(f"set_task({task})"):
                self.dialect.attribute("set_task")(_shaped_like(self._first_task, json.loads(task)))
            self._task = task

    def begin(self, seed: int, episode: int = 0) -> None:
        self._seed, self._episode, self._actions = seed, episode, []
        own_seed = int(np.random.default_rng([seed % 2**64, episode]).integers(1, MAX_SEED))
        self._checksum = 0
        self._generators.seed(own_seed)
        with self._generators, blamed("reset"):
            self._carry()
            turn = self.dialect.reset(own_seed)
        self._show(turn)

    def begin_next(self) -> None:
        self.begin(self._seed, self._episode + 1)

    def step(self, choices: list[list[float]]) -> None:
        """`choices` holds each player's flat action."""
        self._actions.append(choices)
        seats = self._seats
        actions = {seats[k].name: seats[k].action(choices[k]) for k in self._acting}
        try:
            with self._generators:
                turn = self.dialect.step(actions)
        except InputError:
            raise
        except Exception as error:
            raise raised("step", error) from error
        self._show(turn)
        if self._frame.done[self._row]:
            self._measure()

    def record(self) -> Record:
        """Plain JSON values."""
        return {
            "version": RECORD_VERSION,
            "seed": self._seed,
            "episode": self._episode,
            "actions": list(self._actions),
            "carried": self.carried,
            "inherited": self.inherited,
            "metrics": self.metrics,
            "checksum": self._checksum,
        }

    def replay(self, record: Record) -> bool:
        """Play the recorded episode again, as far as it goes. True if it came out the same."""
        if record["version"] > RECORD_VERSION:
            raise UnsupportedError("a newer version of ermas saved this run. Upgrade to resume it.")
        self.inherited = record["carried"]
        self.begin(record["seed"], record["episode"])
        is_same = self._repeat(record["actions"]) and self._checksum == record["checksum"]
        if not is_same and self._frame.done[self._row]:
            self.begin_next()
        self.inherited, self.metrics = record["inherited"], record["metrics"]
        return is_same

    def _repeat(self, actions: list[list[list[float]]]) -> bool:
        for choices in actions:
            if self._frame.done[self._row]:
                return False
            try:
                self.step(choices)
            except InputError:  # An episode that went another way may forbid these actions.
                self._frame.done[self._row] = 1
                return False
        return True

    def _carry(self) -> None:
        save, load = map(self.dialect.attribute, ("save_state", "load_state"))
        if not (callable(save) and callable(load)):
            return
        if self.inherited is not None:
            with blamed("load_state"):
                load(json.loads(self.inherited))
        with blamed("save_state"):
            self.carried, self.inherited = as_json(save()), None

    def _show(self, turn: Turn) -> None:
        frame, row = self._frame, self._row
        frame.cut[row] = cut = not turn.over and len(self._actions) >= self._limit
        frame.done[row] = turn.over or cut
        frame.rewards[row] = frame.active[row] = 0
        for name, reward in turn.rewards.items():
            if name in self._columns:
                frame.rewards[row, self._columns[name]] = _number(name, reward)
            else:
                self.dialect.check_is_no_player(name)
                self.strays.add(str(name))
        for name in turn.observations.keys() - self._columns.keys():
            self.dialect.check_is_no_player(name)
        self._acting = sorted(self._columns[name] for name in turn.observations)
        for column, seat in enumerate(self._seats):
            if seat.name in turn.observations:
                seat.see(turn.observations[seat.name], info_of(turn.infos, seat.name))
                frame.active[row, column] = 1
            else:
                seat.rest()
        for shown in self._checked:
            self._checksum = zlib.crc32(shown, self._checksum)

    def _measure(self) -> None:
        figures: Any = {}
        if callable(ask := self.dialect.attribute("metrics")):
            with self._generators, blamed("metrics"):
                figures = ask()
        items = figures.items() if isinstance(figures, Mapping) else ()
        self.metrics = {str(key): float(value) for key, value in items if isinstance(value, Real)}
        self.metrics["episode_length"] = len(self._actions)


def _number(player: Hashable, reward: Any) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise UnsupportedError(f"the reward of {player} is {reward}. Return one finite number.")
    return value


def as_json(value: Any) -> str:
    return json.dumps(value, default=_as_list)


def _as_list(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        kinds = "numbers, text, lists, dicts and NumPy arrays"
        raise TypeError(f"a {type(value).__name__} cannot be saved. Return only {kinds}")
    return value.tolist()


def _shaped_like(own: Any, value: Any) -> Any:
    """`value`, from JSON, with the tuples, arrays and keys that `own` has in the same places."""
    if as_json(own) == as_json(value):
        return deepcopy(own)
    if isinstance(own, dict) and isinstance(value, dict):
        keys = {str(key): key for key in own}
        entries = ((keys.get(name, name), entry) for name, entry in value.items())
        return {key: _shaped_like(own.get(key), entry) for key, entry in entries}
    if isinstance(own, np.ndarray | tuple) and isinstance(value, list):
        return tuple(value) if isinstance(own, tuple) else np.array(value)
    return value
