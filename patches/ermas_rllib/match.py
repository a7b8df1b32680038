"""A match is a batched game with RLModules in its seats."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core.columns import Columns

from ermas.engine.distributions import uniform_draws
from ermas.engine.episodes import AfterStep, EpisodeBatch
from ermas.engine.interface import Floats
from ermas.engine.recording import add_to_returns
from ermas.engine.seating import Seating
from ermas.engine.states import below, prefixed
from ermas_envs.device import CPU
from ermas_envs.kernels import Kernel
from ermas_envs.protocol import ROLES, Game, Observation, RoleName, State
from ermas_rllib.episodes import (
    ACTIVE,
    DISCOUNT,
    DONE,
    ELAPSED,
    PLANNER_REWARDS,
    Decision,
    to_episodes,
)
from ermas_rllib.module import FEATURES, MASK, MEMORY, PolicyModule

Integers = NDArray[np.int64]


def module_id(role: RoleName, slot: int) -> str:
    return f"{role}_{slot}"


_add_to_returns = Kernel(add_to_returns)


def choose(logits: NDArray[Any], heads: tuple[int, ...], draws: Floats) -> NDArray[np.int32]:
    """Sample each head by its inverse distribution function, so that equal draws choose alike."""
    choices = np.empty(draws.shape, np.int32)
    for head, part in enumerate(np.split(logits.astype(float), np.cumsum(heads)[:-1], axis=1)):
        with np.errstate(invalid="ignore"):  # The session reports a policy that has diverged.
            totals = np.exp(part - part.max(axis=1, keepdims=True)).cumsum(axis=1)
        choices[:, head] = (totals[:, :-1] <= draws[:, head, None] * totals[:, -1:]).sum(axis=1)
    return choices


class _Seats:
    """The lanes in which one module plays, either learning or frozen."""

    def __init__(self, match: "Match", role: RoleName, slot: int, lanes: Integers, learns: bool):
        self.match, self.role, self.learns = match, role, learns
        self.name = module_id(role, slot)
        self.module: PolicyModule = match.modules[self.name]
        agents = match.game.spec.n_agents
        self.envs, self.seats = np.divmod(lanes, agents if role == "agent" else 1)
        self.players = self.seats if role == "agent" else self.seats + agents
        self.memory = match.memory[role]
        self.decisions: list[Decision] = []

    def _look(self, observation: Observation) -> Decision:
        game, place = self.match.game, (self.envs, self.seats)
        features = observation.features[place]
        if features.shape[1] < self.module.model.role.features:
            indices = np.eye(game.spec.n_agents, dtype=np.float32)[self.seats]
            features = np.concatenate([features, indices], axis=1)
        seen = {FEATURES: features, ACTIVE: game.active[self.envs, self.players]}
        if observation.mask is not None:
            seen[MASK] = observation.mask[place]
        if self.module.model.memory_size:
            seen[MEMORY] = self.memory[place]
        return seen | {ELAPSED: self.match.ledger.elapsed[self.envs]}

    def act(self, observation: Observation) -> None:
        seen, memory = self._think(self._look(observation))
        if memory is not None:
            self.memory[self.envs, self.seats] = memory
        logits = seen[Columns.ACTION_DIST_INPUTS]
        heads, players = self.module.model.role.heads, self.match.game.spec.n_agents + 1
        own = torch.from_numpy(self.envs * players + self.players)
        draws = uniform_draws(CPU, self.match.streams, own, len(heads)).numpy()
        actions = choose(logits, heads, draws)
        self.match.actions[self.role][self.envs, self.seats] = actions
        if self.learns:
            earned = [Columns.REWARDS, *[PLANNER_REWARDS] * (self.role == "agent")]
            self.decisions.append(
                seen
                | {Columns.ACTIONS: actions}
                | {DISCOUNT: np.ones(len(actions)), DONE: np.zeros(len(actions), bool)}
                | {name: np.zeros(len(actions)) for name in earned}
            )

    def _think(self, seen: Decision) -> tuple[Decision, NDArray[Any] | None]:
        """`seen` with the masked logits and a learner's values, and the memory that follows."""
        observed = {name: torch.from_numpy(seen[name]) for name in (FEATURES, MASK) if name in seen}
        batch = {Columns.OBS: observed}
        if MEMORY in seen:
            batch[Columns.OBS] = {name: tensor[:, None] for name, tensor in observed.items()}
            batch[Columns.STATE_IN] = {MEMORY: torch.from_numpy(seen[MEMORY])}
        forward = self.module.forward_exploration if self.learns else self.module.forward_inference
        output = forward(batch)
        memory = output.pop(Columns.STATE_OUT)[MEMORY].numpy() if MEMORY in seen else None
        rows = {name: value.numpy().reshape(len(self.envs), -1) for name, value in output.items()}
        return seen | rows, memory

    def credit(self, gamma: float) -> None:
        """Add the step's rewards to the latest decision."""
        game, decision = self.match.game, self.decisions[-1]
        rewards = game.rewards - self.match.ledger.offsets
        decision[Columns.REWARDS] += decision[DISCOUNT] * rewards[self.envs, self.players]
        if PLANNER_REWARDS in decision:
            decision[PLANNER_REWARDS] += decision[DISCOUNT] * rewards[self.envs, -1]
        decision[DONE] |= game.done[self.envs] != 0
        decision[DISCOUNT] *= gamma * ~decision[DONE]

    def hand_over(self) -> list[Any]:
        """The complete decisions as episodes. One that is still collecting rewards stays."""
        decisions, self.decisions = self.decisions, self.decisions[-1:]
        if self.match.decides(self.role):
            decisions.append(self._think(self._look(self.match.game.observe(self.role)))[0])
            self.decisions = []
        if len(decisions) < 2:
            return []
        lanes = list(zip(self.envs.tolist(), map(str, self.players.tolist()), strict=True))
        return list(to_episodes(decisions, self.name, self.module, lanes))


class Match(EpisodeBatch):
    """A batch of environments whose policies are RLModules."""

    def __init__(self, game: Game, modules: Mapping[str, PolicyModule], first_only: bool = False):
        super().__init__(game, first_only)
        self.modules = modules
        self.memory = {
            role: np.zeros((game.size, seats, modules[module_id(role, 0)].model.memory_size), "f4")
            for role, seats in self.seats.items()
        }
        self._seats: list[_Seats] = []

    def seat(self, seating: Seating) -> None:
        self._seats = [
            _Seats(self, role, int(slot), lanes, block.learns)
            for role in ROLES
            for block in seating.blocks(role, self.game.envs)
            for slot, lanes in zip(block.policies, block.lanes, strict=True)
        ]

    def reset(self, seeds: Integers) -> None:
        super().reset(seeds)
        for memory in self.memory.values():
            memory[:] = 0

    def learning(self, role: RoleName) -> list[str]:
        """The modules of this role that learn here."""
        return [seats.name for seats in self._seats if seats.learns and seats.role == role]

    def decides(self, role: RoleName) -> bool:
        period = self.modules[module_id(role, 0)].model_config["period"]
        return period == 1 or self.game.planner_acts

    def play(self, steps: int, after_step: AfterStep | None = None) -> None:
        self.sample(steps, {}, after_step)

    def sample(
        self, steps: int, gammas: Mapping[str, float], after_step: AfterStep | None = None
    ) -> list[Any]:
        """Advance all environments, and return the learning modules' episodes.

        `gammas` holds each one's discount per step.
        """
        game, learners = self.game, [seats for seats in self._seats if seats.learns]
        for _ in range(steps):
            for role in filter(self.decides, ROLES):
                observation = game.observe(role)
                for seats in self._seats:
                    if seats.role == role:
                        seats.act(observation)
            if self.overrule:
                self.overrule(game, self.actions["agent"])
            game.step(*self.actions.values())
            for seats in learners:
                seats.credit(gammas[seats.name])
            _add_to_returns(CPU, game.size, game.spec.n_agents + 1, self.ledger)
            for memory in self.memory.values():
                memory[game.done != 0] = 0
            if after_step is not None:
                after_step(*self.actions.values())
            game.restart()
        return [episode for seats in learners for episode in seats.hand_over()]

    def state(self) -> State:
        state = super().state() | {f"{role}_memory": self.memory[role].copy() for role in ROLES}
        for seats in self._seats:
            for decision in seats.decisions:
                state |= prefixed(f"open/{seats.name}", {k: v.copy() for k, v in decision.items()})
        return state

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        super().load_state(state)
        for role in ROLES:
            self.memory[role][:] = state[f"{role}_memory"]
        for seats in self._seats:
            decision = {k: v.copy() for k, v in below(f"open/{seats.name}", state).items()}
            seats.decisions = [decision] if decision and seats.learns else []
