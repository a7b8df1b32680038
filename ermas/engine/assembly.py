"""Build the two sides of a batch of runs from their configs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ermas.config import Config, PolicySettings
from ermas.engine.bank import Bank, Hyper
from ermas.engine.fused.learner import FusedTables, can_fuse
from ermas.engine.side import Side, with_indices
from ermas.engine.tables import Tables
from ermas.engine.update import UpdatePlan
from ermas.models.base import Model
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas_envs.protocol import ROLES, FiniteGame, Game, RoleName

MAX_STATES_PER_STEP = 4
"""Tables pay while a game has at most this many states per step of a PPO iteration."""
MAX_TABLE_FLOATS = 2**24


def policy_settings(config: Config, role: RoleName) -> PolicySettings:
    return config.agent_policy if role == "agent" else config.planner_policy


def hyperparameters(config: Config, role: RoleName) -> list[float]:
    """A row of `Bank.hyper`."""
    policy = policy_settings(config, role)
    derived = {
        "grad_clip": policy.grad_clip or math.inf,
        "gae_lambda": policy.gae_lambda if policy.use_gae else 1.0,
        "raw_mix": float(config.ermas.mix == "raw"),
    }
    return [derived[h.name] if h.name in derived else getattr(policy, h.name) for h in Hyper]


def table_states(config: Config) -> int:
    """How many rows the policies' tables have, or 0 if playing step by step is the better way."""
    size = config.env.markov_size()
    if size is None or not issubclass(config.env.game_class(), FiniteGame):
        return 0
    blueprints = [Blueprint.of(config, role) for role in ROLES]
    states = size[0] * (blueprints[0].n_agents if blueprints[0].sees_index else 1)
    small = states <= MAX_STATES_PER_STEP * max(config.trainer.train_batch_size, 1000)
    for blueprint in blueprints:
        model = blueprint.build()
        floats = states * (model.role.features + model.activations)
        small = small and not model.memory_size and floats <= MAX_TABLE_FLOATS
    return states if small else 0


def is_fused(config: Config) -> bool:
    """Whether, on the CPU, no network of this run goes through torch's matrix products."""
    models = [Blueprint.of(config, role).build() for role in ROLES]
    return bool(table_states(config)) and all(can_fuse(m) or not m.size for m in models)


def build_side(configs: Sequence[Config], role: RoleName, count: int, game: Game) -> Side:
    """A side with `count` policies in all, whose weights are still to be set."""
    config, blueprint = configs[0], Blueprint.of(configs[0], role)
    bank = Bank(blueprint.build(), count, game.device)
    rows = np.repeat([hyperparameters(each, role) for each in configs], count // len(configs), 0)
    for column in Hyper:
        bank.set_hyper(column, rows[:, column])
    own_count = config.planner_policy.minibatches if role == "planner" else None
    tabular = bool(table_states(config))
    plan = UpdatePlan(
        epochs=config.trainer.num_sgd_iter,
        minibatches=own_count or config.trainer.minibatches,
        max_seq_len=policy_settings(config, role).model.max_seq_len,
        adapts_kl=bool(rows[:, Hyper.kl_coeff].any()),
        fused_loss=not (tabular or game.device.is_cuda),
    )
    side = Side(bank, plan, blueprint.sees_index, every_step=blueprint.role.period == 1)
    if isinstance(game, FiniteGame) and tabular:
        features = game.observation_table(role)
        if side.sees_index:
            features = with_indices(features, blueprint.n_agents)
        fused = can_fuse(bank.model) and not game.device.is_cuda
        side.tables = (FusedTables if fused else Tables)(bank, features)
    return side


def flat_weights(model: Model, weights: Weights) -> NDArray[np.float32]:
    """[policies, size], from named arrays of the model's shapes."""
    parts = [weights.tensors[name].reshape(-1, p.size) for name, p in model.parameters.items()]
    return np.concatenate(parts, axis=1, dtype=np.float32)
