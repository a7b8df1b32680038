"""Refuse a run whose result would be measured while the economy is still warming up.

By then taxes must be uncapped, labour must cost full, and Saez's rates must no longer be random.
"""

import math

from ermas_envs.economy.keys import SAEZ_BUFFER, EconomyKeys
from ermas_envs.errors import InputError
from ermas_envs.protocol import GameSettings

WARM_UP_SHARE = 0.75
"""Annealing and warm-up must be over after this share of a run."""
FULL_COST = 0.99


def saez_samples(game: EconomyKeys, envs: int, steps: int) -> int:
    """How many incomes a team's environments have pooled after so many steps of each."""
    period = game.tax.period if game.tax else math.inf
    episodes, rest = divmod(steps, game.episode_length)
    periods = int(episodes * (game.episode_length // period) + rest // period)
    return envs * min(periods * game.n_agents, SAEZ_BUFFER)


def check_warm_up(game: GameSettings, envs: int, steps: int) -> None:
    """For a run in which each of `envs` environments takes so many steps."""
    if not isinstance(game, EconomyKeys) or (tax := game.tax) is None:
        raise InputError("needs the economy, with the component PeriodicBracketTax.")
    played = steps // game.episode_length
    episodes = int(WARM_UP_SHARE * played)
    late = f"after {episodes} of each environment's {played} episodes"
    if tax.tax_annealing_schedule and not tax.disable_taxes:
        start, slope = tax.tax_annealing_schedule
        if (share := slope * (episodes - start)) < 1:
            raise InputError(
                f"tax rates are still capped at {max(share, 0):.0%} {late}. Use a steeper "
                "tax_annealing_schedule, fewer environments or more episodes."
            )
    if game.energy_warmup_constant and game.energy_warmup_method == "decay":
        weight = 1 - math.exp(-episodes / game.energy_warmup_constant)
        if weight < FULL_COST:
            raise InputError(
                f"labour still costs only {weight:.1%} {late}. Use a smaller "
                "energy_warmup_constant, fewer environments or more episodes."
            )
    if tax.tax_model == "saez" and (samples := saez_samples(game, envs, steps)) < SAEZ_BUFFER:
        raise InputError(
            "Saez's rates would still be random when they are measured: the formula needs "
            f"{SAEZ_BUFFER} incomes, and gets {samples}. Use more episodes."
        )
