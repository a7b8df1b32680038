"""What work is worth to an agent now, as the last fields of its observation.

All of it follows from what the agent knows: its coin, pay, risk aversion and the tax rates. Given
these few numbers, a small network learns one response for every schedule and risk aversion.
"""

import math

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present, wealth
from ermas_envs.economy.taxes import income, marginal_rate, tax_due
from ermas_envs.kernels import Kernel, rule

_TINY = 1e-3
"""Added before a logarithm is taken."""
_USUAL_WEALTH = 2000.0


@rule
def _show_eta(env: int, parameters: Array, features: Array) -> None:
    for agent in range(int(parameters[env, at.PRESENT])):
        features[env, agent, features.shape[2] - 1] = parameters[env, at.ETA]


@rule
def _show_incentives(env: int, economy: Economy, start: int, features: Array) -> None:
    """Logarithms of: the marginal utility of coin, of earned coin, and of a house per its labour.

    Each agent gets its own share of its tax back. The first two are shifted by 1, to lie about 0.
    """
    count, parameters = present(env, economy), economy.parameters[env]
    lost = 1 - 1 / count
    labour = parameters[at.BUILD_LABOUR] + 2 * parameters[at.COLLECT_LABOUR]
    cost = labour * parameters[at.ENERGY_COST]
    for agent in range(count):
        out, pay = features[env, agent, start:], economy.accounts[env, agent, at.PAY]
        earned = income(env, economy, agent)
        coin = -parameters[at.ETA] * math.log(1 + wealth(env, economy, agent))
        kept = 1 - lost * marginal_rate(env, economy, earned)
        tax = tax_due(env, economy, earned + pay) - tax_due(env, economy, earned)
        out[0] = 1 + coin
        out[1] = 1 + coin + math.log(kept)
        out[2] = coin + math.log((pay - lost * tax + _TINY) / (cost + _TINY))


@rule
def _level_rewards(env: int, ranges: Array, eta: Array, rewards: Array) -> None:
    """Make a coin at `_USUAL_WEALTH` worth the same at every η. No agent's best play changes.

    Otherwise the noise of the episodes with a low η drowns what is to be learned at a high one.
    """
    factor = _USUAL_WEALTH ** (eta[env] - ranges[env, 0])
    for agent in range(rewards.shape[1] - 1):
        rewards[env, agent] *= factor


level_rewards = Kernel(_level_rewards)
show_eta = Kernel(_show_eta)
show_incentives = Kernel(_show_incentives)
