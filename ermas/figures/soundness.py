"""Whether the agents of a trial are rational enough to judge a planner.

A trial is sound if no agent gains by doing nothing, and the pool of deviations finds little regret.
Where agents change their rank between episodes, a mean by agent could hide that the best of them
should stop work. Doing nothing is therefore tried for each rank.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from ermas.config import Config
from ermas.config.policy import Count
from ermas.engine.env_batch import EnvBatch
from ermas.engine.interface import Floats, Start
from ermas.engine.native import NativeEngine
from ermas.engine.states import below
from ermas.evaluation.measuring import last_checkpoint, lower_bound, pool_regret
from ermas.evaluation.results import Row
from ermas.regret import pool
from ermas.runs.cache import cached
from ermas.trials.conditions import NOMINAL
from ermas_envs.device import CPU
from ermas_envs.protocol import Section
from ermas_envs.streams import derive

MOST_REGRET = 0.1
"""As a share of the agents' mean utility."""

Ranks = Callable[[Any], Any]
"""From a game to its agents in the order of their ranks: [environments, agents]."""


class Soundness(Section):
    episodes: int = Field(ge=2, le=10_000)
    """Paired episodes for each deviation."""
    probe_iterations: Count
    most_episodes: int | None = Field(default=None, ge=2, le=100_000)
    """The pool's best deviation plays on, up to so many episodes, while it is unclear whether its
    gain is under the limit. Null stops at `episodes`."""
    most_doublings: int = Field(default=0, ge=0, le=10)
    """A trial that is not sound is repeated with twice the adaptation, up to so many times."""


def check_agents(
    row: Row, settings: Soundness | None, ranks: Ranks, adapt_longer: Callable[[Row], list[Row]]
) -> Row:
    """The row of the last trial that was needed, with the columns that describe its agents.

    Only a condition that changes nothing but the game is checked: other agents are not rational.
    """
    if not settings or not all(c.startswith("env.") for c in row["_trial"].condition.changes):
        return row
    row = row | _measure(row, settings, ranks)
    for _ in range(settings.most_doublings):
        if is_sound(row) or not (repeated := adapt_longer(row)):
            break
        row = repeated[0] | _measure(repeated[0], settings, ranks)
    return row | {"sound": int(is_sound(row))}


def is_sound(row: Row) -> bool:
    has_little_regret = row["condition"] != NOMINAL or (
        row.get("regret_at_least", np.inf) < MOST_REGRET * row["agent_return"]
    )
    return bool(has_little_regret and row["idle_gain"] <= row["idle_gain_margin"])


def _measure(row: Row, settings: Soundness, ranks: Ranks) -> Row:
    """Each search is kept in the trial's folder."""
    config, run, episodes = row["_trial"].job.config, row["_trial"].job.path, settings.episodes
    found: Row = cached(
        run / f"idle-{episodes}.json", lambda: _surest(idle_gains(config, run, episodes, ranks))
    )
    if row["condition"] != NOMINAL:
        return found
    effort = pool.Effort(settings.probe_iterations, episodes)
    limit = pool.Limit(MOST_REGRET * row["agent_return"], settings.most_episodes or episodes)
    more = f"-{limit.most_episodes}" if limit.most_episodes > episodes else ""
    record = run / f"pool-{effort.probe_iterations}x{episodes}{more}.json"
    return found | cached(record, lambda: lower_bound(pool_regret(config, run, CPU, effort, limit)))


def idle_gains(config: Config, run: Path, episodes: int, ranks: Ranks) -> Floats:
    """[episodes, ranks]: what one agent gains by doing nothing, in paired episodes."""
    last = last_checkpoint(run)
    probing = {"ermas.use_me_trainers": True, "ermas.max_probes": config.env.spec().n_agents}
    config = config.updated({"method": "ermas_paper"} | probing)
    engine = NativeEngine([config], [Start(last.agents, last.planner)], CPU)
    engine.main.game.load_state(below("main/game", last.state))
    agents, model = list(range(engine.layout.present)), engine.models["agent"]
    idle = pool.constant_actions(model.role)[pool.DO_NOTHING]
    engine.set_probe_weights(
        agents, pool.constant_policy(model, engine.agent_weights(agents), idle)
    )

    members, settings = 1 + len(agents), engine.team_settings(0)[0]
    game = settings.game_class()([settings] * members, episodes, CPU)
    batch = EnvBatch(game, engine.learners, 1, first_only=True)
    batch.seat(engine.layout.with_probes([None, *agents], learning=False))
    game.follow(engine.main.game, np.zeros(members, np.int64))
    batch.reset(derive(pool.CHECK_SEEDS, np.full(members, config.trainer.seed)))
    by_rank = ranks(getattr(game, "inner", game))[:episodes]
    batch.play(game.spec.episode_length)
    own, *deviating = batch.returns()
    gains = np.column_stack([(deviating[agent] - own)[:, agent] for agent in agents])
    return np.take_along_axis(gains, by_rank, axis=1)


def _surest(gains: Floats) -> Row:
    """The rank whose gain is surest. The 95% margin holds for all ranks together."""
    episodes, ranks = gains.shape
    quantile = stdtrit(episodes - 1, 1 - 0.025 / ranks)
    means, margins = gains.mean(axis=0), quantile * gains.std(axis=0, ddof=1) / np.sqrt(episodes)
    rank = int((means - margins).argmax())
    return {"idle_rank": rank, "idle_gain": means[rank], "idle_gain_margin": margins[rank]}
