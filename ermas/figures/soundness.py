"""Whether the agents of a trial are rational enough to judge a planner.

A trial is sound if no agent gains beyond noise by doing nothing, by going back to the policy that
it started from, or by following one of the game's scripts.
"""

from collections.abc import Callable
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
from ermas.runs.cache import cached
from ermas.training.starts import load_start
from ermas_envs.device import CPU
from ermas_envs.protocol import Section

STARTING_POLICY = "starting policy"


class Soundness(Section):
    episodes: int = Field(ge=2, le=10_000)
    """Paired episodes for each agent and deviation."""
    most_doublings: int = Field(default=0, ge=0, le=10)
    """A trial that is not sound is repeated with twice the adaptation, up to so many times."""


def check_agents(
    row: Row, settings: Soundness | None, adapt_longer: Callable[[Row], list[Row]]
) -> Row:
    """The row of the last trial that was needed, with the columns that describe its agents.

    Only a condition that changes nothing but the game is checked: other agents are not rational.
    """
    if not settings or not all(c.startswith("env.") for c in row["_trial"].condition.changes):
        return row
    row = row | _measure(row, settings.episodes)
    for _ in range(settings.most_doublings):
        if row["sound"] or not (repeated := adapt_longer(row)):
            break
        row = repeated[0] | _measure(repeated[0], settings.episodes)
    return row


def _measure(row: Row, episodes: int) -> Row:
    config, run = row["_trial"].job.config, row["_trial"].job.path
    found: Row = cached(
        run / f"sound-{episodes}.json", lambda: surest(gains(config, run, episodes))
    )
    return found


def gains(config: Config, run: Path, episodes: int) -> dict[str, Floats]:
    """What each deviation gains in paired episodes: [agents, episodes]."""
    last, effort = last_checkpoint(run), pool.Effort(0, episodes)
    start = Start(last.agents, last.planner)
    engine = pool.checking_engine([config], [start], CPU, effort, [last.state])
    agents, model = list(range(engine.layout.present)), engine.models["agent"]
    own, idle = engine.agent_weights(agents), constant_actions(model.role)[DO_NOTHING]
    tried = dict.fromkeys(config.env.scripts(), own)
    tried[DO_NOTHING] = constant_policy(model, own, idle)
    if first := load_start(config).agents:
        tried[STARTING_POLICY] = torch.from_numpy(flat_weights(model, first)).expand_as(own)
    return {
        name: pool.gains_of(engine, agents, name, each, 0)[0, 0] for name, each in tried.items()
    }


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
        keys = [key for key in own[0] if key.startswith("gain/")]
        pooled = {
            (method, key): estimate([row[key] for row in where(own, method=method)])
            for method, key in product(distinct(own, "method"), keys)
        }
        method, key = max(pooled, key=lambda k: pooled[k].mean - (pooled[k].margin or 0))
        _, deviation, agent = key.split("/")
        sound, utility = [bool(r["sound"]) for r in own], fmean(r["agent_return"] for r in own)
        cells = [mean_text(sound), f"{utility:.1f}", pooled[method, key].text("+")]
        body.append([condition, f"{deviation}, agent {agent}, under {method}", *cells])
    header = [
        "condition",
        "surest gain over the seeds",
        "sound trials",
        "mean utility",
        "that gain",
    ]
    return [Table("The test agents", header, body, labels=2)] if body else []
