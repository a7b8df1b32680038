"""From a preset to the config of every stage. What would spoil the figure is refused here."""

from collections.abc import Sequence
from dataclasses import replace

from ermas.config import Config
from ermas.config.trained import PHASE_ONE
from ermas.config.tree import leaves, merge
from ermas.evaluation.conditions import Condition, parse_conditions
from ermas.evaluation.nominal import load_nominal_config, values_of
from ermas.figures.candidates import (
    Candidate,
    base_config,
    family_candidates,
    one_config,
)
from ermas.figures.outline import iteration_steps, planner_steps
from ermas.figures.preset import Sections, assignments
from ermas.figures.taxes import settling
from ermas.figures.taxes.preset import PLANNER, TaxPreset
from ermas.models.blueprint import Blueprint
from ermas.planners import MODEL
from ermas_envs.economy.settings import FORMULAS
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES

UNSEEN = "unseen_phase_one"
STEP_TOLERANCE = 1.01
"""Budgets are rounded up to whole outer iterations, so methods' steps may differ this much."""


def under_formula(config: Config, name: str) -> Config:
    idle = {MODEL: {"custom_model": "random"}, "general.train_planner": False}
    return config.updated({f"env.{key}": value for key, value in FORMULAS[name].items()} | idle)


def _phase_one(sections: Sections, place: str) -> Candidate:
    config = one_config(sections, place)
    settling.economy_of(config, place)
    return Candidate(PHASE_ONE, "", under_formula(config, "free_market"))


class Plan:
    def __init__(self, preset: TaxPreset):
        self.preset = preset
        settling.economy_of(base := base_config(preset), "config")
        alone = merge(preset.config, preset.phase_one)
        self.phase_one = _phase_one(alone, PHASE_ONE)
        self.unseen = _phase_one(merge(alone, preset.unseen_phase_one), UNSEEN)
        planners = family_candidates(PLANNER, preset.planner, preset.config, PLANNER)
        self.methods = {name: self._candidates(name) for name in preset.chosen}
        self.learned = [name for name in self.methods if name not in FORMULAS]
        self.planners = planners[: preset.most_candidates] if self.learned else []
        self.bench = load_nominal_config(base, dict(leaves(preset.test_agents)), (), strict=True)[0]
        self.test = parse_conditions(preset.test.against, self.bench)
        self.validation = parse_conditions(preset.validation.against, self.bench)
        self._check()

    @property
    def rivals(self) -> list[Candidate]:
        """The fine-tunings among which validation chooses."""
        return [each for own in self.methods.values() if len(own) > 1 for each in own]

    @property
    def validation_seeds(self) -> Sequence[int]:
        return self.preset.validation.seed_range if self.rivals or self.planners[1:] else ()

    def oracle_conditions(self, method: str) -> list[Condition] | None:
        """None for a method that is no oracle."""
        if (values := self.preset.methods[method].oracle_for) is None:
            return None
        return [each for each in self.test if each.name in assignments(values)]

    def _candidates(self, name: str) -> list[Candidate]:
        preset, method, place = self.preset, self.preset.methods[name], f"methods.{name}"
        stage = preset.adaptation if name in FORMULAS else preset.fine_tuning
        own = family_candidates(name, method, merge(preset.config, stage), place)
        if own[1:] and (name in FORMULAS or method.oracle_for is not None):
            raise InputError(f"{place}: an oracle or a fixed tax policy has only one candidate.")
        if name in FORMULAS:
            settling.economy_of(own[0].config, place)
            return [replace(own[0], config=under_formula(own[0].config, name))]
        return own[: preset.most_candidates]

    def _check(self) -> None:
        places = {PHASE_ONE: [self.phase_one], UNSEEN: [self.unseen], PLANNER: self.planners}
        places |= {f"methods.{name}": own for name, own in self.methods.items()}
        for place, candidates in places.items():
            for each in candidates:
                settling.check_training(each.config, place)
                self._check_weights_fit(each.config, place)
        self._check_weights_fit(self.bench, "test_agents")
        for condition in [*self.test, *self.validation]:
            settling.check_test(condition.applied(self.bench), "test_agents")
        if "saez" in self.methods:
            settling.check_test(under_formula(self.bench, "saez"), "test_agents")
        _check_equal_steps([each for name in self.learned for each in self.methods[name]])

    def _check_weights_fit(self, config: Config, place: str) -> None:
        values = values_of(config)
        for key in ["stages", *(key for key in values if "restore_tf_weights" in key)]:
            if values[key]:
                raise InputError(f"{place}: the figure hands the weights on itself. Remove {key}.")
        sources = {"agent": [self.phase_one], "planner": self.planners}
        for role in ROLES if config.general.train_planner else ROLES[:1]:
            for source in sources[role]:
                if Blueprint.of(config, role) != Blueprint.of(source.config, role):
                    raise InputError(
                        f"{place}: the {role}'s network, actions or observations differ from those "
                        f"of {source.method}, so weights cannot be handed on. Set them in config."
                    )


def _check_equal_steps(candidates: Sequence[Candidate]) -> None:
    steps = {planner_steps(each.config): each for each in candidates}
    if steps and max(steps) > STEP_TOLERANCE * min(steps):
        most, least = steps[max(steps)], steps[min(steps)]
        raise InputError(
            f"methods.{most.method}: would get {max(steps):,} steps, and {least.method} only "
            f"{min(steps):,}. Give all methods one fine_tuning.general.episodes that fills whole "
            f"outer iterations, here of {iteration_steps(most.config):,} steps."
        )
