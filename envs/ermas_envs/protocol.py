"""The game protocol: what every batched game offers to trainers and adapters.

A game holds `members × envs` environments, member-major. Members may differ in any setting that
changes no array's shape. Players are numbered agents first, so the planner is player `n_agents`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict

from ermas_envs.device import Array, Device
from ermas_envs.errors import SettingError as SettingError
from ermas_envs.markov import MarkovGame
from ermas_envs.tasks import check_task

RoleName = Literal["agent", "planner"]
ROLES: tuple[RoleName, RoleName] = ("agent", "planner")
State = dict[str, NDArray[Any]]
"""Named arrays whose first axis is member-major, so that they split and join by member."""
Script = Callable[[Mapping[str, NDArray[Any]]], ArrayLike]
"""A policy that is written by hand. It gets the observations of n agents, as an array [n, …] for
each field and for `action_mask`, and returns their actions: [n], or [n, role.action_size]."""


class Section(BaseModel):
    """A part of a config. A field's docstring is its entry in the configuration reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


@dataclass(frozen=True)
class Field:
    """A named slice of an observation."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Role:
    """What a player sees and does. The fields lie end to end in one float32 vector."""

    fields: tuple[Field, ...]
    heads: tuple[int, ...]
    """The number of choices of each discrete action."""
    masked: bool = False
    period: int = 1
    """The player decides on the steps of an episode whose index is a multiple of this."""
    states: int = 0
    """How many different observations there are, if they can be numbered."""
    strides: tuple[int, ...] = ()
    """Then an observation's number is its dot product with these."""
    bounds: tuple[tuple[float, float], ...] = ()
    """The lowest and the highest value of each continuous action. These follow the `heads`."""
    commits: bool = False
    """The planner decides only at an episode's start, and the game repeats that action."""

    @property
    def features(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def logits(self) -> int:
        """The number of discrete choices in all, which is also the length of a mask."""
        return sum(self.heads)

    @property
    def outputs(self) -> int:
        """What a network must give: the logits, then two numbers for each continuous action."""
        return self.logits + 2 * len(self.bounds)

    @property
    def action_size(self) -> int:
        return len(self.heads) + len(self.bounds)

    @property
    def action_dtype(self) -> type[np.int32 | np.float64]:
        """Beside continuous actions, discrete ones are stored as whole floats."""
        return np.float64 if self.bounds else np.int32

    @property
    def has_choice(self) -> bool:
        return bool(self.bounds) or max(self.heads) > 1

    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([field.size for field in self.fields]).tolist()
        return {f.name: slice(end - f.size, end) for f, end in zip(self.fields, ends, strict=True)}


@dataclass(frozen=True)
class GameSpec:
    """The sizes of a game, known without building it."""

    n_agents: int
    episode_length: int
    agent: Role
    planner: Role
    bytes_per_env: int = 0
    """Rough size of one environment's state, observations aside."""
    bytes_per_member: int = 0
    open_ended: bool = False
    """Whether an episode may outlast `episode_length`, which is then only a typical length."""

    def role(self, name: RoleName) -> Role:
        return self.agent if name == "agent" else self.planner


class Normalisation(NamedTuple):
    """A network takes (features − mean) / scale. Both arrays end in [seats, features]."""

    mean: NDArray[np.float32]
    scale: NDArray[np.float32]


class PlayerLegend(NamedTuple):
    """A player's name, and its actions by name, in the order of its role's."""

    name: str
    heads: Mapping[str, Sequence[str]]
    """A label for each choice. Reports count choices with the same label together."""
    bounds: Mapping[str, tuple[float, float]] = {}
    """Each continuous action's range, in the units that a report shows."""


class Legend(NamedTuple):
    """The words with which a report describes what the players do."""

    players: Sequence[PlayerLegend]
    """The agents, then the planner."""
    grid: Mapping[str, int] = {}
    """For a `FiniteGame` whose agents' state is a cell, row-major: each axis's name and length."""
    outcomes: Mapping[str, str] = {}
    """The keys of `Game.metrics` that sum up an episode, each with its name."""
    policy: tuple[str, Mapping[str, str]] | None = None
    """A title and named metrics from 0 to 1, shown in place of the planner's actions."""


def numbered_legend(name: str, heads: Sequence[int], bounds: Sequence[Any] = ()) -> PlayerLegend:
    """For a player whose actions and choices have only numbers."""
    count = len(heads) + len(bounds)
    names = [f"action {index}" for index in range(count)] if count > 1 else [""]
    labels = ([str(choice) for choice in range(size)] for size in heads)
    continuous = dict(zip(names[len(heads) :], bounds, strict=False))
    return PlayerLegend(name, dict(zip(names, labels, strict=False)), continuous)


class GameSettings(Section, ABC):
    """The `env` section of a config, and what a game declares about itself."""

    config_defaults: ClassVar[Mapping[str, Any]] = {}
    """This game's defaults for the other sections, by dotted key, such as `agent_policy.lr`."""
    commitment_defaults: ClassVar[Mapping[str, Any]] = {}
    """Those that differ when the planner commits."""
    keeps_its_learner: ClassVar[bool] = False
    """Whether its `config_defaults` for the learner also hold under the method `ermas`, which
    otherwise chooses its own from the game's sizes."""
    changed_defaults: ClassVar[tuple[str, ...]] = ()
    """The dotted keys whose defaults differ between releases. A stored run keeps its values."""
    training_aids: ClassVar[Mapping[str, Any]] = {}
    """The keys of this section that help in training or make agents imperfect, each with the value
    that switches it off. Evaluations and audits start from these values."""
    planner_keys: ClassVar[Mapping[str, Any]] = {}
    """The keys of this section that belong to the planner, each with the value that lets a network
    decide. A planner takes its values along into an evaluation."""
    built_in_planners: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Planners that the game plays itself. Each name has its values of `planner_keys`."""
    trained_weights: ClassVar[Path | None] = None
    """A folder of runs that come with the game, which users name as `trained:NAME`."""
    caveats: ClassVar[tuple[str, ...]] = ()
    """What a reader of any result from this game must know. They open its reports."""

    @abstractmethod
    def spec(self) -> GameSpec: ...

    @abstractmethod
    def game_class(self) -> type["Game"]:
        """Imported on demand, so that reading a config does not load Numba."""

    def ermas_defaults(self, commits: bool) -> Mapping[str, Any]:
        """This game's defaults that differ from those which the method `ermas` chooses."""
        return {}

    def batch_key(self) -> Hashable:
        """Settings with equal keys may be members of one game. By default they must be equal."""
        return self.model_dump_json()

    def task_keys(self) -> tuple[str, ...]:
        """The dotted keys that `Game.set_task` may change."""
        return ()

    def agents_present(self) -> int:
        """How many agents take part: the first so many. The others' seats stay empty."""
        return self.spec().n_agents

    def locate_files(self, find: Callable[[str], Path | None]) -> Self:
        """A copy with absolute paths, and their files checked. `find` gives None for no file."""
        return self

    def input_files(self) -> dict[str, Path]:
        """Each file that the game reads, under a name that does not depend on where it lies.

        Their content decides whether a stored result still belongs to these settings.
        """
        return {}

    def behaviour(self) -> list[float]:
        """Numbers that change when the game does although its settings and `input_files` do not."""
        return []

    def notices(self) -> list[str]:
        """What a user should be told once about how these settings are interpreted."""
        return []

    def check_learnable(self) -> None:
        """Raise `SettingError` if a new run would give wrong results. Stored runs still open."""

    def normalisation(self, role: RoleName, pooled: bool) -> Normalisation | None:
        """What brings the role's features near ±1, or None if they are. With `pooled`, all seats
        get the same one, as a shared policy needs. A game that has one implements `normalise`."""
        return None

    def shows_planner(self) -> bool:
        """Whether the agents observe the planner's action already. If not, commitment adds it."""
        return False

    def hides_planner(self) -> bool:
        """Whether the planner's action is known to move agents' rewards before they can see it."""
        return False

    def scripts(self) -> Mapping[str, Script]:
        """By name, good ways for an agent to play that a probe might never learn by itself."""
        return {}

    def legend(self) -> Legend:
        """By default, players and actions are numbered."""
        spec = self.spec()
        roles = {f"agent {i}": spec.agent for i in range(spec.n_agents)} | {"planner": spec.planner}
        return Legend([numbered_legend(n, role.heads, role.bounds) for n, role in roles.items()])

    def stretched(self, factor: float) -> Self:
        """A copy whose schedules, if it has any, last `factor` times as long."""
        return self

    def for_team(self, seed: int) -> Self:
        """The settings of one team, for games that give each team its own random variation."""
        return self

    def exact_form(self) -> Literal["markov", "normal_form", "mechanism"] | None:
        """Which exact solver audits this game. Without one, audits train adversary teams."""
        return None if self.markov_size() is None else "markov"

    def markov_size(self) -> tuple[int, int] | None:
        """The numbers of states and of joint actions with every agent present, or None."""
        return None

    def payoffs(self) -> NDArray[np.float64] | None:
        """If the game repeats one round without state: its rewards, [A_0, …, A_p, players]."""
        return None

    def markov(self) -> MarkovGame:
        """The game of the agents who are present, as tables. Ask `markov_size` first."""
        raise NotImplementedError(f"{type(self).__name__} has no Markov form")


class Observation(NamedTuple):
    """Buffers that the next `observe` of the same role overwrites. `seats` is 1 for the planner."""

    features: Array
    """float32 [environments, seats, role.features]"""
    mask: Array | None
    """uint8 [environments, seats, role.logits], 1 where allowed; None if the role is unmasked"""


class Game(ABC):
    """A batch of environments. Call `reset`, then loop over `observe`, `step` and `restart`."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        """A subclass may add Python code to a step, so it does not inherit `independent_steps`."""
        super().__init_subclass__(**keywords)
        if "independent_steps" not in vars(cls):
            cls.independent_steps = vars(Game)["independent_steps"]  # type: ignore[method-assign]

    def __init__(self, settings: Sequence[Any], envs: int, device: Device):
        """`settings` holds one `GameSettings` per member, and `envs` counts per member."""
        self.settings = tuple(settings)
        self.spec: GameSpec = settings[0].spec()
        self.device = device
        self.members = len(settings)
        self.envs = envs
        self.size = self.members * envs
        players = self.spec.n_agents + 1
        self.rewards = device.zeros((self.size, players), np.float64)
        """The last step's rewards."""
        self.done = device.zeros(self.size, np.uint8)
        """1 where the last step ended an episode."""
        self.active = device.put(np.ones((self.size, players), np.uint8))
        """1 where a player takes part in the next step."""
        self.reward_offsets: NDArray[np.float64] | None = None
        """[members, players]: a typical reward, which the learner subtracts from each one.

        Then a constant in the rewards changes nothing that is learned. Set it only if all episodes
        are equally long, since otherwise that constant is an incentive.
        """

    @abstractmethod
    def reset(self, seeds: NDArray[np.int64]) -> None:
        """Seed each environment's stream and start an episode. What `follow` copies persists."""

    @abstractmethod
    def observe(self, role: RoleName) -> Observation: ...

    @abstractmethod
    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        """Advance all environments, and fill `rewards` and `done`.

        Actions are [environments, seats, role.action_size], of `role.action_dtype`. The planner's
        count only if `planner_acts`.
        """

    @abstractmethod
    def restart(self) -> None:
        """Start the next episode wherever one has just ended. Cheap when none has."""

    @abstractmethod
    def state(self) -> State:
        """Everything needed to continue exactly, as NumPy copies."""

    @abstractmethod
    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None: ...

    @property
    def planner_acts(self) -> bool:
        """Whether the planner decides in the next step. Known without asking the device."""
        return True

    @property
    def steady_steps(self) -> int:
        """How many of the coming steps a GPU may replay from a recording of any such step.

        They all launch the same kernels with the same arguments, and no other step launches fewer.
        A planner with a `period` decides in none of them.
        """
        return 0

    @property
    def independent_steps(self) -> bool:
        """Whether a CPU thread may take its own environments through all the `steady_steps`.

        In such a step, `observe`, `step` and `restart` must change arrays only through kernels
        that run once for each environment and touch no other. If the planner has a `period`, no
        episode may end in it. Each class must promise this for itself.
        """
        return False

    def replayed(self, steps: int) -> None:  # noqa: B027
        """Take note of steady steps that the device took without a call of `step`."""

    def get_task(self) -> tuple[Any, ...]:
        """Each member's settings in force."""
        return self.settings

    def set_task(self, settings: Sequence[Any]) -> None:
        """Give each member settings that differ from its own only in `task_keys`. Then `reset`.

        A game with such keys extends this, and writes the values into the arrays that it has.
        """
        for old, new in zip(self.settings, settings, strict=True):
            check_task(old, new)
        self.settings = tuple(settings)

    def seat_present_agents(self) -> NDArray[np.int32]:
        """Bring `active` into line with the settings. Returns each member's number of agents."""
        counts = np.array([each.agents_present() for each in self.settings], np.int32)
        active = np.arange(self.spec.n_agents + 1) < counts[:, None]
        active[:, -1] = True
        self.device.write(self.active, active.astype(np.uint8).repeat(self.envs, axis=0))
        return counts

    def follow(self, other: "Game", sources: NDArray[np.int64]) -> None:  # noqa: B027
        """Give member m what outlives episodes (counters, buffers) in `other`'s `sources[m]`."""

    def normalise(self, role: RoleName, by_member: Normalisation | None) -> None:  # noqa: B027
        """From now on, `observe` gives normalised features. `follow` takes this over."""

    def synchronise(self) -> None:  # noqa: B027
        """Share statistics among each member's environments. Called between PPO iterations."""

    def metrics(self) -> list[dict[str, float]]:
        """For each member, the game's own figures, averaged over its latest finished episodes."""
        return [{} for _ in range(self.members)]

    def recorder(self) -> "Recorder | None":
        """Something that logs the first environment's episode, if the game has dense logs."""
        return None


class Recorder(ABC):
    """Logs one episode: create it after `reset`, and call `after_step` after each step."""

    @abstractmethod
    def after_step(self, agent_actions: Array, planner_actions: Array) -> None: ...

    @abstractmethod
    def save(self, stem: Path, pictures: bool) -> list[Path]:
        """Write the log, and pictures if asked, to files whose names start with `stem`."""


class FiniteGame(Game):
    """A game whose observations are a function of a small state index.

    A trainer can then evaluate each network once per state, and play whole rollouts in one kernel
    by calling the game's `step_rule` and `restart_rule` on `arrays`.
    """

    step_rule: Callable[..., None]
    """(env, arrays, agent_actions, planner_actions): what `step` does to one environment."""
    restart_rule: Callable[..., None]
    """(env, arrays): what `restart` does to one environment."""
    arrays: Any
    """A named tuple with at least `rewards`, `done` and `seen`: int32 [environments, 2], the
    agents' and the planner's state index."""
    state_is_seat: ClassVar[bool] = False
    """Whether nothing changes from step to step. Then `seen` is 0, and agent i is in state i."""

    @abstractmethod
    def states(self, role: RoleName) -> int:
        """How many values the role's state index takes."""

    @abstractmethod
    def observation_table(self, role: RoleName) -> NDArray[np.float32]:
        """The observation in each state: [states, role.features]."""

    def mask_table(self, role: RoleName) -> NDArray[np.uint8] | None:
        """The mask in each state, [states, role.logits], if the role has masks."""
        return None
