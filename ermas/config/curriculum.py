"""The `curriculum` section: stages that change the game while one trainer runs."""

import re
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from ermas.config.policy import Count
from ermas.config.spelling import respell
from ermas_envs.protocol import GameSettings, Section, SettingError

MAX_WINDOW = 10_000

_AGENT = re.compile(r"^[^/]+/(?:agent_)?(\d+)(/|$)")


class Trigger(Section):
    """When a stage ends. With both `steps` and `metric`, whichever comes first."""

    steps: Count | None = None
    """After this many environment steps in the stage. They stretch as schedules do."""
    metric: str | None = None
    """Once this key of `metrics.jsonl` passes `above` or `below`."""
    above: float | None = None
    """The metric must be more than this."""
    below: float | None = None
    """The metric must be less than this."""
    window: int = Field(1, ge=1, le=MAX_WINDOW)
    """The metric is the mean of this many of its latest values, all from this stage."""

    @model_validator(mode="before")
    @classmethod
    def _counts_steps(cls, data: object) -> object:
        for unit in ("episodes", "iterations"):
            if isinstance(data, dict) and unit in data:
                raise SettingError(unit, "cannot end a stage. Give steps, as in {steps: 100000}.")
        return data

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.metric is None:
            if self.steps is None:
                raise SettingError((), "needs steps, or a metric with above or below.")
            if self.above is not None or self.below is not None or self.window > 1:
                raise SettingError("metric", "is missing: above, below and window apply to it.")
        elif self.above is None and self.below is None:
            raise SettingError("metric", "needs a threshold. Add above or below.")
        elif self.metric.startswith("perf/"):
            raise SettingError(
                "metric", "depends on the clock, so the run could not be repeated. Use another."
            )
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise SettingError("below", f"must be more than above, {self.above:g}, or left out.")
        return self


class CurriculumStage(Section):
    """One task of a curriculum."""

    name: str = Field(min_length=1, max_length=60)
    """Unique in the curriculum."""
    env: dict[str, Any] = {}  # noqa: RUF012
    """Changes to the `env` section, in keys that a built game can change."""
    until: Trigger | None = None
    """When the next stage begins. The last stage has none, and lasts to the budget."""

    @field_validator("env", mode="before")
    @classmethod
    def _as_written(cls, changes: Any) -> Any:
        return respell({} if changes is None else changes, ("env",))


def check_curriculum(stages: Sequence[CurriculumStage], tasks: Sequence[GameSettings]) -> None:
    """`tasks` holds each stage's game."""
    for index, (stage, task) in enumerate(zip(stages, tasks, strict=True)):
        path = ("curriculum", index)
        present = task.agents_present()
        if stage is stages[-1]:
            if stage.until:
                raise SettingError(
                    (*path, "until"), "the last stage lasts to general.episodes. Remove this."
                )
        elif stage.until is None:
            raise SettingError(
                (*path, "until"), "is missing. Say when the stage ends, as in {steps: 100000}."
            )
        elif (agent := _AGENT.search(stage.until.metric or "")) and int(agent[1]) >= present:
            raise SettingError(
                (*path, "until", "metric"),
                f"is never logged in this stage, which has the agents 0 to {present - 1}.",
            )
