"""Whether the taxpayers of a trial are rational enough to judge a tax policy.

A trial is sound if no agent gains by doing nothing, and the pool of deviations finds little regret.
Agents change their rank of pay between episodes, so a mean by agent could hide that the best
builder should stop work. Doing nothing is therefore tried for each rank.
"""

from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from ermas.config import Config
from ermas.engine.env_batch import EnvBatch
from ermas.engine.interface import Floats, Start
from ermas.engine.native import NativeEngine
from ermas.engine.states import below
from ermas.evaluation.results import Row
from ermas.figures.cost import Work
from ermas.figures.preset import Soundness
from ermas.regret.pool import (
    CHECK_SEEDS,
    DO_NOTHING,
    Effort,
    Limit,
    constant_actions,
    constant_policy,
    measure_regret,
    search_episodes,
)
from ermas.runs.cache import cached
from ermas.runs.checkpoints import Checkpoint, find_weights, read_checkpoint
from ermas.training.jobs import Job, RunFailedError
from ermas_envs.device import CPU
from ermas_envs.economy.arrays import PAY
from ermas_envs.streams import derive

MOST_REGRET = 0.1
"""As a share of the agents' mean utility."""
PLAY_IS_FASTER = 2
"""About how many steps are played, or probed, in the time of one step of training."""


def check(job: Job, utility: float, settings: Soundness, with_pool: bool) -> Row:
    """The columns that describe a finished trial's agents, whose mean return is `utility`.

    Each search is kept in the trial's folder.
    """
    episodes, effort = settings.episodes, Effort(settings.probe_iterations, settings.episodes)
    row: Row = cached(job.path / f"idle-{episodes}.json", lambda: _idle_columns(job, episodes))
    if with_pool:
        limit = Limit(MOST_REGRET * utility, settings.most_episodes or episodes)
        more = f"-{limit.most_episodes}" if limit.most_episodes > episodes else ""
        record = job.path / f"pool-{effort.probe_iterations}x{episodes}{more}.json"
        row |= cached(record, lambda: _pool(job, effort, limit))
    return row


def work(method: str, config: Config, settings: Soundness, with_pool: bool) -> Work:
    """Roughly what `check` costs, as a run that takes as long."""
    episodes = (1 + config.env.spec().n_agents) * settings.episodes
    if with_pool:
        episodes += search_episodes(config, Effort(settings.probe_iterations, settings.episodes))
    return Work("check the agents", method, _with_episodes(config, episodes // PLAY_IS_FASTER))


def is_sound(row: Row) -> bool:
    regret = row.get("regret_at_least")
    has_little_regret = regret is None or regret < MOST_REGRET * row["agent_return"]
    return bool(has_little_regret and row["idle_gain"] <= row["idle_gain_margin"])


def idle_gains(job: Job, episodes: int) -> Floats:
    """[episodes, ranks from the lowest pay]: what one agent gains by doing nothing, in pairs."""
    last, config = _last_checkpoint(job), job.config
    probing = {"ermas.use_me_trainers": True, "ermas.max_probes": config.env.spec().n_agents}
    config = config.updated({"method": "ermas_paper"} | probing)
    engine = NativeEngine([config], [Start(last.agents, last.planner)], CPU)
    engine.main.game.load_state(below("main/game", last.state))
    agents, model = list(range(engine.layout.present)), engine.models["agent"]
    idle = constant_actions(model.role)[DO_NOTHING]
    engine.set_probe_weights(agents, constant_policy(model, engine.agent_weights(agents), idle))

    members, settings = 1 + len(agents), engine.team_settings(0)[0]
    game = settings.game_class()([settings] * members, episodes, CPU)
    batch = EnvBatch(game, engine.learners, 1, first_only=True)
    batch.seat(engine.layout.with_probes([None, *agents], learning=False))
    game.follow(engine.main.game, np.zeros(members, np.int64))
    batch.reset(derive(CHECK_SEEDS, np.full(members, config.trainer.seed)))
    economy = getattr(game, "inner", game).economy  # type: ignore[union-attr]
    by_pay = economy.accounts[:episodes, agents, PAY].argsort(axis=1)
    batch.play(game.spec.episode_length)
    own, *deviating = batch.returns()
    gains = np.column_stack([(deviating[agent] - own)[:, agent] for agent in agents])
    return np.take_along_axis(gains, by_pay, axis=1)


def _idle_columns(job: Job, episodes: int) -> Row:
    """For the rank whose gain is surest. The 95% margin holds for all ranks together."""
    gains = idle_gains(job, episodes)
    quantile = stdtrit(episodes - 1, 1 - 0.025 / gains.shape[1])
    means, margins = gains.mean(axis=0), quantile * gains.std(axis=0, ddof=1) / np.sqrt(episodes)
    rank = int((means - margins).argmax())
    return {
        "idle_rank": rank,
        "idle_gain": float(means[rank]),
        "idle_gain_margin": float(margins[rank]),
    }


def _pool(job: Job, effort: Effort, limit: Limit) -> Row:
    last = _last_checkpoint(job)
    start = Start(last.agents, last.planner)
    regret = measure_regret([job.config], [start], CPU, effort, [last.state], limit=limit)
    if np.isnan(regret.value).all():
        raise RunFailedError(f"{job.path}: a probe diverged. Lower the test agents' learning rate.")
    agent = np.nanargmax(regret.value)
    return {
        "regret_at_least": max(float(regret.value.flat[agent]), 0.0),
        "regret_standard_error": float(regret.standard_error.flat[agent]),
    }


@lru_cache(maxsize=16)
def _with_episodes(config: Config, episodes: int) -> Config:
    return config.updated({"general.episodes": max(episodes, 1)})


def _last_checkpoint(job: Job) -> Checkpoint:
    return read_checkpoint(find_weights(job.path, "agent")[0].parent)
