"""Figures that compare methods: validate, train the winners, evaluate, audit, plot."""

from collections.abc import Mapping, Sequence

from ermas.evaluation.results import RESULTS_FILE, Row, write_results
from ermas.evaluation.trials import Trial
from ermas.figures import audits, comparison_plots, selection
from ermas.figures.candidates import Candidate, candidates_of
from ermas.figures.comparison_tables import detail_tables, headline_tables
from ermas.figures.contest import Contest, Entry, on_table
from ermas.figures.method import cost_table, listed, span
from ermas.figures.outline import Findings, Work, planner_steps
from ermas.figures.preset import ComparisonPreset
from ermas.figures.workspace import Workspace

VALIDATION_FILE = "validation.csv"


class Comparison:
    def __init__(self, preset: ComparisonPreset):
        self.preset, self.candidates = preset, candidates_of(preset)
        self.rivals = [each for own in self.candidates.values() if len(own) > 1 for each in own]
        self.validation = Contest(preset, preset.validation, "validation")
        self.test = Contest(preset, preset.test, "test")
        self.nominal = on_table(self.test.bench, preset.test.tables[0])
        audited = preset.audit.methods if preset.audit.shares else ()
        self.audited = [name for name in preset.chosen if name in audited]
        self.audited_seeds = preset.test.seed_range[: preset.audit.seeds]
        if self.audited:
            audits.check_audit(self.nominal)

    def work(self) -> list[Work]:
        firsts = {method: own[0] for method, own in self.candidates.items()}
        count, effort = len(self.audited_seeds), self.preset.audit.effort
        return [
            *self.validation.work(self._validation_entries()),
            *self.test.work(self._test_entries(firsts)),
            *(Work("audit", method, count, self.nominal, effort) for method in self.audited),
        ]

    def make(self, workspace: Workspace) -> Findings:
        preset, folder = self.preset, workspace.folder
        rows, _ = self.validation.play(self._validation_entries(), workspace)
        rows = write_results(folder / VALIDATION_FILE, rows)
        scores = selection.scores_of(rows, self.rivals, preset.worst_cases, preset.validation)
        winners = {name: selection.winner(own, scores) for name, own in self.candidates.items()}

        rows, trials = self.test.play(self._test_entries(winners), workspace)
        rows = write_results(folder / RESULTS_FILE, rows)
        comparison_plots.plot_comparison(rows, preset, workspace)

        headline = headline_tables(rows, preset.worst_cases)
        if audit := audits.run_audits(
            self._subjects(trials), self.nominal, preset.audit, workspace
        ):
            comparison_plots.plot_audit(audit, rows, preset, workspace)
            headline.append(audits.audit_table(audit))
        details = [cost_table(list(winners.values()))]
        details += [selection.validation_table(scores, winners)] if scores else []
        return Findings(headline, details + detail_tables(rows), self._procedure(rows))

    def _validation_entries(self) -> list[Entry]:
        tables = self.preset.validation.tables
        return [e for each in self.rivals for e in self.validation.entries(each, tables, False)]

    def _test_entries(self, winners: Mapping[str, Candidate]) -> list[Entry]:
        entries, tables = [], self.preset.test.tables
        for name, candidate in winners.items():
            main = self.preset.methods[name].main
            shared = main and self.preset.shared_agents
            entries += self.test.entries(candidate, tables if main else tables[:1], shared)
        return entries

    def _subjects(self, trials: Sequence[Trial]) -> list[audits.Subject]:
        """An oracle that has a planner for each condition is audited by its nominal one."""
        subjects = []
        for method in self.audited:
            for seed in self.audited_seeds:
                wanted = {"method": method, "seed": seed, "table": self.preset.test.tables[0]}
                wanted["test_agents"] = self.nominal.agent_policy.sharing
                own = [trial for trial in trials if wanted.items() <= trial.labels.items()]
                runs = [t.job for t in own if t.labels["planner"] == own[0].labels["planner"]]
                subjects.append(audits.Subject(method, seed, runs))
        return subjects

    def _procedure(self, rows: Sequence[Row]) -> list[str]:
        validation, test, bench = self.preset.validation, self.preset.test, self.test.bench
        groups = [f"{name} ({listed(keys)})" for name, keys in self.preset.worst_cases.items()]
        sentences = [
            f"Validation trains every candidate with seeds {span(validation.seed_range)} on "
            f"env.seed {listed(validation.tables)}, and tests it under "
            f"{listed(each.name for each in self.validation.conditions)}. The best mean worst "
            "case wins. A method with one candidate needs no validation.",
            f"The test trains each winner anew with seeds {span(test.seed_range)} on env.seed "
            f"{listed(test.tables)}. Only the main methods play tables after the first.",
            f"For each planner and condition, fresh selfish agents train by PPO for "
            f"{planner_steps(bench):,} steps, from the same seed for every method. The return is "
            f"the mean of {bench.trainer.evaluation_num_episodes} further episodes.",
            "A worst case is one seed's lowest return over the nominal condition and a group: "
            f"{listed(groups)}.",
        ]
        if regret_seeds := test.seed_range[: test.regret_seeds]:
            sentences.append(f"Exact regret is for seeds {span(regret_seeds)} on the first table.")
        if oracles := sorted({row["method"] for row in rows if row["oracle"]}):
            sentences.append(
                f"These train on test conditions, and do not compete: {listed(oracles)}."
            )
        if self.audited:
            sentences.append(
                f"The audit takes seeds {span(self.audited_seeds)} on the first table, at "
                f"{self.preset.audit.effort} effort, with the test teams among its candidates."
            )
        return sentences
