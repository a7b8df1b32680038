"""A mechanism as a game, for a factory that returns one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, field_serializer

from ermas_envs.errors import InputError
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.protocol import Field, Game, GameSettings, GameSpec, Legend, PlayerLegend, Role


class MechanismSettings(GameSettings):
    """An episode is one play of the mechanism, so returns and ε are in the units of `design`."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    config_defaults: ClassVar[Mapping[str, Any]] = {
        "general.planner_commits": True,
        "general.episodes": 400_000,
        "trainer.num_workers": 4,
        "trainer.num_envs_per_worker": 250,
        "trainer.train_batch_size": 2000,
        "trainer.evaluation_num_episodes": 2000,
    }

    mechanism: Mechanism

    @field_serializer("mechanism")
    def _by_content(self, mechanism: Mechanism) -> str:
        return mechanism.fingerprint

    def spec(self) -> GameSpec:
        mechanism = self.mechanism
        seen = Field("type", mechanism.population.features.shape[1:])
        agent = Role((seen,), (len(mechanism.actions),))
        planner = Role((Field("constant", (1,)),), (), bounds=tuple(self._bounds().values()))
        return GameSpec(mechanism.agents, 1, agent, planner, 64 * mechanism.agents)

    def game_class(self) -> type[Game]:
        from ermas_envs.mechanism.game import MechanismGame

        mechanism = self.mechanism
        beyond_learning = {
            "constraints": bool(mechanism.constraints),
            "scenarios": len(mechanism.scenarios) > 1,
            "concept='correlated'": mechanism.concept == "correlated" and mechanism.agents > 1,
            "sample=True": mechanism.sample,
        }
        if declared := [name for name, is_declared in beyond_learning.items() if is_declared]:
            raise InputError(
                f"The mechanism has {' and '.join(declared)}, which train and eval cannot honour. "
                "Use ermas design, or ermas audit with --parameters. Or leave that out."
            )
        return MechanismGame

    def exact_form(self) -> Literal["mechanism"]:
        return "mechanism"

    def input_files(self) -> dict[str, Path]:
        file = self.mechanism.population.file
        return {"types": file} if file else {}

    def legend(self) -> Legend:
        mechanism = self.mechanism
        labels = [a if isinstance(a, str) else f"{a:g}" for a in mechanism.actions.tolist()]
        agents = [PlayerLegend(f"agent {i}", {"": labels}) for i in range(mechanism.agents)]
        return Legend([*agents, PlayerLegend("planner", {}, self._bounds())])

    def _bounds(self) -> dict[str, tuple[float, float]]:
        space = self.mechanism.space
        ends = zip(space.low.tolist(), space.high.tolist(), strict=True)
        return dict(zip(space.labels(), ends, strict=True))
