"""The native engine: a batch of runs, their teams and their probes, as seatings of two banks."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.assembly import build_side, flat_weights
from ermas.engine.bank import Hyper, Slots
from ermas.engine.cohort import Cohort
from ermas.engine.figures import learner_figures, mean_metrics
from ermas.engine.interface import Evaluation, Floats, Start
from ermas.engine.layout import Layout
from ermas.engine.rollout import play, play_stepwise
from ermas.engine.seating import Seating
from ermas.engine.side import Side
from ermas.engine.states import below, join, prefixed, split
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas_envs.device import Device
from ermas_envs.protocol import ROLES, Game, GameSettings, RoleName, State
from ermas_envs.streams import derive


class Stream(IntEnum):
    """The uses of a run's seed. Each has independent random numbers."""

    AGENTS, PLANNER, TEAM_GAME, MAIN, PROBES, EVALUATION, RECORDING, RANKING = range(8)


class NativeEngine:
    """See `Engine` for the methods. The configs must agree in everything that has a shape."""

    def __init__(self, configs: Sequence[Config], starts: Sequence[Start], device: Device):
        self.configs, self.device = configs, device
        config = configs[0]
        self.layout = layout = Layout(config, len(configs))
        self._seeds = np.array([each.trainer.seed for each in configs], np.int64)
        self._settings = self._for_teams([each.env for each in configs])
        game = self._game(1, config.trainer.envs)
        self.sides: dict[RoleName, Side] = {
            "agent": build_side(configs, "agent", layout.count, game),
            "planner": build_side(configs, "planner", layout.runs, game),
        }
        self._steps = config.trainer.steps_per_env
        self._restored = self._restored_agents(starts)
        self._start_planners(starts)
        for team in range(layout.teams):
            self.restart_team(team, 0)
        self.main = Cohort(game, self.sides, self._steps)
        self._cohorts = {"main": self.main}
        self._judges: dict[int, Cohort] = {}
        self._seatings: dict[bool, tuple[tuple[int | None, ...], Seating]] = {}
        self._begin(self._team_seeds(Stream.MAIN), self._team_seeds(Stream.PROBES))

    def set_task(self, tasks: Sequence[GameSettings], key: int) -> None:
        self._settings, self.layout.present = self._for_teams(tasks), tasks[0].agents_present()
        self.main.game.set_task(self._settings)
        self._judges.clear()
        self._begin(*(derive(self._team_seeds(s), key) for s in (Stream.MAIN, Stream.PROBES)))

    def set_hyperparameter(self, role: RoleName, name: str, values: Floats) -> None:
        bank = self.sides[role].bank
        bank.set_hyper(Hyper[name], np.repeat(values, bank.count // len(values)))

    def set_multipliers(self, multipliers: Floats) -> None:
        shares = np.stack([multipliers / (1 + multipliers), -1 / (1 + multipliers)], axis=-1)
        self.main.set_shares(shares.reshape(-1, self.layout.agents, 2))

    def train(self) -> None:
        self._iterate(self.main)

    def probe(self, agents: Sequence[int], iterations: int) -> None:
        probes, layout = self._cohorts["probes"], self.layout
        if self.configs[0].ermas.use_me_weight_sync:
            sources, targets = layout.agent_slots[..., agents], layout.probe_slots[..., agents]
            self.sides["agent"].bank.copy_weights(sources.ravel(), targets.ravel())
        probes.seat(self._deviations(agents, learning=True))
        self._follow_main(probes.game)
        for _ in range(iterations):
            self._iterate(probes)

    def evaluate(self, agents: Sequence[int], key: int) -> Evaluation:
        members, layout = 1 + len(agents), self.layout
        judges = self._judges_for(members)
        judges.seat(self._deviations([None, *agents], learning=False))
        self._follow_main(judges.game)
        judges.reset(np.repeat(derive(self._team_seeds(Stream.EVALUATION), key), members))
        play(judges, judges.game.spec.episode_length)
        returns = judges.returns().reshape(layout.runs, layout.teams, members, judges.game.envs, -1)
        return Evaluation(returns, mean_metrics(judges.game.metrics()[::members], layout.runs))

    def cross_play(self, key: int) -> Floats:
        judges, runs, teams = self._judges_for(1), self.layout.runs, self.layout.teams
        first_run = np.tile(np.arange(teams), runs)
        seeds = derive(self._team_seeds(Stream.RANKING), key).ravel()[first_run]
        table, own = np.empty((runs, runs, teams, self.layout.agents + 1)), np.arange(runs)
        for shift in range(runs):
            judges.seat(self.layout.exchanged(shift))
            judges.game.follow(self.main.game, first_run)
            judges.reset(seeds)
            play(judges, judges.game.spec.episode_length)
            table[(own + shift) % runs, own] = (
                judges.returns().mean(axis=1).reshape(runs, teams, -1)
            )
        return table

    def step_away(self, agent: int, beta: Floats) -> None:
        bank = self.sides["agent"].bank
        own = self.layout.agent_slots[..., agent].ravel()
        probe = bank.weights[bank.index(self.layout.probe_slots[..., agent].ravel())]
        weights = bank.weights[bank.index(own)]
        step = weights.new_tensor(beta.reshape(-1, 1)) * (weights - probe)
        in_policy = bank.model.policy_mask.to(weights.device)
        bank.set_weights(own, torch.where(in_policy, weights + step, weights))

    def restart_team(self, team: int, key: int) -> None:
        bank, layout = self.sides["agent"].bank, self.layout
        team_seeds = derive(self._team_seeds(Stream.AGENTS)[:, team, None], key)
        seeds = derive(team_seeds, np.arange(layout.per_team))
        if self._restored is None:
            own = seeds[:, : layout.policies]
            weights = np.array([[bank.model.initial_weights(int(s)) for s in run] for run in own])
        else:
            weights = self._restored[:, team]
        # Probes, which follow the policies, start as copies of their agents.
        weights = weights[:, np.arange(layout.per_team) % layout.policies]
        slots = layout.slots[:, team].ravel()
        bank.start(slots, seeds.ravel(), weights.reshape(len(slots), bank.model.size))

    def returns(self) -> Floats:
        means: Floats = self.main.returns().mean(axis=1)
        return means.reshape(self.layout.runs, self.layout.teams, -1)

    def diagnostics(self) -> list[dict[str, float]]:
        figures = mean_metrics(self.main.game.metrics(), self.layout.runs)
        for role in ROLES:
            learned = learner_figures(role, self.main.trajectories[role], self.layout.runs)
            figures = [own | game for own, game in zip(learned, figures, strict=True)]
        return figures

    def finite(self) -> NDArray[np.bool_]:
        return np.asarray(np.logical_and(*self.finite_sides().values()))

    def finite_sides(self) -> dict[RoleName, NDArray[np.bool_]]:
        return {
            role: np.asarray(side.bank.finite().reshape(self.layout.runs, -1).all(axis=1))
            for role, side in self.sides.items()
        }

    def inherit(self, role: RoleName, parents: NDArray[np.int64]) -> None:
        bank, replaced = self.sides[role].bank, parents != np.arange(len(parents))
        slots = np.arange(bank.count).reshape(len(parents), -1)
        bank.copy_policies(slots[parents[replaced]].ravel(), slots[replaced].ravel())
        for cohort in self._cohorts.values():
            cohort.forget(role, replaced)

    def team_settings(self, run: int) -> Sequence[GameSettings]:
        return self._settings[run * self.layout.teams : (run + 1) * self.layout.teams]

    def weights(self, run: int, role: RoleName) -> Weights:
        side, config = self.sides[role], self.configs[run]
        slots = self.layout.policy_slots[run].ravel() if role == "agent" else np.array([run])
        named = side.bank.model.named(side.bank.weights[side.bank.index(slots)].cpu())
        description = {
            "model": Blueprint.of(config, role).to_json(),
            "teams": self.layout.teams if role == "agent" else 1,
            "every_step": side.every_step,
        }
        return Weights({name: t.contiguous().numpy() for name, t in named.items()}, description)

    def record_episode(self, run: int, stem: Path, pictures: bool) -> None:
        member, settings = run * self.layout.teams, self.team_settings(run)[0]
        game = settings.game_class()([settings], 1, self.device)
        cohort = Cohort(game, self.sides, 1)
        policy = self.layout.deviations([None], learning=False).policy[member, None]
        cohort.seat(Seating(policy, np.zeros(policy.shape, bool)))
        game.follow(self.main.game, np.array([member]))
        cohort.reset(self._team_seeds(Stream.RECORDING)[run, :1])
        if (recorder := game.recorder()) is not None:
            play_stepwise(cohort, game.spec.episode_length, recorder.after_step)
            stem.parent.mkdir(exist_ok=True)
            recorder.save(stem, pictures)

    def save(self) -> list[State]:
        state: State = {}
        for name, (read, _) in self._parts().items():
            state |= prefixed(name, read())
        if self._restored is not None and self.configs[0].ermas.team_restart_iterations:
            state["restored_agents"] = self._restored
        return split(state, self.layout.runs)

    def restore(self, states: Sequence[State]) -> None:
        state = join(states)
        for name, (_, write) in self._parts().items():
            write(below(name, state))
        self._restored = state.get("restored_agents")

    def _parts(self) -> dict[str, tuple[Callable[[], State], Callable[[State], None]]]:
        banks = {f"{role}_bank": side.bank for role, side in self.sides.items()}
        return {name: (p.state, p.load_state) for name, p in (banks | self._cohorts).items()}

    def _for_teams(self, games: Sequence[GameSettings]) -> list[GameSettings]:
        """Each team's variation of its run's game. A population's members share theirs."""
        seeds = self._team_seeds(Stream.TEAM_GAME)
        if self.configs[0].pbt:
            seeds[1:] = seeds[0]
        return [
            game.stretched(config.schedule_stretch).for_team(int(seed))
            for game, config, own in zip(games, self.configs, seeds, strict=True)
            for seed in own
        ]

    def _begin(self, main_seeds: Slots, probe_seeds: Slots) -> None:
        """Seat the agents who are present and their probes, and start everyone's episodes."""
        layout, count = self.layout, self.layout.probing
        self.main.seat(layout.main(*(self.sides[role].bank.model.size > 0 for role in ROLES)))
        self.main.reset(main_seeds.ravel())
        if count:
            probes = Cohort(self._game(count, self.main.game.envs), self.sides, self._steps)
            probes.seat(self._deviations(range(count), learning=True))
            probes.reset(derive(probe_seeds[..., None], np.arange(count)).ravel())
            self._cohorts["probes"] = probes

    def _judges_for(self, members_per_team: int) -> Cohort:
        if members_per_team not in self._judges:
            game = self._game(members_per_team, self.configs[0].trainer.evaluation_num_episodes)
            self._judges[members_per_team] = Cohort(game, self.sides, 1, first_only=True)
        return self._judges[members_per_team]

    def _iterate(self, cohort: Cohort) -> None:
        play(cohort, self._steps)
        for role in ROLES:
            self.sides[role].learn(cohort.trajectories[role])
        cohort.game.synchronise()

    def _team_seeds(self, stream: Stream) -> Slots:
        """[runs, teams]"""
        return derive(derive(self._seeds, stream)[:, None], np.arange(self.layout.teams))

    def _game(self, members_per_team: int, envs: int) -> Game:
        settings = [each for each in self._settings for _ in range(members_per_team)]
        return settings[0].game_class()(settings, envs, self.device)

    def _follow_main(self, game: Game) -> None:
        teams = self.main.game.members
        game.follow(self.main.game, np.repeat(np.arange(teams), game.members // teams))

    def _deviations(self, agents: Sequence[int | None], learning: bool) -> Seating:
        """The same object as last time if nothing has changed, which spares the cohort work."""
        if learning not in self._seatings or self._seatings[learning][0] != tuple(agents):
            self._seatings[learning] = tuple(agents), self.layout.deviations(agents, learning)
        return self._seatings[learning][1]

    def _restored_agents(self, starts: Sequence[Start]) -> NDArray[np.float32] | None:
        """[runs, teams, policies, size]"""
        model = self.sides["agent"].bank.model
        flat = [flat_weights(model, s.agents) for s in starts if s.agents and model.size]
        return np.stack(flat).reshape(*self.layout.policy_slots.shape, -1) if flat else None

    def _start_planners(self, starts: Sequence[Start]) -> None:
        side, seeds = self.sides["planner"], derive(self._seeds, Stream.PLANNER)
        model = side.bank.model
        weights = np.stack([model.initial_weights(int(seed)) for seed in seeds])
        for run, start in enumerate(starts):
            if start.planner is not None and model.size:
                weights[run] = flat_weights(model, start.planner)[0]
                side.every_step |= start.planner.description["every_step"]
        side.bank.start(np.arange(len(seeds)), seeds, weights)
