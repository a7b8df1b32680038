"""The outer loop's engine, over RLlib's PPO."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.assembly import flat_weights
from ermas.engine.bank import Statistic
from ermas.engine.figures import mean_metrics
from ermas.engine.interface import Evaluation, Floats, Start
from ermas.engine.layout import Layout
from ermas.engine.native import Stream
from ermas.engine.seating import Seating
from ermas.engine.states import below, prefixed
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas.training.engines import RLLIB_VERSION_KEY
from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES, GameSettings, RoleName, State
from ermas_envs.streams import derive
from ermas_rllib.algorithm import build_algorithm
from ermas_rllib.match import Integers, Match, module_id
from ermas_rllib.storage import learner_arrays, load_learner

FORMAT_VERSION = 1
_LOGGED = ("lr", "entropy_coeff", "kl_coeff")


class RllibEngine:
    """See `CurriculumEngine` for the methods. It trains one run.

    Each policy and probe is a module. A seed gives the same games, first weights and random
    draws as on the native engine.
    """

    def __init__(self, configs: Sequence[Config], starts: Sequence[Start]):
        (self.config,), (start,) = configs, starts
        self.layout = layout = Layout(self.config, 1)
        self._settings = self._for_teams(self.config.env)
        every_step = start.planner is not None and start.planner.description["every_step"]
        self.algorithm = build_algorithm(self.config, every_step)
        self.learner = self.algorithm.learner
        self.modules = self.learner.module
        self._models = {role: self.modules[module_id(role, 0)].model for role in ROLES}
        self._restored = self._given("agent", start.agents)
        given, seed = self._given("planner", start.planner), self._seed(Stream.PLANNER)
        self._start("planner", 0, seed, None if given is None else given[0])
        for team in range(layout.teams):
            self.restart_team(team, 0)
        self.main = self._match(1, self.config.trainer.envs)
        self._matches = {"main": self.main}
        self._judges: dict[int, Match] = {}
        self._begin(self._team_seeds(Stream.MAIN), self._team_seeds(Stream.PROBES))

    def set_task(self, tasks: Sequence[GameSettings], key: int) -> None:
        (task,) = tasks
        self._settings, self._judges = self._for_teams(task), {}
        self.layout.present = task.agents_present()
        self.main.game.set_task(self._settings)
        self._begin(*(derive(self._team_seeds(use), key) for use in (Stream.MAIN, Stream.PROBES)))

    def set_hyperparameter(self, role: RoleName, name: str, values: Floats) -> None:
        for slot in range(self.layout.count if role == "agent" else 1):
            self.learner.set_hyperparameters(module_id(role, slot), {name: float(values[0])})

    def set_multipliers(self, multipliers: Floats) -> None:
        by_module: dict[str, dict[str, float]] = defaultdict(dict)
        for (_, team, agent), slot in np.ndenumerate(self.layout.agent_slots):
            own = by_module[module_id("agent", int(slot))]
            own[str(agent)] = float(multipliers[0, team, agent])
        self.learner.set_multipliers(by_module)

    def train(self) -> None:
        self.algorithm.train_on(self.main)

    def probe(self, agents: Sequence[int], iterations: int) -> None:
        probes = self._matches["probes"]
        for agent in agents if self.config.ermas.use_me_weight_sync else ():
            for own, probe in self._with_probes(agent):
                probe.copy_(own)
        probes.seat(self.layout.deviations(agents, learning=self._models["agent"].size > 0))
        self._follow_main(probes)
        for _ in range(iterations):
            self.algorithm.train_on(probes)

    def evaluate(self, agents: Sequence[int], key: int) -> Evaluation:
        members, episodes = 1 + len(agents), self.config.trainer.evaluation_num_episodes
        if members not in self._judges:
            self._judges[members] = self._match(members, episodes, first_only=True)
        match = self._judges[members]
        match.seat(self.layout.deviations([None, *agents], learning=False))
        self._follow_main(match)
        match.reset(derive(self._team_seeds(Stream.EVALUATION), key).repeat(members))
        match.play(match.game.spec.episode_length)
        returns = match.returns().reshape(1, self.layout.teams, members, episodes, -1)
        return Evaluation(returns, mean_metrics(match.game.metrics()[::members], 1))

    def step_away(self, agent: int, beta: Floats) -> None:
        in_policy = self._models["agent"].policy_mask
        for (own, probe), size in zip(self._with_probes(agent), beta[0].tolist(), strict=True):
            own[in_policy] += size * (own - probe)[in_policy]

    def restart_team(self, team: int, key: int) -> None:
        policies, slots = self.layout.policies, self.layout.slots[0, team]
        seeds = derive(derive(self._team_seeds(Stream.AGENTS)[team], key), np.arange(len(slots)))
        for index, slot in enumerate(slots):
            weights = None
            if index >= policies:  # Probes start as copies of their agents.
                weights = self._flat("agent", slots[index % policies]).numpy()
            elif self._restored is not None:
                weights = self._restored[team * policies + index]
            self._start("agent", slot, int(seeds[index]), weights)

    def returns(self) -> Floats:
        return np.asarray(self.main.returns().mean(axis=1)[None])

    def diagnostics(self) -> list[dict[str, float]]:
        figures: dict[str, float] = {}
        statistics, hyper = self.learner.statistics, self.learner.hyperparameters
        for role in ROLES:
            if names := self.main.learning(role):
                rows = [statistics[name] + [hyper[name][key] for key in _LOGGED] for name in names]
                keys = [f"learner/{role}/{key}" for key in (*Statistic.__members__, *_LOGGED)]
                figures.update(zip(keys, np.mean(rows, axis=0).tolist(), strict=True))
        return [figures | mean_metrics(self.main.game.metrics(), 1)[0]]

    def finite(self) -> NDArray[np.bool_]:
        weights = all(bool(module.weights.isfinite().all()) for module in self.modules.values())
        return np.array([weights and np.isfinite(list(self.learner.statistics.values())).all()])

    def team_settings(self, run: int) -> Sequence[GameSettings]:
        return self._settings

    def weights(self, run: int, role: RoleName) -> Weights:
        slots = self.layout.policy_slots.ravel().tolist() if role == "agent" else [0]
        named = self._models[role].named(torch.stack([self._flat(role, slot) for slot in slots]))
        return Weights(
            {name: tensor.contiguous().numpy() for name, tensor in named.items()},
            {
                "model": Blueprint.of(self.config, role).to_json(),
                "teams": len(slots) // self.layout.policies if role == "agent" else 1,
                "every_step": self.modules[module_id(role, 0)].model_config["period"] == 1,
            },
        )

    def record_episode(self, run: int, stem: Path, pictures: bool) -> None:
        match = Match(self._settings[0].game_class()(self._settings[:1], 1, CPU), self.modules)
        first_team = self.layout.deviations([None], learning=False)
        match.seat(Seating(first_team.policy[:1], first_team.learns[:1]))
        match.game.follow(self.main.game, np.zeros(1, np.int64))
        match.reset(self._team_seeds(Stream.RECORDING)[:1])
        if (recorder := match.game.recorder()) is not None:
            match.play(match.game.spec.episode_length, after_step=recorder.after_step)
            stem.parent.mkdir(exist_ok=True)
            recorder.save(stem, pictures)

    def save(self) -> list[State]:
        state = prefixed("learner", learner_arrays(self.learner))
        state[RLLIB_VERSION_KEY] = np.array([FORMAT_VERSION])
        for name, match in self._matches.items():
            state |= prefixed(name, match.state())
        if self._restored is not None and self.config.ermas.team_restart_iterations:
            state["restored_agents"] = self._restored
        return [state]

    def restore(self, states: Sequence[State]) -> None:
        (state,) = states
        if (version := int(state[RLLIB_VERSION_KEY][0])) > FORMAT_VERSION:
            raise InputError(
                f"the checkpoint's RLlib state has format version {version}, and this ermas reads "
                f"up to {FORMAT_VERSION}. Use the newer ermas that wrote it."
            )
        load_learner(self.learner, below("learner", state))
        for name, match in self._matches.items():
            match.load_state(below(name, state))
        self._restored = state.get("restored_agents")

    def _for_teams(self, game: GameSettings) -> list[GameSettings]:
        stretched = game.stretched(self.config.schedule_stretch)
        return [stretched.for_team(int(seed)) for seed in self._team_seeds(Stream.TEAM_GAME)]

    def _begin(self, main_seeds: Integers, probe_seeds: Integers) -> None:
        """Start new episodes, for the agents who are present and for their probes."""
        self.main.seat(self.layout.main(*(model.size > 0 for model in self._models.values())))
        self.main.reset(main_seeds)
        if count := self.layout.probing:
            self._matches["probes"] = probes = self._match(count, self.main.game.envs)
            probes.reset(derive(probe_seeds[:, None], np.arange(count)).ravel())

    def _flat(self, role: RoleName, slot: int) -> torch.Tensor:
        """A module's weights, to read or to change in place."""
        weights: torch.Tensor = self.modules[module_id(role, slot)].weights
        return weights.detach()

    def _with_probes(self, agent: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each team, the weights of the agent and of its probe."""
        slots = self.layout.agent_slots[0, :, agent], self.layout.probe_slots[0, :, agent]
        pairs = zip(*slots, strict=True)
        return [(self._flat("agent", own), self._flat("agent", probe)) for own, probe in pairs]

    def _given(self, role: RoleName, weights: Weights | None) -> NDArray[np.float32] | None:
        model = self._models[role]
        return flat_weights(model, weights) if weights is not None and model.size else None

    def _start(
        self, role: RoleName, slot: int, seed: int, weights: NDArray[np.float32] | None
    ) -> None:
        """Make a new policy, with an optimiser that has seen nothing."""
        weights = self._models[role].initial_weights(seed) if weights is None else weights
        self._flat(role, slot).copy_(torch.tensor(weights))
        self.learner.get_optimizer(module_id(role, slot)).state.clear()
        self.learner.seeds[module_id(role, slot)] = seed

    def _seed(self, stream: Stream) -> int:
        assert self.config.trainer.seed is not None
        return int(derive(self.config.trainer.seed, stream))

    def _team_seeds(self, stream: Stream) -> Integers:
        return derive(self._seed(stream), np.arange(self.layout.teams))

    def _match(self, members_per_team: int, envs: int, first_only: bool = False) -> Match:
        members = [team for team in self._settings for _ in range(members_per_team)]
        return Match(members[0].game_class()(members, envs, CPU), self.modules, first_only)

    def _follow_main(self, match: Match) -> None:
        teams = np.arange(self.layout.teams)
        match.game.follow(self.main.game, teams.repeat(match.game.members // len(teams)))
