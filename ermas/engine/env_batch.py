"""The native engine's batch of environments, with its policies seated and their trajectories."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas.engine.bank import Hyper
from ermas.engine.episodes import AfterStep
from ermas.engine.fast.dense_learner import DenseLearner
from ermas.engine.fast.dense_rollout import DenseRollout
from ermas.engine.fast.table_rollout import play_from_tables
from ermas.engine.ppo import RoleLearner
from ermas.engine.rollout import Rollout, SeatedBatch
from ermas.engine.seating import Seating
from ermas.engine.states import below, prefixed
from ermas.engine.trajectory import Trajectory
from ermas_envs.deviations import Rewards
from ermas_envs.protocol import ROLES, Game, RoleName, State


class EnvBatch(SeatedBatch):
    """`steps` is the longest rollout in which policies learn."""

    def __init__(
        self,
        game: Game,
        learners: Mapping[RoleName, RoleLearner],
        steps: int,
        first_only: bool = False,
    ):
        self._has_tables = learners["agent"].tables is not None
        # With tables, each thread plays its own environments for a whole rollout.
        super().__init__(game, first_only, spaced=self._has_tables)
        self.learners, self.steps = learners, steps
        self.memory = {
            role: torch.zeros(
                game.size * seats,
                learners[role].bank.model.memory_size,
                device=game.device.torch_name,
            )
            for role, seats in self.seats.items()
        }
        self.policy = game.device.zeros((game.size, game.spec.n_agents + 1), np.int64)
        self.seating: Seating | None = None
        self.blocks, self.trajectories = {}, {}
        self.probe_slots = np.zeros(0, np.int64)
        """The probes among its policies. They always learn from the game's own rewards."""
        self._reward_functions: dict[int, Callable[[Rewards], Tensor]] = {}

    def seat(self, seating: Seating, keeps_planner: bool = False) -> None:
        """With `keeps_planner` only agents change, and the planner's open decisions stay."""
        if seating is self.seating:
            return
        self.seating, game = seating, self.game
        lanes = []
        for role in ROLES:
            if role == "agent" or not keeps_planner:
                self.blocks[role], learner = seating.blocks(role, game.envs), self.learners[role]
                self.trajectories[role] = Trajectory(
                    learner.bank,
                    [block for block in self.blocks[role] if block.learns],
                    self._decisions(role),
                    learner.plan.max_seq_len,
                    self._has_tables,
                )
            lane, learning = (
                np.full(game.size * self.seats[role], -1),
                self.trajectories[role].lanes,
            )
            lane[learning] = np.arange(len(learning))
            lanes.append(lane.reshape(game.size, -1))
        game.device.write(self.ledger.lane, np.concatenate(lanes, axis=1))
        game.device.write(self.policy, np.repeat(seating.policy, game.envs, axis=0))

    def _decisions(self, role: RoleName) -> int:
        """The most rows that a rollout can need, with one carried over from the last."""
        if self.learners[role].every_step:
            return self.steps
        period, length = self.game.spec.role(role).period, self.game.spec.episode_length
        return min(self.steps, self.steps // period + self.steps // length + 2) + 1

    def play(self, steps: int, after_step: AfterStep | None = None) -> None:
        if self._has_tables and after_step is None:
            play_from_tables(self, steps)
        elif any(isinstance(learner, DenseLearner) for learner in self.learners.values()):
            DenseRollout(self).play(steps, after_step)
        else:
            Rollout(self).play(steps, after_step)
        if self._reward_functions and self.trajectories["agent"].blocks:
            self._rewrite_rewards(steps)

    def carry_decisions(self, role: RoleName) -> None:
        """After a rollout, keep back the decisions whose players have yet to decide again."""
        trajectory, game = self.trajectories[role], self.game
        if self.learners[role].every_step and trajectory.blocks and not self._has_tables:
            active = game.device.tensor(game.active)
            own = active[:, :-1] if role == "agent" else active[:, -1:]
            trajectory.carry_decisions(own.flatten()[trajectory.bank.index(trajectory.lanes)] == 0)

    def reset(self, seeds: NDArray[np.int64]) -> None:
        super().reset(seeds)
        for trajectory in self.trajectories.values():
            trajectory.drop_decisions()

    def set_objective(self, role: RoleName, weights: NDArray[np.float64]) -> None:
        """Each player's weights on its own and on the target's advantage: [members, seats, 2]."""
        trajectory = self.trajectories[role]
        if trajectory.blocks:
            by_lane = np.repeat(weights, self.game.envs, axis=0).reshape(-1, 2)
            values = by_lane[trajectory.lanes].astype(np.float32)
            self.game.device.write(trajectory.rows.objective_weights, values)

    def mix_rewards(self, target: NDArray[np.float64], planner: NDArray[np.float64]) -> None:
        """Make the agents' target and the planner's reward these mixes of the players' rewards.

        Both are [members, players]. Without this call, both are the planner's own reward.
        """
        mixes = np.stack([target, planner], axis=1).repeat(self.game.envs, axis=0)
        if self.ledger.mixes.shape != mixes.shape:
            self.ledger = self.ledger._replace(
                mixes=self.game.device.zeros(mixes.shape, np.float64)
            )
        self.game.device.write(self.ledger.mixes, mixes)

    def replace_rewards(self, head: int, function: Callable[[Rewards], Tensor]) -> None:
        """From now on, the agents' own rewards (head 0) or their target's (1) are what it gives."""
        self._reward_functions[head] = function
        shape = (self.game.size, self.steps, self.game.spec.n_agents + 1)
        if self.ledger.history.shape != shape:
            self.ledger = self.ledger._replace(history=self.game.device.zeros(shape, np.float64))

    @torch.no_grad()
    def _rewrite_rewards(self, steps: int) -> None:
        """Agents decide on every step, so their rows are the steps of the rollout."""
        device, trajectory = self.game.device, self.trajectories["agent"]
        rows, lanes = trajectory.tensors, trajectory.bank.index(trajectory.lanes)
        env, seat = lanes // self.seats["agent"], lanes % self.seats["agent"]
        history = device.tensor(self.ledger.history)[:, :steps]
        log_probs = torch.zeros_like(history[..., :-1])
        log_probs[env, :, seat] = (rows.log_probs * rows.active)[:, :steps].double()
        offsets = device.tensor(self.ledger.offsets)[:, None]
        scale = rows.hyper[rows.policy, Hyper.reward_scale, None]
        is_probe = torch.isin(rows.policy, trajectory.bank.index(self.probe_slots))[:, None]
        for head, function in self._reward_functions.items():
            new = function(Rewards(history[..., :-1], history[..., -1:], log_probs))
            if offsets.any():
                no_entropy = torch.zeros_like(offsets[..., :-1])
                new = new - function(Rewards(offsets[..., :-1], offsets[..., -1:], no_entropy))
            new = scale * new.expand_as(log_probs)[env, :, seat]
            rows.rewards[:, :steps, head] = rows.rewards[:, :steps, head].where(is_probe, new)

    def forget(self, role: RoleName, runs: NDArray[np.bool_]) -> None:
        """Drop what the role's former policies left in these runs: memory and open decisions."""
        trajectory = self.trajectories[role]
        trajectory.begin()
        rows = trajectory.tensors
        recorded = (rows.active, rows.log_probs, rows.values, rows.targets, rows.objective)
        memories = (self.memory[role], trajectory.memories, trajectory.latest_memory)
        for tensor in (*recorded, *memories):
            for run in np.flatnonzero(runs):
                tensor.tensor_split(len(runs))[run].zero_()
        size = len(trajectory.lanes) // len(runs)
        for run in np.flatnonzero(runs):
            trajectory.drop_decisions(slice(run * size, (run + 1) * size))

    def state(self) -> State:
        state = super().state() | {"fresh": self.game.device.get(self.ledger.fresh)}
        for role in ROLES:
            state[f"{role}_memory"] = self.memory[role].cpu().numpy().copy()
            state |= prefixed(f"{role}_open", self.trajectories[role].state())
        return state

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        super().load_state(state)
        self.game.device.write(self.ledger.fresh, state["fresh"])
        for role in ROLES:
            self.memory[role].copy_(torch.tensor(state[f"{role}_memory"]))
            self.trajectories[role].load_state(below(f"{role}_open", state))
