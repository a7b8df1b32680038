"""The native engine: a batch of runs, their teams and their probes, as seatings of two banks."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ermas.config import Config
from ermas.engine.advantages import compute_advantages
from ermas.engine.assembly import build_learner
from ermas.engine.bank import Hyper, Slots
from ermas.engine.env_batch import EnvBatch
from ermas.engine.fast.table_learner import TableLearner, learn_together
from ermas.engine.interface import LOGGED, Floats, Start, Stream
from ermas.engine.pairs import Objectives, compute_paired_advantages, set_rewards, typical_rewards
from ermas.engine.ppo import Loss, ppo_loss
from ermas.engine.running import RunnableEngine, runs_every_step
from ermas.engine.states import below, join, prefixed, split
from ermas_envs.deviations import Rewards
from ermas_envs.device import Device
from ermas_envs.protocol import ROLES, Game, RoleName, State
from ermas_envs.streams import derive


class NativeEngine(RunnableEngine[EnvBatch]):
    """See `Engine` for the methods. Only this engine's runs can be the members of a population."""

    def __init__(
        self,
        configs: Sequence[Config],
        starts: Sequence[Start],
        device: Device,
        paired: bool = False,
        loss: Loss = ppo_loss,
    ):
        """With `paired`, probes play beside their teams, for `train_in_pairs`."""
        super().__init__(configs, device, paired)
        game = self._game(self.layout.members, configs[0].trainer.envs)
        counts = self.layout.count, len(configs)
        self.learners = {
            role: build_learner(configs, role, count, game, loss)
            for role, count in zip(ROLES, counts, strict=True)
        }
        for role, learner in self.learners.items():
            learner.every_step = runs_every_step(self.models[role], role, starts)
        self._start(starts, game)
        self.main.probe_slots = self.layout.probe_slots.ravel()
        if (deviations := self.learners["agent"].deviations).change_rewards:
            self.main.replace_rewards(0, deviations.rewards)

    def train(self) -> None:
        self._learn(self._begin_training())

    def train_in_pairs(self, agents: list[int], objectives: Objectives) -> Floats:
        """One PPO iteration of the teams, these agents' probes and the planner, all at once.

        Returns the mean returns of the latest episodes: [runs, teams, 1 + probes, players].
        """
        layout, typical = self.layout, typical_rewards(self.main, self.layout.runs)
        batch = self._begin_training()
        self.probe_timesteps += len(agents) * self._team_steps
        self._seat_probes(agents)
        objectives = Objectives(*(each.reshape(-1, layout.agents + 1) for each in objectives))
        set_rewards(batch, objectives, typical)
        batch.play(batch.steps)
        compute_paired_advantages(batch, objectives, layout.members)
        self._update(batch)
        means: Floats = batch.returns().mean(axis=1)
        return means.reshape(layout.runs, layout.teams, layout.members, -1)

    def planner_weights(self) -> Tensor:
        """A copy of the planners' flat weights: [runs, size]."""
        return self.learners["planner"].bank.weights.clone()

    def move_planner(self, weights: Tensor) -> None:
        """Like `set_planner_weights`, but the optimiser stays as it is."""
        self.learners["planner"].bank.set_weights(np.arange(len(weights)), weights)

    def set_objective(self, own: Floats, target: Floats) -> None:
        weights = np.stack([self._per_agent(own), self._per_agent(target)], axis=-1)
        self.main.set_objective("agent", weights.reshape(-1, self.layout.agents, 2))

    def set_target(self, reward: Callable[[Rewards], Tensor]) -> None:
        def checked(rewards: Rewards) -> Tensor:
            target = reward(rewards)
            if not isinstance(target, Tensor) or target.shape != rewards.planner.shape:
                raise ValueError("the target must be a tensor [environments, steps, 1]")
            return target

        self.main.replace_rewards(1, checked)

    def set_team_weights(self, weights: Floats) -> None:
        self.main.set_objective(
            "planner", self._per_agent(weights[..., None])[..., :1].reshape(-1, 1, 1) * [1.0, 0.0]
        )

    def set_hyperparameter(self, role: RoleName, name: str, values: Floats) -> None:
        bank = self.learners[role].bank
        bank.set_hyper(Hyper[name], np.repeat(values, bank.count // len(values)))

    def finite(self) -> NDArray[np.bool_]:
        return np.asarray(np.logical_and(*self.finite_roles().values()))

    def finite_roles(self) -> dict[RoleName, NDArray[np.bool_]]:
        """`finite`, for each role alone."""
        return {
            role: np.asarray(learner.bank.finite().reshape(self.layout.runs, -1).all(axis=1))
            for role, learner in self.learners.items()
        }

    def cross_play(self, key: int) -> Floats:
        """[runs, runs, teams, players]: mean returns of each run's planner with each run's teams.

        All pairs play the same games, on the random numbers that `key` names.
        """
        batch, runs, teams = self._eval_batch(1), self.layout.runs, self.layout.teams
        first_run = np.tile(np.arange(teams), runs)
        seeds = derive(self._team_seeds(Stream.RANKING), key).ravel()[first_run]
        table, own = np.empty((runs, runs, teams, self.layout.agents + 1)), np.arange(runs)
        for shift in range(runs):
            batch.seat(self.layout.exchanged(shift))
            batch.game.follow(self.main.game, first_run * self.layout.members)
            batch.reset(seeds)
            batch.play_episodes()
            table[(own + shift) % runs, own] = batch.returns().mean(axis=1).reshape(runs, teams, -1)
        return table

    def inherit(self, role: RoleName, parents: NDArray[np.int64]) -> None:
        """Give run r the role's weights, optimiser and hyperparameters of run `parents[r]`."""
        bank, replaced = self.learners[role].bank, parents != np.arange(len(parents))
        slots = np.arange(bank.count).reshape(len(parents), -1)
        bank.copy_policies(slots[parents[replaced]].ravel(), slots[replaced].ravel())
        for batch in self._batches.values():
            batch.forget(role, replaced)

    def save(self) -> list[State]:
        state: State = {}
        for role, learner in self.learners.items():
            state |= prefixed(f"{role}_bank", learner.bank.state())
        if self.layout.paired:
            state["paired_agents"] = np.tile(self._paired_agents, (self.layout.runs, 1))
        return split(state | self._episode_state(), self.layout.runs)

    def restore(self, states: Sequence[State]) -> None:
        state = join(states)
        for role, learner in self.learners.items():
            learner.bank.load_state(below(f"{role}_bank", state))
        if self.layout.paired:
            self._seat_probes(state["paired_agents"][0].tolist())
        self._load_episode_state(state)

    def _seat_probes(self, agents: list[int]) -> None:
        if agents != self._paired_agents:
            seating = self.layout.in_pairs(agents, self.models["planner"].size > 0)
            self.main.seat(seating, keeps_planner=True)
            self._paired_agents = agents

    def _new_batch(self, game: Game, learns: bool) -> EnvBatch:
        steps = self.configs[0].trainer.steps_per_env if learns else 1
        return EnvBatch(game, self.learners, steps, first_only=not learns)

    def _learn(self, batch: EnvBatch) -> None:
        batch.play(batch.steps)
        for role, trajectory in batch.trajectories.items():
            batch.carry_decisions(role)
            compute_advantages(trajectory)
        self._update(batch)

    def _update(self, batch: EnvBatch) -> None:
        fused = []
        for role, learner in self.learners.items():
            for part in batch.trajectories[role].parts():
                if part.complete:
                    learner.bank.changed[part.blocks[0].policies] = True
                    if isinstance(learner, TableLearner):
                        fused.append((learner, part))
                    else:
                        learner.learn(part)
        if fused:
            learn_together(fused)
        batch.game.synchronise()

    def _new_policies(
        self, role: RoleName, slots: Slots, seeds: Slots, weights: NDArray[np.float32]
    ) -> None:
        self.learners[role].bank.start(slots, seeds, weights)

    def _read_weights(self, role: RoleName, slots: Slots) -> Tensor:
        bank = self.learners[role].bank
        return bank.weights[bank.index(slots)]

    def _write_weights(self, slots: Slots, weights: Tensor) -> None:
        bank = self.learners["agent"].bank
        bank.set_weights(slots, weights.to(bank.weights))

    def _statistics(self, role: RoleName) -> Floats:
        bank, slots = self.learners[role].bank, self.device.get(self.main.trajectories[role].slots)
        slots = np.setdiff1d(slots, self.main.probe_slots) if role == "agent" else slots
        columns = bank.statistics.cpu().numpy(), bank.hyper.cpu().numpy()[:, LOGGED]
        return np.concatenate(columns, axis=1, dtype=np.float64).take(slots, axis=0)
