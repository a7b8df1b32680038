"""The `env` section of a user's normal-form game."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field as Key
from pydantic import StrictInt

from ermas_envs.errors import InputError
from ermas_envs.grid.keys import MAX_EPISODE_LENGTH, OFF
from ermas_envs.normal_form.files import Layout, read_game
from ermas_envs.normal_form.table import NormalForm
from ermas_envs.protocol import (
    Field,
    Game,
    GameSettings,
    GameSpec,
    Legend,
    PlayerLegend,
    Role,
    SettingError,
)


@lru_cache(maxsize=4)
def _read_once(path: Path, layout: Layout | None, version: tuple[int, ...]) -> NormalForm:
    return read_game(path, layout, "env.layout: {}")


class NormalFormSettings(GameSettings):
    """A normal-form game, repeated without state. One player is the planner."""

    config_defaults: ClassVar[Mapping[str, Any]] = {
        "general.episodes": 500,
        "general.ckpt_frequency_steps": 5_000_000,
        "ermas.epsilon": 5.0,
        "ermas.inner_main_iterations": 3,
        "ermas.use_meta": True,
        "agent_policy.lr": 0.01,
        "agent_policy.gamma": 0.0,
        "agent_policy.lambda": 0.9,
        "agent_policy.model.custom_model": "ppo_linear",
        "agent_policy.sharing": "shared",
        "planner_policy.lr": 0.01,
        "planner_policy.gamma": 0.0,
        "planner_policy.lambda": 0.9,
        "planner_policy.entropy_coeff": 0.1,
        "planner_policy.model.custom_model": "ppo_linear",
        "trainer.num_workers": 3,
        "trainer.train_batch_size": 12_000,
        "trainer.sgd_minibatch_size": 3000,
    }
    commitment_defaults: ClassVar[Mapping[str, Any]] = {
        "general.episodes": 5000,
        "ermas.use_meta": False,  # Its steps lock a table into the action that it took first.
        # A linear policy settles on what is good under most commitments, and stays there.
        "agent_policy.model.custom_model": "ppo_table",
        "agent_policy.lr": 0.1,
        "planner_policy.lr": 0.03,
    }
    training_aids: ClassVar[Mapping[str, Any]] = {"perturb": 0.0}

    env_name: Literal["normal_form"] = "normal_form"
    game_file: str = Key(min_length=1)
    """A Gambit `.nfg` file, or a NumPy `.npy` or `.npz` array [A_1, …, A_n, n] of payoffs."""
    layout: Layout | None = None
    """Which axis of an array holds the players. Null goes by its shape. Where that leaves two
    different games, you are asked to choose."""
    planner: StrictInt | str | None = None
    """The planner's number, counting from 1, or name. Null is the last player. The other players
    are the agents, in order."""
    episode_length: int = Key(100, ge=1, le=MAX_EPISODE_LENGTH)
    """Rounds in an episode. Returns and ε are sums over them."""
    perturb: float = 0.0
    """Spite Q: an agent is paid its own payoff minus Q times the planner's. -1 is off."""

    def ermas_defaults(self, commits: bool) -> Mapping[str, Any]:
        """Steps cost little here, rounds are independent, and policies have no hidden layers."""
        length, updates, teams = self.episode_length, 1500, 8 if self.spec().n_agents > 1 else 1
        rollout = length if commits else min(length, 100)
        envs = max(2048 // (teams * rollout), 8 if commits else 2)
        return {
            "general.episodes": -(-updates * teams * envs * rollout // length),
            "ermas.teams": teams,
            "ermas.team_restart_iterations": 1 if teams > 1 else None,
            "agent_policy.lr": 0.2,
            "agent_policy.gamma": 0.0,
            "planner_policy.lr": 0.01,
            "planner_policy.gamma": 0.0,
            "trainer.num_envs_per_worker": envs,
            "trainer.train_batch_size": envs * rollout,
        }

    def normal_form(self) -> NormalForm:
        """The game as its file gives it."""
        path = Path(self.game_file).absolute()
        try:
            status = path.stat()
        except (OSError, ValueError) as error:
            raise InputError(f"env.game_file: there is no file {self.game_file!r}.") from error
        return _read_once(
            path, self.layout, (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
        )

    def exact_form(self) -> Literal["normal_form"]:
        return "normal_form"

    def payoffs(self) -> NDArray[np.float64]:
        """One round's rewards after spite, [A_0, …, A_{N−1}, A_p, N + 1], with the planner last."""
        payoffs = self.normal_form().planner_last(self._planner_axis())
        if self.perturb != OFF:
            payoffs[..., :-1] -= self.perturb * payoffs[..., -1:]
        return payoffs

    def seated_game(self) -> NormalForm:
        """`payoffs`, with the names of the players and of their actions in the same order."""
        game, planner = self.normal_form(), self._planner_axis()
        order = [*(k for k in range(len(game.players)) if k != planner), planner]
        labels = game.labels and tuple(game.labels[k] for k in order)
        return NormalForm(self.payoffs(), tuple(game.players[k] for k in order), labels)

    def legend(self) -> Legend:
        """Labels may be empty or repeated, so each starts with its action's number."""
        game, players = self.seated_game(), []
        for axis, name in enumerate(game.players):
            labels = game.labels[axis] if game.labels else [""] * game.shape[axis]
            shown = [
                f"{k} ({own})" if own not in ("", str(k)) else str(k)
                for k, own in enumerate(labels)
            ]
            players.append(PlayerLegend(name, {"": shown}))
        return Legend(players)

    def hides_planner(self) -> bool:
        paid = self.payoffs()[..., :-1]
        return bool((paid != paid[..., :1, :]).any())

    def action_counts(self) -> tuple[int, ...]:
        """How many actions each agent has, and then the planner."""
        counts = list(self.normal_form().shape)
        planner = counts.pop(self._planner_axis())
        return (*counts, planner)

    def spec(self) -> GameSpec:
        *agents, planner = self.action_counts()
        agent_role = Role(
            (Field("player", (len(agents),)),),
            (max(agents),),
            masked=len(set(agents)) > 1,
            states=len(agents),
            strides=tuple(range(len(agents))),
        )
        planner_role = Role((Field("player", (1,)),), (planner,))
        table_bytes = self.normal_form().payoffs.nbytes
        return GameSpec(len(agents), self.episode_length, agent_role, planner_role, 64, table_bytes)

    def game_class(self) -> type[Game]:
        from ermas_envs.normal_form.game import NormalFormGame

        return NormalFormGame

    def batch_key(self) -> Hashable:
        return type(self).__name__, self.action_counts(), self.episode_length

    def locate_files(self, find: Callable[[str], Path | None]) -> Self:
        path = find(self.game_file)
        if path is None:
            raise SettingError("game_file", f"there is no file {self.game_file!r}.")
        located = self.model_copy(update={"game_file": str(path.absolute())})
        game = located.normal_form()
        try:
            game.player_index(self.planner)
        except InputError as error:
            raise SettingError("planner", str(error)) from error
        located.spec()
        return located

    def input_files(self) -> dict[str, Path]:
        return {"game_file": Path(self.game_file)}

    def _planner_axis(self) -> int:
        game = self.normal_form()
        if len(game.players) < 2:
            raise InputError(f"{self.game_file}: training needs a planner and at least one agent.")
        return game.player_index(self.planner)
