"""The defaults of the keys that a game may choose for itself, in its `config_defaults`."""

from typing import Any

from ermas.config.tree import Tree, merge, nested
from ermas_envs.protocol import GameSettings

GENERAL_DEFAULTS: dict[str, Any] = {
    "general.episodes": 2000,
    "general.ckpt_frequency_steps": 1_000_000,
    "general.remap": False,
    "ermas.epsilon": 1.0,
    "ermas.initial_lambda": 8.0,
    "ermas.alpha_lr": None,
    "ermas.regret": "pool",
    "ermas.inner_main_iterations": 4,
    "ermas.inner_me_iterations": 2,
    "ermas.use_meta": False,
    "agent_policy.lr": 0.003,
    "agent_policy.gamma": 0.99,
    "agent_policy.lambda": 0.95,
    "agent_policy.entropy_coeff": 0.025,
    "agent_policy.model.custom_model": "ppo_fc",
    "agent_policy.sharing": "separate",
    "planner_policy.lr": 0.001,
    "planner_policy.gamma": 0.99,
    "planner_policy.lambda": 0.95,
    "planner_policy.entropy_coeff": 0.025,
    "planner_policy.model.custom_model": "ppo_fc",
    "planner_policy.model.custom_model_config": {},
    "planner_policy.model.max_seq_len": 25,
    "trainer.num_workers": 4,
    "trainer.train_batch_size": 2000,
    "trainer.sgd_minibatch_size": 250,
    "trainer.evaluation_num_episodes": 10,
    "trainer.evaluation_num_workers": 2,
    "trainer.rollout_fragment_length": 200,
    "trainer.metrics_smoothing_episodes": None,
}
COMMITMENT_DEFAULTS: dict[str, Any] = {
    "planner_policy.entropy_coeff": 0.01,
}
"""They replace a game's defaults when the planner commits. Its `commitment_defaults` come first."""
CHANGED_DEFAULTS = ("ermas.alpha_lr", "ermas.regret")
"""These differ between released versions, so a stored run keeps the values that it began with."""


def defaults_of(game: GameSettings, given: Tree, commits: bool = False) -> Tree:
    """A game's default may be a function, which is called only if `given` lacks its key."""
    tree: Tree = {}
    committed = {**COMMITMENT_DEFAULTS, **game.commitment_defaults} if commits else {}
    for key, value in {**GENERAL_DEFAULTS, **game.config_defaults, **committed}.items():
        if not (callable(value) and _is_given(given, key)):
            tree = merge(tree, nested(key, value() if callable(value) else value))
    return tree


def derived_keys(game: GameSettings, given: Tree) -> tuple[str, ...]:
    """The keys whose defaults a stored run keeps: those that the game computes, or that changed."""
    keys = [key for key, value in game.config_defaults.items() if callable(value)]
    keys += [key for key in CHANGED_DEFAULTS if key not in game.config_defaults]
    return tuple(key for key in keys if not _is_given(given, key))


def _is_given(tree: Any, dotted_key: str) -> bool:
    for name in dotted_key.split("."):
        if not isinstance(tree, dict) or name not in tree:
            return False
        tree = tree[name]
    return not isinstance(tree, dict)
