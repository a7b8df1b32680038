"""Build the two learners of a batch of runs from their configs, each on its fastest path."""

import inspect
import logging
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ermas.config import Config
from ermas.engine import ppo
from ermas.engine.bank import Bank, Hyper
from ermas.engine.deviating import Deviations
from ermas.engine.distributions import log_barrier, log_prob_and_entropy
from ermas.engine.fast.dense_learner import DenseLearner, is_dense
from ermas.engine.fast.table_learner import TableLearner, can_fuse
from ermas.engine.policy_tables import PolicyTables
from ermas.engine.ppo import Loss, RoleLearner, UpdatePlan, ppo_loss
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import sha256
from ermas_envs.protocol import ROLES, FiniteGame, Game, RoleName

MAX_STATES_PER_STEP = 4
"""Tables pay while a game has at most this many states per step of a PPO iteration."""
MAX_TABLE_FLOATS = 2**24
UPDATE_IN_KERNELS = "ba5512e5d3cc"
"""The `update_digest` of the code that the kernels repeat. Change it when they have caught up."""

logger = logging.getLogger("ermas")


def update_digest() -> str:
    parts: list[Any] = [ppo, log_prob_and_entropy, log_barrier]
    return sha256("".join(map(inspect.getsource, parts)).encode())[:12]


@cache
def kernels_compute(loss: Loss) -> bool:
    """Whether the kernel learners take the same update as autograd does with this loss."""
    if update_digest() != UPDATE_IN_KERNELS:
        logger.info("The PPO update has been edited, so it runs in autograd, which is slower.")
        return False
    return loss is ppo_loss


def hyperparameters(config: Config, role: RoleName) -> list[float]:
    """A row of `Bank.hyper`."""
    policy = config.policy(role)
    derived = {
        "grad_clip": policy.grad_clip or math.inf,
        "gae_lambda": policy.gae_lambda if policy.use_gae else 1.0,
        "raw_mix": float(config.ermas.mix == "raw"),
        "barrier_coeff": 0.0,
        "objective_size": 0.0,
    }
    if role == "planner" and config.general.planner_commits:
        derived["gamma"] = 1.0
    return [derived[h.name] if h.name in derived else getattr(policy, h.name) for h in Hyper]


def table_states(config: Config) -> int:
    """How many rows the policies' tables have, or 0 if playing step by step is the better way."""
    game_class = config.game.game_class()
    if not config.trainer.fast_paths or not issubclass(game_class, FiniteGame):
        return 0
    if (size := config.game.markov_size()) is None and not game_class.state_is_seat:
        return 0
    blueprints = [Blueprint.of(config, role) for role in ROLES]
    agents = blueprints[0].n_agents
    states = (size[0] if size else agents) * (agents if blueprints[0].sees_index else 1)
    small = states <= MAX_STATES_PER_STEP * max(config.trainer.train_batch_size, 1000)
    for blueprint in blueprints:
        model = blueprint.build()
        floats = states * (model.role.features + model.activations)
        small = small and not model.memory_size and floats <= MAX_TABLE_FLOATS
    return states if small else 0


def is_fused(config: Config, loss: Loss) -> bool:
    """Whether, on the CPU, no network of this run goes through torch's matrix products."""
    models = [Blueprint.of(config, role).build() for role in ROLES]
    fusable = all(can_fuse(model) or not model.size for model in models)
    deviates = Deviations(config.deviations).change_probabilities
    return bool(table_states(config)) and fusable and not deviates and kernels_compute(loss)


def build_learner(
    configs: Sequence[Config], role: RoleName, count: int, game: Game, loss: Loss
) -> RoleLearner:
    """A learner with `count` policies in all, whose weights are still to be set."""
    config, blueprint = configs[0], Blueprint.of(configs[0], role)
    bank = Bank(blueprint.build(), count, game.device)
    rows = np.repeat([hyperparameters(each, role) for each in configs], count // len(configs), 0)
    for column in Hyper:
        bank.set_hyper(column, rows[:, column])
    own_count = config.planner_policy.minibatches if role == "planner" else None
    plan = UpdatePlan(
        epochs=config.trainer.num_sgd_iter,
        minibatches=own_count or config.trainer.minibatches,
        max_seq_len=config.policy(role).model.max_seq_len,
        adapts_kl=bool(rows[:, Hyper.kl_coeff].any()),
    )
    deviations = Deviations(config.deviations if role == "agent" else {})
    is_fast, on_cpu = config.trainer.fast_paths, not game.device.is_cuda
    # A graph cannot replay a user's code, which may wait for the GPU.
    calls_user = bank.model.runs_python and blueprint.role.period == 1
    is_steady = loss is ppo_loss and not (calls_user or deviations.include_users_code)
    uses_graphs = is_fast and is_steady and game.device.name == "cuda"
    kind: type[RoleLearner] = RoleLearner
    tables = None
    if isinstance(game, FiniteGame) and table_states(config):
        tables = PolicyTables(bank, game, role, blueprint.sees_index)
    if is_fast and on_cpu and not deviations.change_probabilities and kernels_compute(loss):
        if tables and can_fuse(bank.model):
            kind = TableLearner
        elif not tables and is_dense(bank.model) and not deviations.change_continuous_actions:
            kind = DenseLearner
    return kind(bank, plan, blueprint.sees_index, deviations, uses_graphs, tables, loss)
