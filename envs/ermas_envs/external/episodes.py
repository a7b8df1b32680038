"""One user's environment at play, with a record from which its episode can be played again."""

import hashlib
import json
import struct
import zlib
from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from numbers import Real
from operator import call, itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.external.dialects import Dialect, Turn
from ermas_envs.external.factories import Factory
from ermas_envs.external.faults import UnsupportedError
from ermas_envs.external.generators import (
    GlobalGenerators,
    Libraries,
    Shelter,
    held_generators,
    reseed,
)
from ermas_envs.external.seats import Encoding, Player, Seat
from ermas_envs.protocol import GameSpec
from ermas_envs.user_code import blamed, raised

RECORD_VERSION = 2
MAX_SEED = 2**31 - 1
ENDLESS = 10_000
"""An episode that lasts this many steps, and ten times its usual length, is taken never to end."""

Record = dict[str, Any]
Row = tuple[float, ...]
"""All players' flat actions, end to end. Unlike lists, stored tuples cost no garbage collection."""
Cut = Literal["config", "own", None]


@dataclass(frozen=True)
class Recipe:
    """All that a process needs to build and play one environment. Picklable."""

    factory: Factory
    players: tuple[str, ...]
    """The agents' names, then the planner's."""
    spec: GameSpec
    task: str | None = None
    """Its task, as JSON. None for an environment without tasks."""
    libraries: Libraries = frozenset()
    """Those whose global generators it is known to use."""
    keeps_generators: bool = False
    """Whether it holds generators that `reset` does not seed. They are then seeded for it."""
    cut: Cut = "config"
    """Where episodes are cut: at `spec.episode_length`, at the environment's own, or nowhere."""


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
    """1 where the episode is done only because it was cut."""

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


class Pattern:
    """What is the same in all copies of an environment, and so is worked out only once."""

    def __init__(self, recipe: Recipe):
        self._recipe, self._copies = recipe, recipe.factory.copies()
        self._names: list[Hashable] | None = None
        self.encodings: list[Encoding] = []
        """The agents', then the planner's."""
        self.first_task: Any = None

    def new_copy(self) -> Dialect:
        built = next(self._copies)
        if self._names is not None:
            return Dialect(built, self._names)
        with Shelter(), GlobalGenerators(), blamed("reading its spaces"):
            dialect, spec = Dialect(built), self._recipe.spec
            *agents, planner = players_of(dialect, self._recipe.players)
            with blamed("get_task"):
                self.first_task = self._recipe.task and deepcopy(dialect.attribute("get_task")())
        self.encodings = [Encoding(agent, spec.agent) for agent in agents]
        self.encodings.append(Encoding(planner, spec.planner))
        self._names = dialect.players
        if not dialect.was_reset:
            return dialect
        dialect.close()  # All copies must start alike.
        return self.new_copy()


class Environment:
    """Shows itself in one row of a frame. Call its methods within a `Shelter`."""

    def __init__(self, recipe: Recipe, pattern: Pattern, frame: Frame, row: int):
        self._frame, self._row, self._recipe = frame, row, recipe
        self.dialect = pattern.new_copy()
        self.use_own_generators(recipe.libraries)
        features = [*frame.agent_features[row], frame.planner_features[row, 0]]
        masks = [*frame.agent_masks[row], frame.planner_masks[row, 0]]
        self._seats = list(map(Seat, pattern.encodings, features, masks))
        self._columns = {seat.name: column for column, seat in enumerate(self._seats)}
        self._rewards = frame.rewards[row]
        self._everyones = itemgetter(*self._columns)
        self._write_rewards = struct.Struct(f"{len(self._seats)}d").pack_into
        self._checked = [self._rewards.data, frame.agent_features[row].data, features[-1].data]
        self._acting_names: list[Hashable] = []
        self._acting: list[tuple[Hashable, Seat, Callable[[Row], Any]]] = []
        sizes = [recipe.spec.agent.action_size] * recipe.spec.n_agents
        self._firsts = [0, *accumulate(sizes)]
        """Where each player's action begins in a row."""
        readers = map(Encoding.reader, pattern.encodings, self._firsts)
        self._players = list(zip(self._columns, self._seats, readers, strict=True))
        self._seed = self._episode = self._episode_seed = self._checksum = 0
        self._actions: list[Row] = []
        self._save, self._load, self._ask_metrics = (
            method if callable(method := self.dialect.attribute(name)) else None
            for name in ("save_state", "load_state", "metrics")
        )
        self.carried: str | None = None
        """What `save_state` gave before this episode, as JSON."""
        self.inherited: str | None = None
        """What `load_state` is to be given before the next."""
        self.metrics: dict[str, float] = {}
        self.strays: set[str] = set()
        """The names under which it has paid rewards to no player."""
        self._first_task = pattern.first_task
        self._task = as_json(self._first_task)
        self.set_task(recipe.task)
        self._held = held_generators(self.dialect.env) if recipe.keeps_generators else []
        if recipe.keeps_generators and not self._held:  # It makes them in its first `reset`.
            with Shelter(), GlobalGenerators(), blamed("reset"):
                self.dialect.reset(1)
            self._held = held_generators(self.dialect.env)

    def use_own_generators(self, libraries: Libraries) -> None:
        """Follow it with `begin` or `replay`, which seed them."""
        self._generators = GlobalGenerators(libraries) if libraries else None

    def set_task(self, task: str | None) -> None:
        """Like the factory, it draws the same random numbers in every copy."""
        self.metrics = {}  # They were another task's.
        if task is not None and task != self._task:
            with Shelter(), GlobalGenerators(), blamed(f"set_task({task})"):
                self.dialect.attribute("set_task")(_shaped_like(self._first_task, json.loads(task)))
            self._task = task
        self._limit = length = self._recipe.spec.episode_length
        if self._recipe.cut == "own":  # A task may change it.
            self._limit = self.dialect.count("episode_length") or length
        elif self._recipe.cut is None:
            self._limit = max(ENDLESS, 10 * length)

    def begin(self, seed: int, episode: int = 0, episode_seed: int | None = None) -> None:
        self._seed, self._episode, self._actions, self._checksum = seed, episode, [], 0
        self._episode_seed = episode_seed or _episode_seed(seed, episode)
        self._frame.done[self._row] = self._frame.cut[self._row] = 0
        if self._generators:
            self._generators.seed(self._episode_seed)
        if self._save and self._load:
            if self.inherited is not None:
                self._run("load_state", self._load, json.loads(self.inherited))
            self.carried = self._run("save_state", lambda save: as_json(save()), self._save)
            self.inherited = None
        reseed(self._held, self._episode_seed)
        self._show(self._run("reset", self.dialect.reset, self._episode_seed))

    def begin_next(self) -> None:
        self.begin(self._seed, self._episode + 1)

    def step(self, row: Row) -> None:
        self._actions.append(row)
        actions = {name: read(row) for name, _, read in self._acting}
        turn = self._run("step", self.dialect.step, actions)
        self._show(turn)
        if turn.over or len(self._actions) >= self._limit:
            if not turn.over and self._recipe.cut is None:
                raise never_ending(self._limit)
            self._frame.done[self._row], self._frame.cut[self._row] = 1, not turn.over
            self._measure()

    def record(self) -> Record:
        """Plain JSON values."""
        players = [slice(*pair) for pair in pairwise([*self._firsts, None])]
        return {
            "version": RECORD_VERSION,
            "seed": self._seed,
            "episode": self._episode,
            "episode_seed": self._episode_seed,
            "actions": [[list(row[player]) for player in players] for row in self._actions],
            "carried": self.carried,
            "inherited": self.inherited,
            "metrics": self.metrics,
            "checksum": self._checksum,
        }

    def replay(self, record: Record) -> bool:
        """Return to a stored record, as far as the episode goes. True if it came out the same."""
        if record["version"] > RECORD_VERSION:
            raise UnsupportedError("a newer version of ermas saved this run. Upgrade to resume it.")
        is_same = self.play_again(record) and self._checksum == record["checksum"]
        if not is_same and self._frame.done[self._row]:
            self.inherited = None
            self.begin_next()
        self.inherited, self.metrics = record["inherited"], record["metrics"]
        return is_same

    def play_again(self, record: Record) -> bool:
        """True if the episode lasted for all the recorded actions."""
        self.inherited = record["carried"]
        self.begin(record["seed"], record["episode"], _recorded_seed(record))
        self.inherited = record["inherited"]
        return self._repeat(record["actions"])

    def _repeat(self, actions: list[list[list[float]]]) -> bool:
        for choices in actions:
            if self._frame.done[self._row]:
                return False
            try:
                self.step(tuple(chain.from_iterable(choices)))
            except InputError:  # An episode that went another way may forbid these actions.
                self._frame.done[self._row] = 1
                return False
        return True

    def _run(self, subject: str, function: Callable[[Any], Any], argument: Any) -> Any:
        """Call the user's code. `subject` names it in an error."""
        try:
            if self._generators is None:
                return function(argument)
            with self._generators:
                return function(argument)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise raised(subject, error) from error

    def _show(self, turn: Turn) -> None:
        self._pay(turn.rewards)
        observations, infos = turn.observations, turn.infos
        if list(observations) != self._acting_names:
            self._change_players(list(observations))
        for name, seat, _ in self._acting:
            seat.see(observations[name], infos.get(name))
        for shown in self._checked:
            self._checksum = zlib.crc32(shown, self._checksum)

    def _change_players(self, names: list[Hashable]) -> None:
        """These players act next, and the others rest."""
        for name in names:
            if name not in self._columns:
                self.dialect.check_is_no_player(name)
        columns = {self._columns[name] for name in names if name in self._columns}
        active = self._frame.active[self._row]
        for name, seat, _ in self._acting:
            if self._columns[name] not in columns:
                seat.rest()
                active[self._columns[name]] = 0
        for column in columns:
            active[column] = 1
        self._acting_names = names
        self._acting = [self._players[column] for column in sorted(columns)]

    def _pay(self, rewards: Mapping[Hashable, Any]) -> None:
        if len(rewards) == len(self._seats) and type(rewards) is dict:
            try:
                self._write_rewards(self._checked[0], 0, *self._everyones(rewards))
                return
            except (KeyError, struct.error):
                pass  # Not one plain number for each player.
        self._rewards.fill(0)
        for name, reward in rewards.items():
            if name in self._columns:
                self._rewards[self._columns[name]] = _number(name, reward)
            else:
                self.dialect.check_is_no_player(name)
                self.strays.add(str(name))

    def _measure(self) -> None:
        figures = self._ask_metrics and self._run("metrics", call, self._ask_metrics)
        items = figures.items() if isinstance(figures, Mapping) else ()
        self.metrics = {str(key): float(value) for key, value in items if isinstance(value, Real)}
        self.metrics["episode_length"] = len(self._actions)


def _episode_seed(seed: int, episode: int) -> int:
    """From 1 to `MAX_SEED`, which every library accepts. Some take 0 for no seed."""
    digest = hashlib.blake2b(b"%d %d" % (seed, episode), digest_size=8).digest()
    return 1 + int.from_bytes(digest) % MAX_SEED


def _recorded_seed(record: Record) -> int:
    if record["version"] == 1:
        generator = np.random.default_rng([record["seed"] % 2**64, record["episode"]])
        return int(generator.integers(1, MAX_SEED))
    return int(record["episode_seed"])


def _number(player: Hashable, reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise bad_reward(player, reward) from None


def never_ending(steps: int) -> UnsupportedError:
    return UnsupportedError(
        f"an episode had not ended after {steps:,} steps. Returns and ε are sums over an episode, "
        "so set env.episode_length to the number of steps after which it is cut.",
        "episode_length",
    )


def bad_reward(player: Hashable, reward: Any) -> UnsupportedError:
    return UnsupportedError(f"the reward of {player} is {reward}. Return one finite number.")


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
