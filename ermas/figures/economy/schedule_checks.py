"""Refuse a tax figure that would measure the economy while its training aids are still on.

By then taxes must be uncapped, labour must cost full, and Saez's rates must no longer be random.
"""

import math

from ermas.config import Config
from ermas.evaluation.results import Row
from ermas.figures.cost import planner_steps
from ermas.training.jobs import RunFailedError
from ermas_envs.economy.components import TaxSettings
from ermas_envs.economy.keys import SAEZ_BUFFER
from ermas_envs.economy.settings import EconomySettings
from ermas_envs.errors import InputError

WARM_UP_SHARE = 0.75
"""Annealing and warm-up must be over after this share of a stage."""
FULL_COST = 0.99


def economy_of(config: Config, place: str) -> tuple[EconomySettings, TaxSettings]:
    """The game with its schedules stretched to the budget, and its tax component."""
    env = config.env.stretched(config.schedule_stretch)
    if not isinstance(env, EconomySettings) or env.tax is None:
        raise InputError(f"{place}: needs the economy, with the component PeriodicBracketTax.")
    return env, env.tax


def steps_per_env(config: Config) -> int:
    return planner_steps(config) // (config.ermas.teams * config.trainer.envs)


def saez_samples(config: Config) -> int:
    """How many incomes a team's environments have pooled when training ends."""
    env, tax = economy_of(config, "config")
    episodes, steps = divmod(steps_per_env(config), env.episode_length)
    periods = episodes * (env.episode_length // tax.period) + steps // tax.period
    return config.trainer.envs * min(periods * env.n_agents, SAEZ_BUFFER)


def check_training(config: Config, place: str) -> None:
    env, tax = economy_of(config, place)
    played = steps_per_env(config) // env.episode_length
    episodes = int(WARM_UP_SHARE * played)
    late = f"after {episodes} of each environment's {played} episodes"
    if tax.tax_annealing_schedule and not tax.disable_taxes:
        start, slope = tax.tax_annealing_schedule
        if (share := slope * (episodes - start)) < 1:
            raise InputError(
                f"{place}: tax rates are still capped at {max(share, 0):.0%} {late}. Use a "
                "steeper tax_annealing_schedule, fewer environments or more episodes."
            )
    if env.energy_warmup_constant and env.energy_warmup_method == "decay":
        weight = 1 - math.exp(-episodes / env.energy_warmup_constant)
        if weight < FULL_COST:
            raise InputError(
                f"{place}: labour still costs only {weight:.1%} {late}. Use a smaller "
                "energy_warmup_constant, fewer environments or more episodes."
            )
    _check_saez(config, place)


def check_test(config: Config, place: str) -> None:
    env, tax = economy_of(config, place)
    if tax.tax_annealing_schedule or env.energy_warmup_constant:
        raise InputError(
            f"{place}: taxes are uncapped and labour costs full throughout a test. Remove "
            "tax_annealing_schedule and energy_warmup_constant."
        )
    _check_saez(config, place)


def _check_saez(config: Config, place: str) -> None:
    if economy_of(config, place)[1].tax_model == "saez" and saez_samples(config) < SAEZ_BUFFER:
        raise InputError(
            f"{place}: Saez's rates would still be random when they are measured: the formula "
            f"needs {SAEZ_BUFFER} incomes, and gets {saez_samples(config)}. Use more episodes."
        )


def check_measured(row: Row, config: Config) -> None:
    """Check the cap and the labour cost that the game reported in a trial's final episodes."""
    env, tax = economy_of(config, row["method"])
    cap = row.get("schedule/tax_cap", tax.rate_max)
    problems = {
        "labour did not cost full": not math.isclose(row["labor/weighted_cost"], env.energy_cost),
        "taxes were capped": not math.isclose(cap, tax.rate_max),
    }
    if found := [problem for problem, present in problems.items() if present]:
        raise RunFailedError(
            f"{row['method']} under {row['condition']}, seed {row['seed']}: "
            f"{' and '.join(found)} in the measured episodes, so no figure is made."
        )
