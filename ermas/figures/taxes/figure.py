"""The pipeline: phase one, taxes, fine-tuning, tests with unseen agents, and the audit."""

from collections.abc import Sequence

from ermas.config.trained import PHASE_ONE, TEST_AGENTS
from ermas.evaluation.plots import colours_of
from ermas.evaluation.results import RESULTS_FILE, Row, write_results
from ermas.figures import selection
from ermas.figures.candidates import Candidate
from ermas.figures.comparison import VALIDATION_FILE
from ermas.figures.method import cost_table
from ermas.figures.outline import Findings, Work
from ermas.figures.taxes import account, plots, tables
from ermas.figures.taxes.audit import EstimatedAudit
from ermas.figures.taxes.plan import Plan
from ermas.figures.taxes.preset import PLANNER, TaxPreset
from ermas.figures.taxes.shipping import ship
from ermas.figures.taxes.stages import Order, Trained, following, train
from ermas.figures.taxes.testing import take_tests
from ermas.figures.workspace import Workspace
from ermas_envs.economy.settings import FORMULAS


class Taxes:
    def __init__(self, preset: TaxPreset):
        self.preset, self.plan = preset, Plan(preset)
        self.audit = EstimatedAudit(self.plan)

    def work(self) -> list[Work]:
        return account.all_work(self.plan, self.audit)

    def make(self, workspace: Workspace) -> Findings:
        preset, plan, pipeline = self.preset, self.plan, Pipeline(self.plan, workspace)
        policies = pipeline.train_policies()
        rows, trials = take_tests(
            policies, plan.test, plan.bench, pipeline.unseen, workspace, "evaluate"
        )
        rows = write_results(workspace.folder / RESULTS_FILE, rows)
        ship(pipeline.shipped(policies), plan.bench, workspace)
        plots.plot_figure(rows, preset.title, workspace)

        headline = tables.headline_tables(rows)
        audit, teams = self.audit.run(trials, workspace)
        if audit:
            plots.plot_audit(teams, self.audit.epsilons, colours_of(rows), preset.title, workspace)
            headline.append(tables.audit_table(audit))
        winners, scores = pipeline.winners, pipeline.scores
        details = [cost_table([plan.phase_one, *winners.values()])]
        details += [selection.validation_table(scores, winners)] if scores else []
        details += tables.detail_tables(rows)
        return Findings(headline, details, account.procedure(plan, self.audit, winners))


class Pipeline:
    """The training, in steps. Each step's runs are handed over together, to share engines."""

    def __init__(self, plan: Plan, workspace: Workspace):
        self.plan, self.workspace, self.seeds = plan, workspace, plan.preset.test.seed_range
        self.agents: list[Trained] = []
        self.unseen: dict[int, Trained] = {}
        """The phase-one agents that test each seed."""
        self.winners: dict[str, Candidate] = {}
        self.scores: selection.Scores = {}
        self._validation: list[Row] = []

    def train_policies(self) -> list[Trained]:
        """Each method's final runs with the test's seeds, in the preset's order."""
        plan = self.plan
        self._train_phase_one()
        self._choose({PLANNER: plan.planners} if plan.planners else {}, self.agents, "planner")
        taxed = self._train_taxes()
        planners = [run for run in taxed if run.order.candidate.method == PLANNER]
        self._choose(plan.methods, planners, "fine-tune")
        if not self._validation:
            (self.workspace.folder / VALIDATION_FILE).unlink(missing_ok=True)
        runs = taxed + self._fine_tune(planners)
        return [run for name in plan.methods for run in runs if run.order.candidate.method == name]

    def shipped(self, policies: Sequence[Trained]) -> dict[tuple[str, int], Trained]:
        wanted = self.plan.preset.trained
        runs = {(PHASE_ONE, run.order.seed): run for run in self.agents}
        runs |= {(TEST_AGENTS, seed): run for seed, run in self.unseen.items()}
        for run in policies:
            if (method := run.order.candidate.method) in wanted.methods:
                runs[method, run.order.seed] = run
        return {key: run for key, run in runs.items() if key[1] in self.seeds[: wanted.seeds]}

    def _train_phase_one(self) -> None:
        seeds, offset = [*self.seeds, *self.plan.validation_seeds], self.plan.preset.unseen_offset
        orders = [Order(self.plan.phase_one, seed) for seed in seeds]
        orders += [Order(self.plan.unseen, seed + offset) for seed in seeds]
        runs = {run.order.seed: run for run in train(orders, self.workspace, "phase one")}
        self.agents = [runs[seed] for seed in seeds if seed in runs]
        self.unseen = {seed: runs[seed + offset] for seed in seeds if seed + offset in runs}

    def _train_taxes(self) -> list[Trained]:
        """Validating a fine-tuning needs planners with the validation's seeds too."""
        plan = self.plan
        formulas = [own[0] for name, own in plan.methods.items() if name in FORMULAS]
        orders = following(self.agents, self.seeds, formulas)
        if PLANNER in self.winners:
            seeds = [*self.seeds, *(plan.validation_seeds if plan.rivals else ())]
            orders += following(self.agents, seeds, [self.winners[PLANNER]])
        return train(orders, self.workspace, "taxes")

    def _fine_tune(self, planners: Sequence[Trained]) -> list[Trained]:
        orders = []
        for name in self.plan.learned:
            oracles = self.plan.oracle_conditions(name)
            for condition in [None] if oracles is None else oracles:
                orders += following(planners, self.seeds, [self.winners[name]], condition)
        return train(orders, self.workspace, "fine-tune")

    def _choose(
        self, families: dict[str, list[Candidate]], parents: Sequence[Trained], stage: str
    ) -> None:
        plan, workspace, cells = self.plan, self.workspace, self.plan.preset.validation
        if rivals := [each for own in families.values() if own[1:] for each in own]:
            orders = following(parents, cells.seed_range, rivals)
            runs = train(orders, workspace, f"validation: {stage}")
            self._validation += take_tests(
                runs, plan.validation, plan.bench, self.unseen, workspace, "validation: evaluate"
            )[0]
            rows = write_results(workspace.folder / VALIDATION_FILE, self._validation)
            groups = {key: [key] for key in cells.conditions}
            self.scores |= selection.scores_of(rows, rivals, groups, cells)
        self.winners |= {name: selection.winner(own, self.scores) for name, own in families.items()}
