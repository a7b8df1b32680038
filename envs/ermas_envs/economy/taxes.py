"""Bracket taxes: rates are set when a period begins, and collected when it ends."""

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.actions import NO_CHOICE, chosen
from ermas_envs.economy.arrays import Economy, present, wealth
from ermas_envs.kernels import rule

CUTOFFS, FIXED = 0, 1
"""Rows of `schedule`."""


@rule
def day(env: int, economy: Economy) -> int:
    """The next step's place in the tax period, from 1."""
    return int(economy.counters[env, at.STEP] % economy.rules.period + 1)


@rule
def annealed(env: int, economy: Economy) -> float:
    """clip(slope·(E − w), 0, 1) after E episodes."""
    elapsed = economy.counters[env, at.EPISODES] - economy.parameters[env, at.ANNEALING_START]
    return float(max(0.0, min(1.0, economy.parameters[env, at.ANNEALING_SLOPE] * elapsed)))


@rule
def rate_cap(env: int, economy: Economy) -> float:
    return float(economy.ledger[env, at.ANNEALED] * economy.rules.rate_max)


@rule
def rate_start(economy: Economy, bracket: int) -> int:
    """The index in the planner's mask of the bracket's lowest rate."""
    return int(1 + bracket * (economy.rate_grid.shape[0] + economy.rules.multi_action_planner))


@rule
def income(env: int, economy: Economy, agent: int) -> float:
    """What the agent has gained in this period so far."""
    return float(wealth(env, economy, agent) - economy.accounts[env, agent, at.BASE])


@rule
def _bracket_of(economy: Economy, earned: float) -> int:
    bracket = 0
    for higher in range(1, economy.schedule.shape[1]):
        bracket += economy.schedule[CUTOFFS, higher] <= earned
    return bracket


@rule
def marginal_rate(env: int, economy: Economy, earned: float) -> float:
    return 0.0 if earned < 0 else economy.brackets[env, _bracket_of(economy, earned), at.RATE]


@rule
def effective_rate(paid: float, earned: float) -> float:
    return paid / max(earned, 1e-6)


@rule
def tax_due(env: int, economy: Economy, earned: float) -> float:
    cutoffs, due = economy.schedule[CUTOFFS], 0.0
    for bracket in range(cutoffs.shape[0]):
        taxed = max(0.0, earned - cutoffs[bracket])
        if bracket + 1 < cutoffs.shape[0]:
            taxed = min(taxed, cutoffs[bracket + 1] - cutoffs[bracket])
        due += economy.brackets[env, bracket, at.RATE] * taxed
    return due


@rule
def reset_rates(env: int, economy: Economy) -> None:
    """The rates before an episode's first step, which still obey the previous episode's cap."""
    model, cap = economy.rules.tax_model, rate_cap(env, economy)
    for bracket in range(economy.brackets.shape[1]):
        row = economy.brackets[env, bracket]
        if model in (at.PLANNER_RATES, at.RULE_RATES):
            row[at.RATE] = economy.rate_grid[0]
        elif model == at.FIXED_RATES:
            row[at.RATE] = min(economy.schedule[FIXED, bracket], cap)
        row[at.SHOWN_RATE] = row[at.RATE]
        if model == at.SAEZ_RATES:
            row[at.RATE] = min(row[at.SAEZ_AVERAGE], cap)
        row[at.RATE_SUM] = 0.0
        row[at.OCCUPANCY] = 0.0


@rule
def _set_rates(env: int, economy: Economy, action: Array) -> None:
    """The rates of the Saez formula and of a rule have been set before the step."""
    rules, choices = economy.rules, economy.rate_grid.shape[0]
    for bracket in range(economy.brackets.shape[1]):
        row = economy.brackets[env, bracket]
        if rules.tax_model == at.FIXED_RATES:
            row[at.RATE] = min(economy.schedule[FIXED, bracket], rate_cap(env, economy))
        elif rules.tax_model == at.PLANNER_RATES:
            start = rate_start(economy, bracket)
            choice = chosen(action, rules.multi_action_planner, bracket, start, choices)
            if choice != NO_CHOICE:
                row[at.RATE] = economy.rate_grid[choice]
        row[at.SHOWN_RATE] = row[at.RATE]


@rule
def insert_sorted(values: Array, count: int, value: float) -> None:
    """Add a value to the first `count` values, which ascend."""
    while count > 0 and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value


@rule
def _levy(env: int, economy: Economy, agent: int) -> float:
    """Take the agent's tax from its free coin. What it cannot pay is forgiven."""
    account, earned = economy.accounts[env, agent], income(env, economy, agent)
    paid: float = min(tax_due(env, economy, earned), account[at.COIN])
    account[at.COIN] -= paid
    account[at.LAST_INCOME] = earned
    account[at.LAST_MARGINAL] = marginal_rate(env, economy, earned)
    account[at.LAST_PAID] = paid
    account[at.TOTAL_PAID] += paid
    account[at.TOTAL_INCOME] += max(earned, 0.0)
    insert_sorted(economy.accounts[env, :, at.SORTED_INCOME], agent, earned)
    economy.brackets[env, _bracket_of(economy, earned), at.OCCUPANCY] += 1
    economy.ledger[env, at.EFFECTIVE_RATE_SUM] += effective_rate(paid, earned)
    return paid


@rule
def _collect(env: int, economy: Economy) -> None:
    n_agents, revenue = present(env, economy), 0.0
    for agent in range(n_agents):
        revenue += _levy(env, economy, agent)
    for agent in range(n_agents):
        economy.accounts[env, agent, at.COIN] += revenue / n_agents
        economy.accounts[env, agent, at.BASE] = wealth(env, economy, agent)
    economy.ledger[env, at.REVENUE] += revenue
    for bracket in range(economy.brackets.shape[1]):
        economy.brackets[env, bracket, at.RATE_SUM] += economy.brackets[env, bracket, at.RATE]


@rule
def tax(env: int, economy: Economy, planner_actions: Array) -> None:
    today = day(env, economy)
    if today == 1:
        _set_rates(env, economy, planner_actions[env, 0])
    if today == economy.rules.period:
        _collect(env, economy)
