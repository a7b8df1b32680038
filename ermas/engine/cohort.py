"""A cohort is a batch of members at play: their game, their seating and their books."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.engine.recording import Ledger
from ermas.engine.seating import Block, Seating
from ermas.engine.side import Side
from ermas.engine.states import below, prefixed
from ermas.engine.trajectory import Trajectory
from ermas_envs.device import Array
from ermas_envs.protocol import ROLES, Game, RoleName, State
from ermas_envs.streams import derive

_BOOKS = ("running", "latest", "elapsed", "finished", "fresh")


class Cohort:
    """Call `seat` and `reset`, then hand it to a rollout. `steps` is the longest rollout."""

    def __init__(
        self, game: Game, sides: Mapping[RoleName, Side], steps: int, first_only: bool = False
    ):
        self.game = game
        self.sides = sides
        self.steps = steps
        device, size, agents = game.device, game.size, game.spec.n_agents
        self.seats: dict[RoleName, int] = {"agent": agents, "planner": 1}
        # With tables, each thread plays its own environments for a whole rollout.
        per_env = device.spaced if sides["agent"].tables else device.zeros
        self.streams = per_env(size * (agents + 1), np.int64)
        """One for each player of each environment, for sampling its actions."""
        self.actions: dict[RoleName, Array] = {
            role: per_env((size, seats, len(game.spec.role(role).heads)), np.int32)
            for role, seats in self.seats.items()
        }
        self.memory = {
            role: torch.zeros(
                size * seats, sides[role].bank.model.memory_size, device=device.torch_name
            )
            for role, seats in self.seats.items()
        }
        self.policy = device.zeros((size, agents + 1), np.int64)
        self.ledger = Ledger(
            running=per_env((size, agents + 1), np.float64),
            latest=device.zeros((size, agents + 1), np.float64),
            elapsed=per_env(size, np.int64),
            finished=device.zeros(size, np.int64),
            fresh=device.zeros((size, 2), np.uint8),
            lane=device.zeros((size, agents + 1), np.int64),
            rewards=game.rewards,
            done=game.done,
            first_only=first_only,
        )
        self.seating: Seating | None = None
        self.blocks: dict[RoleName, list[Block]] = {}
        self.trajectories: dict[RoleName, Trajectory] = {}

    def seat(self, seating: Seating) -> None:
        """Put policies in the seats. Episodes carry on."""
        if seating is self.seating:
            return
        self.seating, game = seating, self.game
        lanes = []
        for role in ROLES:
            self.blocks[role] = seating.blocks(role, game.envs)
            block = next((block for block in self.blocks[role] if block.learns), None)
            side = self.sides[role]
            self.trajectories[role] = Trajectory(
                side.bank, block, self._decisions(role), side.plan.max_seq_len, bool(side.tables)
            )
            lane = np.full(game.size * self.seats[role], -1)
            if block is not None:
                lane[block.lanes.ravel()] = np.arange(block.lanes.size)
            lanes.append(lane.reshape(game.size, -1))
        game.device.write(self.ledger.lane, np.concatenate(lanes, axis=1))
        game.device.write(self.policy, np.repeat(seating.policy, game.envs, axis=0))

    def _decisions(self, role: RoleName) -> int:
        """The most rows that a rollout can need, with one carried over from the last."""
        if self.sides[role].every_step:
            return self.steps
        period, length = self.game.spec.role(role).period, self.game.spec.episode_length
        return min(self.steps, self.steps // period + self.steps // length + 2) + 1

    def reset(self, seeds: NDArray[np.int64]) -> None:
        """Start afresh. Members with equal seeds [members] draw the same random numbers."""
        game, device = self.game, self.game.device
        env_seeds = derive(seeds[:, None], np.arange(game.envs)).ravel()
        game.reset(derive(env_seeds, 0))
        players = np.arange(game.spec.n_agents + 1)
        device.write(self.streams, derive(env_seeds[:, None], 1 + players).ravel())
        for name in _BOOKS:
            array = getattr(self.ledger, name)
            device.write(array, np.full(array.shape, name == "fresh", array.dtype))

    def set_shares(self, shares: NDArray[np.float64]) -> None:
        """Each agent's weights on its own and on the planner's advantage: [members, agents, 2]."""
        trajectory = self.trajectories["agent"]
        if trajectory.block is not None:
            by_lane = np.repeat(shares, self.game.envs, axis=0).reshape(-1, 2)
            values = by_lane[trajectory.block.lanes.ravel()].astype(np.float32)
            self.game.device.write(trajectory.rows.shares, values)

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

    def returns(self) -> NDArray[np.float64]:
        """[members, envs, players]: each environment's latest episode return.

        Before its first episode ends, the return so far is scaled up to a whole episode.
        """
        game = self.game
        running, latest, elapsed, finished = (
            game.device.get(getattr(self.ledger, name)) for name in _BOOKS[:4]
        )
        so_far = running * (game.spec.episode_length / np.maximum(elapsed, 1))[:, None]
        return np.where(finished[:, None] > 0, latest, so_far).reshape(game.members, game.envs, -1)

    def state(self) -> State:
        device = self.game.device
        state = {name: device.get(getattr(self.ledger, name)) for name in _BOOKS}
        state |= prefixed("game", self.game.state()) | {"streams": device.get(self.streams)}
        for role in ROLES:
            state[f"{role}_memory"] = self.memory[role].cpu().numpy().copy()
            state |= prefixed(f"{role}_open", self.trajectories[role].state())
        return state

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        device = self.game.device
        for name in _BOOKS:
            device.write(getattr(self.ledger, name), state[name])
        device.write(self.streams, state["streams"])
        self.game.load_state(below("game", state))
        for role in ROLES:
            self.memory[role].copy_(torch.tensor(state[f"{role}_memory"]))
            self.trajectories[role].load_state(below(f"{role}_open", state))
