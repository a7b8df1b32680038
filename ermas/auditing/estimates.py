"""The audit of any game: train teams against the frozen planner, and report those that pass."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ermas.auditing.adversaries import SELFISH, TEAM_BUDGETS, Teams, plan_teams
from ermas.auditing.checks import Check, check_teams, checking_config
from ermas.auditing.findings import PLANNER_RETURN, Findings, Point
from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated
from ermas.cluster.placement import own_device
from ermas.evaluation.measuring import has_exact_regret
from ermas.training.batching import check_memory
from ermas.training.command import RunFailedError
from ermas.training.jobs import Job, Options
from ermas.training.runner import Batches
from ermas_envs.errors import InputError
from ermas_envs.protocol import SettingError

logger = logging.getLogger("ermas")


class Estimation:
    """Creating one refuses what cannot run, and writes nothing."""

    def __init__(self, subject: Seated, epsilons: list[float], request: Request, options: Options):
        self._epsilons = epsilons
        self._teams: Teams = plan_teams(subject, request, [e for e in self._epsilons if e >= 0])
        self._budget, self._options = TEAM_BUDGETS[request.effort], options
        if iterations := request.probe_iterations:
            self._budget = self._budget._replace(probe_factor=0, least_probe_iterations=iterations)
        self._checking = checking_config(self._teams.configs[SELFISH], self._budget)
        try:
            check_memory(self._checking, own_device(options))
        except SettingError as error:
            raise InputError(
                f"{subject.description['target']}: to check a team, {error}"
            ) from error

    def run(self, folder: Path) -> Findings:
        batches = Batches(self._options)
        jobs = self._teams.jobs(folder) if max(self._epsilons) >= 0 else {}
        if jobs and self._options.progress:
            logger.info("%s", self._procedure())
        trained = {job.path for job, _ in batches.run(list(jobs.values()), "Training teams")}
        checks: list[Check] = []
        finished = [[name] for name, job in jobs.items() if job.path in trained]
        for (name,) in batches.showing(finished, "Checking teams", "runs"):
            if not (own := self._checks(name, jobs[name], folder)):
                batches.errors.append(f"{jobs[name].path}: a probe diverged. Try a smaller lr.")
            checks += own
        if jobs and not checks:
            raise RunFailedError(f"Every team failed. The first: {batches.errors[0]}")
        curve = [estimated_point(epsilon, checks) for epsilon in self._epsilons]
        notes = [self._procedure()] if jobs else []
        return Findings(
            "adversary teams",
            PLANNER_RETURN,
            curve,
            notes,
            {"teams": checks},
            errors=batches.errors,
        )

    def _checks(self, name: str, job: Job, folder: Path) -> list[Check]:
        checks, run = (
            check_teams(job, self._budget, own_device(self._options)),
            job.path.relative_to(folder),
        )
        return [
            {"team": name if len(checks) == 1 else f"{name} #{number}", "run": run.as_posix()} | own
            for number, own in enumerate(checks, start=1)
        ]

    def _procedure(self) -> str:
        config = self._checking
        given = "the given agents" if config.general.restore_tf_weights_agents else "scratch"
        start = "the run's own agents" if self._teams.agents else given
        probes = f"probes of {config.ermas.inner_me_iterations:,} iterations"
        return (
            f"Each of {len(self._teams.configs)} runs trains for {config.general.episodes:,} "
            f"episodes from {start}, and is checked with {self._budget.check_episodes} episodes "
            f"and {'exact regret' if has_exact_regret(config) else probes}."
        )


def estimated_point(epsilon: float, checks: Sequence[Check]) -> Point:
    """The worst team whose regret's whole interval is within ε, whichever ε it trained for."""
    point: Point = {"epsilon": epsilon, "worst_case": None, "lower_bound": None}
    point |= {"max_regret": None, "kind": "estimate"}
    if epsilon < 0:
        return point | {"reason": "teams act independently, so their regret is never below 0."}
    if not (passed := [check for check in checks if check["regret_interval"][1] <= epsilon]):
        least = min(check["regret_interval"][1] for check in checks)
        reason = f"no team passed. The best has a regret of up to {least:.4g}. Raise ε or --effort."
        return point | {"reason": reason}
    worst = dict(min(passed, key=lambda check: check["planner_return"]))
    return point | {"worst_case": worst.pop("planner_return")} | worst
