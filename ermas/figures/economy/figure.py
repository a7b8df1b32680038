"""What the tax figure adds to a comparison: three stages of training, and measures of welfare."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ermas.config import Config, stage_configs
from ermas.config.trained import AGENTS_ALONE, EVERY_PLANNER, PHASE_ONE, PREFIX
from ermas.config.tree import leaves, merge
from ermas.evaluation.results import Row, read_results
from ermas.figures.comparison import VALIDATION_FILE, Comparison, Tested
from ermas.figures.cost import Work, iteration_steps, planner_steps
from ermas.figures.economy import plot, schedule_checks, soundness, tables
from ermas.figures.economy.shipping import ship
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
from ermas.figures.workspace import Workspace
from ermas.models.blueprint import Blueprint
from ermas.planners import BuiltInPlanner, Planner, find_planner
from ermas.regret.pool import most_checked
from ermas.training.jobs import RunFailedError
from ermas.training.stages import before_commitment
from ermas.trials.conditions import NOMINAL
from ermas.trials.planning import Trial, safe_name, starting_from
from ermas_envs.economy.maps import is_generated
from ermas_envs.economy.settings import FORMULAS
from ermas_envs.errors import InputError
from ermas_envs.protocol import ROLES

PLANNER, UNSEEN = "planner", "unseen_phase_one"
STEP_TOLERANCE = 1.01
"""Budgets are rounded up to whole outer iterations, so methods' steps may differ this much."""

_IDLE = {"planner_policy.model": {"custom_model": "random"}, "general.train_planner": False}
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
    """Agents learn alone, then under each policy, and then each method fine-tunes the planner."""

    preset: TaxPreset

    def __init__(self, preset: TaxPreset):
        _check_names(preset)
        schedule_checks.economy_of(single_config(preset.config, "config"), "config")
        alone = merge(preset.config, preset.phase_one)
        phase_one = _agents_alone(alone, PHASE_ONE)
        self.unseen = _agents_alone(merge(alone, preset.unseen_phase_one), UNSEEN)
        self.is_varied = schedule_checks.economy_of(phase_one.config, PHASE_ONE)[1].is_varied
        methods = {name: _candidates(name, preset) for name in preset.selected}
        learned = {name: own for name, own in methods.items() if not _is_fixed(name, preset)}
        planners = family_candidates(PLANNER, preset.planner, preset.config, PLANNER)
        planners = planners[: preset.most_candidates] if learned else []
        taxed = {PLANNER: planners} if planners else {}
        taxed |= {name: own for name, own in methods.items() if name not in learned}
        stages = [
            Stage("phase one", {PHASE_ONE: [phase_one]}),
            Stage("taxes", taxed, starts_from=PHASE_ONE),
            Stage("fine-tune", learned, starts_from=PLANNER),
        ]
        super().__init__(preset, stages)

        places = {PHASE_ONE: [phase_one], UNSEEN: [self.unseen], PLANNER: planners}
        for place, own in (places | {f"methods.{n}": own for n, own in methods.items()}).items():
            for candidate in own:
                # Only phase one, which starts from no weights, may have stages of its own.
                staged = stage_configs(candidate.config) if candidate.method == PHASE_ONE else []
                for config in [config for _, config in staged] or [candidate.config]:
                    schedule_checks.check_training(config, place)
                    _check_weights_fit(config, place, phase_one, planners)
        _check_weights_fit(self.test_config, "test_agents", phase_one, planners)
        _check_equal_steps([each for own in learned.values() for each in own])

    def test_agents(self, seed: int) -> Run:
        return Run(self.unseen, self.preset.phase_one_seed(seed) + self.preset.unseen_offset)

    def validation_trials(self, stage: Stage, winners: Winners) -> list[PlannedTrial]:
        """A policy that does not learn is a baseline, and is chosen for nominal agents alone."""
        return [
            trial
            for trial in super().validation_trials(stage, winners)
            if trial.run.config.general.train_planner or trial.condition.name == NOMINAL
        ]

    def _parent(self, candidate: Candidate, seed: int, winners: Winners) -> Run | None:
        parent = super()._parent(candidate, seed, winners)
        if parent is None or parent.candidate.method != PHASE_ONE:
            return parent
        return replace(parent, seed=self.preset.phase_one_seed(seed))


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
        try:
            self.shipped_test = config.updated(dict(leaves(preset.trained.test_agents)))
        except InputError as error:
            raise InputError(f"trained.test_agents: {error}") from error

    def work(self) -> list[Work]:
        work, checks = super().work(), self.preset.soundness
        for trial in self.plan.all_trials(self.plan.first_candidates()) if checks else ():
            if checks and _has_nominal_noise(trial):
                with_pool, method = trial.condition.name == NOMINAL, trial.run.candidate.method
                work.append(soundness.work(method, trial.config, checks, with_pool))
        return work

    def _trial(self, planned: PlannedTrial, planner: Planner, workspace: Workspace) -> Trial:
        """Each planner commits if it did in training, and there is no need to warn of that."""
        if planned.run.config.general.planner_commits:
            planned = replace(planned, config=_committed(planned.config))
        return super()._trial(planned, planner, workspace)

    def _test(
        self, planned: Sequence[PlannedTrial], workspace: Workspace, step: str
    ) -> list[Tested]:
        """Agents who are not yet rational get longer to adapt. Their last trial counts."""
        latest = {each.planned: each for each in self._checked(planned, workspace, step)}
        checks = self.preset.soundness
        for doublings in range(1, 1 + (checks.most_doublings if checks else 0)):
            unsound = [own for own, each in latest.items() if each.row.get("sound") == 0]
            if not (originals := {_adapting_longer(own, 2**doublings): own for own in unsound}):
                break
            try:
                repeated = self._checked(list(originals), workspace, f"{step} for longer")
            except RunFailedError as error:  # The earlier results stand, and are marked.
                workspace.batches.errors.append(str(error))
                break
            for each in repeated:
                latest[originals[each.planned]] = each._replace(planned=originals[each.planned])
        return list(latest.values())

    def _checked(
        self, planned: Sequence[PlannedTrial], workspace: Workspace, step: str
    ) -> list[Tested]:
        tested, checks = super()._test(planned, workspace, step), self.preset.soundness
        if checks:
            wanted = [[each] for each in tested if _has_nominal_noise(each.planned)]
            label = f"{workspace.figure} check the agents"
            for ((own, _, trial, row),) in workspace.batches.showing(wanted, label, "trials"):
                with_pool = own.condition.name == NOMINAL
                row |= soundness.check(trial.job, row["agent_return"], checks, with_pool)
                row["sound"] = int(soundness.is_sound(row))
        return tested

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
        names = AGENTS_ALONE[2:] if self.plan.is_varied else AGENTS_ALONE[:2]
        test = starting_from(self.shipped_test, agents=PREFIX + names[1])
        ship(self._shipped_runs(winners, *names), test, workspace)
        plot.plot_taxes(rows, self.preset.title, workspace)
        groups = self.plan.worst_case_groups(self.plan.test_conditions)
        headline, details = tables.tax_tables(rows, groups)
        details.append(tables.candidates_table(read_results(workspace.folder / VALIDATION_FILE)))
        return Findings(headline, details, self._describe_stages(winners))

    def _shipped_runs(self, winners: Winners, seen: str, unseen: str) -> dict[tuple[str, int], Run]:
        """`seen` and `unseen` are the names for the agents of phase one."""
        wanted, runs = self.preset.trained, {}
        for run in (trial.run for trial in self.plan.test_trials(winners)):
            if run.seed in self.preset.test.seed_range[: wanted.seeds]:
                runs[seen, run.lineage[0].seed] = run.lineage[0]
                runs[unseen, run.lineage[0].seed] = self.plan.test_agents(run.seed)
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
        first = "under a new tax schedule in each episode" if self.plan.is_varied else "alone"
        shared, checks, notes = self.preset.phase_one_seeds, self.preset.soundness, []
        if shared:
            notes.append(
                f"The seeds share phase one: {shared} of its runs for training, and {shared} more "
                f"for the test. So k is taken modulo {shared} there, and the intervals leave out "
                "much or all of how phase one varies."
            )
        if checks:
            notes.append(
                f"Doing nothing is tried for each rank of pay, on {checks.episodes} paired "
                "episodes, in each trial with nominal noise. In the nominal condition the pool of "
                f"deviations also searches, for {most_checked(self.plan.test_config)} of the "
                f"agents, with probes of {checks.probe_iterations} iterations."
            )
        if checks and checks.most_episodes:
            notes.append(
                "While the regret found is within two standard errors of its limit, the best "
                f"deviation plays {checks.episodes} more episodes, up to {checks.most_episodes}."
            )
        if checks and checks.most_doublings:
            notes.append(
                "A trial that is not sound is repeated with twice the adaptation, up to "
                f"{2**checks.most_doublings} times the first, and its last result counts. The "
                "column steps of results.csv shows which trials needed that."
            )
        return [
            game,
            f"Agents first learn {first}. From there they meet each fixed policy, or "
            "a new planner. Every learned method then fine-tunes that planner for "
            "the same steps, summed over teams. Any cap on taxes has ended within "
            f"{schedule_checks.WARM_UP_SHARE:.0%} of its stage.",
            f"Test agents for seed k start from {planner_steps(self.plan.unseen.config):,} steps "
            f"of phase one with seed {self.preset.unseen_offset} + k, which no planner trained "
            "with. They are measured with uncapped taxes, labour at full cost and Saez past its "
            "warm-up.",
            *notes,
            "Productivity is the sum of the agents' coin. A gain in % is relative to the mean of "
            "the method that it is against.",
        ]


def _under_formula(config: Config, name: str) -> Config:
    return config.updated({f"env.{key}": value for key, value in FORMULAS[name].items()} | _IDLE)


@lru_cache(maxsize=16)
def _committed(config: Config) -> Config:
    return config.updated({"general.planner_commits": True})


def _adapting_longer(trial: PlannedTrial, factor: int) -> PlannedTrial:
    episodes = factor * trial.config.general.episodes
    return replace(trial, config=trial.config.updated({"general.episodes": episodes}))


def _has_nominal_noise(trial: PlannedTrial) -> bool:
    """Whether its condition changes only the game, so that its agents should be rational."""
    return all(change.startswith("env.") for change in trial.condition.changes)


def _agents_alone(sections: Sections, place: str) -> Candidate:
    config = single_config(sections, place)
    is_varied = schedule_checks.economy_of(config, place)[1].is_varied
    alone = config.updated(_IDLE) if is_varied else _under_formula(config, "free_market")
    return Candidate(PHASE_ONE, "", alone)


def _is_fixed(name: str, preset: TaxPreset) -> bool:
    return name in FORMULAS or bool(preset.methods[name].planners)


def _under_policy(config: Config, source: str, place: str) -> Config:
    try:
        planner = find_planner(source)
        if type(planner) not in (Planner, BuiltInPlanner):
            raise InputError(f"{source} is neither uniform nor a tax policy of the game's own.")
        return planner.place_in(config.updated(_IDLE))[0]
    except InputError as error:
        raise InputError(f"{place}.planners: {error}") from error


def _candidates(name: str, preset: TaxPreset) -> list[Candidate]:
    method, place = preset.methods[name], f"methods.{name}"
    stage = preset.adaptation if _is_fixed(name, preset) else preset.fine_tuning
    first, *others = family_candidates(name, method, merge(preset.config, stage), place)
    if not _is_fixed(name, preset):
        return [first, *others][: preset.most_candidates]
    if others or method.oracle_for is not None:
        raise InputError(f"{place}: a tax formula has only one candidate, and is no oracle.")
    schedule_checks.economy_of(first.config, place)
    if not method.planners:
        return [replace(first, config=_under_formula(first.config, name))]
    sources = list(dict.fromkeys(method.planners))[: preset.most_candidates]
    return [Candidate(name, each, _under_policy(first.config, each, place)) for each in sources]


def _check_names(preset: TaxPreset) -> None:
    """A method's name becomes a folder of `trained/`."""
    reserved = (*AGENTS_ALONE, PLANNER, EVERY_PLANNER)
    for name in preset.methods:
        if name in reserved or safe_name(name) != name:
            advice = f"Use letters, digits and _, and none of {listed(reserved)}."
            raise InputError(f"methods.{name} is not a name for a method. {advice}")
    for name in preset.trained.methods:
        if _is_fixed(name, preset):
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
    # Agents go on with weights of zero for the commitment that they have not seen yet.
    own = {"agent": before_commitment(config), "planner": config}
    for role in ROLES:
        for source in sources[role]:
            if Blueprint.of(own[role], role) != Blueprint.of(source.config, role):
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
