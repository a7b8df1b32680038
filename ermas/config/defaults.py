"""The defaults of the keys that a game may choose for itself, in its `config_defaults`."""

import math
from functools import partial
from typing import Any

from ermas.config.policy import AgentPolicy
from ermas.config.schema import GeneralSettings, TrainerSettings
from ermas.config.tree import Tree, merge, nested
from ermas_envs.protocol import ROLES, GameSettings, Section
from ermas_envs.stakes import stakes_of

GENERAL_DEFAULTS: dict[str, Any] = {
    "general.episodes": 2000,
    "general.ckpt_frequency_steps": 1_000_000,
    "general.remap": False,
    "ermas.epsilon": 1.0,
    "ermas.teams": 1,
    "ermas.team_restart_iterations": None,
    "ermas.max_probes": 8,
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

# Under the method `ermas`:
FIRST_MULTIPLIERS = 3.0
"""Their sum. It is high, since at a small λ a planner stops deterring, and λ falls further."""
UPDATES, STEPS_PER_UPDATE, MOST_ENVS, FEWEST_ENVS = 1500, 320, 32, 4
TEAMS = 4
"""One agent needs several too: a single team lags behind the planner, which then overshoots."""
LONGEST_ROLLOUT, SMALL_OBSERVATION = 50, 64
_TEST_SECTIONS = ("general.episodes", "agent_policy.", "trainer.")
_TESTED: dict[str, type[Section]] = {
    "general": GeneralSettings,
    "agent_policy": AgentPolicy,
    "trainer": TrainerSettings,
}


def defaults_of(game: GameSettings, given: Tree, commits: bool = False) -> Tree:
    """A game's default may be a function, which is called only if `given` lacks its key."""
    committed = {**COMMITMENT_DEFAULTS, **game.commitment_defaults} if commits else {}
    plain = {**GENERAL_DEFAULTS, **game.config_defaults, **committed}
    own = _for_ermas(game, given, commits)
    # The agents that test a planner learn by plain PPO, and so keep its defaults.
    tested = [key for key in own if key.startswith(_TEST_SECTIONS) and not _is_given(given, key)]
    if _is_given(given, "trainer.train_batch_size"):
        tested = [key for key in tested if key != "trainer.sgd_minibatch_size"]
    for_tests = {f"test_agents.{key}": plain.get(key, _schema_default(key)) for key in tested}
    tree: Tree = {}
    for key, value in {**plain, **own, **for_tests}.items():
        if not (callable(value) and _is_given(given, key)):
            tree = merge(tree, nested(key, value() if callable(value) else value))
    return tree


def _schema_default(dotted_key: str) -> Any:
    section, _, name = dotted_key.partition(".")
    field = _TESTED[section].model_fields.get(name)
    return field and field.default


def _for_ermas(game: GameSettings, given: Tree, commits: bool) -> dict[str, Any]:
    stages = given.get("stages")
    parts = [given, *(stages if isinstance(stages, list) else [])]
    is_resolved = _is_given(given, "trainer.batch_mode") and _is_given(given, "ermas.max_probes")
    if is_resolved or not any(isinstance(p, dict) and p.get("method") == "ermas" for p in parts):
        return {}
    learner = {} if game.keeps_its_learner else ermas_learner(game, commits)
    first = round(FIRST_MULTIPLIERS / min(game.spec().n_agents, 10), 2)
    own = {"ermas.initial_lambda": first, **learner, **game.ermas_defaults(commits)}
    if _is_given(given, "ermas.teams") and given["ermas"]["teams"] == 1:
        own["ermas.team_restart_iterations"] = None  # No other team would stand in for it.
    return own


def ermas_learner(game: GameSettings, commits: bool) -> dict[str, Any]:
    """Many small updates, in which the agents learn some twenty times as fast as the planner."""
    spec = game.spec()
    length, is_alone = spec.episode_length, spec.n_agents == 1
    rollout = math.ceil(length / math.ceil(length / LONGEST_ROLLOUT))
    envs = max(min(STEPS_PER_UPDATE // (TEAMS * rollout), MOST_ENVS), FEWEST_ENVS)
    # A planner that decides rarely has fewer updates in which to move.
    rarity = max((length if commits else spec.planner.period) / rollout, 1.0)
    is_small = [role.features <= SMALL_OBSERVATION for role in (spec.agent, spec.planner)]
    # Against several agents the planner's gradient is noisier, and so Adam takes smaller steps.
    planner_rate = (0.001 if is_small[1] else 0.0003) * (1 if is_alone else 4)
    learner = {"gamma": 1.0 if length <= 200 else 0.995, "vf_loss_coeff": 1.0}
    learner["lambda"] = round(min(max(0.8, 1 - 4 / length), 0.95), 3)
    return {
        "general.episodes": math.ceil(UPDATES * TEAMS * envs * rollout / length),
        "ermas.teams": TEAMS,
        "ermas.max_probes": 4,
        "ermas.inner_main_iterations": 25,
        "ermas.team_restart_iterations": 2,
        **{f"{role}_policy.{key}": learner[key] for role in ROLES for key in learner},
        "agent_policy.lr": 0.007 if is_small[0] else 0.003,
        "agent_policy.entropy_coeff": 0.01 if spec.agent.bounds else 0.0,
        "agent_policy.reward_scale": partial(_reward_scale, game, 0),
        "agent_policy.sharing": "separate",
        "planner_policy.lr": min(planner_rate * rarity, 0.01),
        "planner_policy.entropy_coeff": 0.001,
        "planner_policy.reward_scale": partial(_reward_scale, game, 1),
        "trainer.num_workers": 1,
        "trainer.num_envs_per_worker": envs,
        "trainer.train_batch_size": envs * rollout,
        "trainer.sgd_minibatch_size": None,
    }


def reward_sizes(game: GameSettings) -> tuple[float, float]:
    """The standard deviation of an agent's reward in a step of random play, and the planner's."""
    *agents, planner = stakes_of(game).std
    agent = sum(agents) / len(agents) or planner or 1.0
    return agent, planner or agent


def _reward_scale(game: GameSettings, role: int) -> float:
    return float(f"{1 / reward_sizes(game)[role]:.2g}")


def derived_keys(game: GameSettings, given: Tree) -> tuple[str, ...]:
    """The keys whose defaults a stored run keeps: those that the game computes, or that changed."""
    keys = [key for key, value in game.config_defaults.items() if callable(value)]
    keys += [key for key in CHANGED_DEFAULTS if key not in game.config_defaults]
    keys += game.changed_defaults
    for key in _for_ermas(game, given, False):
        keys += [key, f"test_agents.{key}"]
    return tuple(key for key in dict.fromkeys(keys) if not _is_given(given, key))


def _is_given(tree: Any, dotted_key: str) -> bool:
    for name in dotted_key.split("."):
        if not isinstance(tree, dict) or name not in tree:
            return False
        tree = tree[name]
    return not isinstance(tree, dict)
