"""Step copies of a user's environment, each with a record from which to replay its episode."""

import hashlib
import json
import math
import struct
import time
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from itertools import chain, pairwise
from numbers import Real
from operator import call, itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.external.dialects import Dialect, Factory, Turn, UnsupportedError
from ermas_envs.external.generators import (
    GlobalGenerators,
    Libraries,
    Shelter,
    held_generators,
    reseed,
    sandbox,
)
from ermas_envs.external.seats import Player, Seat
from ermas_envs.protocol import GameSpec
from ermas_envs.user_code import cached, raised

RECORD_VERSION = 2
MAX_SEED = 2**31 - 1
ENDLESS = 10_000
"""An episode that lasts this many steps, and ten times its usual length, is taken never to end."""

Record = dict[str, Any]
Cut = Literal["config", "own", None]


class Recipe(NamedTuple):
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

    def agents_present(self) -> int:
        task = json.loads(self.task or "{}")
        count = task.get("active_agents") if isinstance(task, dict) else None
        return count if type(count) is int else self.spec.n_agents


class Frame(NamedTuple):
    """What copies show. Each array has a row for each copy, with its players' values end to end."""

    features: NDArray[np.float32]
    masks: NDArray[np.uint8]
    active: NDArray[np.uint8]
    rewards: NDArray[np.float64]
    done: NDArray[np.uint8]

    @classmethod
    def empty(cls, spec: GameSpec, size: int) -> "Frame":
        agents, agent, planner = spec.n_agents, spec.agent, spec.planner
        return cls(
            np.zeros((size, agents * agent.features + planner.features), np.float32),
            np.zeros((size, agents * agent.logits + planner.logits), np.uint8),
            np.zeros((size, agents + 1), np.uint8),
            np.zeros((size, agents + 1), np.float64),
            np.zeros(size, np.uint8),
        )

    def by_role(self, agent_features: int, agent_logits: int) -> list[tuple[Any, Any]]:
        """Views of the features and of the masks: [copies, seats, …] for agents and planner."""
        size, players = self.active.shape
        views = []
        for rows, width in (self.features, agent_features), (self.masks, agent_logits):
            end = (players - 1) * width
            views.append((rows[:, :end].reshape(size, players - 1, width), rows[:, None, end:]))
        return views


@cached
def players_of(factory: Factory) -> dict[str, Player]:
    """By their names as text. The copy that tells them plays no episode, as it may need a reset."""
    with sandbox("reading its players and spaces"):
        env = Dialect(factory.build())
        found = [
            Player(n, env.space("observation", n), env.space("action", n)) for n in env.players
        ]
    env.close()
    if len({str(player.name) for player in found}) < max(len(found), 2):
        raise UnsupportedError(
            f"its players are {env.players}, but training needs a planner and at least one agent, "
            "each with its own name."
        )
    return {str(player.name): player for player in found}


@cached
def seats_of(recipe: Recipe) -> list[Seat]:
    *agents, planner = (players_of(recipe.factory)[name] for name in recipe.players)
    return [*(Seat(each, recipe.spec.agent) for each in agents), Seat(planner, recipe.spec.planner)]


class Environment:
    """One copy, which shows itself in one row of a frame. Call it through `Copies.call`."""

    def __init__(self, recipe: Recipe, row: Frame):
        self._recipe, self._row, spec = recipe, row, recipe.spec
        names = [player.name for player in players_of(recipe.factory).values()]
        self.dialect = Dialect(recipe.factory.build(), names)
        weakref.finalize(self, self.dialect.close).atexit = False
        self._seats = seats_of(recipe)
        self._columns = {seat.player.name: column for column, seat in enumerate(self._seats)}
        views = row.by_role(spec.agent.features, spec.agent.logits)
        self._features, self._masks = ([*agents[0], *planner[0]] for agents, planner in views)
        self._resting_masks = np.concatenate([seat.resting_mask for seat in self._seats])
        self._firsts = [column * spec.agent.action_size for column in range(len(self._seats))]
        """Where each player's action begins in a row of all their actions."""
        readers = map(Seat.reader, self._seats, self._firsts)
        wholes = map(Seat.whole, self._seats, self._features)
        self._players = list(zip(self._columns, readers, wholes, strict=True))
        self._change_players([])
        self._has_masks = False
        self._everyones = itemgetter(*self._columns)
        self._write_rewards = struct.Struct(f"{len(self._seats)}d").pack_into
        self._bytes = self._row.rewards.data, self._row.features.data
        self._seed = self._episode = self._episode_seed = self._checksum = 0
        self._actions: list[tuple[float, ...]] = []
        """Unlike lists, stored tuples cost no garbage collection."""
        methods = map(self.dialect.method, ("save_state", "load_state", "metrics"))
        self._save, self._load, self._ask_metrics = methods
        self.generators = GlobalGenerators(recipe.libraries) if recipe.libraries else None
        self.carried: str | None = None
        """What `save_state` gave before this episode, as JSON."""
        self._inherited: str | None = None
        self.metrics: dict[str, float] = {}
        self.strays: set[str] = set()
        """The names under which it has paid rewards to no player."""
        self.is_over = False
        """Whether the environment itself has ended the episode."""
        self._task: str | None = None
        if recipe.task:
            with sandbox("get_task"):
                self._first_task = deepcopy(self.dialect.attribute("get_task")())
                self._task = as_json(self._first_task)
        self.set_task(recipe.task)
        if recipe.keeps_generators and not held_generators(self.dialect.env):
            with sandbox("reset"):
                self.dialect.reset(1)  # It makes them in its first one.
        self._held = held_generators(self.dialect.env) if recipe.keeps_generators else []

    def set_task(self, task: str | None) -> None:
        self.metrics = {}  # They were another task's.
        if task is not None and task != self._task:
            with sandbox(f"set_task({task})"):
                self.dialect.attribute("set_task")(_shaped_like(self._first_task, json.loads(task)))
            self._task = task
        self._limit = length = self._recipe.spec.episode_length
        if self._recipe.cut == "own":  # A task may change it.
            self._limit = self.dialect.count("episode_length") or length
        elif self._recipe.cut is None:
            self._limit = max(ENDLESS, 10 * length)

    def inherit(self, state: str | None) -> None:
        """What `load_state` is to be given before the next episode."""
        self._inherited = state

    def reset(self, seed: int, episode: int = 0, episode_seed: int | None = None) -> None:
        self._seed, self._episode, self._actions, self._checksum = seed, episode, [], 0
        self._episode_seed = episode_seed or _episode_seed(seed, episode)
        self._row.done[0] = 0
        if self.generators:
            self.generators.seed(self._episode_seed)
        if self._save and self._load:
            if self._inherited is not None:
                self._run("load_state", self._load, json.loads(self._inherited))
            self.carried = self._run("save_state", lambda save: as_json(save()), self._save)
            self._inherited = None
        reseed(self._held, self._episode_seed)
        self._show(self._run("reset", self.dialect.reset, self._episode_seed))

    def restart(self, is_done: bool = True) -> None:
        if is_done:
            self.reset(self._seed, self._episode + 1)

    def step(self, agent_actions: Sequence[float], planner_actions: Sequence[float] = ()) -> None:
        self._actions.append(row := (*agent_actions, *planner_actions))
        actions = {name: read(row) for name, read, _ in self._acting}
        self._show(self._run("step", self.dialect.step, actions))
        if self.is_over or len(self._actions) >= self._limit:
            if not self.is_over and self._recipe.cut is None:
                raise never_ending(self._limit)
            self._row.done[0] = 1
            own = self._ask_metrics and self._run("metrics", call, self._ask_metrics)
            items = own.items() if isinstance(own, Mapping) else ()
            self.metrics = {str(key): float(each) for key, each in items if isinstance(each, Real)}
            self.metrics["episode_length"] = len(self._actions)

    def record(self) -> Record:
        """Plain JSON values."""
        players = [slice(*pair) for pair in pairwise([*self._firsts, None])]
        return {
            "version": RECORD_VERSION,
            "seed": self._seed,
            "episode": self._episode,
            "episode_seed": self._episode_seed,
            "actions": [[row[player] for player in players] for row in self._actions],
            "carried": self.carried,
            "inherited": self._inherited,
            "metrics": self.metrics,
            "checksum": self._checksum,
        }

    def replay(self, record: Record) -> None:
        """Play a recorded episode again. One that goes another way is left where it ends."""
        self._inherited = record["carried"]
        self.reset(record["seed"], record["episode"], _recorded_seed(record))
        self._inherited = record["inherited"]
        for choices in record["actions"]:
            try:
                if not self._row.done[0]:
                    self.step(tuple(chain.from_iterable(choices)))
            except InputError:  # Such an episode may forbid these actions.
                self._row.done[0] = 1

    def restore(self, record: Record) -> bool:
        """Return to a stored record. True if its episode came out the same."""
        self.replay(record)
        is_same = self._checksum == record["checksum"]
        if not is_same and self._row.done[0]:
            self._inherited = None
            self.restart()
        self._inherited, self.metrics = record["inherited"], record["metrics"]
        return bool(is_same)

    def _run(self, subject: str, function: Callable[[Any], Any], argument: Any) -> Any:
        """Call the user's code. `subject` names it in an error."""
        try:
            if self.generators is None:
                return function(argument)
            with self.generators:
                return function(argument)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise raised(subject, error) from error

    def _show(self, turn: Turn) -> None:
        observations, masks, rewards, self.is_over = turn
        self._pay(rewards)
        if list(observations) != self._acting_names:
            self._change_players(list(observations))
        may_copy = not (masks or self._has_masks)
        for name, _, whole in self._acting:
            seen = observations[name]
            if may_copy and type(seen) is np.ndarray and whole is not None:
                try:
                    if seen.shape == whole.shape:
                        whole[...] = seen
                        continue
                except (TypeError, ValueError):
                    pass  # The seat names the fault.
            column = self._columns[name]
            arrays = self._features[column], self._masks[column]
            self._has_masks |= self._seats[column].see(seen, masks.get(name), *arrays)
        self._checksum = zlib.crc32(self._bytes[1], zlib.crc32(self._bytes[0], self._checksum))

    def _change_players(self, names: list[Hashable]) -> None:
        """These players act next. The others see zeros, and may take only their first action."""
        row, self._acting_names = self._row, names
        row.features[:], row.masks[:], row.active[:] = 0, self._resting_masks, 0
        for name in set(names) - self._columns.keys():
            self.dialect.check_is_no_player(name)
        columns = sorted([self._columns[name] for name in names if name in self._columns])
        for column in columns:
            row.active[0, column], self._masks[column][:] = 1, self._seats[column].free_mask
        self._acting = [self._players[column] for column in columns]

    def _pay(self, rewards: Mapping[Hashable, Any]) -> None:
        if len(rewards) == len(self._seats) and type(rewards) is dict:
            try:
                self._write_rewards(self._bytes[0], 0, *self._everyones(rewards))
                return
            except (KeyError, struct.error):
                pass  # Not one plain number for each player.
        self._row.rewards.fill(0)
        for name, reward in rewards.items():
            if name in self._columns:
                self._row.rewards[0, self._columns[name]] = _number(name, reward)
            else:
                self.dialect.check_is_no_player(name)
                self.strays.add(str(name))

    def check_is_finite(self) -> None:
        for name, column in self._columns.items():
            if not np.isfinite(reward := self._row.rewards[0, column]):
                raise _bad_reward(name, reward)
            if not np.isfinite(self._features[column]).all():
                raise UnsupportedError(f"the observation of {name} holds NaN or infinity.")


class Copies:
    """Environments that step in this process. Each closes when they are dropped."""

    def __init__(self, recipes: Sequence[Recipe]):
        self._frame = Frame.empty(recipes[0].spec, len(recipes))
        rows = (Frame._make(each[k : k + 1] for each in self._frame) for k in range(len(recipes)))
        self.environments = list(map(Environment, recipes, rows))
        self._shelter, self.libraries = Shelter(), recipes[0].libraries
        self.seconds = 0.0
        """Spent in calls so far."""

    def call(self, method: Callable[..., Any], *arguments: Any) -> tuple[Frame, list[Any]]:
        """What the copies show after each has run a method of `Environment`, and its results.

        Each argument has an entry for each copy, so the copies can be cut into several parts. The
        next call overwrites the frame.
        """
        with self._shelter:
            started = time.perf_counter()
            results = list(map(method, self.environments, *arguments))
            self.seconds += time.perf_counter() - started
        if not self._shelter.used <= self.libraries:
            # For the first time, an environment has drawn from a global generator. Play the
            # episodes again, as if each copy had had its own from the start.
            self.libraries |= self._shelter.used
            for environment in self.environments:
                environment.generators = GlobalGenerators(self.libraries)
            if method is Environment.restore:
                return self.call(method, *arguments)
            self.call(lambda environment: environment.replay(environment.record()))
        # Any NaN or infinity shows in a sum of squares, which is quicker than a test of each.
        features, rewards = self._frame.features, self._frame.rewards
        if not math.isfinite(np.vdot(features, features) + np.vdot(rewards, rewards)):
            for environment in self.environments:
                environment.check_is_finite()
        return self._frame, results


Call = Callable[..., tuple[Frame, list[Any]]]
"""Behaves as `Copies.call`."""
Host = Callable[[Sequence[Recipe]], Call]
"""Builds the environments of one game, wherever it likes."""


def in_this_process(recipes: Sequence[Recipe]) -> Call:
    return Copies(recipes).call


current_host: ContextVar[Host] = ContextVar("host", default=in_this_process)


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    """Games that are built inside this block get their environments from `host`."""
    token = current_host.set(host)
    try:
        yield
    finally:
        current_host.reset(token)


def _episode_seed(seed: int, episode: int) -> int:
    """From 1 to `MAX_SEED`, which every library accepts. Some take 0 for no seed."""
    digest = hashlib.blake2b(b"%d %d" % (seed, episode), digest_size=8).digest()
    return 1 + int.from_bytes(digest) % MAX_SEED


def _recorded_seed(record: Record) -> int:
    if record["version"] > RECORD_VERSION:
        raise UnsupportedError("a newer version of ermas saved this run. Upgrade to resume it.")
    if record["version"] == 1:
        generator = np.random.default_rng([record["seed"] % 2**64, record["episode"]])
        return int(generator.integers(1, MAX_SEED))
    return int(record["episode_seed"])


def _number(player: Hashable, reward: Any) -> float:
    with suppress(TypeError, ValueError):
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    raise _bad_reward(player, reward)


def _bad_reward(player: Hashable, reward: Any) -> UnsupportedError:
    return UnsupportedError(f"the reward of {player} is {reward}. Return one finite number.")


def never_ending(steps: int) -> UnsupportedError:
    return UnsupportedError(
        f"an episode had not ended after {steps:,} steps. Returns and ε are sums over an episode, "
        "so set env.episode_length to the number of steps after which it is cut.",
        "episode_length",
    )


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
