"""Build the two learners of a batch of runs from their configs, each on its fastest path."""

import math
from collections.abc import Sequence

import numpy as np

from ermas.config import Config
from ermas.engine.bank import Bank, Hyper
from ermas.engine.deviating import Deviations
from ermas.engine.fast.dense_learner import DenseLearner, is_dense
from ermas.engine.fast.learner import FusedLearner, can_fuse
from ermas.engine.fast.row_gradients import FusedLossLearner
from ermas.engine.fast.tables import TableLearner, state_table
from ermas.engine.ppo import RoleLearner, UpdatePlan
from ermas.models.blueprint import Blueprint
from ermas_envs.protocol import ROLES, FiniteGame, Game, RoleName

MAX_STATES_PER_STEP = 4
"""Tables pay while a game has at most this many states per step of a PPO iteration."""
MAX_TABLE_FLOATS = 2**24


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


def is_fused(config: Config) -> bool:
    """Whether, on the CPU, no network of this run goes through torch's matrix products."""
    models = [Blueprint.of(config, role).build() for role in ROLES]
    fusable = all(can_fuse(model) or not model.size for model in models)
    deviates = Deviations(config.deviations).change_probabilities
    return bool(table_states(config)) and fusable and not deviates


def build_learner(configs: Sequence[Config], role: RoleName, count: int, game: Game) -> RoleLearner:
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
    is_steady = not (calls_user or deviations.include_users_code)
    uses_graphs = is_fast and is_steady and game.device.name == "cuda"
    arguments = (bank, plan, blueprint.sees_index, deviations, uses_graphs)
    if isinstance(game, FiniteGame) and table_states(config):
        fused = on_cpu and can_fuse(bank.model) and not deviations.change_probabilities
        table = state_table(game, role, blueprint.sees_index)
        return (FusedLearner if fused else TableLearner)(table, *arguments)
    deviates = deviations.change_probabilities or deviations.change_continuous_actions
    if is_fast and on_cpu and is_dense(bank.model) and not deviates:
        return DenseLearner(*arguments)
    if is_fast and on_cpu and not blueprint.role.bounds:
        return FusedLossLearner(*arguments)
    return RoleLearner(*arguments)
