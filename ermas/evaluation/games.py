"""What evaluation knows about each game, as changes to a config."""

from typing import Any

from ermas.config import Config
from ermas.config.tree import leaves
from ermas_envs.external.settings import CustomSettings

TAX = "env.components.PeriodicBracketTax"

FRESH_AGENTS = {"agent_policy.sharing": "separate", "general.restore_tf_weights_agents": None}
"""For games that `is_tabular` accepts. Agents that share a policy are weak opponents there."""
GAME_FILE = "env.game_file"
ARGUMENTS = "env.kwargs."
"""The start of the keys that go to a user's factory."""

NOMINAL_GAME: dict[str, Any] = {
    "env.perturb": 0.0,
    "env.concav": -1.0,
    "env.action_perturb": -1.0,
    "env.dr": -1.0,
    "env.episode_dr": False,
    "env.noisy_perturb": False,
    "env.table_noise": 0.0,
    "env.table_noise_seed": 0,
    "env.energy_warmup_constant": 0.0,
    "env.dense_log_frequency": None,
    f"{TAX}.tax_annealing_schedule": None,
}
"""Switches off whatever only helps in training. Each game takes the keys that it has."""

LEARNED_POLICY: dict[str, Any] = {
    f"{TAX}.disable_taxes": False,
    f"{TAX}.tax_model": "model_wrapper",
    f"{TAX}.fixed_bracket_rates": None,
    f"{TAX}.pareto_weight_type": "inverse_income",
    f"{TAX}.saez_fixed_elas": None,
}
"""The keys of `env` that belong to the planner, with the values that let its network decide."""

FORMULAS: dict[str, dict[str, Any]] = {
    "free_market": {f"{TAX}.disable_taxes": True},
    "us_federal": {f"{TAX}.tax_model": "us-federal-single-filer-2018-scaled"},
    "saez": {f"{TAX}.tax_model": "saez", f"{TAX}.saez_fixed_elas": 3.0},
}
"""Built-in planners that the game itself plays."""


def values_of(config: Config) -> dict[str, Any]:
    """By dotted key."""
    return dict(leaves(config.to_dict()))


def unset_keys(config: Config) -> list[str]:
    """The dotted keys of a user's factory that the config leaves at their defaults."""
    if not isinstance(config.env, CustomSettings):
        return []
    return [ARGUMENTS + name for name in config.env.parameters() if name not in config.env.kwargs]


def is_tabular(config: Config) -> bool:
    """Whether the game is a table of states or of payoffs."""
    return config.env.markov_size() is not None or GAME_FILE in values_of(config)


def applicable(changes: dict[str, Any], config: Config) -> dict[str, Any]:
    present = values_of(config)
    return {key: value for key, value in changes.items() if key in present}


def game_differences(first: Config, second: Config) -> list[str]:
    """The `env` keys that differ, aside from the planner's own and those for training only."""
    old, new = values_of(first), values_of(second)
    keys = [key for key in old if key.startswith("env.") and old[key] != new.get(key)]
    keys += [key for key in new if key.startswith((ARGUMENTS, "env.task")) and key not in old]
    ignored = {*NOMINAL_GAME, *LEARNED_POLICY, "env.factory_file"}
    return [key for key in keys if key not in ignored]
