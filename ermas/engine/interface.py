"""What a training method can ask of an engine, and all that the native and RLlib engines share.

An engine trains a batch of runs side by side. Each run has one planner and one or more teams of
agents. Beside each agent sits a probe: a spare policy for trying out deviations.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas.config import Config
from ermas.engine.bank import Hyper, Slots, Statistic
from ermas.engine.episodes import EpisodeBatch
from ermas.engine.normalising import Normaliser
from ermas.engine.seating import Layout, Seating
from ermas.engine.states import below, prefixed
from ermas.models.base import Model
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas_envs.deviations import Rewards
from ermas_envs.device import Device
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES, Game, GameSettings, RoleName, State
from ermas_envs.streams import derive

Floats = NDArray[np.float64]
Batch = TypeVar("Batch", bound=EpisodeBatch)

SCHEDULED = ("lr", "entropy_coeff")
RLLIB_VERSION_KEY = "rllib/format_version"
"""The entry of a checkpoint's state that only the RLlib engine writes."""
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
    """The configs must agree in everything that has a shape. Players are agents, then the planner.

    A subclass builds its learner, and then calls `_start`.
    """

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

    # What a method calls.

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

    def evaluate(self, agents: Sequence[int], key: int, episodes: int | None = None) -> Evaluation:
        """Play whole episodes with each team, and again with each of these agents' probes.

        A team and its probes share the random numbers that `key` names. By default there are
        `trainer.evaluation_num_episodes` episodes.
        """
        members, layout = 1 + len(agents), self.layout
        batch = self._eval_batch(members, episodes)
        batch.seat(self._probe_seating([None, *agents], learning=False))
        self._follow_main(batch.game)
        batch.reset(np.repeat(derive(self._team_seeds(Stream.EVALUATION), key), members))
        batch.play_episodes()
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

    # What the training session calls.

    def set_task(self, tasks: Sequence[GameSettings], key: int) -> None:
        """Give each run's games these settings, and start new episodes from the seeds of `key`.

        All runs have the same agents present. The task is not saved: set it before `restore`.
        """
        self._settings, self.layout.present = self._for_teams(tasks), tasks[0].agents_present()
        self.main.game.set_task(self._repeated_settings(self.layout.members))
        self._eval_envs.clear()
        self._begin(*(derive(self._team_seeds(s), key) for s in (Stream.MAIN, Stream.PROBES)))

    def reseed(self, shift: int) -> None:
        """Start new episodes, and draw from now on as if each run's seed were larger by `shift`."""
        self._seeds = self._seeds + shift
        self._begin(self._team_seeds(Stream.MAIN), self._team_seeds(Stream.PROBES))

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

    @abstractmethod
    def finite(self) -> NDArray[np.bool_]:
        """[runs]: whether all weights and losses are finite."""

    def record_episode(self, run: int, stem: Path, pictures: bool) -> None:
        """Write a dense log of one episode, if the game has them."""
        member, settings = run * self.layout.teams, self.team_settings(run)[0]
        game = settings.game_class()([settings], 1, self.device)
        batch = self._new_batch(game, learns=False)
        policy = self.layout.with_probes([None], learning=False).policy[member, None]
        batch.seat(Seating(policy, np.zeros(policy.shape, bool)))
        game.follow(self.main.game, np.array([member * self.layout.members]))
        batch.reset(self._team_seeds(Stream.RECORDING)[run, :1])
        if (recorder := game.recorder()) is not None:
            batch.play(game.spec.episode_length, recorder.after_step)
            stem.parent.mkdir(exist_ok=True)
            recorder.save(stem, pictures)

    @abstractmethod
    def save(self) -> list[State]:
        """For each run, everything needed to continue exactly."""

    @abstractmethod
    def restore(self, states: Sequence[State]) -> None: ...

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

    def _start(self, starts: Sequence[Start], game: Game) -> None:
        """Make the first policies, and begin the first episodes. `game` is the main batch's."""
        agent, planner = self.models.values()
        self._every_step = {
            role: runs_every_step(self.models[role], role, starts) for role in ROLES
        }
        games = self._settings[:: self.layout.teams]
        self._normalisers = {
            role: Normaliser.of(model, games, role, shared=self._policies(role) == 1)
            for role, model in self.models.items()
        }
        self._normalise(game)
        restored = [(run, each.agents) for run, each in enumerate(starts) if each.agents]
        given = [self._given("agent", run, agents) for run, agents in restored if agent.size]
        self._restored = np.stack(given) if given else None
        """The agents that a team restarts from: [runs, teams, policies, size]."""
        self._shape_restored()
        seeds = derive(self._seeds, Stream.PLANNER)
        weights = np.stack([planner.initial_weights(int(seed)) for seed in seeds])
        for run, start in enumerate(starts):
            if start.planner is not None and planner.size:
                weights[run] = self._given("planner", run, start.planner)[0]
        self.set_planner_weights(weights)
        for team in range(self.layout.teams):
            self.restart_team(team, 0)
        self.main = self._new_batch(game, learns=True)
        self._batches = {"paired" if self.layout.paired else "main": self.main}
        self._begin(self._team_seeds(Stream.MAIN), self._team_seeds(Stream.PROBES))

    def _policies(self, role: RoleName) -> int:
        """How many a team has."""
        return self.layout.policies if role == "agent" else 1

    def _given(self, role: RoleName, run: int, weights: Weights) -> NDArray[np.float32]:
        flat = flat_weights(self.models[role], weights)
        return self._normalisers[role].for_normalised_features(run, flat, self._policies(role))

    def _normalise(self, game: Game) -> None:
        """Other games take this over when they follow the main one."""
        for role, normaliser in self._normalisers.items():
            game.normalise(role, normaliser.by_member(game.members))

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

    def _episode_state(self) -> State:
        state: State = {}
        for name, batch in self._batches.items():
            state |= prefixed(name, batch.state())
        # Audits and reports read the teams' own games from `main/game`, whatever the layout.
        members = len(self._settings), self.layout.members
        for name, array in below("paired/game", state).items():
            teams = array.reshape(*members, len(array) // math.prod(members), *array.shape[1:])
            state[f"main/game/{name}"] = np.concatenate(teams[:, 0])
        if self._restored is not None and self.configs[0].ermas.team_restart_iterations:
            state["restored_agents"] = self._restored
        for role, normaliser in self._normalisers.items():
            if normaliser.statistics is not None:
                state[f"{role}_normalisation"] = normaliser.statistics
        return state

    def _load_episode_state(self, state: State) -> None:
        for name, batch in self._batches.items():
            batch.load_state(below(name, state))
        for role, model in self.models.items():
            self._normalisers[role] = Normaliser(model, state.get(f"{role}_normalisation"))
        self._normalise(self.main.game)
        self._restored = state.get("restored_agents")
        self._shape_restored()

    def _shape_restored(self) -> None:
        if self._restored is not None:
            self._restored = self._restored.reshape(*self.layout.policy_slots.shape, -1)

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

    def _begin(self, main_seeds: Slots, probe_seeds: Slots) -> None:
        """Seat the agents who are present and their probes, and start everyone's episodes."""
        layout, can_learn = self.layout, [model.size > 0 for model in self.models.values()]
        self._paired_agents = list(range(layout.probing))
        """In a paired layout, the agents whose probes are seated."""
        in_pairs = layout.paired and layout.in_pairs(self._paired_agents, can_learn[1])
        self.main.seat(in_pairs or layout.main(*can_learn))
        self.main.reset(main_seeds.repeat(layout.members))
        if (count := layout.probing) and not layout.paired:
            probes = self._new_batch(self._game(count, self.main.game.envs), learns=True)
            probes.seat(self._probe_seating(range(count), self.models["agent"].size > 0))
            probes.reset(derive(probe_seeds[..., None], np.arange(count)).ravel())
            self._batches["probes"] = probes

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


def runs_every_step(model: Model, role: RoleName, starts: Sequence[Start]) -> bool:
    """A recurrent planner from a published file also runs on the steps between its decisions."""
    if model.role.commits:
        return False
    given = [each.planner for each in starts if role == "planner" and each.planner and model.size]
    return model.role.period == 1 or any(each.description["every_step"] for each in given)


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
