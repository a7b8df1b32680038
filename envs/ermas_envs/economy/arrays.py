"""The economy's state as flat arrays, and the names of their columns.

Every rule takes an environment's index and an `Economy`. Cells are numbered row by row.
"""

from typing import NamedTuple

from ermas_envs.device import Array
from ermas_envs.kernels import rule

N_GOODS = 2
BID, ASK = 0, 1
NOBODY = -1
BUILD, AUCTION, GATHER, TAX, ABSENT = range(5)
"""The components, in the order of `COMPONENT_NAMES`."""
PLANNER_RATES, FIXED_RATES, SAEZ_RATES, RULE_RATES = range(4)
NO_SKILL, PARETO, LOGNORMAL = range(3)
EQUALITY_TIMES_COIN, WEIGHTED_COIN, WEIGHTED_UTILITY = range(3)

# Columns of `accounts`.
COIN, ESCROW, LABOUR, UTILITY, PAY, SKILL, BONUS = range(7)
BASE = 7
"""Wealth after the last redistribution, from which income is counted."""
LAST_INCOME, LAST_MARGINAL, LAST_PAID = 8, 9, 10
SORTED_INCOME = 11
"""In row k, the k-th lowest of the last incomes."""
TOTAL_PAID, TOTAL_INCOME = 12, 13
TRADED_COIN = 14  # + 2·good + side
ACCOUNT_COLUMNS = 18

# Columns of `agents`.
CELL, HOUSES = 0, 1
HELD = 2  # + good, escrow excluded
OPEN_ORDERS = 4  # + 2·good + side
TRADES = 8  # + 2·good + side
AGENT_COLUMNS = 12

# Columns of `grid`.
STOCK, OWNER, OCCUPANT = range(3)

# Columns of `brackets`. The shown rate differs from the rate only before an episode's first step.
RATE, SHOWN_RATE, RATE_SUM, OCCUPANCY, SAEZ_AVERAGE = range(5)
BRACKET_COLUMNS = 5

# Columns of `ledger`.
OBJECTIVE, LABOUR_WEIGHT, REVENUE, EFFECTIVE_RATE_SUM, ELASTICITY, EARLIER_ELASTICITY = range(6)
ANNEALED = 6
"""The share of the range of rates that annealing allows in this episode."""
LEDGER_COLUMNS = 7

# Columns of `counters`.
STEP, EPISODES, GOOD_STEPS, SAEZ_SAMPLES = range(4)
COUNTER_COLUMNS = 4

# Columns of `parameters`.
ETA, ENERGY_COST, WARMUP, MIXING, REGROWTH, STARTING_COIN = range(6)
BUILD_LABOUR, ORDER_LABOUR, MOVE_LABOUR, COLLECT_LABOUR = range(6, 10)
ANNEALING_START, ANNEALING_SLOPE, FIXED_ELASTICITY = range(10, 13)
PRESENT = 13

EVENT_COLUMNS = 6


class Head(NamedTuple):
    """Where a component's choices lie among an agent's actions."""

    number: int
    """Its first head in multi-action mode, or -1 if the component is absent."""
    start: int
    """The index in a mask of its first choice that is not a no-op."""


class Rules(NamedTuple):
    """What all environments share."""

    components: tuple[int, ...]
    seats: int
    """The most agents. Rules loop over those who are `present`."""
    episode_length: int
    build: Head
    auction: Head
    gather: Head
    multi_action_agents: int
    multi_action_planner: int
    order_limit: int
    order_duration: int
    has_tax: bool
    tax_model: int
    period: int
    rate_min: float
    rate_max: float
    objective: int
    counts_good_steps: bool


class Economy(NamedTuple):
    rules: Rules
    terrain: Array
    """int8 [cells]"""
    neighbours: Array
    """int32 [cells, moves]: where a move leads, or -1 for water and the edge"""
    sources: Array
    """int32 [sources]: their cells"""
    schedule: Array
    """float64 [2, brackets]: cutoffs, then fixed rates"""
    rate_grid: Array
    """float64 [choices]"""
    parameters: Array
    """float64 [environments, columns]"""
    accounts: Array
    """float64 [environments, agents, columns]"""
    agents: Array
    """int32 [environments, agents, columns]"""
    grid: Array
    """int16 [environments, cells, columns]"""
    orders: Array
    """int32 [environments, goods, sides, agents, slots]: see `auction`"""
    history: Array
    """float64 [environments, goods, prices]: decaying counts of trades"""
    brackets: Array
    """float64 [environments, brackets, columns]"""
    ledger: Array
    """float64 [environments, columns]"""
    counters: Array
    """int64 [environments, columns]"""
    events: Array
    """int32 [1 + events, columns]: the first environment's last step. [0, 0] is their number."""


@rule
def present(env: int, economy: Economy) -> int:
    """How many agents take part. The others' rows stay empty."""
    return int(economy.parameters[env, PRESENT])


@rule
def wealth(env: int, economy: Economy, agent: int) -> float:
    """Free and escrowed coin."""
    total: float = economy.accounts[env, agent, COIN] + economy.accounts[env, agent, ESCROW]
    return total


@rule
def log_event(
    env: int, economy: Economy, component: int, agent: int, details: tuple[int, int, int, int]
) -> None:
    if env == 0:
        events = economy.events
        row = events[0, 0] + 1
        events[0, 0] = row
        events[row, 0] = component
        events[row, 1] = agent
        for column in range(4):
            events[row, 2 + column] = details[column]
