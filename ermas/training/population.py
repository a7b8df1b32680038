"""Population-based training: the runs of one engine are members that share one run directory."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ermas.config import Config
from ermas.config.policy import MAX_COUNT
from ermas.engine.interface import Floats, Start
from ermas.engine.native import NativeEngine
from ermas.engine.states import below, prefixed
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.directory import RunDirectory
from ermas.runs.files import write_json
from ermas.training import selection
from ermas.training.jobs import Options
from ermas.training.run_batch import Rows, RunBatch
from ermas.training.selection import member_key
from ermas_envs.protocol import ROLES, RoleName, State
from ermas_envs.streams import derive

FINAL_RANKING = -1
LINEAGE_FILE, LINEAGE_VERSION = "lineage.json", 1

logger = logging.getLogger("ermas")


def member_configs(config: Config, count: int) -> list[Config]:
    """They differ only in their seeds. The first keeps the run's own."""
    others = derive(config.trainer.seed or 0, np.arange(1, count)) & MAX_COUNT
    trainers = [config.trainer.model_copy(update={"seed": seed}) for seed in others.tolist()]
    return [config, *(config.model_copy(update={"trainer": trainer}) for trainer in trainers)]


def _learns(config: Config, role: RoleName) -> bool:
    trains = config.general.train_agents if role == "agent" else config.general.train_planner
    return trains and Blueprint.of(config, role).build().size > 0


def _column(key: str) -> str:
    return "gae_lambda" if key == "lambda" else key


class Population(RunBatch):
    """The directory shows the best member: the one whose planner ranked first most recently."""

    def __init__(self, configs: Sequence[Config], starts: Sequence[Start], options: Options):
        (config,), (start,) = configs, starts
        assert config.pbt is not None
        self._config, self._pbt, self._size = config, config.pbt, config.pbt.population
        super().__init__(member_configs(config, self._size), [start] * self._size, options)
        assert isinstance(self.engine, NativeEngine)
        self._engine = self.engine
        self._ranges = {role: self._ranges_of(role) for role in ROLES}
        self._deciding: RoleName = "planner" if _learns(config, "planner") else "agent"
        self._leader = 0
        self.values = {role: self._first_values(role) for role in ROLES}
        """For each role and mutated key, every member's value."""
        for role in ROLES:
            self._apply_values(role)

    def iterate(self) -> tuple[Rows, list[bool]]:
        rows, finite = super().iterate()
        logged = self._value_metrics()
        for member, row in enumerate(rows):
            logged[f"pbt/member_{member}/reward"] = row.get("reward/planner")
        is_due = self.iteration % self._pbt.interval == 0
        can_go_on = all(each.any() for each in self._engine.finite_roles().values())
        if can_go_on and (is_due or not all(finite)):
            logged |= self._hold_round(is_due)
        row = rows[self._leader] | self._speed()
        row["perf/steps_per_s"] *= self._size
        return [row | {"pbt/best_member": self._leader} | logged], [can_go_on]

    def shown(self, directory: int) -> int:
        return int(self._final[self._deciding].argmax()) if self.finished else self._leader

    @cached_property
    def _final(self) -> dict[RoleName, Floats]:
        """At the budget the members are ranked once more, which a longer run does not notice."""
        return self.fitness(FINAL_RANKING)

    def final_metrics(self) -> Rows:
        best = self.shown(0)
        logged = super().final_metrics()[best] | {"pbt/best_member": best}
        for role, values in self.values.items():
            for key, own in (values | {"fitness": self._final[role]}).items():
                logged[f"pbt/best/{role}/{key}"] = float(own[best])
        return [logged]

    def write_results(self, directory: RunDirectory) -> None:
        """`lineage.json`: the members and hyperparameters through which the best descended."""
        best = self.shown(0)
        record: dict[str, Any] = {"format_version": LINEAGE_VERSION, "best_member": best}
        for role, ranges in self._ranges.items():
            if ranges:
                record[role] = selection.ancestry(directory.rows(), self._size, role, [*ranges])[
                    best
                ]
        write_json(directory.path / LINEAGE_FILE, record)

    def save(self) -> list[Checkpoint]:
        """The best member's weights, and every member's state."""
        members = super().save()
        state: State = {"pbt/leader": np.array([self._leader])}
        for role, values in self.values.items():
            state |= prefixed(f"pbt/{role}", values)
        for member, checkpoint in enumerate(members):
            state |= prefixed(f"member_{member}", checkpoint.state)
        return [replace(members[self.shown(0)], state=state)]

    def restore(self, checkpoints: Sequence[Checkpoint]) -> None:
        (whole,) = checkpoints
        states = [below(f"member_{member}", whole.state) for member in range(self._size)]
        super().restore([replace(whole, state=state) for state in states])
        self._leader = int(whole.state["pbt/leader"][0])
        self.values = {role: below(f"pbt/{role}", whole.state) for role in ROLES}

    def fitness(self, key: int) -> dict[RoleName, Floats]:
        """Each side's [members], against all of the other side. One that diverged gets −∞."""
        sound, returns = self._engine.finite_roles(), self._engine.cross_play(key)
        weights = self.method.fitness_weights(sound["agent"])
        scores: dict[RoleName, Floats] = {
            "agent": selection.agent_fitness(
                returns[sound["planner"]], self.engine.layout.present, *weights
            ),
            "planner": selection.planner_fitness(returns[:, sound["agent"]]),
        }
        return {role: np.where(sound[role], scores[role], -np.inf) for role in ROLES}

    def _hold_round(self, is_due: bool) -> dict[str, Any]:
        """Rank both sides, then let each exploit and explore. Unless due, only mend divergence."""
        fitness, logged = self.fitness(self.iteration), {}
        self._leader = int(fitness[self._deciding].argmax())
        for role in ROLES:
            quantile = self._pbt.quantile if is_due and self._ranges[role] else 0.0
            generator = self._generator(role)
            parents = selection.choose_parents(fitness[role], quantile, generator)
            self._replace(role, parents, generator)
            for member, parent in enumerate(parents.tolist()):
                score = float(fitness[role][member])
                logged[member_key(member, role, "fitness")] = score
                if parent != member:
                    logged[member_key(member, role, "parent")] = parent
                if not math.isfinite(score):
                    message = "The %s policy of member %d diverged, and restarts from member %d's."
                    logger.warning(message, role, member, parent)
        return logged

    def _replace(
        self, role: RoleName, parents: selection.Members, generator: np.random.Generator
    ) -> None:
        self._engine.inherit(role, parents)
        for name, kept in self.method.state.items():
            if role == ("planner" if name in self.method.planner_state else "agent"):
                self.method.state[name] = kept[parents]
        for key, (low, high) in self._ranges[role].items():
            values = self.values[role][key] = self.values[role][key][parents]
            for member in np.flatnonzero(parents != np.arange(self._size)):
                values[member] = selection.mutated(values[member], low, high, self._pbt, generator)
        self._apply_values(role)

    def _apply_values(self, role: RoleName) -> None:
        for key, values in self.values[role].items():
            self._engine.set_hyperparameter(role, _column(key), values)

    def _value_metrics(self) -> dict[str, Any]:
        return {
            member_key(member, role, key): float(own[member])
            for member in range(self._size)
            for role, values in self.values.items()
            for key, own in values.items()
        }

    def _ranges_of(self, role: RoleName) -> dict[str, tuple[float, float]]:
        ranges = self._pbt.agent_policy if role == "agent" else self._pbt.planner_policy
        if ranges and not _learns(self._config, role):
            logger.warning("pbt.%s_policy has no effect: that side does not learn here.", role)
            return {}
        return ranges

    def _first_values(self, role: RoleName) -> dict[str, Floats]:
        policy, generator, values = self._config.policy(role), self._generator(role), {}
        for key, (low, high) in self._ranges[role].items():
            own = getattr(policy, _column(key))
            values[key] = np.full(self._size, math.inf if own is None else own)
            if self._pbt.spread:
                values[key][1:] = selection.spread(self._size - 1, low, high, generator)
        return values

    def _generator(self, role: RoleName) -> np.random.Generator:
        """Each side has its own in each iteration, so there is no state to save."""
        seed = self._config.trainer.seed or 0
        return np.random.default_rng([seed, self.iteration, ROLES.index(role)])
