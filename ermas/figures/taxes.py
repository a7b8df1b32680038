"""What the tax figure adds to a comparison: three stages of training, and measures of welfare."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ermas.config import Config
from ermas.config.trained import EVERY_PLANNER, PHASE_ONE, TEST_AGENTS
from ermas.config.tree import leaves, merge
from ermas.evaluation.results import Row
from ermas.evaluation.trials import Trial, safe_name
from ermas.figures import plots, schedule_checks, tables
from ermas.figures.comparison import Comparison
from ermas.figures.cost import iteration_steps, planner_steps
from ermas.figures.method import Findings, listed
from ermas.figures.plan import (
    Candidate,
    Plan,
    PlannedTrial,
    Run,
    Stage,
    Winners,
    family_candidates,
    single_config,
)
from ermas.figures.preset import Sections, TaxPreset
from ermas.figures.shipping import ship
from ermas.figures.workspace import Workspace
from ermas.models.blueprint import Blueprint
from ermas_envs.economy.maps import is_generated
from ermas_envs.economy.settings import FORMULAS
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES

PLANNER, UNSEEN = "planner", "unseen_phase_one"
STEP_TOLERANCE = 1.01
"""Budgets are rounded up to whole outer iterations, so methods' steps may differ this much."""

_COLUMNS = {
    "agent_return": "agent_return",
    "steps": "steps",
    "Build/total_builds": "houses",
    "Trade/n_trades": "trades",
    "PeriodicTax/avg_effective_tax_rate": "effective_tax_rate",
    "schedule/tax_cap": "tax_cap",
    "schedule/labor_weight": "labor_weight",
}
"""The game's metrics that `results.csv` keeps, and their columns."""
_BRACKET_COLUMNS = {
    "PeriodicTax/avg_bracket_rate/": tables.TAX_RATE,
    "PeriodicTax/bracket_occupancy/": "bracket_share/",
}
"""The same for metrics that end with a bracket's lowest income."""


class TaxPlan(Plan):
    """Agents learn in a free market, then under taxes, and then each method fine-tunes."""

    def __init__(self, preset: TaxPreset):
        _check_names(preset)
        schedule_checks.economy_of(single_config(preset.config, "config"), "config")
        alone = merge(preset.config, preset.phase_one)
        phase_one = _free_market(alone, PHASE_ONE)
        self.unseen = _free_market(merge(alone, preset.unseen_phase_one), UNSEEN)
        self.unseen_offset = preset.unseen_offset
        methods = {name: _candidates(name, preset) for name in preset.selected}
        learned = {name: own for name, own in methods.items() if name not in FORMULAS}
        planners = family_candidates(PLANNER, preset.planner, preset.config, PLANNER)
        planners = planners[: preset.most_candidates] if learned else []
        taxed = {PLANNER: planners} if planners else {}
        taxed |= {name: own for name, own in methods.items() if name in FORMULAS}
        stages = [
            Stage("phase one", {PHASE_ONE: [phase_one]}),
            Stage("taxes", taxed, starts_from=PHASE_ONE),
            Stage("fine-tune", learned, starts_from=PLANNER),
        ]
        super().__init__(preset, stages)

        places = {PHASE_ONE: [phase_one], UNSEEN: [self.unseen], PLANNER: planners}
        for place, own in (places | {f"methods.{n}": own for n, own in methods.items()}).items():
            for candidate in own:
                schedule_checks.check_training(candidate.config, place)
                _check_weights_fit(candidate.config, place, phase_one, planners)
        _check_weights_fit(self.test_config, "test_agents", phase_one, planners)
        _check_equal_steps([each for own in learned.values() for each in own])

    def test_agents(self, seed: int) -> Run:
        return Run(self.unseen, seed + self.unseen_offset)


class TaxComparison(Comparison):
    preset: TaxPreset
    plan: TaxPlan

    def __init__(self, preset: TaxPreset):
        super().__init__(preset, TaxPlan(preset))
        config = self.plan.test_config
        for condition in [*self.plan.test_conditions, *self.plan.validation_conditions]:
            schedule_checks.check_test(condition.applied(config), "test_agents")
        for name in FORMULAS.keys() & preset.selected.keys():
            schedule_checks.check_test(_under_formula(config, name), "test_agents")
        for name in self.audited_methods:
            audited = self.audit.config
            audited = _under_formula(audited, name) if name in FORMULAS else audited
            schedule_checks.check_test(audited, "audit.adversaries")

    def labels(self, planned: PlannedTrial, workspace: Workspace) -> Row:
        method = self.preset.methods.get(planned.run.candidate.method)
        return {
            "setting": planned.run.candidate.setting,
            "oracle": int(method is not None and method.is_oracle),
            "test_agents_seed": self.plan.test_agents(planned.run.seed).seed,
        }

    def row(self, planned: PlannedTrial, trial: Trial, measured: Row, workspace: Workspace) -> Row:
        schedule_checks.check_measured(measured, trial.job.config)
        lineage = [workspace.finished[run] for run in planned.run.lineage]
        trained = lineage[-1]
        row = _welfare(measured, trial.job.config) | dict(trial.labels)
        row["planner_steps"] = sum(run.metrics["steps"] for run in lineage[1:])
        row |= {column: measured.get(key) for key, column in _COLUMNS.items()}
        for prefix, column in _BRACKET_COLUMNS.items():
            row |= {k.replace(prefix, column): v for k, v in measured.items() if prefix in k}
        in_training = _welfare(trained.metrics, trained.job.config)
        row |= {tables.IN_TRAINING + key: value for key, value in in_training.items()}
        row["planner_entropy"] = entropy = trained.summary.get("learner/planner/entropy")
        heads = trained.job.config.env.spec().planner.heads
        return row | {"uniform_entropy": None if entropy is None else sum(map(math.log, heads))}

    def present(self, rows: Sequence[Row], winners: Winners, workspace: Workspace) -> Findings:
        ship(self._shipped_runs(winners), self.plan.test_config, workspace)
        plots.plot_taxes(rows, self.preset.title, workspace)
        groups = self.plan.worst_case_groups(self.plan.test_conditions)
        return Findings(*tables.tax_tables(rows, groups), self._describe_stages(winners))

    def _shipped_runs(self, winners: Winners) -> dict[tuple[str, int], Run]:
        wanted, runs = self.preset.trained, {}
        for run in (trial.run for trial in self.plan.test_trials(winners)):
            if run.seed in self.preset.test.seed_range[: wanted.seeds]:
                runs[PHASE_ONE, run.seed] = run.lineage[0]
                runs[TEST_AGENTS, run.seed] = self.plan.test_agents(run.seed)
                if run.candidate.method in wanted.methods:
                    runs[run.candidate.method, run.seed] = run
        return runs

    def _describe_stages(self, winners: Winners) -> list[str]:
        env, _ = schedule_checks.economy_of(self.plan.test_config, "test_agents")
        source = "a generated map like" if is_generated(env.env_layout_file) else "the map"
        game = (
            f"{env.n_agents} agents play {env.episode_length:,} steps on {source} "
            f"{env.env_layout_file.rpartition('/')[2]}, with {env.observations} observations. "
            f"The agents' network is {_network(self.plan.test_config, 'agent_policy')}."
        )
        if PLANNER in winners:
            game += f" The planner's is {_network(winners[PLANNER].config, 'planner_policy')}."
        return [
            game,
            "Agents first learn in a free market. From there they adapt to each tax formula, or "
            "learn together with a planner. Every learned method then fine-tunes that planner for "
            "the same steps, summed over teams. Any cap on taxes has ended within "
            f"{schedule_checks.WARM_UP_SHARE:.0%} of its stage.",
            f"Test agents for seed k start from {planner_steps(self.plan.unseen.config):,} steps "
            f"of phase one with seed {self.preset.unseen_offset} + k, which no planner trained "
            "with. They are measured with uncapped taxes, labour at full cost and Saez past its "
            "warm-up.",
            "Productivity is the sum of the agents' coin. A gain in % is relative to the mean of "
            "the method that it is against.",
        ]


def _under_formula(config: Config, name: str) -> Config:
    idle = {"planner_policy.model": {"custom_model": "random"}, "general.train_planner": False}
    return config.updated({f"env.{key}": value for key, value in FORMULAS[name].items()} | idle)


def _free_market(sections: Sections, place: str) -> Candidate:
    config = single_config(sections, place)
    schedule_checks.economy_of(config, place)
    return Candidate(PHASE_ONE, "", _under_formula(config, "free_market"))


def _candidates(name: str, preset: TaxPreset) -> list[Candidate]:
    method, place = preset.methods[name], f"methods.{name}"
    stage = preset.adaptation if name in FORMULAS else preset.fine_tuning
    first, *others = family_candidates(name, method, merge(preset.config, stage), place)
    if name not in FORMULAS:
        return [first, *others][: preset.most_candidates]
    if others or method.oracle_for is not None:
        raise InputError(f"{place}: a tax formula has only one candidate, and is no oracle.")
    schedule_checks.economy_of(first.config, place)
    return [replace(first, config=_under_formula(first.config, name))]


def _check_names(preset: TaxPreset) -> None:
    """A method's name becomes a folder of `trained/`."""
    reserved = (PHASE_ONE, PLANNER, TEST_AGENTS, EVERY_PLANNER)
    for name in preset.methods:
        if name in reserved or safe_name(name) != name:
            advice = f"Use letters, digits and _, and none of {listed(reserved)}."
            raise InputError(f"methods.{name} is not a name for a method. {advice}")
    for name in preset.trained.methods:
        if name in FORMULAS:
            raise InputError(f"trained.methods: {name} has no weights. Remove it.")
        if preset.methods[name].oracle_for is not None or preset.methods[name].per_condition:
            raise InputError(f"trained.methods: {name} is an oracle. Remove it.")


def _check_weights_fit(
    config: Config, place: str, phase_one: Candidate, planners: Sequence[Candidate]
) -> None:
    for key, value in leaves(config.to_dict()):
        if value and (key == "stages" or "restore_tf_weights" in key):
            raise InputError(f"{place}: the figure hands the weights on itself. Remove {key}.")
    sources = {"agent": [phase_one], "planner": planners if config.general.train_planner else []}
    for role in ROLES:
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


def _welfare(metrics: Row, config: Config) -> Row:
    """The game's objective uses the agents' mean coin, while productivity is their sum."""
    product = metrics["social_welfare/coin_eq_times_productivity"] * config.env.spec().n_agents
    row = {"planner_return": metrics["planner_return"], tables.WELFARE: product}
    return row | {name: metrics[f"social/{name}"] for name in ("equality", "productivity")}


def _network(config: Config, section: str) -> str:
    model = config.to_dict()[section]["model"]
    sizes = [f"{key} {size}" for key, size in model["custom_model_config"].items() if size]
    return f"{model['custom_model']} ({listed(sizes)})" if sizes else str(model["custom_model"])
