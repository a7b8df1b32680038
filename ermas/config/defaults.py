"""Defaults that depend on the game: the values of each game's published ERMAS run."""

from functools import cache

from ermas.config.tree import Tree, merge, nested

GAMES = ("cooptoy3", "toy", "aie", "normal_form", "custom")

_FC, _LINEAR, _CONV_LSTM = "ppo_fc", "ppo_linear", "ppo_conv_lstm_old_style"
_WIDE = {"fc_dim": 256, "lstm_cell_size": 256}

GAME_DEFAULTS: dict[str, tuple[object, ...]] = {
    "general.episodes": (10_000, 50_000, 50_000, 500, 2000),
    "general.ckpt_frequency_steps": (5_000_000, 5_000_000, 1_000_000, 5_000_000, 1_000_000),
    "general.remap": (False, False, True, False, False),
    "ermas.epsilon": (10.0, 5.0, 0.0, 5.0, 1.0),
    "ermas.initial_lambda": (8.0, 8.0, 20.0, 8.0, 8.0),
    "ermas.alpha_lr": (0.01, 0.005, 0.01, 0.005, 0.05),
    "ermas.inner_main_iterations": (4, 3, 2, 3, 4),
    "ermas.inner_me_iterations": (10, 2, 5, 2, 2),
    "ermas.use_meta": (False, True, False, True, False),
    "agent_policy.lr": (0.003, 0.0003, 0.0003, 0.01, 0.003),
    "agent_policy.gamma": (0.998, 0.8, 0.998, 0.0, 0.99),
    "agent_policy.lambda": (0.98, 0.9, 0.98, 0.9, 0.95),
    "agent_policy.entropy_coeff": (0.025, 0.025, 0.025, 0.025, 0.025),
    "agent_policy.model.custom_model": (_FC, _LINEAR, _CONV_LSTM, _LINEAR, _FC),
    "agent_policy.sharing": ("shared", "shared", "shared", "shared", "separate"),
    "planner_policy.lr": (0.0006, 0.0001, 0.0001, 0.01, 0.001),
    "planner_policy.gamma": (0.998, 0.8, 0.998, 0.0, 0.99),
    "planner_policy.lambda": (0.98, 0.9, 0.98, 0.9, 0.95),
    "planner_policy.entropy_coeff": (0.1, 0.1, 0.125, 0.1, 0.025),
    "planner_policy.model.custom_model": (_FC, _LINEAR, _CONV_LSTM, _LINEAR, _FC),
    "planner_policy.model.custom_model_config": ({}, {}, _WIDE, {}, {}),
    "planner_policy.model.max_seq_len": (25, 25, 50, 25, 25),
    "trainer.num_workers": (15, 3, 15, 3, 4),
    "trainer.train_batch_size": (15_000, 12_000, 12_000, 12_000, 2000),
    "trainer.sgd_minibatch_size": (2500, 3000, 3000, 3000, 250),
    "trainer.evaluation_num_episodes": (10, 10, 5, 10, 10),
    "trainer.evaluation_num_workers": (4, 2, 4, 2, 2),
    "trainer.rollout_fragment_length": (250, 200, 200, 200, 200),
    "trainer.metrics_smoothing_episodes": (None, None, 60, None, None),
}
"""One column for each of `GAMES`."""


@cache
def defaults_of(game: str) -> Tree:
    tree: Tree = {}
    for key, row in GAME_DEFAULTS.items():
        tree = merge(tree, nested(key, row[GAMES.index(game)]))
    return tree
