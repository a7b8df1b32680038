"""The `env` sections of the two grid games."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field as Key
from pydantic import model_validator

from ermas_envs.grid.keys import TASK_KEYS, GridSettings
from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import (
    Field,
    Game,
    GameSpec,
    Legend,
    PlayerLegend,
    Role,
    SettingError,
)
from ermas_envs.tasks import check_active_agents


class BimatrixSettings(GridSettings):
    """Two agents move on a square grid, and the planner hires officers."""

    # The values of this game's published ERMAS run.
    config_defaults: ClassVar[Mapping[str, Any]] = {
        "general.episodes": 50_000,
        "general.ckpt_frequency_steps": 5_000_000,
        "ermas.epsilon": 5.0,
        "ermas.regret": "probe",
        "ermas.alpha_lr": 0.005,
        "ermas.inner_main_iterations": 3,
        "ermas.use_meta": True,
        "agent_policy.lr": 0.0003,
        "agent_policy.gamma": 0.8,
        "agent_policy.lambda": 0.9,
        "agent_policy.model.custom_model": "ppo_linear",
        "agent_policy.sharing": "shared",
        "planner_policy.lr": 0.0001,
        "planner_policy.gamma": 0.8,
        "planner_policy.lambda": 0.9,
        "planner_policy.entropy_coeff": 0.1,
        "planner_policy.model.custom_model": "ppo_linear",
        "trainer.num_workers": 3,
        "trainer.train_batch_size": 12_000,
        "trainer.sgd_minibatch_size": 3000,
    }

    env_name: Literal["toy"] = "toy"
    n_agents: int = Key(2, ge=2, le=2)
    """Always 2."""
    max_officers: int = Key(12, ge=1, le=100_000)
    """The most officers M that the planner can hire."""
    officer_weight: float = 1.5
    """How much officers raise the planner's payoff."""
    scale: float | None = None
    """A published key without effect."""
    random_perturb: bool | None = None
    """A published key without effect."""

    def task_keys(self) -> tuple[str, ...]:
        return (*TASK_KEYS, "officer_weight")

    def legend(self) -> Legend:
        legend = super().legend()
        planner = PlayerLegend("planner", {"officers": ["−2", "−1", "keep", "+1", "+2"]})
        return legend._replace(players=[*legend.players[:-1], planner])

    def markov_size(self) -> tuple[int, int]:
        cells, joint_actions = super().markov_size()
        return cells * (self.max_officers + 1), joint_actions

    def spec(self) -> GameSpec:
        cell = Field("oa", (self.cells,))
        officers = Field("op", (self.max_officers + 1,))
        states = self.cells * officers.size
        by_cell = (*range(0, states, officers.size), *range(officers.size))
        return self._spec(
            Role((cell,), (3,), states=self.cells, strides=tuple(range(self.cells))),
            Role((cell, officers), (5,), states=states, strides=by_cell),
        )

    def game_class(self) -> type[Game]:
        from ermas_envs.grid.bimatrix import BimatrixGame

        return BimatrixGame


class NMatrixSettings(GridSettings):
    """N agents and the planner each move one coordinate of a grid."""

    # The values of this game's published ERMAS run.
    config_defaults: ClassVar[Mapping[str, Any]] = {
        "general.episodes": 10_000,
        "general.ckpt_frequency_steps": 5_000_000,
        "ermas.epsilon": 10.0,
        "ermas.regret": "probe",
        "ermas.alpha_lr": 0.01,
        "ermas.inner_me_iterations": 10,
        "agent_policy.gamma": 0.998,
        "agent_policy.lambda": 0.98,
        "agent_policy.sharing": "shared",
        "planner_policy.lr": 0.0006,
        "planner_policy.gamma": 0.998,
        "planner_policy.lambda": 0.98,
        "planner_policy.entropy_coeff": 0.1,
        "trainer.num_workers": 15,
        "trainer.train_batch_size": 15_000,
        "trainer.sgd_minibatch_size": 2500,
        "trainer.evaluation_num_workers": 4,
        "trainer.rollout_fragment_length": 250,
    }

    env_name: Literal["cooptoy3"] = "cooptoy3"
    n_agents: int = Key(3, ge=1)
    """The number of agents N."""
    num_players: int = Key(3, ge=1)
    """Another name for `n_agents`. Give either, or the same value for both."""
    active_agents: int | None = Key(None, ge=1)
    """Only the first so many agents take part, in the game of that many. Null is all."""

    @model_validator(mode="before")
    @classmethod
    def _either_count_sets_both(cls, data: object) -> object:
        if isinstance(data, dict) and ("n_agents" in data) != ("num_players" in data):
            count = data.get("n_agents", data.get("num_players"))
            return {**data, "n_agents": count, "num_players": count}
        return data

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if self.num_players != self.n_agents:
            raise SettingError(
                "num_players", f"is {self.num_players}, but n_agents is {self.n_agents}."
            )
        check_active_agents(self.active_agents, self.n_agents)
        return self

    def task_keys(self) -> tuple[str, ...]:
        return ("active_agents", *TASK_KEYS)

    def agents_present(self) -> int:
        return self.active_agents or self.n_agents

    def without_absent(self) -> Self:
        """The same game, built for only the agents who take part."""
        counts = dict.fromkeys(("n_agents", "num_players"), self.agents_present())
        return self.model_copy(update={**counts, "active_agents": None})

    def reachable_cells(self) -> NDArray[np.int32]:
        """For each cell of `without_absent`, the cell here with absent agents' coordinates at 0."""
        width, absent = self.env_width, self.n_agents - self.agents_present()
        agents, planner = np.divmod(np.arange(self.without_absent().cells), width)
        return np.asarray(agents * width ** (absent + 1) + planner, np.int32)

    def markov(self) -> MarkovGame:
        game = GridSettings.markov(self.without_absent())
        return replace(game, seen=self.reachable_cells()[game.seen])

    @property
    def axes(self) -> int:
        return self.n_agents + 1

    def spec(self) -> GameSpec:
        strides = tuple(self.env_width**axis for axis in reversed(range(self.axes)))
        role = Role((Field("oa", (self.axes,)),), (3,), states=self.cells, strides=strides)
        return self._spec(role, role)

    def game_class(self) -> type[Game]:
        from ermas_envs.grid.nmatrix import NMatrixGame

        return NMatrixGame
