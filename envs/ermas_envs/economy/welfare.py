"""Agents' utility and the planner's objective. A reward is the change in one of them."""

import math

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present, wealth
from ermas_envs.kernels import rule


@rule
def labour_weight(env: int, economy: Economy) -> float:
    """ω = 1 − exp(−n/K), or 1 without a warm-up."""
    constant = economy.parameters[env, at.WARMUP]
    if constant == 0:
        return 1.0
    column = at.GOOD_STEPS if economy.rules.counts_good_steps else at.EPISODES
    return 1.0 - math.exp(-economy.counters[env, column] / constant)


@rule
def coin_utility(coin: float, eta: float) -> float:
    if eta == 1:
        return math.log(max(coin, 1.0))
    return (math.pow(coin, 1 - eta) - 1) / (1 - eta)


@rule
def productivity(env: int, economy: Economy) -> float:
    total = 0.0
    for agent in range(present(env, economy)):
        total += wealth(env, economy, agent)
    return total


@rule
def equality(env: int, economy: Economy) -> float:
    """1 − Gini. From 30 agents on, Foundation normalises the index differently."""
    count, total, gaps = present(env, economy), productivity(env, economy), 0.0
    for agent in range(count):
        for other in range(agent):
            gaps += abs(wealth(env, economy, agent) - wealth(env, economy, other))
    if count < 30:
        return 1 - 2 * gaps / (2 * count * total + 1e-10) * count / (count - 1)
    return (total - gaps / (count + 1)) / (total + 1e-10)


@rule
def objective(env: int, economy: Economy, kind: int, mixing: float) -> float:
    count = present(env, economy)
    if kind == at.EQUALITY_TIMES_COIN:
        return (mixing + (1 - mixing) * equality(env, economy)) * productivity(env, economy) / count
    total, weights = 0.0, 0.0
    for agent in range(count):
        coin = wealth(env, economy, agent)
        value = coin if kind == at.WEIGHTED_COIN else economy.accounts[env, agent, at.UTILITY]
        total += value / max(coin, 1.0)
        weights += 1 / max(coin, 1.0)
    return total / weights


@rule
def revalue(env: int, economy: Economy, changes: Array) -> None:
    """Bring utilities and the objective up to date, and write how much each player's changed."""
    rules, parameters, ledger = economy.rules, economy.parameters[env], economy.ledger[env]
    ledger[at.LABOUR_WEIGHT] = labour_weight(env, economy)
    cost = ledger[at.LABOUR_WEIGHT] * parameters[at.ENERGY_COST]
    for agent in range(present(env, economy)):
        account = economy.accounts[env, agent]
        utility = coin_utility(wealth(env, economy, agent), parameters[at.ETA])
        utility -= account[at.LABOUR] * cost
        changes[agent] = utility - account[at.UTILITY]
        account[at.UTILITY] = utility
    value = objective(env, economy, rules.objective, parameters[at.MIXING])
    changes[rules.seats] = value - ledger[at.OBJECTIVE]
    ledger[at.OBJECTIVE] = value


@rule
def reward(env: int, economy: Economy, rewards: Array) -> None:
    revalue(env, economy, rewards)
    total = 0.0
    for agent in range(present(env, economy)):
        total += rewards[agent]
    economy.counters[env, at.GOOD_STEPS] += total > 0
