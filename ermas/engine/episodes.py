"""A batch of environments at play, and every player's returns. Both engines build on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.engine.recording import Ledger
from ermas.engine.seating import Seating
from ermas.engine.states import below, prefixed
from ermas_envs.device import Array
from ermas_envs.protocol import ROLES, Game, RoleName, State
from ermas_envs.streams import derive

AfterStep = Callable[[Array, Array], None]
"""Called with the agents' and the planner's actions."""
Overrule = Callable[[Game, Array], None]
"""Called with the game and the agents' actions before each step. It may change the actions."""

_RETURNS = ("running", "latest", "elapsed", "finished")
_OFFSETS = "reward_offsets"


class EpisodeBatch(ABC):
    """Call `seat` and `reset`, then `play`."""

    overrule: Overrule | None = None

    def __init__(self, game: Game, first_only: bool, spaced: bool = False):
        """With `first_only`, an environment's later episodes do not count, as in an evaluation.

        With `spaced`, no two environments share a cache line, so that threads do not collide.
        """
        self.game = game
        device, size, players = game.device, game.size, game.spec.n_agents + 1
        per_env = device.spaced if spaced else device.zeros
        self.seats: dict[RoleName, int] = {"agent": players - 1, "planner": 1}
        self.streams = per_env(size * players, np.int64)
        """One for each player of each environment, for sampling its actions."""
        self.actions: dict[RoleName, Array] = {}
        for name in ROLES:
            role = game.spec.role(name)
            self.actions[name] = per_env(
                (size, self.seats[name], role.action_size), role.action_dtype
            )
        self.ledger = Ledger(
            running=per_env((size, players), np.float64),
            latest=device.zeros((size, players), np.float64),
            elapsed=per_env(size, np.int64),
            finished=device.zeros(size, np.int64),
            fresh=device.zeros((size, 2), np.uint8),
            lane=device.zeros((size, players), np.int64),
            offsets=device.zeros((size, players), np.float64),
            history=device.zeros((size, 0, players), np.float64),
            mixes=device.zeros((0, 2, players), np.float64),
            rewards=game.rewards,
            done=game.done,
            first_only=first_only,
        )

    @abstractmethod
    def seat(self, seating: Seating) -> None:
        """Put policies in the seats. Episodes carry on."""

    @abstractmethod
    def play(self, steps: int, after_step: AfterStep | None = None) -> None:
        """Advance every environment by `steps`, and record what the learning policies did."""

    def play_episodes(self, after_step: AfterStep | None = None) -> None:
        """After a `reset`, play until every environment has finished its first episode."""
        spec = self.game.spec
        self.play(spec.episode_length, after_step)
        while spec.open_ended and not self.game.device.get(self.ledger.finished).all():
            self.play(spec.episode_length // 4 + 1, after_step)

    def reset(self, seeds: NDArray[np.int64]) -> None:
        """Start afresh. Members with equal seeds [members] draw the same random numbers."""
        game, device = self.game, self.game.device
        env_seeds = derive(seeds[:, None], np.arange(game.envs)).ravel()
        game.reset(derive(env_seeds, 0))
        players = np.arange(game.spec.n_agents + 1)
        device.write(self.streams, derive(env_seeds[:, None], 1 + players).ravel())
        for name in (*_RETURNS, "fresh"):
            array = getattr(self.ledger, name)
            device.write(array, np.full(array.shape, name == "fresh", array.dtype))
        if game.reward_offsets is not None:
            device.write(self.ledger.offsets, game.reward_offsets.repeat(game.envs, axis=0))

    def returns(self) -> NDArray[np.float64]:
        """[members, envs, players]: each environment's latest episode return.

        Before its first episode ends, the return so far is scaled up to a whole episode.
        """
        game = self.game
        running, latest, elapsed, finished = (
            game.device.get(getattr(self.ledger, name)) for name in _RETURNS
        )
        so_far = running * np.maximum(game.spec.episode_length / np.maximum(elapsed, 1), 1)[:, None]
        return np.where(finished[:, None] > 0, latest, so_far).reshape(game.members, game.envs, -1)

    def state(self) -> State:
        device = self.game.device
        state = {name: device.get(getattr(self.ledger, name)) for name in _RETURNS}
        if self.game.reward_offsets is not None:
            state[_OFFSETS] = device.get(self.ledger.offsets)
        return state | prefixed("game", self.game.state()) | {"streams": device.get(self.streams)}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        device, offsets = self.game.device, self.ledger.offsets
        for name in _RETURNS:
            device.write(getattr(self.ledger, name), state[name])
        # A critic that has learned without offsets goes on without them.
        device.write(offsets, state.get(_OFFSETS, np.zeros(offsets.shape)))
        device.write(self.streams, state["streams"].ravel())
        self.game.load_state(below("game", state))
