"""Whether the agents of a trial are rational enough to judge a planner.

A trial is sound if no agent gains beyond noise by doing nothing, by going back to the policy that
it started from, or by following one of the game's scripts. PPO's small steps can miss such a gain,
so an agent that has one switches to that deviation, and the trial is checked again.
"""

from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from pydantic import Field
from scipy.special import stdtrit

from ermas.config import Config
from ermas.display.intervals import estimate
from ermas.display.tables import Table
from ermas.engine.interface import Floats, Start, flat_weights
from ermas.evaluation.measuring import last_checkpoint
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import Rows, mean_text
from ermas.regret import pool
from ermas.regret.measure import mean_and_error
from ermas.regret.policies import DO_NOTHING, constant_actions, constant_policy
from ermas.regret.scripts import Scripted
from ermas.runs.cache import cached
from ermas.training.starts import fit_weights, load_start
from ermas_envs.device import CPU
from ermas_envs.protocol import Section

STARTING_POLICY, ADAPTED_POLICY = "starting policy", "adapted policy"


class Soundness(Section):
    episodes: int = Field(ge=2, le=10_000)
    """Paired episodes for each agent and deviation."""
    most_switches: int = Field(default=0, ge=0, le=100)
    """How many switches to a deviation the agents of one trial may make in all."""


class Team:
    """The agents of a finished run, who can switch to deviations one by one."""

    def __init__(self, config: Config, run: Path, episodes: int):
        last, first = last_checkpoint(run), load_start(config).agents
        if config.agent_policy.sharing == "shared":
            config = config.updated({"agent_policy.sharing": "separate"})
        start = Start(fit_weights(last.agents, config, "agent"), last.planner)
        effort = pool.Effort(0, episodes)
        self._engine = engine = pool.checking_engine([config], [start], CPU, effort, [last.state])
        self._agents, model = list(range(engine.layout.present)), engine.models["agent"]
        own, idle = engine.agent_weights(self._agents), constant_actions(model.role)[DO_NOTHING]
        self._deviations = dict.fromkeys(config.env.scripts(), own)
        self._deviations[DO_NOTHING] = constant_policy(model, own, idle)
        if first:
            weights = torch.from_numpy(flat_weights(model, first))
            self._deviations[STARTING_POLICY] = weights[: own.shape[2]].expand_as(own)
        self._adapted, self._followed = own, [pool.NO_DEVIATION] * engine.layout.agents

    def gains(self, key: int) -> dict[str, Floats]:
        """What each deviation gains in the paired episodes of `key`: [agents, episodes]."""
        return {
            name: pool.gains_of(
                self._engine, self._agents, name, weights, key, None, self._followed
            )[0, 0]
            for name, weights in self._deviations.items()
        }

    def switch(self, agent: int, deviation: str) -> None:
        """From now on, going back to its adapted policy is a deviation too."""
        self._deviations[ADAPTED_POLICY], self._followed[agent] = self._adapted, deviation
        self._engine.set_agent_weights(agent, self._deviations[deviation][:, :, agent])

    def results(self, key: int, episodes: int) -> Row:
        """The returns and the game's metrics, as a trial's row has them."""
        scripted = Scripted(self._engine, [], np.empty((1, 1, 0)), self._followed)
        played = self._engine.evaluate([], key, episodes, scripted or None)
        means = played.returns[0, 0, 0].mean(axis=0)
        returns = {"planner_return": means[-1], "agent_return": means[self._agents].mean()}
        return returns | played.metrics[0]


def check_agents(row: Row, settings: Soundness | None) -> Row:
    """The row after any switches, with the columns that describe its agents.

    Only a condition that changes nothing but the game is checked: other agents are not rational.
    """
    if not settings or not all(c.startswith("env.") for c in row["_trial"].condition.changes):
        return row
    job = row["_trial"].job
    file = job.path / f"sound-{settings.episodes}-{settings.most_switches}.json"
    found: Row = cached(file, lambda: settled(job.config, job.path, settings))
    outdated = ("regret_", "beaten_by") if found["switches"] else ()
    return {key: value for key, value in row.items() if not key.startswith(outdated)} | found


def settled(config: Config, run: Path, settings: Soundness) -> Row:
    """The last check, and new results if an agent has switched. Each check has its own episodes."""
    team, switches = Team(config, run, settings.episodes), 0
    # Agents whose one policy sees their index cannot change it alone.
    most = 0 if config.agent_policy.sharing == "shared_with_index" else settings.most_switches
    while not (check := surest(team.gains(switches)))["sound"] and switches < most:
        team.switch(check["deviator"], check["deviation"])
        switches += 1
    episodes = config.trainer.final_episodes or config.trainer.evaluation_num_episodes
    return (
        (team.results(switches + 1, episodes) if switches else {}) | check | {"switches": switches}
    )


def surest(found: dict[str, Floats]) -> Row:
    """The gain that is surest. Its 95% margin holds for all agents and deviations together."""
    means, errors = mean_and_error(samples := np.array(list(found.values())))
    margins = stdtrit(samples.shape[-1] - 1, 1 - 0.025 / means.size) * errors
    # An agent that already plays a deviation gains exactly nothing by it, which shows nothing.
    at = np.unravel_index(np.where(samples.any(-1), means - margins, -np.inf).argmax(), means.shape)
    row = {"deviation": list(found)[at[0]], "deviator": int(at[1])}
    row |= {"deviation_gain": means[at], "deviation_margin": margins[at]}
    row |= {f"gain/{list(found)[k]}/{i}": gain for (k, i), gain in np.ndenumerate(means)}
    return row | {"sound": int(means[at] <= margins[at])}


def soundness_tables(rows: Rows) -> list[Table]:
    """Over all seeds, a gain shows that is too small for any one trial's check."""
    checked, body = [row for row in rows if row.get("sound") is not None], []
    for condition in distinct(checked, "condition"):
        own = where(checked, condition=condition)
        keys = [k for k in own[0] if k.startswith("gain/") and ADAPTED_POLICY not in k]
        pooled = {
            (method, key): estimate(gains)
            for method, key in product(distinct(own, "method"), keys)
            if any(gains := [row[key] for row in where(own, method=method)])
        }
        if not pooled:
            continue
        method, key = max(pooled, key=lambda k: pooled[k].mean - (pooled[k].margin or 0))
        _, deviation, agent = key.split("/")
        sound, utility = [bool(r["sound"]) for r in own], fmean(r["agent_return"] for r in own)
        cells = [mean_text(sound), mean_text([row["switches"] > 0 for row in own])]
        cells += [f"{utility:.1f}", pooled[method, key].text("+")]
        body.append([condition, f"{deviation}, agent {agent}, under {method}", *cells])
    header = ["condition", "surest gain over the seeds", "sound trials", "trials with a switch"]
    header += ["mean utility", "that gain"]
    return [Table("The test agents", header, body, labels=2)] if body else []
