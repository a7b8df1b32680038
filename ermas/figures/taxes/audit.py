"""The estimated audit of many planners: all adversaries train together, and are checked so."""

from collections.abc import Sequence
from dataclasses import dataclass

from ermas.auditing.adversaries import SELFISH, Budget
from ermas.auditing.checks import Check, checking_config
from ermas.auditing.estimates import estimated_point
from ermas.config import Config
from ermas.config.tree import leaves
from ermas.evaluation.conditions import NOMINAL
from ermas.evaluation.measuring import final_figures
from ermas.evaluation.results import Row, write_results
from ermas.evaluation.trials import Trial, fingerprint, starting_from
from ermas.figures.audits import AUDIT_FILE, AUDIT_PLOT, AUDITS
from ermas.figures.taxes import settling
from ermas.figures.taxes.plan import Plan, under_formula
from ermas.figures.taxes.probing import check_together
from ermas.figures.workspace import Workspace
from ermas.training.jobs import Job
from ermas_envs.errors import InputError

TEAMS_FILE = "audit_teams.csv"


@dataclass(frozen=True)
class Team:
    method: str
    seed: int
    name: str
    job: Job
    checking: Config


class EstimatedAudit:
    """Adversaries start from the test agents that have adapted to the planner."""

    def __init__(self, plan: Plan):
        self.settings = audit = plan.preset.audit
        length = plan.bench.env.spec().episode_length
        self.epsilons = sorted({round(share * length, 9) for share in audit.shares})
        self.methods = [name for name in plan.methods if name in audit.methods and audit.shares]
        self.seeds = plan.preset.test.seed_range[: audit.seeds]
        try:
            self.example = self._adversaries(plan.bench, 0.0)
        except InputError as error:
            raise InputError(f"audit.adversaries: {error}") from error
        if self.methods:
            tested = under_formula(self.example, "saez") if "saez" in self.methods else self.example
            settling.check_test(tested, "audit.adversaries")

    def checking(self, adversaries: Config) -> Config:
        budget = Budget(0, 0, self.settings.probe_iterations, self.settings.check_episodes)
        return checking_config(adversaries, budget)

    def run(self, trials: Sequence[Trial], workspace: Workspace) -> tuple[list[Row], list[Row]]:
        """The rows of `audit.csv` and of `audit_teams.csv`. Without any, old files are removed."""
        teams = [team for trial in trials for team in self._teams(trial, workspace)]
        batches, label = workspace.batches, f"{workspace.figure} audit"
        figures = final_figures([team.job for team in teams], batches, f"{label}: adversaries")
        teams = [team for team, own in zip(teams, figures, strict=True) if own]
        checked = check_together([(team.job, team.checking) for team in teams], workspace)
        checks: dict[tuple[str, int], list[Check]] = {}
        for team, own in zip(teams, checked, strict=True):
            for check in own:
                checks.setdefault((team.method, team.seed), []).append({"team": team.name} | check)
        if not checks:
            for name in (AUDIT_FILE, AUDIT_PLOT, TEAMS_FILE):
                (workspace.folder / name).unlink(missing_ok=True)
            return [], []
        curve = [
            _row(*planner, estimated_point(epsilon, own))
            for planner, own in checks.items()
            for epsilon in self.epsilons
        ]
        every = [_row(*planner, check) for planner, own in checks.items() for check in own]
        curve = write_results(workspace.folder / AUDIT_FILE, curve, ())
        return curve, write_results(workspace.folder / TEAMS_FILE, every, ())

    def _adversaries(self, tested: Config, epsilon: float) -> Config:
        aim = {"ermas.use_ermas": True, "ermas.epsilon": epsilon}
        return tested.updated(dict(leaves(self.settings.adversaries)) | aim)

    def _teams(self, trial: Trial, workspace: Workspace) -> list[Team]:
        method, seed, selfish = trial.labels["method"], trial.labels["seed"], trial.job
        wanted = method in self.methods and seed in self.seeds
        if not wanted or trial.labels["condition"] != NOMINAL:
            return []
        teams, start = [], starting_from(selfish.config, agents=selfish.path.absolute())
        for epsilon in self.epsilons:
            config, name = self._adversaries(start, epsilon), f"epsilon={epsilon:g}"
            path = workspace.folder / AUDITS / method / f"{name}-seed={seed}-{fingerprint(config)}"
            teams.append(Team(method, seed, name, Job(config, path), self.checking(config)))
        # The selfish team is checked as the adversaries are, so that it can share their engine.
        shape = {"ermas.teams": 1, "trainer": selfish.config.to_dict()["trainer"]}
        checking = self.checking(teams[0].job.config.updated(shape))
        return [Team(method, seed, SELFISH, selfish, checking), *teams]


def _row(method: str, seed: int, figures: Row) -> Row:
    """Each interval becomes two columns. A reason advises on `ermas audit`, so it is left out."""
    row: Row = {"method": method, "seed": seed}
    for key in [key for key in figures if key != "reason"]:
        value = figures[key]
        is_interval = isinstance(value, list)
        row |= {f"{key}_low": value[0], f"{key}_high": value[1]} if is_interval else {key: value}
    return row
