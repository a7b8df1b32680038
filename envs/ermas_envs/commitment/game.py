"""A batched game whose planner decides once in each episode, before the agents see anything."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.kernels import Kernel, rule
from ermas_envs.protocol import Game, Normalisation, Observation, Recorder, RoleName, State


class Commitments(NamedTuple):
    actions: Array
    """[environments, 1, action size]: what the planner has committed to."""
    heads: Array
    bounds: Array
    """[continuous actions, 2]"""
    active: Array
    """The game's. The planner's column is 1 from an episode's start until it has committed."""


@rule
def _commit(env: int, commitments: Commitments, actions: Array) -> None:
    planner = commitments.active.shape[1] - 1
    if commitments.active[env, planner]:
        commitments.active[env, planner] = 0
        for index in range(actions.shape[2]):
            commitments.actions[env, 0, index] = actions[env, 0, index]


@rule
def _offer_choices(env: int, inner_active: Array, inner_mask: Array, mask: Array) -> None:
    """A planner whose first turn comes later has no mask yet, and may commit to anything."""
    has_turn = inner_active[env, inner_active.shape[1] - 1]
    for index in range(mask.shape[2]):
        mask[env, 0, index] = inner_mask[env, 0, index] if has_turn else 1


@rule
def _show(env: int, commitments: Commitments, inner_features: Array, features: Array) -> None:
    action, heads, bounds = commitments.actions[env, 0], commitments.heads, commitments.bounds
    for seat in range(features.shape[1]):
        out, start = features[env, seat], inner_features.shape[2]
        for index in range(start):
            out[index] = inner_features[env, seat, index]
        if commitments.active[env, commitments.active.shape[1] - 1]:  # There is none yet.
            for index in range(start, out.shape[0]):
                out[index] = 0.0
            continue
        for head in range(heads.shape[0]):
            for choice in range(heads[head]):
                out[start + choice] = choice == action[head]
            out[start + heads[head]] = 2 * action[head] / max(heads[head] - 1, 1) - 1
            start += heads[head] + 1
        for index in range(bounds.shape[0]):
            low, width = bounds[index, 0], bounds[index, 1] - bounds[index, 0]
            share = (action[heads.shape[0] + index] - low) / width if width > 0 else 0.5
            out[start + index] = 2 * share - 1


@rule
def _allowed_actions(env: int, commitments: Commitments, mask: Array, actions: Array) -> None:
    """The commitment, or the first allowed choice of a head whose mask forbids it in this step."""
    for index in range(actions.shape[2]):
        actions[env, 0, index] = commitments.actions[env, 0, index]
    start = 0
    for head in range(commitments.heads.shape[0]):
        if not mask[env, 0, start + int(actions[env, 0, head])]:
            for choice in range(commitments.heads[head]):
                if mask[env, 0, start + choice]:
                    actions[env, 0, head] = choice
                    break
        start += commitments.heads[head]


@rule
def _update_active(env: int, active: Array, inner_active: Array, done: Array) -> None:
    planner = active.shape[1] - 1
    for agent in range(planner):
        active[env, agent] = inner_active[env, agent]
    if done[env]:
        active[env, planner] = 1


_COMMIT, _OFFER_CHOICES, _SHOW = Kernel(_commit), Kernel(_offer_choices), Kernel(_show)
_ALLOWED_ACTIONS, _UPDATE_ACTIVE = Kernel(_allowed_actions), Kernel(_update_active)


class CommittedGame(Game):
    """While `planner_acts`, call `commit` before observing the agents.

    The inner game is given the commitment whenever it asks the planner for an action.
    """

    def __init__(self, settings: Sequence[Any], envs: int, device: Device):
        super().__init__(settings, envs, device)
        inner = [each.inner for each in settings]
        self.inner: Game = inner[0].game_class()(inner, envs, device)
        self.rewards, self.done = self.inner.rewards, self.inner.done
        self.reward_offsets = self.inner.reward_offsets
        role, size = self.spec.planner, self.size
        self._commitments = Commitments(
            device.zeros((size, 1, role.action_size), role.action_dtype),
            device.put(np.array(role.heads, np.int64)),
            device.put(np.reshape(role.bounds, (-1, 2)).astype(np.float64)),
            self.active,
        )
        self._allowed = device.zeros((size, 1, role.action_size), role.action_dtype)
        self._planner_mask = device.zeros((size, 1, role.logits), np.uint8)
        self._agent_features = None
        if self.spec.agent != self.inner.spec.agent:
            shape = (size, self.spec.n_agents, self.spec.agent.features)
            self._agent_features = device.zeros(shape, np.float32)
        self._awaits_planner = True

    @property
    def planner_acts(self) -> bool:
        return self._awaits_planner

    @property
    def steady_steps(self) -> int:
        """The inner game's, if it promises that no episode ends in them."""
        lasts = self.inner.independent_steps and self.inner.spec.planner.period > 1
        return self.inner.steady_steps if lasts and not self._awaits_planner else 0

    @property
    def independent_steps(self) -> bool:
        return self.inner.independent_steps

    def replayed(self, steps: int) -> None:
        self.inner.replayed(steps)

    def commit(self, planner_actions: Array) -> None:
        """Adopt these actions in the environments whose episode is starting."""
        _COMMIT(self.device, self.size, self._commitments, planner_actions)
        self._awaits_planner = False

    def reset(self, seeds: NDArray[np.int64]) -> None:
        self.inner.reset(seeds)
        self._await_planner(np.ones(self.size, np.uint8))

    def observe(self, role: RoleName) -> Observation:
        features, mask = self.inner.observe(role)
        if role == "planner" and mask is not None:
            _OFFER_CHOICES(self.device, self.size, self.inner.active, mask, self._planner_mask)
            return Observation(features, self._planner_mask)
        if role == "agent" and self._agent_features is not None:
            _SHOW(self.device, self.size, self._commitments, features, self._agent_features)
            return Observation(self._agent_features, mask)
        return Observation(features, mask)

    def step(self, agent_actions: Array, planner_actions: Array) -> None:
        """`planner_actions` has no effect."""
        if self._awaits_planner:
            raise RuntimeError("an episode is starting: call commit before its first step")
        actions, may_end = self._commitments.actions, not self.steady_steps
        if self.spec.planner.masked and self.inner.planner_acts:
            mask, actions = self.inner.observe("planner").mask, self._allowed
            _ALLOWED_ACTIONS(self.device, self.size, self._commitments, mask, actions)
        self.inner.step(agent_actions, actions)
        self._update_active()
        self._awaits_planner = may_end and bool(self.device.get(self.done).any())

    def restart(self) -> None:
        self.inner.restart()
        if self._awaits_planner:
            self._update_active()

    def state(self) -> State:
        waiting = self.device.get(self.active)[:, -1].copy()
        actions = self.device.get(self._commitments.actions)
        return self.inner.state() | {"commitments": actions, "awaits_commitment": waiting}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        inner = dict(state)
        self.device.write(self._commitments.actions, inner.pop("commitments"))
        waiting = inner.pop("awaits_commitment")
        self.inner.load_state(inner)
        self._await_planner(waiting)

    def set_task(self, settings: Sequence[Any]) -> None:
        self.inner.set_task([each.inner for each in settings])
        self.settings, self.reward_offsets = tuple(settings), self.inner.reward_offsets

    def follow(self, other: Game, sources: NDArray[np.int64]) -> None:
        assert isinstance(other, CommittedGame)
        self.inner.follow(other.inner, sources)

    def normalise(self, role: RoleName, by_member: Normalisation | None) -> None:
        self.inner.normalise(role, by_member)

    def synchronise(self) -> None:
        self.inner.synchronise()

    def metrics(self) -> list[dict[str, float]]:
        return self.inner.metrics()

    def recorder(self) -> Recorder | None:
        return self.inner.recorder()

    def _update_active(self) -> None:
        _UPDATE_ACTIVE(self.device, self.size, self.active, self.inner.active, self.done)

    def _await_planner(self, waiting: NDArray[np.uint8]) -> None:
        active = self.device.get(self.inner.active)
        active[:, -1] = waiting
        self.device.write(self.active, active)
        self._awaits_planner = bool(waiting.any())
