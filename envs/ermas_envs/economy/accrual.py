"""Accrual rewards: an agent feels the tax on its income at once, and not when the period ends.

Its reward is the change in utility at the wealth C_i − due_i + mean_j(due_j), where due_i is the
tax on its income so far in this period. That is Foundation's reward plus the change in the gap
u(that wealth) − u(C_i). The gap is 0 when an episode starts and ends, so returns stay the same.
"""

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present, wealth
from ermas_envs.economy.taxes import income, tax_due
from ermas_envs.economy.welfare import coin_utility
from ermas_envs.kernels import Kernel, rule


@rule
def _measure_gaps(env: int, economy: Economy, gaps: Array) -> None:
    count, period = present(env, economy), economy.rules.period
    # Nothing is due in a period that the episode's end cuts short.
    collection = (economy.counters[env, at.STEP] // period + 1) * period
    is_collected, revenue = collection <= economy.rules.episode_length, 0.0
    for agent in range(count):
        due = tax_due(env, economy, income(env, economy, agent)) if is_collected else 0.0
        gaps[env, agent] = due
        revenue += due
    for agent in range(count):
        coin, eta = wealth(env, economy, agent), economy.parameters[env, at.ETA]
        accrued = max(coin - gaps[env, agent] + revenue / count, 0.0)
        gaps[env, agent] = coin_utility(accrued, eta) - coin_utility(coin, eta)


@rule
def _add_change(env: int, economy: Economy, before: Array, after: Array, rewards: Array) -> None:
    _measure_gaps(env, economy, after)
    for agent in range(present(env, economy)):
        rewards[env, agent] += after[env, agent] - before[env, agent]


measure_gaps = Kernel(_measure_gaps)
add_change = Kernel(_add_change)
