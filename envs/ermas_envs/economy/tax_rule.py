"""A tax rule that reads output, from parameters that the planner chooses once in an episode.

After t steps, a bracket's rate is base + slope·ln((1 + mean wealth) / (1 + starting coin + g·t)),
where g is the growth that the planner expects. The parameters are the bases, the slope and g.
"""

import math

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present
from ermas_envs.economy.taxes import rate_cap
from ermas_envs.economy.welfare import productivity
from ermas_envs.kernels import Kernel, rule


@rule
def _set_rates(env: int, economy: Economy, tax_rules: Array, planner_actions: Array) -> None:
    own, steps = tax_rules[env], economy.counters[env, at.STEP]
    if steps == 0:
        for index in range(own.shape[0]):
            own[index] = planner_actions[env, 0, index]
    brackets = economy.brackets.shape[1]
    slope, growth = own[brackets], own[brackets + 1]
    expected = economy.parameters[env, at.STARTING_COIN] + growth * steps
    surplus = math.log((1 + productivity(env, economy) / present(env, economy)) / (1 + expected))
    for bracket in range(brackets):
        rate = max(own[bracket] + slope * surplus, economy.rules.rate_min)
        economy.brackets[env, bracket, at.RATE] = min(rate, rate_cap(env, economy))


set_rates = Kernel(_set_rates)
