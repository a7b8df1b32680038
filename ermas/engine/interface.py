"""What a training method can ask of an engine. `running.py` adds starting, saving and restoring.

An engine trains a batch of runs side by side. Each run has one planner and one or more teams of
agents. Beside each agent sits a probe: a spare policy for trying out deviations.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas.config import Config
from ermas.engine.bank import Hyper, Slots, Statistic
from ermas.engine.episodes import EpisodeBatch, Overrule
from ermas.engine.normalising import Normaliser
from ermas.engine.seating import Layout, Seating
from ermas.models.base import Model
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas_envs.deviations import Rewards
from ermas_envs.device import Device
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES, Game, GameSettings, Normalisation, RoleName
from ermas_envs.streams import derive

Floats = NDArray[np.float64]
Batch = TypeVar("Batch", bound=EpisodeBatch)

SCHEDULED = ("lr", "entropy_coeff")
LOGGED = (Hyper.lr, Hyper.entropy_coeff, Hyper.kl_coeff)


class Start(NamedTuple):
    """The weights that a run starts from, already fitted to its models. None is random."""

    agents: Weights | None = None
    planner: Weights | None = None


class Evaluation(NamedTuple):
    returns: Floats
    """[runs, teams, 1 + probes, episodes, players]: the team as it is, then with each probe."""
    metrics: list[dict[str, float]]
    """For each run, the game's own metrics for the teams as they are."""


class Stream(IntEnum):
    """The uses of a run's seed. Each has independent random numbers."""

    AGENTS, PLANNER, TEAM_GAME, MAIN, PROBES, EVALUATION, RECORDING, RANKING = range(8)


class Engine(ABC, Generic[Batch]):
    """The configs must agree in all that has a shape. Players are agents, then the planner."""

    main: Batch
    """The environments in which the teams and the planner train."""
    _batches: dict[str, Batch]
    _every_step: dict[RoleName, bool]
    _normalisers: dict[RoleName, Normaliser]
    _restored: NDArray[np.float32] | None
    """The agents that a team restarts from: [runs, teams, policies, size]."""

    def __init__(self, configs: Sequence[Config], device: Device, paired: bool = False):
        self.configs, self.device = configs, device
        self.layout = Layout(configs[0], len(configs), paired)
        self.models = {role: Blueprint.of(configs[0], role).build() for role in ROLES}
        self.timesteps = 0
        """The environment steps that each run's teams have trained on."""
        self.probe_timesteps = 0
        """Those of its probes, since this engine was built."""
        trainer = configs[0].trainer
        self._team_steps = self.layout.teams * trainer.envs * trainer.steps_per_env
        self._seeds = np.array([each.trainer.seed for each in configs], np.int64)
        self._settings = self._for_teams([each.env for each in configs])
        self._eval_envs: dict[tuple[int, int], Batch] = {}
        self._seatings: dict[bool, tuple[tuple[int | None, ...], Seating]] = {}

    @abstractmethod
    def train(self) -> None:
        """One PPO iteration of the agents and the planner."""

    @abstractmethod
    def set_objective(self, own: Floats, target: Floats) -> None:
        """Make each agent maximise own·(its advantage) + target·(the target's advantage).

        Both weights are [runs, teams, agents]. The target is the planner's return, unless
        `set_target` names another. Until this is called, agents maximise their own return, as
        probes always do. Objectives are not saved, so set them in each iteration.
        """

    def set_target(self, reward: Callable[[Rewards], Tensor]) -> None:
        """Replace the planner's reward as the target by `reward`, which has the same shape."""
        raise InputError("this method gives the agents another target. Use --engine native.")

    @abstractmethod
    def set_team_weights(self, weights: Floats) -> None:
        """Multiply the planner's advantages in each team by its weight: [runs, teams]."""

    @abstractmethod
    def set_hyperparameter(self, role: RoleName, name: str, values: Floats) -> None:
        """One value for each run. `name` is one of `Hyper`, such as `lr`."""

    def probe(self, agents: Sequence[int], iterations: int, sync: bool = True) -> None:
        """Train the probe of each of these agents on its own reward, against everyone else frozen.

        With `sync` a probe starts as a copy of its agent, and otherwise as it is.
        """
        if sync:
            self.set_probe_weights(agents, self.agent_weights(agents))
        probes = self._batches["probes"]
        probes.seat(self._probe_seating(agents, learning=self.models["agent"].size > 0))
        self._follow_main(probes.game)
        self._apply_schedules()
        for iteration in range(iterations):
            if self.configs[0].trainer.short_episodes:
                seeds = derive(derive(self._team_seeds(Stream.PROBES), self.timesteps), iteration)
                probes.reset(derive(seeds[..., None], np.arange(len(agents))).ravel())
            self._learn(probes)
        self.probe_timesteps += iterations * len(agents) * self._team_steps

    def evaluate(
        self,
        agents: Sequence[int],
        key: int,
        episodes: int | None = None,
        overrule: Overrule | None = None,
    ) -> Evaluation:
        """Play whole episodes with each team, and again with each of these agents' probes.

        A team and its probes share the random numbers that `key` names. By default there are
        `trainer.evaluation_num_episodes` episodes.
        """
        members, layout = 1 + len(agents), self.layout
        batch = self._eval_batch(members, episodes)
        batch.seat(self._probe_seating([None, *agents], learning=False))
        self._follow_main(batch.game)
        batch.reset(np.repeat(derive(self._team_seeds(Stream.EVALUATION), key), members))
        batch.overrule = overrule
        batch.play_episodes((lambda *_: None) if overrule else None)  # That goes step by step.
        batch.overrule = None
        returns = batch.returns().reshape(layout.runs, layout.teams, members, batch.game.envs, -1)
        return Evaluation(returns, _mean_metrics(batch.game.metrics()[::members], layout.runs))

    def returns(self) -> Floats:
        """[runs, teams, players]: the mean return of the latest training episodes."""
        means: Floats = self.main.returns()[:: self.layout.members].mean(axis=1)
        return means.reshape(self.layout.runs, self.layout.teams, -1)

    def agent_weights(self, agents: Sequence[int]) -> Tensor:
        """A copy of these agents' flat weights: [runs, teams, agents, size]."""
        return self._shaped_weights(self.layout.agent_slots[..., agents])

    def probe_weights(self, agents: Sequence[int]) -> Tensor:
        """The same for their probes."""
        return self._shaped_weights(self.layout.probe_slots[..., agents])

    def set_agent_weights(self, agent: int, weights: Tensor) -> None:
        """[runs, teams, size]. Agents who share a policy change together."""
        self._write_weights(self.layout.agent_slots[..., agent].ravel(), weights.flatten(0, 1))

    def set_planner_weights(self, weights: NDArray[np.float32]) -> None:
        """[runs, size]. The planner's optimiser starts again."""
        seeds = derive(self._seeds, Stream.PLANNER)
        self._new_policies("planner", np.arange(len(seeds)), seeds, weights)

    def set_probe_weights(self, agents: Sequence[int], weights: Tensor) -> None:
        """[runs, teams, agents, size]"""
        self._write_weights(self.layout.probe_slots[..., agents].ravel(), weights.flatten(0, 2))

    def restart_team(self, team: int | Slots, key: int) -> None:
        """Give a team of each run new agents: from the seeds of `key`, or the restored ones.

        `team` is one for all runs, or an array [runs].
        """
        layout, model, runs = self.layout, self.models["agent"], np.arange(self.layout.runs)
        team_seeds = derive(self._team_seeds(Stream.AGENTS)[runs, team, None], key)
        seeds = derive(team_seeds, np.arange(layout.per_team))
        if self._restored is None:
            own = seeds[:, : layout.policies]
            weights = np.array([[model.initial_weights(int(seed)) for seed in run] for run in own])
        else:
            weights = self._restored[runs, team]
        # Probes, which follow the policies, start as copies of their agents. Paired ones serve
        # several teams, and so never start again.
        count = layout.policies if layout.paired and key else layout.per_team
        weights = weights[:, np.arange(count) % layout.policies]
        slots = layout.slots[runs, team, :count].ravel()
        weights = weights.reshape(len(slots), model.size)
        self._new_policies("agent", slots, seeds[:, :count].ravel(), weights)

    def normalisation(self, role: RoleName, members: int) -> Normalisation | None:
        """What has been done to the features that one of its games with so many members shows."""
        return self._normalisers[role].by_member(members)

    def team_settings(self, run: int) -> Sequence[GameSettings]:
        """The game that each of the run's teams plays."""
        return self._settings[run * self.layout.teams : (run + 1) * self.layout.teams]

    def weights(self, run: int, role: RoleName) -> Weights:
        """The run's policies, as a checkpoint stores them."""
        slots = self.layout.policy_slots[run].ravel() if role == "agent" else np.array([run])
        flat = self._read_weights(role, slots).cpu().numpy()
        flat = self._normalisers[role].for_raw_features(run, flat, self._policies(role))
        named = self.models[role].named(torch.from_numpy(flat))
        description = {
            "model": Blueprint.of(self.configs[run], role).to_json(),
            "teams": self.layout.teams if role == "agent" else 1,
            "every_step": self._every_step[role],
        }
        return Weights({name: t.contiguous().numpy() for name, t in named.items()}, description)

    def diagnostics(self) -> list[dict[str, float]]:
        """For each run, the learners' statistics and the game's own metrics."""
        rows: list[dict[str, float]] = [{} for _ in self.configs]
        for role in reversed(ROLES):
            if len(table := self._statistics(role)):
                names = [f"learner/{role}/{column.name}" for column in (*Statistic, *LOGGED)]
                means = table.reshape(len(rows), -1, len(names)).mean(axis=1)
                for row, values in zip(rows, means.tolist(), strict=True):
                    row.update(zip(names, values, strict=True))
        games = _mean_metrics(self.main.game.metrics()[:: self.layout.members], len(rows))
        return [row | game for row, game in zip(rows, games, strict=True)]

    # What a subclass provides.

    @abstractmethod
    def _new_batch(self, game: Game, learns: bool) -> Batch: ...

    @abstractmethod
    def _learn(self, batch: Batch) -> None:
        """One rollout, and one PPO update of the policies that learn in it."""

    @abstractmethod
    def _new_policies(
        self, role: RoleName, slots: Slots, seeds: Slots, weights: NDArray[np.float32]
    ) -> None:
        """Put these weights in the slots, with an optimiser that has seen nothing."""

    @abstractmethod
    def _read_weights(self, role: RoleName, slots: Slots) -> Tensor:
        """A copy: [slots, size]."""

    @abstractmethod
    def _write_weights(self, slots: Slots, weights: Tensor) -> None:
        """Of agents or probes. The optimiser stays as it is."""

    @abstractmethod
    def _statistics(self, role: RoleName) -> Floats:
        """[policies that learn in the main batch, the `Statistic`s and then `LOGGED`]"""

    # What a subclass uses.

    def _policies(self, role: RoleName) -> int:
        """How many a team has."""
        return self.layout.policies if role == "agent" else 1

    def _per_agent(self, weights: Floats) -> Floats:
        shape = [self.layout.runs, self.layout.teams, self.layout.agents]
        try:
            return np.broadcast_to(weights, shape)
        except ValueError:
            problem = f"the weights must have the shape [runs, teams, agents], here {shape}"
            raise ValueError(problem) from None

    def _begin_training(self) -> Batch:
        """The main batch, ready for one more PPO iteration, whose steps are counted here."""
        self._apply_schedules()
        if self.configs[0].trainer.short_episodes:
            seeds = derive(self._team_seeds(Stream.MAIN), self.timesteps)
            self.main.reset(seeds.repeat(self.layout.members))
        self.timesteps += self._team_steps
        return self.main

    def _apply_schedules(self) -> None:
        for role in ROLES:
            for name in SCHEDULED:
                if any(each.has_schedule(role, name) for each in self.configs):
                    values = [each.scheduled(role, name, self.timesteps) for each in self.configs]
                    self.set_hyperparameter(role, name, np.array(values))

    def _shaped_weights(self, slots: Slots) -> Tensor:
        return self._read_weights("agent", slots.ravel()).unflatten(0, slots.shape)  # type: ignore[no-any-return]

    def _for_teams(self, games: Sequence[GameSettings]) -> list[GameSettings]:
        """Each team's variation of its run's game. A population's members share theirs."""
        seeds = self._team_seeds(Stream.TEAM_GAME)
        if self.configs[0].pbt:
            seeds[1:] = seeds[0]
        return [
            config.as_played(game.stretched(config.schedule_stretch).for_team(int(seed)))
            for game, config, own in zip(games, self.configs, seeds, strict=True)
            for seed in own
        ]

    def _eval_batch(self, members_per_team: int, episodes: int | None = None) -> Batch:
        size = members_per_team, episodes or self.configs[0].trainer.evaluation_num_episodes
        if size not in self._eval_envs:
            self._eval_envs[size] = self._new_batch(self._game(*size), learns=False)
        return self._eval_envs[size]

    def _team_seeds(self, stream: Stream) -> Slots:
        """[runs, teams]"""
        return derive(derive(self._seeds, stream)[:, None], np.arange(self.layout.teams))

    def _game(self, members_per_team: int, envs: int) -> Game:
        settings = self._repeated_settings(members_per_team)
        return settings[0].game_class()(settings, envs, self.device)

    def _repeated_settings(self, members_per_team: int) -> list[GameSettings]:
        return [each for each in self._settings for _ in range(members_per_team)]

    def _follow_main(self, game: Game) -> None:
        teams = np.arange(0, self.main.game.members, self.layout.members)
        game.follow(self.main.game, teams.repeat(game.members // len(teams)))

    def _probe_seating(self, agents: Sequence[int | None], learning: bool) -> Seating:
        """The same object as last time if nothing has changed, which spares the batch work."""
        if learning not in self._seatings or self._seatings[learning][0] != tuple(agents):
            self._seatings[learning] = tuple(agents), self.layout.with_probes(agents, learning)
        return self._seatings[learning][1]


def flat_weights(model: Model, weights: Weights) -> NDArray[np.float32]:
    """[policies, size], from named arrays of the model's shapes."""
    parts = [weights.tensors[name].reshape(-1, p.size) for name, p in model.parameters.items()]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _mean_metrics(members: Sequence[Mapping[str, float]], runs: int) -> list[dict[str, float]]:
    """Average each run's teams, leaving out what a team does not know."""
    teams, means = len(members) // runs, []
    if teams == 1:
        return [dict(each) for each in members]
    for run in range(runs):
        own = members[run * teams : (run + 1) * teams]
        known = {
            key: [m[key] for m in own if math.isfinite(m.get(key, math.nan))] for key in own[0]
        }
        means.append({key: sum(v) / len(v) if v else math.nan for key, v in known.items()})
    return means
