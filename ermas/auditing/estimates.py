"""The audit of any game: the worst public lottery over a ladder of teams, for every ε at once.

A lottery draws one team before the episode. Its return and its regrets are the means of its teams'.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ermas.auditing.adversaries import SELFISH_TEAM, Adversaries, fitting_agents
from ermas.auditing.behaviour import Behaviour, mixed_behaviour
from ermas.auditing.findings import PLANNER_RETURN, Findings, Point
from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated
from ermas.auditing.teams import Team, Teams, regret_figures
from ermas.cluster.placement import own_device
from ermas.display.intervals import estimate
from ermas.exact.lottery import cheapest_lottery
from ermas.models.blueprint import Blueprint
from ermas.runs.cache import cached
from ermas.runs.checkpoints import CHECKPOINTS
from ermas.runs.store import CheckpointStore
from ermas.training.batching import check_memory
from ermas.training.jobs import Job, Options, RunFailedError
from ermas.training.runner import JobRunner
from ermas.training.starts import load_start
from ermas_envs.errors import InputError
from ermas_envs.protocol import SettingError
from ermas_envs.stakes import stakes_of

METHOD = "adversary teams"
NEGLIGIBLE_SHARE = 0.01
"""Learned teams are never exact equilibria. A regret of this share may stand in for none."""


class Estimation:
    """Creating one refuses what cannot run, and writes nothing."""

    def __init__(self, seated: Seated, epsilons: list[float], request: Request, options: Options):
        self._planner, self._epsilons, self._options = seated.planner, epsilons, options
        self._adversaries = adversaries = Adversaries(seated.config, request)
        config, target = adversaries.config, seated.description["target"]
        if not (config.agent_policy.lr and Blueprint.of(config, "agent").build().size):
            raise InputError(
                f"{target}: its agents cannot learn, so no team can be trained. Give them a "
                "network and a learning rate with --set agent_policy.…"
            )
        self._agents, teams = fitting_agents(seated, config), len(adversaries.rungs) + 1
        checking = {"method": "ermas_paper", "ermas.teams": teams}
        checking["trainer.evaluation_num_episodes"] = adversaries.effort(teams).episodes
        try:
            check_memory(config.updated(checking), own_device(options))
        except SettingError as error:
            raise InputError(
                f"{target}: its adversary teams do not fit in memory. Lower --effort, or "
                f"trainer.train_batch_size with --set. ({error})"
            ) from error

    def run(self, folder: Path) -> Findings:
        if max(self._epsilons) < 0:
            curve = [estimated_point(epsilon, []) for epsilon in self._epsilons]
            return Findings(METHOD, PLANNER_RETURN, curve)
        adversaries, runner = self._adversaries, JobRunner(self._options)
        job = adversaries.job(folder, self._planner, self._agents)
        if not list(runner.run([job], "Training teams")):
            raise RunFailedError(f"The adversary teams failed to train: {runner.errors[0]}")
        record = job.path / "teams-{}x{}.json".format(*adversaries.effort(len(adversaries.rungs)))
        for _ in runner.showing([[job]], "Measuring the teams' regret", "runs"):
            teams = cached(record, lambda: self._measure(job))
        negligible = NEGLIGIBLE_SHARE * stakes_of(adversaries.config.env).epsilon_base
        curve = [estimated_point(epsilon, teams, negligible) for epsilon in self._epsilons]
        bulky = ("behaviour", "episode_returns")
        details = {
            "teams": [{key: team[key] for key in team if key not in bulky} for team in teams],
            "run": job.path.relative_to(folder).as_posix(),
            "behaviour": _behaviour(curve, teams),
        }
        notes = cautions(curve, teams)
        if (checked := len(teams[0]["regrets"])) < adversaries.config.env.agents_present():
            notes.append(
                f"Regret was measured for only {checked} of the agents, and the others may have "
                "more. Raise ermas.max_checked_agents with --set."
            )
        procedure = [self._procedure(teams)]
        return Findings(METHOD, PLANNER_RETURN, curve, notes, procedure, details=details)

    def _measure(self, job: Job) -> list[Team]:
        ladder, _ = CheckpointStore(job.path / CHECKPOINTS).newest()
        assert ladder is not None
        candidates = Teams(self._adversaries, ladder, load_start(job.config).agents)
        if not (teams := candidates.measure(own_device(self._options))):
            raise RunFailedError(f"{job.path}: a probe diverged. Lower agent_policy.lr with --set.")
        return teams

    def _procedure(self, teams: Sequence[Team]) -> str:
        adversaries = self._adversaries
        start = "the run's own agents" if self._agents else "scratch"
        if adversaries.config.general.restore_tf_weights_agents:
            start = "the restored agents"
        probes = f", after {adversaries.effort(len(teams)).probe_iterations:,} probe iterations"
        return (
            f"{len(adversaries.rungs)} teams, from hostile to selfish, each trained for "
            f"{adversaries.episodes:,} episodes from {start}. With teams that need no training, "
            f"{len(teams)} distinct ones had their regret measured on "
            f"{teams[0]['episodes']:,} episodes each"
            f"{'' if teams[0]['regret_kind'] == 'exact' else probes}."
        )


def estimated_point(epsilon: float, teams: Sequence[Team], negligible: float = 0.0) -> Point:
    """The worst lottery whose measured regrets are at most ε.

    Often no team has so little, as at ε = 0. The least regret of any team then stands in for ε, if
    the excess is `negligible` or may be chance.
    """
    point: Point = {"epsilon": epsilon, "worst_case": None, "lower_bound": None}
    point |= {"max_regret": None, "kind": "estimate"}
    if epsilon < 0:
        return point | {"reason": "teams act independently, so their regret is never below 0."}
    returns = np.array([team["planner_return"] for team in teams])
    regrets, margins = (np.array([t[key] for t in teams]) for key in ("regrets", "regret_margins"))
    nearest, limit = min(teams, key=lambda team: team["max_regret"]), epsilon
    if nearest["regret_interval"][0] <= epsilon + negligible:
        limit = max(epsilon, nearest["max_regret"])
    if not (lottery := cheapest_lottery(returns, regrets.T, np.full(regrets.shape[1], limit))):
        reason = (
            f"every team has more regret. The nearest ({nearest['team']}) has at least "
            f"{nearest['max_regret']:.3g}, and gives the planner {nearest['planner_return']:.4g}. "
            "Raise ε or --effort."
        )
        return point | {"reason": reason}
    if limit > epsilon:
        point["reason"] = f"no team's regret is this low, so this is the worst case at {limit:.3g}."
    weights, is_exact = lottery.weights, teams[0]["regret_kind"] == "exact"
    # All teams play the same episodes, so their errors add up. An error in a regret moves the
    # lottery, at the rate that the program's multiplier gives.
    mean, regret_margins = float(weights @ returns), np.sqrt(weights**2 @ margins**2)
    by_returns = weights @ [team["interval"][1] for team in teams] - mean
    by_regrets = float(np.linalg.norm(lottery.multipliers * regret_margins))
    margin = math.hypot(by_returns, by_regrets)
    point |= {"worst_case": mean, "interval": [mean - margin, mean + margin]}
    if "episode_returns" in teams[0]:  # Earlier versions did not keep them.
        episodes = weights @ np.array([team["episode_returns"] for team in teams])
        point |= {"episode_returns": episodes.tolist(), "margin_from_regrets": by_regrets}
    point |= regret_figures(weights @ regrets, regret_margins, is_exact)
    point["max_regret"] = min(point["max_regret"], limit)  # The solver's rounding may pass it.
    drawn = {t["team"]: w for t, w in zip(teams, weights.tolist(), strict=True) if w > 1e-9}
    return point | {"team": max(drawn, key=drawn.__getitem__), "lottery": drawn}


def paired_difference(point: Point, other: Point) -> Point:
    """One estimate less another. The luck of the episodes, which both share, cancels out."""
    first, second = (each.get("episode_returns") for each in (point, other))
    if point is other or not first or len(first) != len(second or ()):
        return {}
    mean, margin = estimate(np.subtract(first, other["episode_returns"]).tolist())
    margin = math.hypot(margin or 0.0, *(each["margin_from_regrets"] for each in (point, other)))
    return {"difference": mean, "difference_interval": [mean - margin, mean + margin]}


def cautions(curve: Sequence[Point], teams: Sequence[Team]) -> list[str]:
    """Where ε made no difference, and where the regret is probably too low."""
    notes, found = [], [point for point in curve if "lottery" in point]
    worst = min(teams, key=lambda team: (team["planner_return"], team["max_regret"]))
    if free := [point["epsilon"] for point in found if point["epsilon"] >= worst["max_regret"]]:
        notes.append(
            f"From ε = {free[0]:g} on, the constraint on regret never bound: it allows the most "
            f"harmful team that was found ({worst['team']}), so a larger ε changes nothing."
        )
    drawn = {name for point in found for name in point["lottery"]}
    if improving := [t["team"] for t in teams if t["still_improving"] and t["team"] in drawn]:
        names = ", ".join(f"“{name}”" for name in improving)
        notes.append(
            f"The probes were still improving against {names}, so the regret is probably higher "
            "than measured. Raise --probe-iterations or --effort."
        )
    return notes


def _behaviour(curve: Sequence[Point], teams: Sequence[Team]) -> dict[str, Any]:
    by_name = {team["team"]: team for team in teams}
    selfish = by_name[SELFISH_TEAM]
    nominal = {"name": "the selfish team", "planner_return": selfish["planner_return"]}
    worst: list[Behaviour] = []
    for point in curve:
        if lottery := point.get("lottery"):
            drawn = ", ".join(f"{weight:.0%} “{team}”" for team, weight in lottery.items())
            name = f"a lottery over teams, {drawn}"
            if len(lottery) == 1:
                name = f"the team “{point['team']}”"
            played = mixed_behaviour([(w, by_name[t]["behaviour"]) for t, w in lottery.items()])
            known = {"epsilon": point["epsilon"], "planner_return": point["worst_case"]}
            worst.append(known | {"name": name} | played)
    return {
        "nominal": nominal | mixed_behaviour([(1.0, selfish["behaviour"])]),
        "worst_case": worst,
    }
