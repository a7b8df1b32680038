"""The sections of a config. A key without a default here gets one from `defaults.py`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    model_serializer,
    model_validator,
)

from ermas.config.curriculum import CurriculumStage
from ermas.config.policy import (
    MAX_COUNT,
    MAX_FLOAT32,
    AgentPolicy,
    Count,
    Fraction,
    NonNegative,
    PlannerPolicy,
    PolicySettings,
    Positive,
    only,
)
from ermas.config.population import PopulationSettings
from ermas.config.spelling import WEIGHT_KEYS as WEIGHT_KEYS
from ermas_envs import user_code
from ermas_envs.commitment.settings import CommittedSettings
from ermas_envs.deviations import BUILT_IN
from ermas_envs.errors import InputError
from ermas_envs.protocol import GameSettings, RoleName, Section, SettingError
from ermas_envs.stakes import parse_share, share_of, stakes_of
from ermas_envs.tasks import task_of
from ermas_envs.user_code import UserCode

STAGE_SECTIONS = ("env", "general", "ermas", "agent_policy", "planner_policy", "trainer")
BUILT_IN_METHODS = ("ermas", "ermas_paper", "exact", "ppo")
FIRST_COMMITMENT_BONUS, FIRST_ERMAS_BONUS, FALLING_SHARE, LEAST_BONUS = 1.0, 0.1, 0.8, 1e-3

WeightsPath = Annotated[str | None, AfterValidator(lambda path: (path or "").strip() or None)]

CONSTANT = "constant:"


class ConflictError(SettingError):
    """Two keys disagree. The message names the line of whichever the user set last."""

    def __init__(self, key: str, other: str, message: str):
        super().__init__(tuple(key.split(".")), message)
        self.other = tuple(other.split("."))


class GeneralSettings(Section):
    """The budget, who learns, and where weights come from."""

    episodes: Count
    """The budget: episodes' worth of training steps, summed over teams. Probes are extra. It is
    rounded up to whole outer iterations."""
    schedule_episodes: Count | None = None
    """The budget that the schedules were written for: they stretch by `episodes` over this."""
    train_planner: bool = True
    """False freezes the planner."""
    planner_commits: bool | None = None
    """The planner draws one action for a whole episode, the agents see it, and it is credited with
    the whole return. Null is false. `ppo` and `ermas_paper` then warn if the agents do not see
    the action, since their planners do not learn to deter."""
    train_agents: bool = True
    """False freezes the agents."""
    num_training_agents: int = -1
    """How many evenly spaced agents supply gradients to a shared policy. -1 is all."""
    restore_tf_weights_agents: WeightsPath = None
    """Start the agents from a run directory, a checkpoint or a published weight file. Of a sweep,
    the teams of a training, or the seeds of an evaluation, take the runs in turn."""
    restore_tf_weights_planner: WeightsPath = None
    """The same for one planner. With `constant:K`, a new planner starts near that action."""
    remap: bool = False
    """Accept the older layer names in published weight files."""
    ckpt_frequency_steps: Count
    """Environment steps between the checkpoints that are kept. Others come in between."""


_EPSILON: TypeAdapter[float] = TypeAdapter(
    Annotated[float, Field(ge=-MAX_FLOAT32, le=MAX_FLOAT32, allow_inf_nan=False)]
)


def _number_or_share(value: Any) -> float | str:
    try:
        is_share = isinstance(value, str) and parse_share(value) is not None
    except InputError:
        raise ValueError("must be a number, or a share such as 5%") from None
    return str(value) if is_share else _EPSILON.validate_python(value)


class ErmasSettings(Section):
    """The keys of the built-in methods."""

    use_ermas: bool = False
    """The published switch. True chooses the `method` `ermas`, and false `ppo`."""
    epsilon: Annotated[float | str, BeforeValidator(_number_or_share)]
    """The regret ε that each agent may have, as an undiscounted episode sum. It may be negative.
    `5%` is that share of the episode length × the standard deviation of an agent's reward."""
    teams: Count
    """How many teams of agents face the one planner."""
    epsilon_fractions: tuple[Fraction, ...] = ()
    """Each team's ε, as a fraction of `epsilon`. A team at 0 is selfish. The list repeats if there
    are more teams. Empty gives every team the whole ε."""
    robustness: float | None = Field(None, ge=0, le=1)
    """The share of the planner's weight that is on hostile agents: 0 aims at the best return with
    selfish agents, and 1 at the best worst case. Null weighs all teams alike, and in the exact
    method is 0.5."""
    team_restart_iterations: Count | None
    """Every so many outer iterations one team gets new agents. Null is never."""
    inner_main_iterations: Count
    """PPO iterations of the teams and the planner in one outer iteration."""
    initial_lambda: NonNegative
    """Each multiplier's first value. In `ermas` its unit is the standard deviation of the planner's
    rewards over that of the agents'."""
    freeze_alpha: bool = False
    """Keep the multipliers fixed."""
    max_probes: Count
    """With more agents than this, they take turns to be probed."""
    max_checked_agents: Count | None = None
    """After training, and in `eval` and `audit`, the pool of deviations measures the regret of at
    most so many evenly spaced agents. Null is all, at a cost in the square of their number."""
    log_exact_regret: bool = False
    """Also log the exact regret, where the game allows."""
    exploration: NonNegative | None = None
    """The share of ε that agents and probes give up to keep trying every action."""
    temperature: Positive | None = None
    """How evenly the planner weighs its teams: one whose L is higher by this share of the planner's
    stakes counts e times less."""
    restart_in_turn: bool | None = None
    """Restart the oldest team, and not the one that counts least. It suits a planner with many
    weaknesses, of which a team finds just one."""
    alpha_lr: NonNegative | None
    """The published rule's step size: λ ← clip(λ + `alpha_lr`·(regret − ε), 0, 100). Null takes a
    rule that needs no step size, and works at any scale of the rewards."""
    regret: Literal["probe", "pool", "exact"]
    """What drives the multipliers: the published probes, a pool of deviations that is exact where
    the game has tables, or only the exact regret."""
    inner_me_iterations: Count
    """PPO iterations of each probe in one outer iteration."""
    use_me_trainers: bool = True
    """Train probes to estimate regret."""
    use_me_weight_sync: bool = True
    """Start each probe from its agent's current policy. False keeps the probe's own."""
    use_meta: bool
    """After training, step each agent's policy away from its probe's."""
    metascale: NonNegative = 0.2
    """The size of that step is min(`metascale`·λ, 2)."""
    mix: Literal["standardised", "raw"] = "standardised"
    """Whether the two advantages are standardised before mixing. Raw gives λ reward units."""
    episodes_per_sweep: Count | None = None
    """How much of `general.episodes` one update uses up. Null is 25."""


class TrainerSettings(Section):
    """Batch sizes and the seed."""

    seed: int | None = Field(None, ge=0, le=MAX_COUNT)
    """Null draws a seed and records it."""
    num_workers: int = Field(ge=0, le=MAX_COUNT)
    """A member has `num_workers` × `num_envs_per_worker` environments. 0 counts as 1."""
    num_envs_per_worker: Count = 4
    """See `num_workers`."""
    train_batch_size: Count
    """Environment steps per PPO iteration. Nothing has to divide evenly."""
    sgd_minibatch_size: Count | None
    """Every policy takes ⌈`train_batch_size` / this⌉ minibatches per epoch. Null is one."""
    num_sgd_iter: Count = 1
    """Epochs per PPO iteration."""
    evaluation_num_episodes: Count
    """Episodes behind each estimate of regret."""
    final_episodes: Count | None = None
    """Episodes behind the final figures of `summary.json`. Null is `evaluation_num_episodes`."""
    short_episodes: bool = False
    """Start new episodes for every PPO iteration, which spreads training over the first states.
    The critic stands in for the rest of each episode. Tests and audits play whole episodes."""
    fast_paths: bool = True
    """False runs the plain rollout and PPO update, without fused kernels, tables or CUDA graphs."""
    batch_mode: Literal["truncate_episodes"] = "truncate_episodes"
    """Episodes continue from one batch into the next."""
    observation_filter: Literal["NoFilter"] = "NoFilter"
    """Observations reach the networks as they are."""
    no_done_at_end: Annotated[bool, only(False)] = False
    """Only false: an episode's end is terminal."""
    shuffle_sequences: Annotated[bool, only(True)] = True
    """Only true: minibatches are shuffled."""
    rollout_fragment_length: Count
    """No effect on the native engine."""
    evaluation_num_workers: int = Field(ge=0)
    """No effect on the native engine."""
    metrics_smoothing_episodes: Count | None = None
    """No effect on the native engine."""

    @property
    def envs(self) -> int:
        """Environments per member."""
        return max(self.num_workers, 1) * self.num_envs_per_worker

    @property
    def steps_per_env(self) -> int:
        return -(-self.train_batch_size // self.envs)

    @property
    def minibatches(self) -> int:
        return -(-self.train_batch_size // (self.sgd_minibatch_size or self.train_batch_size))

    @model_validator(mode="after")
    def _minibatch_fits(self) -> Self:
        if self.sgd_minibatch_size and self.sgd_minibatch_size > self.train_batch_size:
            raise ConflictError(
                "sgd_minibatch_size",
                "train_batch_size",
                f"{self.sgd_minibatch_size} is larger than trainer.train_batch_size, "
                f"{self.train_batch_size}. Use a smaller minibatch or a larger batch.",
            )
        return self


class MethodSettings(Section):
    """The training method. Write just its name, or `code` and `settings` for one of your own."""

    built_in: Literal["ermas", "ermas_paper", "exact", "ppo"] | None = None
    code: UserCode | None = None
    """`module:Class`, a subclass of `ermas.methods.Method`."""
    settings: dict[str, Any] = {}  # noqa: RUF012
    """Values for the fields of that class's `Settings`."""

    @property
    def name(self) -> str:
        return self.code or self.built_in or "ppo"

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and ("code" not in given or "built_in" in given):
            raise SettingError(
                "code", "is missing. To choose a built-in method, write method: NAME."
            )
        if isinstance(given, str) and ":" not in given and given not in BUILT_IN_METHODS:
            raise SettingError(
                (), f"is {given}, but must be {', '.join(BUILT_IN_METHODS)} or your module:Class."
            )
        return {"code" if ":" in given else "built_in": given} if isinstance(given, str) else given

    @model_serializer(mode="wrap")
    def _as_written(self, dump: SerializerFunctionWrapHandler) -> Any:
        return self.built_in or {k: v for k, v in dump(self).items() if k != "built_in"}


class OwnDeviation(Section):
    """A deviation of your own."""

    code: UserCode
    """`module:Class`, a subclass of `ermas_envs.deviations.Deviation`."""
    strength: NonNegative
    """Passed to that class. 0 is off."""


def _check_deviations(section: Any) -> Any:
    """A built-in name has a strength, and any other name a `code` and a `strength`."""
    if not isinstance(section, Mapping):
        return {} if section is None else section
    for name, given in section.items():
        if name in BUILT_IN:
            most = min(BUILT_IN[name].most, MAX_FLOAT32)
            if not isinstance(given, int | float) or not 0 <= given <= most:
                raise SettingError(name, f"must be a number from 0 to {most:g}.")
        elif isinstance(given, Mapping):
            try:
                OwnDeviation.model_validate(given)
            except ValidationError as error:
                fault = error.errors()[0]
                problem = "is missing" if fault["type"] == "missing" else fault["msg"]
                raise SettingError((name, *fault["loc"]), f"{problem}.") from None
        elif not isinstance(given, OwnDeviation):
            raise SettingError(
                name,
                f"is none of the built-in deviations: {', '.join(BUILT_IN)}. Write your own as "
                "{code: module:Class, strength: 0.5}.",
            )
    return section


DeviationSection = Annotated[dict[str, float | OwnDeviation], BeforeValidator(_check_deviations)]


class Metadata(Section):
    """Labels for the run. They do not affect training."""

    project: str | None = None
    """The W&B project."""
    group: str | None = None
    """The W&B group."""
    entity: str | None = None
    """The W&B user or team."""
    experiment: str | None = None
    """The experiment that the run belongs to."""
    version: str | None = None
    """Its version, kept as written."""
    name: str | None = None
    """The run's name."""


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w([\w.-]{0,58}\w)?", name):
        raise ValueError("names a folder: use up to 60 letters, digits and _, with - or . inside")
    return name


class Stage(Section):
    """One phase of training, run on its own. Its sections are merged over the rest."""

    name: Annotated[str, AfterValidator(_folder_name)]
    """Unique, and safe as a folder name."""
    share: Positive
    """Its part of `general.episodes` and `general.schedule_episodes`. Shares are normalised."""
    method: MethodSettings | None = None
    """Its own method, if it differs."""
    env: dict[str, Any] = {}  # noqa: RUF012
    general: dict[str, Any] = {}  # noqa: RUF012
    ermas: dict[str, Any] = {}  # noqa: RUF012
    agent_policy: dict[str, Any] = {}  # noqa: RUF012
    planner_policy: dict[str, Any] = {}  # noqa: RUF012
    trainer: dict[str, Any] = {}  # noqa: RUF012


class UnseenAgents(Section):
    """How the agents that test this run's planner learn. Its sections are merged over the rest."""

    general: dict[str, Any] = {}  # noqa: RUF012
    """Such as their budget of `episodes`."""
    agent_policy: dict[str, Any] = {}  # noqa: RUF012
    """Their learner."""
    trainer: dict[str, Any] = {}  # noqa: RUF012
    """Their batches."""


class Settings(Section):
    """Every value in force for one run. `Config` adds the means to change them."""

    env: SerializeAsAny[GameSettings]
    general: GeneralSettings
    ermas: ErmasSettings
    agent_policy: AgentPolicy
    planner_policy: PlannerPolicy
    trainer: TrainerSettings
    metadata: Metadata = Metadata()
    stages: tuple[Stage, ...] = ()
    curriculum: tuple[CurriculumStage, ...] = ()
    pbt: PopulationSettings | None = None
    test_agents: UnseenAgents | None = None
    method: MethodSettings = MethodSettings.model_validate("ppo")
    deviations: DeviationSection = {}  # noqa: RUF012

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def game(self) -> GameSettings:
        """`env` as it is played, which differs from it if the planner commits."""
        return self.as_played(self.env)

    def as_played(self, env: GameSettings) -> GameSettings:
        return CommittedSettings(inner=env) if self.general.planner_commits else env

    @property
    def method_name(self) -> str:
        """One of `BUILT_IN_METHODS`, or the `module:Class` of a user's method."""
        return self.method.name

    @property
    def epsilon(self) -> float:
        """ε in the units of an episode's return."""
        if not isinstance(given := self.ermas.epsilon, str):
            return given
        try:
            return share_of(parse_share(given) or 0.0, stakes_of(self.tasks()[-1]).epsilon_base)
        except InputError as error:
            raise SettingError(("ermas", "epsilon"), str(error)) from error

    @property
    def team_fractions(self) -> NDArray[np.float64]:
        """[teams]: each team's ε as a fraction of `epsilon`."""
        return np.resize(np.array(self.ermas.epsilon_fractions or (1.0,)), self.ermas.teams)

    @property
    def uses_probes(self) -> bool:
        may_probe = self.method_name not in ("ppo", "exact") and self.ermas.use_me_trainers
        return may_probe or self.method_name == "ermas"

    def policy(self, role: RoleName) -> PolicySettings:
        return self.agent_policy if role == "agent" else self.planner_policy

    def scheduled(self, role: RoleName, name: str, timesteps: int) -> float:
        """`lr` or `entropy_coeff` at this step. Outside its schedule, the nearest value holds."""
        points = getattr(self.policy(role), f"{name}_schedule")
        if points is None:
            value = float(getattr(self.policy(role), name))
            return self._falling(value, timesteps) if self.has_schedule(role, name) else value
        steps, values = np.array(points, float).T
        return float(np.interp(timesteps / self.schedule_stretch, steps, values))

    def has_schedule(self, role: RoleName, name: str) -> bool:
        falls = (role, name) == ("planner", "entropy_coeff") and self._first_bonus
        return bool(falls or getattr(self.policy(role), f"{name}_schedule"))

    @property
    def _first_bonus(self) -> float:
        if self.general.planner_commits:
            return FIRST_COMMITMENT_BONUS
        is_mutated = self.pbt and "entropy_coeff" in self.pbt.planner_policy
        return FIRST_ERMAS_BONUS if self.method_name == "ermas" and not is_mutated else 0.0

    def _falling(self, last: float, timesteps: int) -> float:
        """The planner's entropy bonus under commitment or `ermas`: a geometric fall to `last`.

        Agents learn to answer only the actions that they meet, and the planner must not settle
        before they have.
        """
        budget = self.general.episodes * self.env.spec().episode_length
        progress = timesteps / (FALLING_SHARE * budget)
        if progress >= 1 or last >= self._first_bonus:
            return last
        return float(self._first_bonus ** (1 - progress) * max(last, LEAST_BONUS) ** progress)

    @property
    def schedule_stretch(self) -> float:
        """How many times longer than written the schedules last."""
        return self.general.episodes / (self.general.schedule_episodes or self.general.episodes)

    def tasks(self) -> list[GameSettings]:
        """The game of each stage of the curriculum. Without one, just `env`."""
        return [task_of(self.env, stage.env) for stage in self.curriculum] or [self.env]

    def input_files(self) -> dict[str, Path]:
        """The files and the user's modules that a run reads, weights aside, by stable names."""
        files = dict(self.env.input_files())
        for reference in user_code.references_in(self):
            for name, path in user_code.input_files(reference).items():
                is_taken = files.get(name, path) != path
                files[f"{name}:{reference.rpartition(':')[2]}" if is_taken else name] = path
        return files

    def plain_run(self) -> Self:
        """One run in the curriculum's last game, without a curriculum or a population."""
        return self.model_copy(update={"env": self.tasks()[-1], "curriculum": (), "pbt": None})

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values under the published key names. It loads back to an equal config."""
        return self.model_dump(mode="json", by_alias=True)

    @model_validator(mode="after")
    def _training_agents_exist(self) -> Self:
        count = self.general.num_training_agents
        if count != -1 and count not in range(1, (agents := self.env.spec().n_agents) + 1):
            raise SettingError(
                ("general", "num_training_agents"),
                f"is {count}, but must be from 1 to the number of agents, {agents}, or -1 for all.",
            )
        return self

    @model_validator(mode="after")
    def _planner_can_commit(self) -> Self:
        if not self.general.planner_commits:
            return self
        if not self.stages and not self.env.spec().planner.has_choice:
            raise SettingError(
                ("general", "planner_commits"),
                "this planner has nothing to commit to: the game plays it by a formula, or gives "
                "it one action only. Let a policy choose its action, or set this to false.",
            )
        for key in ("gamma", "entropy_coeff"):
            if self.pbt and key in self.pbt.planner_policy:
                raise ConflictError(
                    f"pbt.planner_policy.{key}",
                    "general.planner_commits",
                    "cannot be mutated, since commitment sets it. Remove this range.",
                )
        return self

    @model_validator(mode="after")
    def _short_episodes_cut_no_decision(self) -> Self:
        if self.trainer.short_episodes and (period := self.game.spec().planner.period) > 1:
            raise SettingError(
                ("trainer", "short_episodes"),
                f"would cut the planner's decisions short, which each last {period} steps. "
                "Set it to false.",
            )
        return self

    @model_validator(mode="after")
    def _tables_have_states(self) -> Self:
        spec = self.game.spec()
        for section, role in [("agent_policy", spec.agent), ("planner_policy", spec.planner)]:
            if getattr(self, section).model.architecture == "ppo_table" and not role.states:
                raise SettingError(
                    (section, "model", "custom_model"),
                    "ppo_table needs a game with numbered states, as the grid games are. "
                    "Use ppo_linear or ppo_fc.",
                )
        return self

    @model_validator(mode="after")
    def _ermas_has_what_it_needs(self) -> Self:
        if not self.ermas.use_ermas or self.method_name == "exact":
            return self
        if self.agent_policy.model.architecture == "random":
            raise ConflictError(
                "agent_policy.model.custom_model",
                "method",
                "random agents cannot learn, which ERMAS needs. Choose another model.",
            )
        for needed, present in [
            ("ermas.use_me_trainers", self.ermas.use_me_trainers),
            ("general.train_agents", self.general.train_agents),
        ]:
            if self.method_name != "ermas" and self.ermas.use_meta and not present:
                raise ConflictError(
                    "ermas.use_meta",
                    needed,
                    f"the meta step moves agents away from their probes, but {needed} is false. "
                    "Set that to true, or ermas.use_meta to false.",
                )
        return self

    @model_validator(mode="after")
    def _stage_names_are_unique(self) -> Self:
        for section in ("stages", "curriculum"):
            names = [stage.name.casefold() for stage in getattr(self, section)]
            for index, name in enumerate(names):
                if name in names[:index]:
                    raise SettingError((section, index, "name"), "an earlier stage has this name.")
        return self

    @model_validator(mode="after")
    def _curriculum_and_population_fit(self) -> Self:
        if self.curriculum and self.stages:
            raise SettingError(
                "curriculum",
                "cannot be combined with stages, each of which would repeat it. Train the "
                "curriculum as a run of its own, and restore its weights in the first stage.",
            )
        if self.pbt:
            self.pbt.check(self.agent_policy, self.planner_policy)
        return self


Config = Settings
"""For annotations only. To build or change a config, use `ermas.config.Config`."""
