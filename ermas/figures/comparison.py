"""The pipeline of every figure that compares methods: validate, train, test, audit, tabulate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ermas.cluster.placement import own_device
from ermas.evaluation.measuring import has_exact_regret, measure
from ermas.evaluation.results import RESULTS_FILE, Row, write_results
from ermas.exact.markov.audit import fits_exactly
from ermas.figures import frontier, plots, tables
from ermas.figures.audits import Audited, FigureAudit
from ermas.figures.cost import EXACT_REGRET, Work, planner_steps
from ermas.figures.method import Findings, listed, span
from ermas.figures.plan import Plan, PlannedTrial, Winners, in_game
from ermas.figures.preset import ComparisonPreset
from ermas.figures.workspace import Workspace
from ermas.planners import Planner, StoredPlanner
from ermas.trials.conditions import NOMINAL
from ermas.trials.planning import Trial, plan_trial
from ermas_envs.errors import InputError

VALIDATION_FILE = "validation.csv"


class Tested(NamedTuple):
    """A trial that has finished."""

    planned: PlannedTrial
    planner: Planner
    trial: Trial
    row: Row


class Comparison:
    """A subclass may give its own `plan`, and change `labels`, `row` and `present`."""

    def __init__(self, preset: ComparisonPreset, plan: Plan | None = None):
        self.preset, self.plan = preset, plan or Plan(preset)
        self.nominal = in_game(self.plan.test_config, next(iter(preset.test.tables), None))
        self.audit = FigureAudit(preset.audit, self.nominal)
        if preset.frontier and not fits_exactly(self.nominal.env):
            raise InputError("frontier: needs a grid game that is small enough for an exact audit.")
        self.curve_of = {n: m.frontier_of for n, m in preset.selected.items() if m.frontier_of}
        audited = preset.audit.methods if preset.audit.shares else ()
        self.audited_methods = [name for name in preset.selected if name in audited]
        self.audited_seeds = preset.test.seed_range[: preset.audit.seeds]

    def work(self) -> list[Work]:
        """All that `make` runs, supposing that each method's first candidate wins."""
        plan, winners, work = self.plan, self.plan.first_candidates(), []

        def step(name: str, seed: int) -> str:
            return f"validation: {name}" if seed in self.preset.validation.seed_range else name

        for stage in plan.stages:
            for run in plan.runs(stage, winners):
                work.append(Work(step(stage.name, run.seed), run.candidate.method, run.config))
        for trial in plan.all_trials(winners):
            method = trial.run.candidate.method
            work.append(Work(step("evaluate", trial.run.seed), method, trial.config))
            if trial.with_regret and has_exact_regret(trial.config):
                work.append(Work("exact regret", method, trial.config, EXACT_REGRET))
        for method in self.audited_methods:
            work += self.audit.work(method) * len(self.audited_seeds)
        return work

    def make(self, workspace: Workspace) -> Findings:
        """Run what is not finished, and write the CSV files and the plots."""
        winners, scores = self._train_winners(workspace)
        tested = self._test(self.plan.test_trials(winners), workspace, "evaluate")
        rows = [each.row for each in tested if each.row["method"] not in self.curve_of]
        rows = write_results(workspace.folder / RESULTS_FILE, rows)
        findings = self.present(rows, winners, workspace)
        if self.preset.frontier and (points := self._frontier(tested, workspace)):
            points = write_results(workspace.folder / frontier.FRONTIER_FILE, points, first=())
            frontier.plot_frontier(points, self.curve_of, self.preset.title, workspace)
            findings.headline.append(frontier.frontier_table(points))

        audit, audit_notes = self.audit.run(self._planners_to_audit(tested), workspace)
        if audit:
            plots.plot_audit(audit, rows, self.preset.title, workspace)
            findings.headline.append(tables.audit_table(audit))
        settings = [tables.cost_table(winners.values()), tables.validation_table(scores, winners)]
        procedure = findings.procedure + self._procedure() + audit_notes
        return Findings(findings.headline, settings + findings.details, procedure)

    def labels(self, planned: PlannedTrial, workspace: Workspace) -> Row:
        """The columns that describe a trial, beyond its method, condition and seed."""
        run = planned.run
        method = self.preset.methods[run.candidate.method]
        return {
            "table": run.table,
            "test_agents": planned.config.agent_policy.sharing,
            "setting": run.candidate.setting,
            "oracle": int(method.is_oracle),
            "planner_steps": workspace.finished[run].metrics["steps"],
        }

    def row(self, planned: PlannedTrial, trial: Trial, measured: Row, workspace: Workspace) -> Row:
        """The trial's row of `results.csv`. `measured` holds its labels and all its metrics."""
        return measured

    def present(self, rows: Sequence[Row], winners: Winners, workspace: Workspace) -> Findings:
        """Plot the rows of `results.csv`, and make their tables."""
        groups = self.plan.worst_case_groups(self.plan.test_conditions)
        plots.plot_comparison(rows, groups, self.preset.title, workspace)
        return Findings(*tables.comparison_tables(rows, groups), [])

    def _train_winners(self, workspace: Workspace) -> tuple[Winners, tables.Scores]:
        """In each stage, validate the candidates and then train the best of each method."""
        plan, winners = self.plan, self.plan.first_candidates()
        scores: tables.Scores = {}
        rows: list[Row] = []
        for stage in plan.stages:
            if planned := plan.validation_trials(stage, winners):
                runs = dict.fromkeys(trial.run for trial in planned)
                workspace.train(list(runs), f"validation: {stage.name}")
                tested = self._test(planned, workspace, "validation: evaluate")
                rows += [each.row for each in tested]
                scores |= self._scores(planned, tested)
            for name, candidates in stage.methods.items():
                winners[name] = max(candidates, key=lambda c: scores.get((c.method, c.setting), 0))
            workspace.train(plan.runs(stage, winners), stage.name)
        write_results(workspace.folder / VALIDATION_FILE, rows)
        return winners, scores

    def _test(
        self, planned: Sequence[PlannedTrial], workspace: Workspace, step: str
    ) -> list[Tested]:
        """Run the trials together. One whose planner or starting agents failed is skipped."""
        finished = workspace.finished
        ready = [t for t in planned if t.run in finished and (not t.agents or t.agents in finished)]
        jobs = {each.run: finished[each.run].job for each in ready}
        planners = {run: StoredPlanner(job.path, job.config) for run, job in jobs.items()}
        trials = [self._trial(each, planners[each.run], workspace) for each in ready]
        numbered = [replace(t, labels={**t.labels, "number": n}) for n, t in enumerate(trials)]
        pool = None if has_exact_regret(self.nominal) else own_device(workspace.options)
        tested = []
        for measured in measure(numbered, workspace.batches, f"{workspace.figure} {step}", pool):
            number = measured.pop("number")
            each, trial = ready[number], trials[number]
            row = self.row(each, trial, measured, workspace)
            tested.append(Tested(each, planners[each.run], trial, row))
        if not tested:
            raise workspace.failure(step)
        return tested

    def _trial(self, planned: PlannedTrial, planner: Planner, workspace: Workspace) -> Trial:
        trial = plan_trial(
            workspace.folder,
            planned.config,
            planned.run.candidate.method,
            planner,
            planned.condition,
            planned.run.seed,
            agents=workspace.finished[planned.agents].job.path if planned.agents else None,
            **self.labels(planned, workspace),
        )
        return replace(trial, with_regret=planned.with_regret)

    def _scores(self, planned: Sequence[PlannedTrial], tested: Sequence[Tested]) -> tables.Scores:
        """Each candidate's worst return, averaged over groups of conditions, tables and seeds."""
        returns = {each.planned: each.row["planner_return"] for each in tested}
        frame = pd.DataFrame(
            {
                "method": trial.run.candidate.method,
                "setting": trial.run.candidate.setting,
                "table": trial.run.table or 0,
                "seed": trial.run.seed,
                "condition": trial.condition.name,
                "planner_return": returns.get(trial, -math.inf),  # A failure scores worst.
            }
            for trial in planned
        )
        groups = self.plan.worst_case_groups(self.plan.validation_conditions) or {"": [NOMINAL]}
        worst = pd.concat(
            frame[frame["condition"].isin(conditions)]
            .groupby(["method", "setting", "table", "seed"], sort=False)["planner_return"]
            .min()
            for conditions in groups.values()
        )
        means = worst.groupby(["method", "setting"], sort=False).mean()
        return dict(zip(means.index, means, strict=True))

    def _frontier(self, tested: Sequence[Tested], workspace: Workspace) -> list[Row]:
        """A row for each planner that competes, from its trial with nominal agents."""
        nominal = [
            [each]
            for each in tested
            if each.planned.condition.name == NOMINAL
            and each.planned.config == in_game(self.plan.test_config, each.planned.run.table)
            and not each.row["oracle"]
        ]
        label, rows = f"{workspace.figure} worst cases", []
        for ((planned, _, _, row),) in workspace.batches.showing(nominal, label, "planners"):
            run = planned.run
            rows.append(
                {key: row[key] for key in ("method", "table", "seed")}
                | {"robustness": run.config.ermas.robustness, "nominal": row["planner_return"]}
                | frontier.measure(workspace.finished[run].job, planned.config.env)
            )
        return rows

    def _planners_to_audit(self, tested: Sequence[Tested]) -> dict[tuple[str, int], Audited]:
        """An oracle that has a planner for each condition is audited by its nominal one."""
        planners: dict[tuple[str, int], Audited] = {}
        for planned, planner, trial, _ in tested:
            method, seed = planned.run.candidate.method, planned.run.seed
            is_wanted = method in self.audited_methods and seed in self.audited_seeds
            if is_wanted and planned.config == self.nominal:
                audited = planners.setdefault((method, seed), Audited(planner, []))
                if planner is audited.planner:
                    audited.teams.append(trial.job.path)
        return planners

    def _procedure(self) -> list[str]:
        plan, validation, test = self.plan, self.preset.validation, self.preset.test
        groups = plan.worst_case_groups(plan.test_conditions)
        sentences = []
        if any(stage.contested for stage in plan.stages):
            on_tables = f" on env.seed {listed(validation.tables)}" if validation.tables else ""
            sentences.append(
                f"Validation trains every candidate with seeds {span(validation.seed_range)}"
                f"{on_tables}, and tests it under "
                f"{listed(each.name for each in plan.validation_conditions)}. The best mean worst "
                "case wins. A method with one candidate needs no validation."
            )
        sentences.append(
            f"The test trains each winner with seeds {span(test.seed_range)}. For each planner "
            "and condition, selfish agents then train by PPO for "
            f"{planner_steps(plan.test_config):,} steps, with the same random numbers for every "
            "method. A result is the mean of "
            f"{plan.test_config.trainer.evaluation_num_episodes} further episodes."
        )
        if test.tables:
            sentences.append(
                f"The test's payoff tables are env.seed {listed(test.tables)}. Only the main "
                "methods play those after the first, and only the first is audited."
            )
        if groups:
            sentences.append(
                "A worst case is one seed's lowest result over a group of conditions: "
                f"{listed(f'{name} ({listed(own)})' for name, own in groups.items())}."
            )
        if test.regret_seeds:
            seeds = span(test.seed_range[: test.regret_seeds])
            sentences.append(
                f"Exact regret is for seeds {seeds} on the first table."
                if has_exact_regret(self.nominal)
                else f"A pool of deviations gives a lower bound on regret, for seeds {seeds}."
            )
        if oracles := [name for name, method in self.preset.selected.items() if method.is_oracle]:
            sentences.append(
                f"These train on test conditions, and do not compete: {listed(oracles)}."
            )
        if self.audited_methods:
            sentences.append(
                f"The audit takes seeds {span(self.audited_seeds)} at {self.audit.request.effort} "
                "effort, and starts from the agents that tested each planner."
            )
        return sentences
