"""A tax rule that reads output, from parameters that the planner chooses once in an episode.

After t steps, a bracket's rate is base + slope·ln((1 + mean wealth) / (1 + starting coin + g·t)),
where g is the growth that the planner expects. The parameters are the bases, the slope and g.
With `rule_knots` the planner gives only a few bases, and the brackets between them lie on lines.
With `rule_growth` it does not choose g.

Under `tax_model: varied` the game draws the parameters itself, for agents to learn every schedule.
"""

import math

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present
from ermas_envs.economy.roles import RULE_GROWTH, RULE_SLOPES
from ermas_envs.economy.taxes import rate_cap
from ermas_envs.economy.welfare import productivity
from ermas_envs.kernels import Kernel, rule
from ermas_envs.streams import uniform

CHOSEN = -1.0
"""Stands for a growth that is the last of the planner's parameters."""


@rule
def _store_rule(chosen: Array, growth: float, own: Array) -> None:
    """From the planner's parameters to a base for each bracket, the slope and g."""
    knots, brackets = chosen.shape[0] - 1 - (growth == CHOSEN), own.shape[0] - 2
    for bracket in range(brackets):
        place = bracket * (knots - 1) / (brackets - 1)
        below = int(place)
        own[bracket] = chosen[below] + (place - below) * (chosen[below + 1] - chosen[below])
    own[brackets] = chosen[knots]
    own[brackets + 1] = chosen[knots + 1] if growth == CHOSEN else growth


@rule
def _set_rates(
    env: int, economy: Economy, tax_rules: Array, planner_actions: Array, given_growth: float
) -> None:
    own, steps = tax_rules[env], economy.counters[env, at.STEP]
    if steps == 0:
        _store_rule(planner_actions[env, 0], given_growth, own)
    brackets = economy.brackets.shape[1]
    slope, growth = own[brackets], own[brackets + 1]
    expected = economy.parameters[env, at.STARTING_COIN] + growth * steps
    surplus = math.log((1 + productivity(env, economy) / present(env, economy)) / (1 + expected))
    for bracket in range(brackets):
        rate = max(own[bracket] + slope * surplus, economy.rules.rate_min)
        economy.brackets[env, bracket, at.RATE] = min(rate, rate_cap(env, economy))


@rule
def _between(env: int, streams: Array, low: float, high: float) -> float:
    return low + (high - low) * uniform(streams, env)


@rule
def _draw_rule(env: int, streams: Array, tax_rules: Array) -> None:
    """Bases with a random level, tilt and roughness. In half the episodes they follow output.

    Independent rates would almost never give a free market, or a high flat tax.
    """
    own, brackets = tax_rules[env, 0], tax_rules.shape[2] - 2
    level, tilt = _between(env, streams, -0.15, 0.9), _between(env, streams, -0.6, 0.6)
    irregularity = uniform(streams, env)
    for bracket in range(brackets):
        place, bump = bracket / (brackets - 1) - 0.5, _between(env, streams, -0.6, 0.6)
        own[bracket] = level + irregularity * (tilt * place + irregularity * bump)
    slope = _between(env, streams, *RULE_SLOPES) * max(_between(env, streams, -1.0, 1.0), 0.0)
    own[brackets], own[brackets + 1] = slope, _between(env, streams, *RULE_GROWTH)


set_rates = Kernel(_set_rates)
draw_rule = Kernel(_draw_rule)
