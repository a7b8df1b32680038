"""What commitment changes in a game's sizes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import SerializeAsAny

from ermas_envs.protocol import (
    Field,
    Game,
    GameSettings,
    GameSpec,
    Legend,
    Normalisation,
    Role,
    RoleName,
    Script,
)

COMMITMENT = "planner_commitment"
"""The last field of the agents' observations. Each discrete action is there as a one-hot and then
as its place from −1 to 1, and each continuous action as its place from −1 to 1."""


def _seeing(agent: Role, planner: Role) -> Role:
    """The agents' role with `COMMITMENT`. Numbered states repeat for each commitment."""
    field = Field(COMMITMENT, (planner.logits + planner.action_size,))
    states, strides = agent.states, list(agent.strides)
    if planner.bounds or not states:
        return replace(agent, fields=(*agent.fields, field), states=0, strides=())
    for choices in planner.heads:
        strides += [*range(0, states * choices, states), 0]
        states *= choices
    return replace(agent, fields=(*agent.fields, field), states=states, strides=tuple(strides))


class CommittedSettings(GameSettings):
    """The game of `inner` under commitment. It has no tables, since those would be `inner`'s."""

    inner: SerializeAsAny[GameSettings]

    def spec(self) -> GameSpec:
        spec = self.inner.spec()
        agent = spec.agent if self.inner.shows_planner() else _seeing(spec.agent, spec.planner)
        return replace(spec, agent=agent, planner=replace(spec.planner, commits=True))

    def game_class(self) -> type[Game]:
        from ermas_envs.commitment.game import CommittedGame

        return CommittedGame

    def shows_planner(self) -> bool:
        return True

    def agents_present(self) -> int:
        return self.inner.agents_present()

    def input_files(self) -> dict[str, Path]:
        return self.inner.input_files()

    def normalisation(self, role: RoleName, pooled: bool) -> Normalisation | None:
        """It covers the first features. `COMMITMENT` needs none."""
        return self.inner.normalisation(role, pooled)

    def scripts(self) -> Mapping[str, Script]:
        return self.inner.scripts()

    def legend(self) -> Legend:
        return self.inner.legend()

    def stretched(self, factor: float) -> Self:
        return self.model_copy(update={"inner": self.inner.stretched(factor)})

    def for_team(self, seed: int) -> Self:
        return self.model_copy(update={"inner": self.inner.for_team(seed)})
