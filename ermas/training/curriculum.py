"""Follow a curriculum: watch the steps and the metrics, and hand the engine each stage's task."""

import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from statistics import fmean
from typing import Any

import numpy as np

from ermas.config import Config
from ermas.config.curriculum import Trigger
from ermas.engine.running import RunnableEngine
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES, GameSettings, State

logger = logging.getLogger("ermas")


def follows_a_metric(config: Config) -> bool:
    """Then each run changes its task at its own time, and cannot share an engine."""
    return any(stage.until and stage.until.metric for stage in config.curriculum)


def _kind(metric: str) -> str:
    """Its name for any agent or member."""
    return re.sub(r"^([^/]+/(?:agent_|member_)?)\d+|(?<=skill_rank_)\d+", r"\1#", metric)


class Curriculum:
    """The runs change task together, between outer iterations. Without stages it does nothing."""

    def __init__(self, configs: Sequence[Config], engine: RunnableEngine[Any]):
        self._stages, self._stretch = configs[0].curriculum, configs[0].schedule_stretch
        self._tasks = [config.tasks() for config in configs]
        self._engine = engine
        self._has_population = configs[0].pbt is not None
        self.stage = self._entered = 0
        self._recent: list[float] = []
        """The latest values in this stage of the metric that ends it."""
        if self._stages:
            self._enter(0, 0)

    def advance(self, timesteps: int) -> None:
        """Begin the next stage if this one is over. Each lasts at least one iteration."""
        if (until := self._until) and timesteps > self._entered and self._met(until, timesteps):
            self._enter(self.stage + 1, timesteps)
            name = self._stages[self.stage].name
            logger.info("Curriculum: the stage %s begins at step %s.", name, f"{timesteps:,}")

    def observe(self, row: Mapping[str, Any]) -> None:
        """Take note of an iteration's row, before it is logged."""
        if row["iteration"] == 1:
            self._check_metrics(row)
        if (until := self._until) and until.metric:
            value = row.get(until.metric)
            if value is not None and math.isfinite(value):
                self._recent = [*self._recent, value][-until.window :]

    def warn_if_unfinished(self) -> None:
        if self._until:
            logger.warning(
                "The budget ended in the curriculum's stage %s, but eval and audit use the game of "
                "its last stage, %s. Raise general.episodes to go on.",
                self._stages[self.stage].name,
                self._stages[-1].name,
            )

    def task(self, run: int) -> GameSettings:
        """The game that the run is playing."""
        return self._tasks[run][self.stage]

    def metrics(self) -> dict[str, int]:
        present = self._engine.layout.present
        metrics = {"curriculum/stage": self.stage, "curriculum/active_agents": present}
        return metrics if self._stages else {}

    def state(self) -> State:
        if not self._stages:
            return {}
        place, recent = np.array([self.stage, self._entered]), np.array(self._recent, float)
        return {"curriculum/place": place, "curriculum/recent": recent}

    def restore(self, state: State) -> None:
        if self._stages:
            self._enter(*state["curriculum/place"].tolist())
            self._recent = state["curriculum/recent"].tolist()

    @property
    def _until(self) -> Trigger | None:
        return self._stages[self.stage].until if self._stages else None

    def _met(self, until: Trigger, timesteps: int) -> bool:
        if until.steps and timesteps - self._entered >= until.steps * self._stretch:
            return True
        if len(self._recent) < until.window:
            return False
        mean = fmean(self._recent)
        is_above = until.above is None or mean > until.above
        return is_above and (until.below is None or mean < until.below)

    def _enter(self, stage: int, timesteps: int) -> None:
        self._engine.set_task([own[stage] for own in self._tasks], stage)
        self.stage, self._entered, self._recent = stage, timesteps, []

    def _check_metrics(self, logged: Iterable[str]) -> None:
        """Refuse a metric that will never come, while the directory still takes another config."""
        known = set(logged)
        if self._has_population:  # These come only in a round.
            known.update(f"pbt/member_0/{role}/fitness" for role in ROLES)
        for stage in self._stages:
            metric = stage.until and stage.until.metric
            if not metric:
                continue
            if _kind(metric) not in map(_kind, known):  # Some come only after a whole episode.
                known.update(self._engine.evaluate([], 0).metrics[0])
            if _kind(metric) not in map(_kind, known):
                close = get_close_matches(metric, known, n=1, cutoff=0)[0]
                raise InputError(
                    f"curriculum.{stage.name}.until.metric: this run does not log {metric}. "
                    f"Did you mean {close}?"
                )
