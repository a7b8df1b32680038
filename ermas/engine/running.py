"""What the training loop asks of an engine: to start, change its task, save and restore."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ermas.engine.bank import Slots
from ermas.engine.interface import Batch, Engine, Start, Stream, flat_weights
from ermas.engine.normalising import Normaliser
from ermas.engine.seating import Seating
from ermas.engine.states import below, prefixed
from ermas.models.base import Model
from ermas.runs.checkpoints import Weights
from ermas_envs.protocol import ROLES, Game, GameSettings, RoleName, State
from ermas_envs.streams import derive

RLLIB_VERSION_KEY = "rllib/format_version"
"""The entry of a checkpoint's state that only the RLlib engine writes."""


class RunnableEngine(Engine[Batch]):
    """A subclass builds its learner, and then calls `_start`."""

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

    def _given(self, role: RoleName, run: int, weights: Weights) -> NDArray[np.float32]:
        flat = flat_weights(self.models[role], weights)
        return self._normalisers[role].for_normalised_features(run, flat, self._policies(role))

    def _normalise(self, game: Game) -> None:
        """Other games take this over when they follow the main one."""
        for role, normaliser in self._normalisers.items():
            game.normalise(role, normaliser.by_member(game.members))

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


def runs_every_step(model: Model, role: RoleName, starts: Sequence[Start]) -> bool:
    """A recurrent planner from a published file also runs on the steps between its decisions."""
    if model.role.commits:
        return False
    given = [each.planner for each in starts if role == "planner" and each.planner and model.size]
    return model.role.period == 1 or any(each.description["every_step"] for each in given)
